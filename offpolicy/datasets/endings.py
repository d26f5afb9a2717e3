"""What the end of a recorded episode means: a termination, or a time-out, which bootstraps."""

from collections.abc import Callable

import numpy as np

from offpolicy.datasets.episodes import Episodes
from offpolicy.datasets.formats import Source
from offpolicy.datasets.interface import Needs, Reading, SourceError
from offpolicy.datasets.outline import Outline

CHOICE = (
    "Set demos.endings=terminal if the env ends there, as at a success, or "
    "demos.endings=timeout if it would go on"
)
OTHERWISE = "If the env does end there, set demos.endings=terminal"
SUSPICIOUS_COUNT = 3  # of episodes that all terminate after the same number of steps


def terminations(
    outline: Outline,
    episodes: Episodes,
    at_limit: np.ndarray,
    source: Source,
    needs: Needs,
    reading: Reading,
    tell: Callable[[str], None],
) -> np.ndarray:
    """For each episode. `at_limit` are those that last just as long as the env lets them."""
    rows = outline.rows
    lasts = rows[episodes.ends - 1]
    flagged, timed_out, none = lasts["flagged"], lasts["timed_out"], np.zeros(len(lasts), bool)
    if reading.endings == "timeout":
        return none
    if not rows["flagged"].any():
        if reading.endings == "terminal":
            return ~(timed_out & at_limit)
        return ~timed_out if reading.pays_last_step and not needs.goes_on_after_success else none
    if reading.endings == "terminal":
        return _end_at_first_flag(outline, episodes, tell)
    if source.is_saved_buffer:
        return flagged
    if source.never_terminates or (rows["flagged"] & ~rows["closed"]).any():
        cause = "the env in which it was recorded goes on after its end flags"
        if needs.sample.terminated_after:
            raise SourceError(f"{cause}, but this env terminates at times. {CHOICE}")
        tell(f"{cause}, so its episodes bootstrap. {OTHERWISE}")
        return none
    if (timed_out & ~flagged).any():  # it tells the two kinds apart
        return flagged
    terminated = flagged & ~at_limit
    if flagged.all() and terminated.any():
        _require_plausible(episodes, lasts, needs)
    if count := np.count_nonzero(flagged & at_limit):
        tell(
            f"{count:,} of its terminations come just at the time limit, and bootstrap. {OTHERWISE}"
        )
    return terminated


def _require_plausible(episodes: Episodes, lasts: np.ndarray, needs: Needs) -> None:
    """For a source in which every episode is flagged."""
    lengths, sample = set(episodes.lengths.tolist()), needs.sample
    if lengths <= sample.terminated_after:
        return
    if lasts["flags_any_end"].any():
        raise SourceError(f"dones marks the end of every episode, whatever its kind. {CHOICE}")
    knows_limit = needs.time_limit or sample.timed_out_after
    if len(lengths) == 1 and len(lasts) >= SUSPICIOUS_COUNT and not knows_limit:
        cause = f"every episode terminates after just {lengths.pop():,} steps, as at a time limit"
        raise SourceError(f"{cause}. {CHOICE}")


def _end_at_first_flag(
    outline: Outline, episodes: Episodes, tell: Callable[[str], None]
) -> np.ndarray:
    flags = np.append(np.flatnonzero(outline.rows["flagged"]), len(outline.rows))
    first_flags = flags[flags.searchsorted(episodes.starts)]
    terminated = first_flags < episodes.ends
    ends = np.minimum(first_flags + 1, episodes.ends)
    if left_out := (episodes.ends - ends).sum():
        tell(f"{left_out:,} steps are left out, which come after their episode's termination")
    episodes.has_final |= ends < episodes.ends
    episodes.ends = ends
    return terminated
