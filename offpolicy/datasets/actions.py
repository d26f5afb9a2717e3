"""Finds out in which units a source has its actions, and scales them as they are stored."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from collectors.support.tree import spec
from offpolicy.datasets.formats import Source
from offpolicy.datasets.interface import ActionUnits, Needs, Reading, SourceError
from offpolicy.datasets.observations import converted, refuse
from offpolicy.datasets.recording import Recording

BOUNDS_SLACK = 1e-4  # of an action's range, for rounding
NARROW_SHARE = 2 / 3
MAX_CLIPPED_SHARE = 0.5
OTHER_UNITS: dict[ActionUnits, ActionUnits] = {"env": "unit", "unit": "env"}
MEANING = {"env": "in the env's units", "unit": "scaled to [-1, 1]"}


class Actions:
    """`note` sees them all, and `settle` then says whether their units are beyond doubt."""

    def __init__(self, source: Source, needs: Needs, reading: Reading) -> None:
        self._spaces, self._narrowed = needs.spaces, needs.narrowed_actions
        self._units: ActionUnits = "unit" if source.is_saved_buffer else "env"
        self._may_exceed = bool(needs.stages)  # a correction to a base policy may
        self._is_stated = reading.action_units is not None
        self._is_certain = bool(source.origin or source.in_env_units)
        self._recorded_in = None  # the spaces that scaled them, if those had other bounds
        if (origin := source.origin) is None:
            self._units = reading.action_units or self._units
        elif (bounds := (tuple(origin.low), tuple(origin.high))) != needs.origin[2:4]:
            self._units = "env"
            self._recorded_in = replace(needs.spaces, low=bounds[0], high=bounds[1])
        self._range = np.zeros((0, len(needs.spaces.low)))
        self._count = self._outside = 0
        self._first_outside: tuple[str, int, list[float]] | None = None

    def read(self, recording: Recording, first: int, end: int) -> np.ndarray:
        """[steps, numbers], in the source's units."""
        spaces, stored = self._spaces, self._spaces.stored_action.shape
        shaped = recording.columns["actions"].shape[1:] == spaces.action_shape
        wanted = spec(spaces.action_shape if shaped else stored, float)
        actions = converted(recording, "actions", first, end, wanted)
        if self._recorded_in:
            actions = self._recorded_in.to_env_units(actions)
        return actions.reshape(len(actions), -1)

    def note(self, recording: Recording, first: int, actions: np.ndarray) -> None:
        rows = first + np.arange(len(actions))
        refuse(recording, rows, ~np.isfinite(actions), actions, "actions is not finite")
        if self._units == "env" or not self._spaces.stored_action.shape:
            unknown = self._spaces.is_no_option(actions) & (actions != actions.round())
            refuse(recording, rows, unknown, actions, "actions is no whole number")
        if self._may_exceed:
            return
        both = np.concatenate([self._range, actions])
        self._range = np.array([both.min(0), both.max(0)])
        outside = self._outside_of(self._units, actions)
        self._count, self._outside = self._count + outside.size, self._outside + outside.sum()
        if outside.any() and not self._first_outside:
            row = int(outside.any(1).argmax())
            self._first_outside = *recording.locate(first + row), actions[row].tolist()

    def settle(self) -> Iterator[str]:
        """Raises unless the actions can be used. Gives what is changed in them."""
        units, other = self._units, OTHER_UNITS[self._units]
        may_be_other = not (self._is_certain or self._outside_of(other, self._range).any())
        if self._first_outside:
            yield self._clipping(*self._first_outside, may_be_other)
        elif may_be_other and self._count and not self._is_stated:
            chosen, narrow = (np.ptp(self._bounds(one), axis=0) for one in (units, other))
            if (narrow < NARROW_SHARE * chosen).any():
                raise SourceError(
                    f"its actions look as if they were {MEANING[other]}. If they are, set "
                    f"demos.action_units={other}; if they are {MEANING[units]}, set "
                    f"demos.action_units={units}"
                )

    def stored(self, actions: np.ndarray) -> np.ndarray:
        spaces = self._spaces
        if self._may_exceed and not spaces.discrete:
            return actions
        return spaces.from_env_units(actions) if self._units == "env" else spaces.nearest(actions)

    def _clipping(self, place: str, step: int, action: list[float], may_be_other: bool) -> str:
        low, high = self._bounds(self._units).tolist()
        share, other = self._outside / self._count, OTHER_UNITS[self._units]
        is_exact = self._spaces.is_choice & self._spaces.is_whole
        no_option = (self._outside_of(self._units, self._range) & is_exact).any()
        may_clip = share <= MAX_CLIPPED_SHARE and not (no_option or self._narrowed)
        if may_clip and self._is_stated:
            return f"{share:.2%} of its actions' values are clipped to {low} to {high}"
        remedies = [f"If they are {MEANING[other]}, set demos.action_units={other}"] * may_be_other
        if may_clip:
            remedies.append(f"If the env clips them, set demos.action_units={self._units}")
        if self._narrowed and self._units == "env":
            low_end, high_end = self._range.min(), self._range.max()
            remedies.append(
                f"Widen env.action_low and env.action_high to {low_end:g} and {high_end:g}"
            )
        cause = f"its actions are outside {low} to {high}: that of step {step} is {action}"
        raise SourceError(". ".join([cause, *(remedies or ["Correct or remove it"])]), place)

    def _bounds(self, units: ActionUnits) -> np.ndarray:
        spaces = self._spaces
        return np.array([spaces.low, spaces.high]) if units == "env" else spaces.stored_bounds

    def _outside_of(self, units: ActionUnits, actions: np.ndarray) -> np.ndarray:
        low, high = self._bounds(units)
        slack = BOUNDS_SLACK * (high - low + abs(high) + abs(low))
        return (actions < low - slack) | (actions > high + slack)
