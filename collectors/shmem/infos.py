"""Gets the envs' info dicts across quickly. Pickling NumPy scalars can cost more than a step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

FLOATS = frozenset({float, np.float64, np.float32})
SCALARS = FLOATS | {int, bool, np.bool_, np.int64, np.int32}
TYPE_CODES = {kind: np.dtype(kind).char for kind in SCALARS}


def pack(infos: list[dict[str, Any]]) -> tuple[Any, ...] | list[dict[str, Any]]:
    """A table (keys, type codes, rows) if the infos are alike and scalar, else the infos."""
    keys, kinds = tuple(infos[0]), list(map(type, infos[0].values()))
    if not SCALARS.issuperset(kinds):
        return infos
    for info in infos[1:]:
        if tuple(info) != keys or list(map(type, info.values())) != kinds:
            return infos
    plain = float if FLOATS.issuperset(kinds) else _item
    rows = [list(map(plain, info.values())) for info in infos]
    return keys, "".join([TYPE_CODES[kind] for kind in kinds]), rows


def unpack(packed: Any) -> list[dict[str, Any]]:
    if isinstance(packed, list):
        return packed
    keys, type_codes, rows = packed
    kinds = [np.dtype(code).type for code in type_codes]
    return [
        {key: kind(value) for key, kind, value in zip(keys, kinds, row, strict=True)}
        for row in rows
    ]


def merge_tables(replies: Sequence[Any]) -> dict[str, Any] | None:
    """What Gymnasium's merging would give, or None unless all replies are tables of one kind."""
    if any(isinstance(reply, list) or reply[:2] != replies[0][:2] for reply in replies):
        return None
    keys, type_codes, _ = replies[0]
    rows = [row for reply in replies for row in reply[2]]
    present = np.ones(len(rows), bool)
    merged = {}
    for key, code, column in zip(keys, type_codes, zip(*rows, strict=True), strict=True):
        merged[key], merged[f"_{key}"] = np.array(column, code), present.copy()
    return merged


def _item(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
