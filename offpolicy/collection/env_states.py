"""The envs' own states as last reported, for checkpoints and for a collector's replacement."""

from typing import Any


class EnvStates:
    def __init__(self) -> None:
        self._by_collector: dict[int, list[str]] = {}

    def note(self, collector: int, states: list[str]) -> None:
        if states:
            self._by_collector[collector] = states

    def of(self, collector: int) -> list[str]:
        """A run may go on with more collectors than it had."""
        known = [states for _, states in sorted(self._by_collector.items())] or [[]]
        return self._by_collector.get(collector, known[collector % len(known)])

    def state_dict(self) -> dict[str, Any]:
        return {"env_states": dict(self._by_collector)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._by_collector = dict(state.get("env_states", {}))
