"""What to type instead of a misspelt key, or of another trainer's name for it."""

import difflib

from offpolicy.config.documents import Bare
from offpolicy.config.peers import advice_for, typed
from offpolicy.config.schema import SECTIONS, SETTINGS
from offpolicy.config.values import MismatchError, free_form


def unknown_key(key: str, value: object) -> str:
    """`key` may also be a flag, such as --total-timesteps."""
    clean = key.lstrip("-").replace("-", "_").lower()[:100]
    section, _, name = clean.rpartition(".")
    try:
        value = "" if value == "" else free_form(Bare(value) if isinstance(value, str) else value)
    except MismatchError:
        value = ""
    same_name = [known for known in SETTINGS if clean == known or known.endswith(f".{name}")]
    if advice := advice_for(name, value) or ", or ".join(typed(one, value) for one in same_name):
        return f"unknown key {key}; here, {advice}"
    nearby = [known for known in SETTINGS if known.startswith(f"{section}.")]
    by_name = {known.rpartition(".")[2]: known for known in nearby or [*SETTINGS, *SECTIONS]}
    for close in difflib.get_close_matches(name, by_name, 1):
        full = "" if by_name[close] == close else f" ({by_name[close]})"
        declared = SETTINGS.get(by_name[close])
        meaning = f" It sets {declared.metadata['meaning']}" if declared else ""
        return f"unknown key {key}; did you mean {close}{full}?{meaning}"
    listing = f"; the keys here are {', '.join(by_name)}" if nearby else ""
    return f"unknown key {key}{listing or '; `offpolicy config` prints every key'}"
