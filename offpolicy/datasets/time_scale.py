"""For how many frames a source's rows stand, and whether its episodes fit the env's time limit."""

import numpy as np

from collectors.stages.repeat import decisions, summed
from offpolicy.datasets.episodes import MARK_ENDS, Episodes
from offpolicy.datasets.formats import Source
from offpolicy.datasets.interface import Needs, Reading, SourceError
from offpolicy.datasets.outline import Outline

TELLING_CHANGES = 8  # so many new actions do not all fall on a decision's start by chance


def frames_per_row(
    outline: Outline, episodes: Episodes, source: Source, needs: Needs, reading: Reading
) -> int:
    """It divides the run's action repeat."""
    repeat = needs.action_repeat
    frames = source.origin.action_repeat if source.origin else reading.action_repeat
    frames = frames or (1 if repeat == 1 else _inferred(outline, episodes, needs))
    if repeat % frames:
        raise SourceError(
            f"each of its actions was held for {frames} frames, and env.action_repeat is {repeat}. "
            f"Set env.action_repeat={frames}"
        )
    if _changes_within(outline, episodes, repeat // frames):
        cause = f"its actions change within the {repeat} frames of env.action_repeat"
        remedy = f"Set env.action_repeat={frames}"
        if needs.spaces.choice_count:
            raise SourceError(f"{cause}, and choices have no mean. {remedy}")
        if reading.action_repeat is None:
            merging = f"demos.action_repeat={frames} to merge such frames, with their mean action"
            raise SourceError(f"{cause}. {remedy}, or {merging}")
    return frames


def require_within_limit(outline: Outline, episodes: Episodes, frames: int, needs: Needs) -> None:
    longest = episodes.lengths.argmax()
    length, limit = int(episodes.lengths[longest]), needs.time_limit
    if limit and length > -(-limit // frames):
        raise outline.fault(
            episodes.starts[longest],
            f"it lasts {length * frames:,} frames, and the env's time limit is {limit:,}. If it is "
            f"one episode, at the env's rate, set env.max_episode_steps={length * frames}. "
            f"Otherwise: {MARK_ENDS.lower()}",
        )


def at_limit(episodes: Episodes, frames: int, needs: Needs) -> np.ndarray:
    """Which episodes are just as long as the env's own when they time out."""
    sample, decided = needs.sample, -(-episodes.lengths * frames // needs.action_repeat)
    if needs.time_limit:
        reached = episodes.lengths == -(-needs.time_limit // frames)
    else:
        reached = np.isin(decided, list(sample.timed_out_after))
    return reached & ~np.isin(decided, list(sample.terminated_after))


def _inferred(outline: Outline, episodes: Episodes, needs: Needs) -> int:
    repeat, longest = needs.action_repeat, episodes.lengths.max()
    limit = -(-needs.time_limit // repeat) if needs.time_limit else None
    limit = limit or max(needs.sample.timed_out_after, default=None)
    if limit and longest >= limit:
        return repeat if longest == limit else 1
    changes = np.count_nonzero(~outline.rows["holds"][1:] & ~outline.rows["closed"][:-1])
    if changes >= TELLING_CHANGES and not _changes_within(outline, episodes, repeat):
        return 1
    raise SourceError(
        f"env.action_repeat is {repeat}, and it cannot be told what a recorded step stands for. "
        f"Set demos.action_repeat=1 if it is one frame, or demos.action_repeat={repeat} if it is "
        "one decision"
    )


def _changes_within(outline: Outline, episodes: Episodes, rows: int) -> bool:
    """Whether a decision of so many rows would have different actions."""
    _, firsts, lasts = decisions(episodes.starts, episodes.ends, rows)
    changes = ~outline.rows["holds"]
    return bool((summed(changes, firsts, lasts) > changes[firsts]).any())
