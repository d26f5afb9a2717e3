"""`ReplayBuffer`: the public face of the ring, its writer, its sampler and its files."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np

from collectors.support.tree import map_leaves, to_numpy
from offpolicy.atomic import atomic_write
from offpolicy.replay import episode_data, files, indexing
from offpolicy.replay.arguments import (
    check_count,
    check_sampling,
    checked_device,
    exponent_of,
)
from offpolicy.replay.batches import as_batch, gather, gather_referred, lazy_torch
from offpolicy.replay.history import HistoryRing, new_ring
from offpolicy.replay.layout import HistoryLayout, Layout
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.hindsight import GoalFunction
from offpolicy.replay.sampling.sampler import Draw, Sampler
from offpolicy.replay.writing.history_writer import HistoryWriter
from offpolicy.replay.writing.writer import Writer
from offpolicy.tracing import Tracer

if TYPE_CHECKING:
    import torch

Batch: TypeAlias = dict[str, Any]
PathLike: TypeAlias = str | os.PathLike[str]
SamplerName: TypeAlias = Literal["uniform", "prioritized"]

_buffers: weakref.WeakSet[ReplayBuffer] = weakref.WeakSet()


class ReplayBuffer:
    """Transitions in shared memory, one packed row each. docs/replay.md is the manual.

    Plain `pickle` gives a small handle. Any number of processes may `add` while others sample.
    """

    def __init__(
        self,
        capacity: int,
        obs_dim: Any,
        action_dim: Any,
        device: torch.device | str = "cpu",
        critic_dim: Any = 0,
        *,
        path: PathLike | None = None,
        seed: int | None = None,
        sampler: SamplerName = "uniform",
        priority_exponent: float = 0.6,
        fields: Mapping[str, Any] | None = None,
        episode_fields: Mapping[str, Any] | None = None,
        history: int | None = None,
    ) -> None:
        capacity, device = check_count("capacity", capacity), checked_device(device)
        exponent = exponent_of(sampler, priority_exponent)
        layout = Layout(obs_dim, action_dim, critic_dim, fields, episode_fields)
        if history is not None:
            if (history := check_count("history", history)) >= capacity:
                raise ValueError(
                    f"a step with a history of {history} takes {history + 1} observations, and "
                    f"the capacity is {capacity}; raise it"
                )
            layout = HistoryLayout(layout, history)
        ring = new_ring(layout, capacity, None if path is None else Path(path))
        self._attach(ring, device, seed, exponent)

    @classmethod
    def from_spaces(
        cls,
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        critic_space: Any = None,
        **options: Any,
    ) -> Self:
        """Keep the shapes, dtypes and nesting of Gymnasium spaces. Takes any other option."""
        return cls(capacity, observation_space, action_space, critic_dim=critic_space, **options)

    def _attach(self, ring: Ring, device: str, seed: int | None, exponent: float | None) -> None:
        self.device = device
        self.capacity = ring.capacity
        self._seed = seed
        self._handles_made = 0
        self._parts: tuple[Ring, Writer, Sampler] | None
        writer = HistoryWriter(ring) if isinstance(ring, HistoryRing) else Writer(ring)
        self._parts = (ring, writer, Sampler(ring, seed, exponent))
        _buffers.add(self)

    def __getstate__(self) -> tuple[Any, ...]:
        ring, _, sampler = self._open()
        self._handles_made += 1
        seed = self._seed
        if seed is not None:  # repeatable, but another stream than this handle's
            seed = int(np.random.SeedSequence([seed, self._handles_made]).generate_state(1)[0])
        return ring, self.device, seed, sampler.priority_exponent

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._attach(*state)

    def _open(self, writing: bool = False) -> tuple[Ring, Writer, Sampler]:
        if self._parts is None:
            raise ValueError("this buffer is closed")
        if writing and self._parts[0].read_only:
            raise ValueError("this buffer is read-only; load it with read_only=False to write")
        return self._parts

    def add(
        self,
        obs: Any,
        actions: Any,
        rewards: Any,
        next_obs: Any,
        dones: Any,
        truncated: Any,
        terminal_mask: Any = None,
        terminal_next_obs: Any = None,
        critic: Any = None,
        next_critic: Any = None,
        terminal_next_critic: Any = None,
        *,
        env_ids: Any = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """Add rows, or on bad input raise `ValueError` and add none.

        Every argument has one entry for each row. `dones` is terminated or truncated. Rows with
        one env id, through one handle, are that env's steps in order; without ids each row is an
        episode of its own, which a buffer with history refuses.
        """
        ring, writer, _ = self._open(writing=True)
        values = {"obs": obs, "actions": actions, "rewards": rewards, "next_obs": next_obs}
        values["dones"], values["truncated"] = dones, truncated
        terminal = {}
        if not (terminal_mask is terminal_next_obs is terminal_next_critic is None):
            terminal["next_obs"] = terminal_next_obs
        if "critic" in ring.layout.added.groups:
            values["critic"], values["next_critic"] = critic, next_critic
            if terminal:
                terminal["next_critic"] = terminal_next_critic
        elif not (critic is next_critic is terminal_next_critic is None):
            raise ValueError("critic observations were given, but this buffer has critic_dim=0")
        if fields or ring.layout.extra_groups:
            if set(fields or ()) != set(ring.layout.extra_groups):
                raise ValueError(
                    f"fields has {sorted(fields or ())}, but this buffer declares "
                    f"{list(ring.layout.extra_groups)}"
                )
            values |= fields or {}
        writer.add(values, terminal_mask, terminal, env_ids)

    def sample(
        self,
        batch_size: int,
        *,
        n_step: int = 1,
        gamma: float | None = None,
        beta: float = 0.4,
        hindsight: float = 0.0,
        compute_reward: GoalFunction | None = None,
        compute_terminated: GoalFunction | None = None,
        with_episodes: bool = False,
    ) -> Batch:
        """Draw rows, with replacement.

        With `gamma`, rewards are summed over up to `n_step` steps and `discounts` is added. A
        prioritised buffer adds `weights`, with the exponent `beta`. `hindsight` is the share of
        rows whose goal is replaced, for which `compute_reward` is called once. With
        `compute_terminated`, their flags follow the new goal too.
        """
        ring, _, sampler = self._open()
        check_sampling(
            batch_size, n_step, gamma, beta, hindsight, compute_reward, compute_terminated
        )
        with ring.lock:
            draw = sampler.draw(
                batch_size, n_step=n_step, gamma=gamma, beta=beta, hindsight=hindsight
            )
            rows = self._gather(draw, with_episodes)
        if draw.relabelled and compute_reward:
            draw.columns |= draw.relabelled(compute_reward, compute_terminated)
        return self._batch(rows, draw)

    def sample_sequences(
        self, batch_size: int, length: int, *, with_episodes: bool = False
    ) -> Batch:
        """Draw [batch_size, length] consecutive steps, each sequence within one episode."""
        ring, _, sampler = self._open()
        batch_size, length = check_count("batch_size", batch_size), check_count("length", length)
        with ring.lock:
            draw = sampler.draw_sequences(batch_size, length)
            rows = self._gather(draw, with_episodes)
        return self._batch(rows, draw)

    def update_priorities(self, serials: Any, errors: Any) -> None:
        """Set the rows' priorities to abs(errors). Rows that are gone by now are passed over."""
        ring, _, sampler = self._open()
        serials, errors = to_numpy(serials), to_numpy(errors)
        if serials.shape != errors.shape or np.count_nonzero(np.isfinite(errors)) < errors.size:
            raise ValueError(f"errors must be finite and of the serials' shape, {serials.shape}")
        with ring.lock:
            # As unsigned numbers, negative ones are too large as well.
            too_large = np.count_nonzero(serials.astype(np.uint64) >= ring.committed)
            if too_large or serials.dtype.kind not in "iu":
                raise ValueError("serials must come from a batch of this buffer")
            sampler.priorities.update(serials, errors)

    def __len__(self) -> int:
        ring = self._open()[0]
        with ring.lock:
            return len(ring)

    def __getitem__(self, index: Any) -> Batch:
        """Rows by integer, slice, index array or mask. Index 0 is the oldest row held."""
        ring = self._open()[0]
        with ring.lock:
            return self._read(indexing.serials_at(ring, index))

    def __setitem__(self, index: Any, values: Any) -> None:
        """Overwrite the fields that a mapping names, or whole rows from flat vectors."""
        ring = self._open(writing=True)[0]
        with ring.lock:
            indexing.overwrite(ring, indexing.serials_at(ring, index), values)

    def flat(self, index: Any) -> torch.Tensor:
        """Rows as flat vectors, laid out as `flat_columns` says."""
        ring = self._open()[0]
        with ring.lock:
            rows = ring.rows.take(ring.slots(indexing.serials_at(ring, index)), axis=0)
        return lazy_torch().from_numpy(indexing.flatten(ring.layout, rows)).to(self.device)

    @property
    def flat_columns(self) -> dict[str, slice]:
        return indexing.flat_columns(self._open()[0].layout)

    @property
    def nbytes(self) -> int:
        return self._open()[0].nbytes

    def clear(self) -> None:
        ring = self._open(writing=True)[0]
        with ring.lock:
            ring.clear()

    def episode_ids(self) -> list[int]:
        """The episodes that have a row held, in the order in which they began."""
        ring, _, sampler = self._open()
        with ring.lock:
            return sampler.episodes().ids().tolist()

    def episode(self, episode_id: int) -> Batch:
        """The episode's rows, in step order. `KeyError` if none is held."""
        ring, _, sampler = self._open()
        with ring.lock:
            return self._read(sampler.episodes().serials_of(int(episode_id)))

    def episode_status(self, episode_id: int) -> Literal["complete", "open", "lost_start"]:
        ring, _, sampler = self._open()
        with ring.lock:
            return episode_data.status(ring, sampler.episodes().serials_of(int(episode_id)))

    def current_episode(self, env_id: int) -> int | None:
        """The open episode that this handle is writing for the env, if there is one."""
        return self._open()[1].current_episode(env_id)

    def end_episodes(self, env_ids: Iterable[int] | None = None) -> None:
        """End this handle's open episodes, or those of some envs. Their last rows bootstrap."""
        self._open(writing=True)[1].end_episodes(env_ids)

    def set_episode_data(self, episode_id: int, values: Mapping[str, Any]) -> None:
        """Set some of the declared `episode_fields`, from any handle, at any time."""
        ring, _, sampler = self._open(writing=True)
        with ring.lock:
            episode_data.write(ring, sampler.episodes().serials_of(int(episode_id))[-1], values)

    def save(self, path: PathLike) -> None:
        """Write a consistent snapshot as an .npz file, whole or not at all."""
        ring, _, sampler = self._open()
        with atomic_write(Path(path).expanduser()) as file:
            files.write(file, ring, sampler)

    @classmethod
    def load(
        cls,
        path: PathLike,
        read_only: bool = False,
        *,
        capacity: int | None = None,
        device: torch.device | str = "cpu",
        seed: int | None = None,
        live_path: PathLike | None = None,
    ) -> Self:
        """Open a saved buffer: as a copy in memory or at `live_path`, or read-only in place."""
        device = checked_device(device)
        if read_only and not (capacity is live_path is None):
            raise ValueError("read_only maps the file as it is; leave out capacity and live_path")
        with files.SavedBuffer(path) as saved:
            capacity = check_count("capacity", saved.capacity if capacity is None else capacity)
            live = None if live_path is None else Path(live_path).expanduser()
            ring = saved.mapped() if read_only else saved.copied(capacity, live)
            if len(ring) < saved.count:
                message = f"{path} holds {saved.count} rows; only the newest {len(ring)} are loaded"
                warnings.warn(message, stacklevel=2)
            buffer = cls.__new__(cls)
            buffer._attach(ring, device, seed, saved.meta["priority_exponent"])
            saved.restore_priorities(ring, buffer._open()[2])
        return buffer

    @contextmanager
    def trace(self, path: PathLike) -> Iterator[None]:
        """Time this handle's calls inside the block, and write a timeline that Perfetto opens."""
        tracer = Tracer("replay")
        tracer.wrap(self, "add", "replay/add")
        tracer.wrap(self, "sample", "replay/sample")
        tracer.wrap(self._open()[2], "draw", "replay/sample_indices")
        try:
            yield
        finally:
            tracer.unwrap()
            tracer.write(Path(path).expanduser())

    def close(self) -> None:
        """Let go of the memory. It is freed when the last handle does."""
        self._parts = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, serials: np.ndarray) -> Batch:
        flat = serials.reshape(-1)
        draw = Draw(flat, self._open()[0].slots(flat))
        batch = self._batch(self._gather(draw, with_episodes=True), draw)
        return batch if serials.ndim else map_leaves(lambda column: column[0], batch)

    def _gather(self, draw: Draw, with_episodes: bool) -> np.ndarray:
        ring, _, sampler = self._open()
        if with_episodes:
            draw.columns |= episode_data.columns(ring, sampler, draw.slots)
        if ring.frames is not None:
            draw.columns |= gather_referred(ring, draw)
        return gather(ring, draw)

    def _batch(self, rows: np.ndarray, draw: Draw) -> Batch:
        layout, from_numpy = self._open()[0].layout, lazy_torch().from_numpy
        columns = map_leaves(from_numpy, draw.columns) if draw.columns else {}
        columns["serials"] = from_numpy(draw.serials)
        if self.device == "cpu":
            return as_batch(layout, rows, columns)
        columns = map_leaves(lambda column: column.to(self.device), columns)
        return as_batch(layout, from_numpy(rows).to(self.device), columns)


def buffer_from_ring(
    ring: Ring, seed: int, priority_exponent: float | None
) -> tuple[ReplayBuffer, Sampler]:
    """A buffer and its sampler, for the trainer, which draws and gathers in separate steps."""
    buffer = ReplayBuffer.__new__(ReplayBuffer)
    buffer._attach(ring, "cpu", seed, priority_exponent)
    return buffer, buffer._open()[2]


def ring_of(buffer: ReplayBuffer) -> Ring:
    return buffer._open()[0]


def _detach_after_fork() -> None:
    """A forked child is another handle: with its own random stream, and no episode of ours."""
    for buffer in list(_buffers):
        if buffer._parts is not None:
            _, writer, sampler = buffer._parts
            writer.open_episodes.clear()
            sampler.generator = np.random.default_rng()


os.register_at_fork(after_in_child=_detach_after_fork)
