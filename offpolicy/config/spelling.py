"""Guesses what a misspelt word was meant to be."""

import difflib
from collections.abc import Iterable


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower()[:100], by_lower_case, 1)
    return f"; did you mean {by_lower_case[close[0]]}?" if close else ""
