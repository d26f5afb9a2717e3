"""Guesses what a misspelt word was meant to be."""

import difflib
from collections.abc import Iterable


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower()[:100], list(choices), 1)
    return f"; did you mean {close[0]}?" if close else ""
