"""Every operation, held against a plain Python list."""

import pickle
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from offpolicy import ReplayBuffer

GAMMA = 0.5
PARTS = {"achieved_goal": 1, "desired_goal": 1}
ENDINGS = st.sampled_from(["no"] * 4 + ["terminated", "truncated"])
has_rows = precondition(lambda self: self.rows)


@dataclass
class Row:
    serial: int
    episode: int
    step: int
    reward: float
    done: bool
    truncated: bool
    closed: bool
    seen: list[float]  # its episode's achieved goals, up to the one that it led to
    priority: float | None = None


class Machine(RuleBasedStateMachine):
    histories = (None,)

    @initialize(
        data=st.data(),
        capacity=st.integers(1, 14),
        sampler=st.sampled_from(["uniform", "prioritized"]),
    )
    def create(self, data, capacity, sampler):
        self.history = data.draw(st.sampled_from(self.histories))
        self.slots = (self.history or 0) + 1  # the most that one row may take
        self.buffer = ReplayBuffer(
            capacity * self.slots, PARTS, 1, seed=0, sampler=sampler, priority_exponent=1.0,
            fields={"tag": ((), np.int32)}, episode_fields={"task": ((), np.int64)},
            history=self.history,
        )  # fmt: skip
        self.prioritized, self.largest = sampler == "prioritized", 1.0
        self.rows, self.next_serial, self.tasks = [], 0, {}
        self.new_handles()

    def new_handles(self):
        self.handles = [self.buffer, pickle.loads(pickle.dumps(self.buffer))]
        self.open = {}

    def episode(self, episode_id):
        return [row for row in self.rows if row.episode == episode_id]

    def future(self, serial):
        """The row and those after it, up to an end."""
        (first,) = [row for row in self.rows if row.serial == serial]
        found = []
        for row in self.episode(first.episode):
            if row.serial >= serial and not (found and found[-1].done):
                found.append(row)
        return found

    def window(self, seen):
        """As a batch has it."""
        if not self.history:
            return seen[-1:]
        return [[value] for value in (seen[:1] * self.history + seen)[-self.history :]]

    def assert_observed(self, batch, firsts, lasts):
        assert batch["obs"]["achieved_goal"].tolist() == [self.window(r.seen[:-1]) for r in firsts]
        assert batch["next_obs"]["achieved_goal"].tolist() == [self.window(r.seen) for r in lasts]

    def give_new_rows_priority(self):
        for row in self.rows:
            row.priority = row.priority or self.largest

    @rule(
        handle=st.integers(0, 1),
        steps=st.lists(st.tuples(st.integers(0, 2), ENDINGS), max_size=6),
        with_ids=st.sampled_from([True, True, True, False]),
    )
    def add(self, handle, steps, with_ids):
        steps, new = steps[: self.buffer.capacity // self.slots], []
        with_ids |= bool(self.history)
        for serial, (env, ending) in enumerate(steps, self.next_serial):
            before = self.open.pop((handle, env), None) if with_ids else None
            episode, step = (before.episode, before.step + 1) if before else (serial, 0)
            done, truncated = ending != "no", ending == "truncated"
            seen = [*(before.seen if before else [serial]), serial + 0.5]
            new.append(Row(serial, episode, step, serial % 7, done, truncated, not with_ids, seen))
            if with_ids and not done:
                self.open[handle, env] = new[-1]
        serials = np.array([row.serial for row in new]).reshape(-1, 1)
        self.handles[handle].add(
            {
                "achieved_goal": np.reshape([row.seen[-2] for row in new], (-1, 1)),
                "desired_goal": -1 + 0 * serials,
            },
            serials,
            [row.reward for row in new],
            {"achieved_goal": serials + 0.5, "desired_goal": -1 + 0 * serials},
            [row.done for row in new],
            [row.truncated for row in new],
            env_ids=[env for env, _ in steps] if with_ids else None,
            fields={"tag": serials[:, 0]},
        )
        self.next_serial += len(new)
        self.keep((self.rows + new)[-self.buffer.capacity :])
        assert len(self.rows) >= len(new)

    def keep(self, rows):
        if self.history:  # observations take room too, so the oldest of these may be gone
            assert len(self.buffer) <= len(rows)
            rows = rows[len(rows) - len(self.buffer) :]
        self.rows = rows
        self.tasks = {key: task for key, task in self.tasks.items() if self.episode(key)}

    @rule(handle=st.integers(0, 1), env=st.integers(0, 2))
    def end_episode(self, handle, env):
        last = self.open.pop((handle, env), None)
        assert self.handles[handle].current_episode(env) == (last and last.episode)
        self.handles[handle].end_episodes([env])
        if last:
            last.closed = True

    @has_rows
    @rule(data=st.data(), handle=st.integers(0, 1), task=st.integers(1, 9))
    def set_data(self, data, handle, task):
        episode_id = data.draw(st.sampled_from(self.rows)).episode
        self.handles[handle].set_episode_data(episode_id, {"task": task})
        self.tasks[episode_id] = task

    @has_rows
    @rule(data=st.data(), handle=st.integers(0, 1), done=st.booleans(), flat=st.booleans())
    def overwrite(self, data, handle, done, flat):
        index = data.draw(st.integers(-len(self.rows), len(self.rows) - 1))
        row, buffer = self.rows[index], self.handles[handle]
        row.reward, row.done, row.truncated = 100, done, False
        values = {"rewards": 100, "dones": done, "truncated": False}
        if flat := flat and not self.history:
            vector = buffer.flat(index)
            for name, value in values.items():
                vector[buffer.flat_columns[name]] = value
        buffer[index] = vector if flat else values

    @rule(handle=st.integers(0, 1), really=st.integers(0, 3))
    def clear(self, handle, really):
        if really == 3:
            self.handles[handle].clear()
            self.keep([])

    @rule(capacity=st.integers(1, 14))
    def save_and_load(self, capacity):
        self.give_new_rows_priority()
        capacity = capacity * self.slots if self.history else max(capacity, len(self.rows))
        with tempfile.TemporaryDirectory() as folder:
            self.buffer.save(Path(folder, "rows.npz"))
            self.buffer = ReplayBuffer.load(Path(folder, "rows.npz"), read_only=True)
            self.holds_the_same_rows()
            self.lists_the_same_episodes()
            with warnings.catch_warnings(record=True, action="always") as caught:
                self.buffer = ReplayBuffer.load(Path(folder, "rows.npz"), capacity=capacity, seed=1)
        assert bool(caught) == (len(self.buffer) < len(self.rows))
        assert not caught or capacity < self.handles[0].capacity
        self.keep(self.rows)
        self.new_handles()

    @rule(data=st.data())
    def read(self, data):
        count = len(self.rows)
        mask = data.draw(st.lists(st.booleans(), min_size=count, max_size=count))
        chosen = [row.serial for row, wanted in zip(self.rows, mask, strict=True) if wanted]
        assert self.buffer[np.array(mask, bool)]["serials"].tolist() == chosen
        assert self.buffer[np.flatnonzero(mask)]["serials"].tolist() == chosen
        span = data.draw(st.slices(count + 1))
        assert self.buffer[span]["serials"].tolist() == [row.serial for row in self.rows[span]]
        for outside in (count, -count - 1, [0, count]):
            with pytest.raises(IndexError, match="out of range"):
                self.buffer[outside]

    @has_rows
    @rule(n_step=st.integers(1, 4), hindsight=st.sampled_from([0, 0.5]))
    def sample(self, n_step, hindsight):
        self.give_new_rows_priority()
        batch = self.buffer.sample(
            8, n_step=n_step, gamma=GAMMA, beta=1.0, hindsight=hindsight, with_episodes=True,
            compute_reward=lambda achieved, desired, _: (achieved - desired)[:, 0],
        )  # fmt: skip
        futures = [self.future(serial) for serial in batch["serials"].tolist()]
        self.assert_observed(
            batch, *zip(*((one[0], one[:n_step][-1]) for one in futures), strict=True)
        )
        for index, future in enumerate(futures):
            window, goal = future[:n_step], batch["obs"]["desired_goal"][index].unique().item()
            rewards = [row.reward for row in window]
            if index < 8 * hindsight:
                assert goal in [row.serial + 0.5 for row in future]
                rewards = [row.serial + 0.5 - goal for row in window]
            else:
                assert goal == -1
            assert (batch["next_obs"]["desired_goal"][index] == goal).all()
            assert batch["rewards"][index] == sum(r * GAMMA**k for k, r in enumerate(rewards))
            assert batch["discounts"][index] == GAMMA ** len(window)
            assert batch["dones"][index] == window[-1].done
            assert batch["truncated"][index] == window[-1].truncated
            assert batch["episode_data"]["task"][index] == self.tasks.get(future[0].episode, 0)
        if self.prioritized:
            priorities = np.array([future[0].priority for future in futures])
            assert batch["weights"].tolist() == pytest.approx(priorities.min() / priorities)

    @precondition(lambda self: self.prioritized and self.next_serial)
    @rule(data=st.data(), error=st.sampled_from([-4.0, 0.5, 2.0]))
    def update_priority(self, data, error):
        serial = data.draw(st.integers(max(self.next_serial - 16, 0), self.next_serial - 1))
        self.give_new_rows_priority()
        self.buffer.update_priorities([serial], [error])
        for row in self.rows:
            if row.serial == serial:
                row.priority, self.largest = abs(error), max(self.largest, abs(error))

    @precondition(lambda self: self.rows and not self.prioritized)
    @rule(length=st.integers(1, 4))
    def sample_sequences(self, length):
        windows = [[row.serial for row in self.future(row.serial)[:length]] for row in self.rows]
        if any(len(window) == length for window in windows):
            batch = self.buffer.sample_sequences(4, length)
            for sequence, seen in zip(
                batch["tag"].tolist(), batch["obs"]["achieved_goal"], strict=True
            ):
                assert sequence in windows
                rows = self.future(sequence[0])[:length]
                assert seen.tolist() == [self.window(row.seen[:-1]) for row in rows]
        else:
            with pytest.raises(ValueError, match="longest episode"):
                self.buffer.sample_sequences(4, length)

    @rule()
    def lists_the_same_episodes(self):
        ids = sorted({row.episode for row in self.rows})
        assert self.buffer.episode_ids() == ids
        for episode_id in ids:
            rows = self.episode(episode_id)
            assert self.buffer.episode(episode_id)["tag"].tolist() == [row.serial for row in rows]
            status = "complete" if rows[-1].done or rows[-1].closed else "open"
            assert self.buffer.episode_status(episode_id) == (
                "lost_start" if rows[0].step else status
            )
        for gone in set(range(self.next_serial + 1)[-8:]) - set(ids):
            with pytest.raises(KeyError, match="gone"):
                self.buffer.episode(gone)

    @invariant()
    def holds_the_same_rows(self):
        # Through a fresh handle, so that the others' indexes fall behind by varying amounts.
        held = pickle.loads(pickle.dumps(self.buffer))[:]
        names = ("serials", "episode_ids", "steps", "rewards", "dones", "truncated")
        columns = [held[name].tolist() for name in names] + [held["episode_data"]["task"].tolist()]
        assert list(zip(*columns, strict=True)) == [
            (
                r.serial,
                r.episode,
                r.step,
                r.reward,
                r.done,
                r.truncated,
                self.tasks.get(r.episode, 0),
            )
            for r in self.rows
        ]
        assert len(self.buffer) == len(self.rows)
        self.assert_observed(held, self.rows, self.rows)


class HistoryMachine(Machine):
    histories = (1, 2, 4)


pytestmark = pytest.mark.slow
TestAgainstAList, TestWithHistory = Machine.TestCase, HistoryMachine.TestCase
TestAgainstAList.settings = TestWithHistory.settings = settings(
    max_examples=60, stateful_step_count=50
)
