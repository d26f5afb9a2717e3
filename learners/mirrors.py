"""Mirrors for `algo.symmetry` that only swap entries and change signs, and those of two robots."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from learners.interface import UnusablePartError

# For each entry of a block: the index in the block that it takes its value from, and the sign.
Block: TypeAlias = Sequence[tuple[int, int]]


def signs(*values: int) -> Block:
    """Entries that stay in their places."""
    return list(enumerate(values))


def swapped(*blocks: Block) -> Block:
    """Two limbs side by side, each of which consists of these blocks."""
    limb = _joined(blocks)
    return [(index + len(limb), sign) for index, sign in limb] + list(limb)


def _joined(blocks: Sequence[Block]) -> Block:
    entries: list[tuple[int, int]] = []
    for block in blocks:
        entries += [(index + len(entries), sign) for index, sign in block]
    return entries


# With x forward, y to the left and z up.
SCALAR, VECTOR, ROTATION = signs(1), signs(1, -1, 1), signs(-1, 1, -1)


class Mirror(nn.Module):
    """The actions and each part of the observation are a list of blocks. A plain one is `obs`."""

    def __init__(self, actions: Sequence[Block], **parts: Sequence[Block]) -> None:
        super().__init__()
        self.names = ["actions", *parts]
        self.tables = nn.ModuleList(_Table(_joined(one)) for one in (actions, *parts.values()))

    def extra_repr(self) -> str:
        """The compile cache tells steps apart by this."""
        return ", ".join(self.names)

    def forward(self, obs: Any, critic: Any, actions: Tensor) -> tuple[Any, Any, Tensor]:
        return self._of(obs, "obs"), self._of(critic, "obs"), self._of(actions, "actions")

    def _of(self, values: Any, name: str) -> Any:
        if values is None:
            return None
        if isinstance(values, Mapping):
            return {key: self._of(part, key) for key, part in values.items()}
        table: Any = self.tables[self.names.index(name)] if name in self.names else None
        if table is None or values.shape[1:] != table.signs.shape:
            raise UnusablePartError(
                f"it has no table for {name} with the shape {list(values.shape[1:])}. Use a mirror "
                "that is made for this env, or set algo.symmetry=null"
            )
        return table(values)


class _Table(nn.Module):
    indices: Tensor
    signs: Tensor

    def __init__(self, entries: Block) -> None:
        super().__init__()
        indices, signs = torch.tensor(entries).T
        self.register_buffer("indices", indices.contiguous(), persistent=False)
        self.register_buffer("signs", signs.float(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        # Statistics are taken on the host, wherever the learner is.
        indices, signs = self.indices.to(values.device), self.signs.to(values.device)
        return values.index_select(1, indices) * signs


_COMMAND = signs(1, -1, -1)  # forward, to the left, and turning
# Gyroscope, accelerometer, gravity, and the true linear and angular velocity.
_SENSORS = [ROTATION, VECTOR, VECTOR, VECTOR, ROTATION]


def _go1() -> Mirror:
    """Playground's Go1 joystick tasks. The legs are front right and left, then rear."""
    joints = _joined([swapped(signs(-1, 1, 1))] * 2)
    feet, velocities = _joined([swapped(SCALAR)] * 2), _joined([swapped(VECTOR)] * 2)
    state = [VECTOR, ROTATION, VECTOR, joints, joints, joints, _COMMAND]
    more = [*_SENSORS, joints, joints, joints, feet, velocities, feet, VECTOR, SCALAR]
    return Mirror([joints], state=state, privileged_state=state + more)


def _t1() -> Mirror:
    """Playground's T1 joystick tasks. The joints are head, arms, waist and legs."""
    arms, legs = swapped(signs(1, -1, 1, -1)), swapped(signs(1, -1, -1, 1, 1, -1))
    joints, feet = _joined([signs(-1, 1), arms, signs(-1), legs]), swapped(SCALAR)
    state = [VECTOR, ROTATION, VECTOR, _COMMAND, joints, joints, joints, feet, feet]
    more = [*_SENSORS, joints, joints, SCALAR, joints, feet, swapped(VECTOR), feet]
    return Mirror([joints], state=state, privileged_state=state + more)


go1, t1 = _go1(), _t1()
