"""Where a source's episodes begin and end. No row may be joined to another episode."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offpolicy.datasets.formats import Source
from offpolicy.datasets.interface import Needs, Reading, SourceError
from offpolicy.datasets.outline import Outline

MARK_ENDS = "Mark the last step of each episode as a termination or a time-out"


@dataclass
class Episodes:
    """Each array has an entry for each episode, whose rows are [start, end)."""

    starts: np.ndarray
    ends: np.ndarray
    has_final: np.ndarray  # whether its last row's next observation is known

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts


def find_episodes(
    outline: Outline, source: Source, needs: Needs, reading: Reading, tell: Callable[[str], None]
) -> Episodes:
    rows = outline.rows
    if source.is_saved_buffer:
        _check_loose_rows(outline, needs, tell)
    else:
        _require_no_padding(outline)
        _require_flags_at_ends(outline, needs, reading, tell)
    _close_at_jumps(outline, source, needs, tell)
    ends = np.flatnonzero(rows["closed"]) + 1
    episodes = Episodes(np.append(0, ends[:-1]), ends, rows["has_final"][ends - 1])
    if not source.is_saved_buffer:
        _separate_resets(outline, episodes, needs, tell)
    if needs.has_windows and (lost := rows["lost_start"][episodes.starts]).any():
        tell(f"{episodes.lengths[lost].sum():,} rows are left out, whose episodes lost their start")
        episodes.starts[lost] = ends[lost]
    kept = episodes.lengths > 0
    return Episodes(episodes.starts[kept], ends[kept], episodes.has_final[kept])


def _check_loose_rows(outline: Outline, needs: Needs, tell: Callable[[str], None]) -> None:
    """Rows that were added without `env_ids` are sound, but nothing follows any of them."""
    rows, remedy = outline.rows, "Record it with env_ids, and with room for whole episodes"
    if not rows["closed"].all() or (rows["flagged"] | rows["timed_out"]).all():
        return
    if needs.has_windows:
        raise SourceError(
            f"env.history needs episodes from their start, and it holds none. {remedy}"
        )
    if users := ["algo.n_step"] * (needs.n_step > 1) + ["replay.hindsight"] * needs.hindsight:
        tell(f"each row is its own episode, so {' and '.join(users)} cannot look ahead. {remedy}")


def _require_no_padding(outline: Outline) -> None:
    for start, end in zip(outline.offsets[:-1], outline.offsets[1:], strict=True):
        rows = outline.rows[start:end]
        filled = np.flatnonzero(~rows["blank"] | rows["flagged"] | rows["timed_out"])
        if len(filled) and (padding := len(rows) - 1 - filled[-1]) > 1:
            raise outline.fault(
                end - padding,
                f"it ends with {padding:,} rows of zeros, as an array does that was never filled. "
                f"Keep only its first {filled[-1] + 1:,} rows",
            )


def _require_flags_at_ends(
    outline: Outline, needs: Needs, reading: Reading, tell: Callable[[str], None]
) -> None:
    for number, place in enumerate(outline.places):
        start = outline.offsets[number]
        rows = outline.rows[start : outline.offsets[number + 1]]
        flags = rows["flagged"] | rows["timed_out"]
        if place.is_episode or len(rows) < 2:
            continue
        if flags[0] and not (flags[1] or flags[-1]):
            raise outline.fault(
                start,
                f"its first row has an end flag and its last has none, so the flags seem to mark "
                f"where episodes begin. {MARK_ENDS}",
            )
        is_told = rows["has_final"][0] or needs.time_limit or reading.endings or place.name
        if not (flags.any() or is_told):
            remedy = f"{MARK_ENDS}; or, if it is one episode, set demos.endings"
            raise outline.fault(start, f"it has no end, since no row has a flag. {remedy}")
        if needs.time_limit and not rows["has_time_outs"][0]:
            limit = -(-needs.time_limit // (reading.action_repeat or 1))
            if flags.any() or len(rows) % limit == 0:
                _end_at_limit(rows, limit, tell)


def _end_at_limit(rows: np.ndarray, limit: int, tell: Callable[[str], None]) -> None:
    """What D4RL's own loader does with a file that lacks `timeouts`."""
    ends = np.flatnonzero(rows["closed"]) + 1
    starts = np.append(0, ends[:-1])
    long = np.flatnonzero(ends - starts > limit)
    for start, end in zip(starts[long], ends[long], strict=True):
        for name in ("closed", "timed_out"):
            rows[name][start + limit - 1 : end - 1 : limit] = True
    if len(long):
        tell(f"it has no timeouts, so its episodes are taken to end after {limit:,} steps at most")


def _close_at_jumps(
    outline: Outline, source: Source, needs: Needs, tell: Callable[[str], None]
) -> None:
    rows = outline.rows
    jumps = np.flatnonzero(rows["jumps"][1:] & ~rows["closed"][:-1]) + 1
    if not len(jumps):
        return
    if needs.spaces.history or not source.is_saved_buffer:
        (place, step), field = outline.locate(jumps[0]), next(iter(needs.parts))
        seen, following = (outline.names[one].partition(".")[0] for one in (field, f"next_{field}"))
        raise SourceError(
            f"{seen} of step {step} is not {following} of step {step - 1}, so an episode's end "
            f"seems to be missing there. {MARK_ENDS}",
            place,
        )
    rows["closed"][jumps - 1] = True
    tell(f"{len(jumps):,} of its rows do not follow the row before, so new episodes begin there")


def _separate_resets(
    outline: Outline, episodes: Episodes, needs: Needs, tell: Callable[[str], None]
) -> None:
    """A vector env's loop runs each episode into the next, in one of two ways.

    It stores the reset's observation as the final one, or adds an unpaid row from the one to the
    other. Where a file could mean either, both rows are distrusted.
    """
    rows, starts = outline.rows, episodes.starts
    later = np.flatnonzero(~np.isin(starts, outline.offsets))
    joined = rows["follows"][starts[later]]
    if not (len(later) and joined.all() and rows["moves"][starts[later] - 1].any()):
        return
    has_extra_row = False
    if not rows["reward"][starts[later]].any():
        has_extra_row = needs.time_limit is not None and needs.time_limit + 1 in episodes.lengths
        starts[later] += 1
        tell(f"{len(later):,} unpaid rows are left out, which lead from one episode into the next")
    if not has_extra_row:
        episodes.has_final[:] = False
