"""What is known of a whole episode. It is kept in the episode's newest row.

Every function expects the ring's lock to be held.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from offpolicy.replay.layout import CLOSED, EPISODE, EPISODE_DATA, STEP
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Sampler
from offpolicy.replay.writing.packing import cast, leaf_array


def status(ring: Ring, serials: np.ndarray) -> Literal["complete", "open", "lost_start"]:
    first, last = ring.records[ring.slots(serials[[0, -1]])]
    if first[STEP] > 0:
        return "lost_start"
    return "complete" if last["dones"] or last[CLOSED] else "open"


def close_all(ring: Ring) -> None:
    """End every open episode, once its writers are gone. The flags stay, so last rows bootstrap."""
    seen: set[int] = set()
    for span in reversed(list(ring.spans(ring.oldest, ring.committed, 1 << 16))):
        newest_first = ring.records[span][::-1]
        ids, last_rows = np.unique(newest_first[EPISODE], return_index=True)
        ended = (newest_first["dones"][last_rows] != 0) | newest_first[CLOSED][last_rows]
        for episode_id, row in zip(ids[~ended].tolist(), last_rows[~ended], strict=True):
            newest_first[CLOSED][row] = episode_id not in seen
        seen.update(ids[newest_first[STEP][last_rows] > 0].tolist())


def columns(ring: Ring, sampler: Sampler, slots: np.ndarray) -> dict[str, Any]:
    """The rows' episode ids, their step numbers and, if any is declared, their episodes' data."""
    ids = ring.records[EPISODE][slots]
    found: dict[str, Any] = {EPISODE: ids, STEP: ring.records[STEP][slots].astype(np.int64)}
    if fields := ring.layout.fields_of(EPISODE_DATA):
        newest = ring.slots(sampler.episodes().last_serials(ids))
        data = {field.name: ring.records[field.name][newest] for field in fields}
        found |= ring.layout.nest(data, (EPISODE_DATA,))
    return found


def write(ring: Ring, newest_serial: int, values: Mapping[str, Any]) -> None:
    fields = ring.layout.fields_of(EPISODE_DATA)
    declared = {str(field.path[0]) for field in fields}
    if unknown := values.keys() - declared:
        raise KeyError(f"{sorted(unknown)} is not among the episode_fields, {sorted(declared)}")
    checked = {}
    for field in fields:
        if field.path[0] in values:
            value = cast(field.name, leaf_array(field, values, EPISODE_DATA), field.spec.dtype)
            if value.shape != field.spec.shape or not np.isfinite(value).all():
                raise ValueError(f"{field.name} must be finite, and of shape {field.spec.shape}")
            checked[field.name] = value
    for name, value in checked.items():
        ring.records[name][ring.slots(newest_serial)] = value
