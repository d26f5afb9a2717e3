"""`RolloutRingBuffer`: whole rollouts from one writer to one reader, through shared memory.

Each slot has a state word, which changes only under the lock: free, being written, being read, or
ready, with its rollout's number. Only the side that owns a slot touches its arrays, so they are
filled and read in place with no lock held, and a killed writer's slot is never read.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from collectors.support.tree import ArraySpec, spec, structure_of
from offpolicy.replay.arguments import check_count
from offpolicy.shared.segment import Segment

if TYPE_CHECKING:
    import torch

FREE, WRITING, READING = 0, -1, -2  # a ready slot holds its rollout's number, from 1
WRITTEN, DROPPED, SLOTS = range(3)
ALIGNMENT = 64


class RolloutRingBuffer:
    """Holds `num_slots` unread rollouts. Plain `pickle` gives a small handle.

    When the ring is full, `signal_write_done` drops the oldest unread rollout, or with
    `on_full="wait"` waits for the reader.
    """

    def __init__(
        self,
        num_envs: int,
        num_steps: int,
        obs_dim: Any,
        action_dim: Any,
        critic_dim: Any = 0,
        num_slots: int = 4,
        *,
        on_full: Literal["drop", "wait"] = "drop",
    ) -> None:
        if on_full not in ("drop", "wait"):
            raise ValueError(f"on_full is {on_full!r}; use 'drop' or 'wait'")
        steps = (check_count("num_envs", num_envs), check_count("num_steps", num_steps))
        num_slots = check_count("num_slots", num_slots)
        seen = {"obs": _array(obs_dim, "obs_dim")}
        if critic_dim not in (0, None):
            seen["critic"] = _array(critic_dim, "critic_dim")
        per_step = seen | {"actions": _array(action_dim, "action_dim")}
        per_step |= dict.fromkeys(("log_probs", "rewards", "dones", "truncated"), spec(()))
        fields = {name: spec((*steps, *one.shape), one.dtype) for name, one in per_step.items()}
        for name, one in seen.items():
            fields[f"last_{name}"] = spec((steps[0], *one.shape), one.dtype)
        # One slot more than is ever held, so that the writer always has one to fill.
        nbytes = _padded(8 * (SLOTS + num_slots + 1))
        nbytes += (num_slots + 1) * sum(_padded(field.nbytes) for field in fields.values())
        self.__setstate__((Segment.create(nbytes), fields, num_slots, on_full))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._segment(), self._fields, self.num_slots, self._on_full

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        segment, self._fields, self.num_slots, self._on_full = state
        self._open_segment: Segment | None = segment
        self._header = np.frombuffer(segment.memory, np.int64, SLOTS + self.num_slots + 1)
        offset = _padded(self._header.nbytes)
        self._slots: list[dict[str, np.ndarray]] = []
        for _ in range(self.num_slots + 1):
            self._slots.append({})
            for name, field in self._fields.items():
                values = np.frombuffer(segment.memory, field.dtype, field.size, offset)
                self._slots[-1][name] = values.reshape(field.shape)
                offset += _padded(field.nbytes)

    @property
    def slot_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: field.shape for name, field in self._fields.items()}

    @property
    def dropped(self) -> int:
        """How many rollouts were dropped unread."""
        self._segment()
        return int(self._header[DROPPED])

    @property
    def write_buffer(self) -> Mapping[str, np.ndarray]:
        """The arrays to fill in place. Ask again after each `signal_write_done`."""
        with self._segment().lock:
            states = self._header[SLOTS:]
            if WRITING not in states:
                states[np.argmax(states == FREE)] = WRITING
            return MappingProxyType(self._slots[np.argmax(states == WRITING)])

    def signal_write_done(self, timeout: float | None = None) -> bool:
        """Offer the rollout. False if waiting timed out; it is then kept for another call."""
        return _poll(self._try_to_publish, timeout)

    def available(self) -> int:
        """The rollouts held, including the one being read."""
        with self._segment().lock:
            states = self._header[SLOTS:]
            return int(np.count_nonzero((states > 0) | (states == READING)))

    def wait_for_data(self, timeout: float | None = 60.0) -> bool:
        return _poll(lambda: self.available() > 0, timeout)

    def read_numpy_views(self) -> dict[str, np.ndarray]:
        """The oldest rollout, in place. Nothing overwrites it until `advance_read`."""
        with self._segment().lock:
            return dict(self._slots[self._slot_to_read()])

    def read_torch(self, device: torch.device | str = "cpu") -> dict[str, torch.Tensor]:
        """A copy of the oldest rollout."""
        import torch

        views = self.read_numpy_views()
        return {name: torch.from_numpy(view).to(device, copy=True) for name, view in views.items()}

    def copy_read_slot_to_torch(self, destination: Mapping[str, torch.Tensor]) -> None:
        """Copy the fields that `destination` names into its tensors, once all of them fit."""
        import torch

        sources = {name: torch.from_numpy(view) for name, view in self.read_numpy_views().items()}
        for name, tensor in destination.items():
            if name not in sources:
                raise ValueError(f"destination has {name!r}; a rollout has {list(sources)}")
            wanted = (sources[name].dtype, tuple(sources[name].shape))
            given = (getattr(tensor, "dtype", None), tuple(getattr(tensor, "shape", ())))
            if given != wanted:
                raise ValueError(f"destination[{name!r}] is {given}, but must be {wanted}")
        with torch.no_grad():
            for name, tensor in destination.items():
                tensor.copy_(sources[name])

    def advance_read(self) -> None:
        """Give the oldest rollout's slot back."""
        with self._segment().lock:
            self._header[SLOTS + self._slot_to_read()] = FREE

    def close(self) -> None:
        self._open_segment, self._slots, self._header = None, [], np.empty(0, np.int64)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _segment(self) -> Segment:
        if self._open_segment is None:
            raise ValueError("this ring is closed")
        return self._open_segment

    def _slot_to_read(self) -> int:
        states = self._header[SLOTS:]
        if READING not in states:
            if states.max() <= 0:
                raise RuntimeError("no rollout is available; call wait_for_data() first")
            states[_oldest_ready(states)] = READING
        return int(np.argmax(states == READING))

    def _try_to_publish(self) -> bool:
        with self._segment().lock:
            header, states = self._header, self._header[SLOTS:]
            if WRITING not in states:
                raise RuntimeError("nothing has been written; fill write_buffer first")
            written = np.argmax(states == WRITING)
            if FREE not in states:
                if self._on_full == "wait":
                    return False
                # With one slot, and that one being read, the oldest unread is the new one.
                states[_oldest_ready(states) if states.max() > 0 else written] = FREE
                header[DROPPED] += 1
            if states[written] == WRITING:
                header[WRITTEN] += 1
                states[written] = header[WRITTEN]
            return True


def _oldest_ready(states: np.ndarray) -> int:
    return int(np.argmax(states == states[states > 0].min()))


def _poll(succeeds: Callable[[], bool], timeout: float | None) -> bool:
    start = time.monotonic()
    while not succeeds():
        waited = time.monotonic() - start
        if timeout is not None and waited >= timeout:
            return False
        time.sleep(min(max(waited / 20, 5e-5), 5e-3))
    return True


def _array(declared: Any, name: str) -> ArraySpec:
    if not isinstance(array := structure_of(declared, name), ArraySpec):
        raise ValueError(f"{name} must describe one array; flatten a nested space first")
    return array


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT
