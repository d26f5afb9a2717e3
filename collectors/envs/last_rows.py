"""The true last observations of a batched env's episodes, which it may have reset already."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from collectors.envs import infos
from collectors.envs.observations import ObservationReader, Views, rows_of, with_rows
from collectors.errors import UnusableEnvError

RESETS_AT_ONCE = ("same_step", "no_final_obs")
NO_ENVS = np.zeros(0, np.int64)


class Found(NamedTuple):
    next_views: Views
    lost: np.ndarray = NO_ENVS  # the envs that timed out without a final observation
    not_finite: int = 0  # how many terminated with such values, which were replaced


@dataclass(frozen=True)
class LastRows:
    mode: str
    reader: ObservationReader
    are_needed: bool  # even where nothing is bootstrapped from them

    def find(
        self,
        envs: np.ndarray,
        terminated: np.ndarray,
        before: Views,
        after: Views,
        rewards: np.ndarray,
        info: Any,
        steps: int,
    ) -> Found:
        """For a step in which these envs have ended. It mends `rewards` in place.

        Nothing is bootstrapped after a termination. So where its last observation is missing or is
        not finite, the one before stands in for it.
        """
        lost, has_reset = NO_ENVS, self.mode in RESETS_AT_ONCE
        if not has_reset:
            last = rows_of(after, envs)
        elif self.mode == "same_step" and (final := infos.final_obs_in(info)) is not None:
            last = self.reader.read_final(final, envs)
        else:
            last, lost = rows_of(before, envs), envs[~terminated]
            self.allow_missing(timed_out=bool(len(lost)))

        broken = terminated & (self.reader.not_finite(last) | ~np.isfinite(rewards[envs]))
        if not_finite := int(np.count_nonzero(broken)):
            last = with_rows(last, broken, rows_of(before, envs[broken]))
            rewards[envs[broken]] = np.nan_to_num(rewards[envs[broken]], posinf=0, neginf=0)
        if has_reset:
            self.reader.require_valid(last, steps, envs)
        views = with_rows(after, envs, last) if has_reset or not_finite else after
        return Found(views, lost, not_finite)

    def allow_missing(self, timed_out: bool = False) -> None:
        if self.are_needed:
            raise lost_error("since replay.hindsight needs the goal achieved there")
        if timed_out and self.mode == "same_step":
            raise lost_error("or set env.autoreset=no_final_obs to drop that step")


def lost_error(remedy: str) -> UnusableEnvError:
    return UnusableEnvError(
        "when an episode ends, info has neither final_obs nor final_observation, so its last "
        f"observation is lost. Have the env report it, {remedy}"
    )
