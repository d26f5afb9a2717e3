"""What to type instead of a misspelt key, or of another trainer's name for it."""

import difflib
from collections.abc import Mapping
from typing import Any

from offpolicy.config.documents import Bare
from offpolicy.config.peers import BY_NAME, advice_for, typed
from offpolicy.config.schema import SECTIONS, SETTINGS
from offpolicy.config.values import MismatchError, free_form

TYPING_ERROR = 0.8  # a name that is less like ours is another word, and gets no guess


def unknown_key(key: str, value: object) -> str:
    """`key` may also be a flag, such as --total-timesteps."""
    clean = key.lstrip("-").replace("-", "_").lower()[:100]
    section, _, name = clean.rpartition(".")
    try:
        value = "" if value == "" else free_form(Bare(value) if isinstance(value, str) else value)
    except MismatchError:
        value = ""
    if advice := _advice(name, value):
        return f"unknown key {key}; here, {advice}"
    nearby = [known for known in SETTINGS if known.startswith(f"{section}.")]
    by_name = {known.rpartition(".")[2]: known for known in nearby or [*SETTINGS, *SECTIONS]}
    for close in difflib.get_close_matches(name, by_name, 1, TYPING_ERROR):
        full = "" if by_name[close] == close else f" ({by_name[close]})"
        declared = SETTINGS.get(by_name[close])
        meaning = f" It sets {declared.metadata['meaning']}" if declared else ""
        return f"unknown key {key}; did you mean {close}{full}?{meaning}"
    listing = f"; the keys here are {', '.join(by_name)}" if nearby else ""
    return f"unknown key {key}{listing or '; `offpolicy config` prints every key'}"


def zoo_entries(document: Mapping[Any, Any]) -> list[str]:
    """RL Zoo's files have an entry for each env, which always says how long to train."""
    return [
        str(key)
        for key, entry in document.items()
        if isinstance(entry, Mapping) and "n_timesteps" in entry and key not in SECTIONS
    ]


def _advice(name: str, value: Any) -> str | None:
    if (
        name in BY_NAME
        and name.endswith("_kwargs")
        and not BY_NAME[name].key
        and isinstance(value, Mapping)
        and value
    ):
        entries = ((inner, _advice(inner, item)) for inner, item in value.items())
        return "; ".join(f"for {inner}, {text or 'it is not supported'}" for inner, text in entries)
    ours = [known for known in SETTINGS if known.rpartition(".")[2] == name]
    return advice_for(name, value) or ", or ".join(typed(one, value) for one in ours)
