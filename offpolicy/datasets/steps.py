"""From a source's outline to the steps that a run stores. Each means what a live step means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from collectors.stages.repeat import decisions, summed
from offpolicy.datasets.endings import terminations
from offpolicy.datasets.episodes import find_episodes
from offpolicy.datasets.formats import Source
from offpolicy.datasets.interface import Needs, Reading, SourceError
from offpolicy.datasets.outline import Outline
from offpolicy.datasets.time_scale import at_limit, frames_per_row, require_within_limit

NO_STEPS = "it holds no whole step; record some"


class Steps(NamedTuple):
    """Each array has an entry for each step, which is made of the source's rows [first, last]."""

    firsts: np.ndarray
    lasts: np.ndarray
    episodes: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    closed: np.ndarray  # the episode has no later step, whatever the flags say
    has_next: np.ndarray  # otherwise it terminates, and its last row's observation stands in


def plan_steps(
    outline: Outline, source: Source, needs: Needs, reading: Reading, tell: Callable[[str], None]
) -> Steps:
    if not len(outline.rows):
        raise SourceError(NO_STEPS)
    episodes = find_episodes(outline, source, needs, reading, tell)
    if not len(episodes.starts):
        raise SourceError(NO_STEPS)
    frames = frames_per_row(outline, episodes, source, needs, reading)
    if not source.origin:  # a run's own steps are sound, whatever its time limit was
        require_within_limit(outline, episodes, frames, needs)
    full_length = at_limit(episodes, frames, needs)
    terminated = terminations(outline, episodes, full_length, source, needs, reading, tell)
    if needs.hindsight and (terminated & ~episodes.has_final).any():
        raise SourceError(
            "replay.hindsight needs the goal that an episode's last step achieved, and the final "
            "observations are missing. Record those too, as next observations"
        )

    merged = needs.action_repeat // frames
    numbers, firsts, lasts = decisions(episodes.starts, episodes.ends, merged)
    rewards = summed(outline.rows["reward"], firsts, lasts)
    is_last = lasts == episodes.ends[numbers] - 1
    has_next = ~is_last | episodes.has_final[numbers]
    terminates = is_last & terminated[numbers]
    # Only an ending of the env's own cuts a live decision short.
    is_whole = (lasts - firsts + 1 == merged) | full_length[numbers]
    kept = terminates | (has_next & is_whole)
    closed = np.diff(numbers[kept], append=-1) != 0
    if not kept.any():
        raise SourceError(NO_STEPS)
    if merged > 1:
        tell(f"its {len(outline.rows):,} rows are merged into {kept.sum():,} decisions")
    if left_out := np.count_nonzero(~kept):
        why = "lack their next observation" + " or some frames" * (merged > 1)
        tell(f"{left_out:,} last steps are left out, which {why} and do not terminate")
    if reading.pays_last_step:
        rewards[np.flatnonzero(kept)[closed]] = 1
    _check_rewards(rewards, kept, needs, reading, tell)
    flags = terminates[kept], (is_last & ~terminates)[kept], closed, has_next[kept]
    return Steps(firsts[kept], lasts[kept], numbers[kept], rewards[kept], *flags)


def _check_rewards(
    rewards: np.ndarray,
    kept: np.ndarray,
    needs: Needs,
    reading: Reading,
    tell: Callable[[str], None],
) -> None:
    if not rewards.any():
        tell("all its rewards are 0. If each episode ends in a success, set demos.reward=last_step")
    elif not rewards[kept].any():
        raise SourceError(
            "all its rewards are in last steps that cannot be stored. If the env ends there, set "
            "demos.endings=terminal; otherwise record a little longer"
        )
    elif reading.pays_last_step and needs.sample.always_pays:
        tell("demos.reward=last_step pays it 0 until the end, whereas the env pays in every step")
