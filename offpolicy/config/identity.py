"""Which settings say what is learnt, and which only say how a run is carried out and recorded."""

import json
from typing import Any

from offpolicy.config.algorithms import PAPER_POLICY_DELAY
from offpolicy.config.schema import INCIDENTAL, SETTINGS, Config, keys_with, value_of


def learning_settings(config: Config) -> dict[str, Any]:
    """Runs that agree in these are repeats of one experiment."""
    incidental = keys_with(INCIDENTAL)
    settings = {key: value_of(config, key) for key in SETTINGS if key not in incidental}
    if config.algo.policy_delay == PAPER_POLICY_DELAY.get(config.algo.name):
        settings["algo.policy_delay"] = "auto"  # it follows from the name, and is no second change
    return settings


def as_text(value: Any) -> str:
    """Equal settings give equal text."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if isinstance(value, str):
        return value
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
