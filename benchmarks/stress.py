"""Four writers, killed at random and in the middle of a copy, against a reader on every sampler.

python -m benchmarks.stress [ROWS]

It does so once with a plain buffer, and once with history.

Every field of a row tells its writer, its env and its number in that env, so the reader can check
any row alone. It also keeps a ledger of all rows, to see that none is lost or doubled.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import time
from collections import Counter

import numpy as np

from benchmarks.harness import publish, table
from offpolicy import ReplayBuffer
from offpolicy.replay.buffer import buffer_from_ring
from offpolicy.replay.ring import Ring

WRITERS, ENVS, LENGTH, CAPACITY, GAMMA = 4, 8, 13, 200_000, 0.5
LEAD = CAPACITY // 4  # rows that the ledger has not seen yet
OBS = {"achieved_goal": 2, "desired_goal": 2, "filler": 20}


def write(buffer, life, torn_at, acknowledged, allowed):
    """One life of a writer. It kills itself half way through the copy of chunk `torn_at`."""
    copy_in, random, number = Ring._copy_in, np.random.default_rng(life), 0

    def torn(ring, rows, slot):
        if life % 2 and ring is buffer._open()[0].frames:  # these die in the rows' copy instead
            return copy_in(ring, rows, slot)
        half = rows.shape[1] // 2
        ring.rows[(slot + np.arange(len(rows))) % ring.capacity, :half] = rows[:, :half]
        return os.kill(os.getpid(), signal.SIGKILL)

    for chunk in range(10**9):
        while buffer._open()[0].committed > allowed.value:  # so that the ledger sees every row
            time.sleep(0.001)
        Ring._copy_in = torn if chunk == torn_at else copy_in
        steps = int(random.integers(1, 9))
        envs, numbers = np.tile(np.arange(ENVS), steps), number + np.arange(steps).repeat(ENVS)
        names = np.stack([life * ENVS + envs, numbers], axis=1)
        obs, next_obs = (
            {
                "achieved_goal": np.add(names, [0, k]),
                "desired_goal": -names[:, [0, 0]],
                "filler": np.tile(np.add(names, [0, k]), 10),
            }
            for k in (0, 1)
        )
        dones = numbers % LENGTH == LENGTH - 1
        buffer.add(obs, names, numbers, next_obs, dones, dones & (envs % 2 == 0), env_ids=envs)
        number += steps
        acknowledged[life] = number


def check_rows(batch, steps=1):
    """It leaves the batch with the newest observation of any window."""
    stream, number = batch["actions"].unbind(-1)
    last = number + steps - 1
    for name, newest in (("obs", number), ("next_obs", last + 1)):
        parts = batch[name]
        assert parts["filler"].equal(parts["achieved_goal"].tile(10))
        if parts["filler"].ndim > batch["actions"].ndim:
            for back, seen in enumerate(reversed(parts["achieved_goal"].unbind(-2))):
                assert seen[..., 0].equal(stream)
                assert seen[..., 1].equal((newest - back).maximum(number // LENGTH * LENGTH))
            assert not parts["desired_goal"].diff(dim=-2).any()
            parts = batch[name] = {key: window[..., -1, :] for key, window in parts.items()}
        assert parts["achieved_goal"][..., 0].equal(stream)
        assert parts["achieved_goal"][..., 1].equal(newest)
    assert (last // LENGTH).equal(number // LENGTH)
    assert batch["dones"].bool().equal(last % LENGTH == LENGTH - 1)
    return stream, number


def check_samplers(uniform, prioritized):
    assert check_rows(batch := uniform.sample(256))[1].equal(batch["rewards"])

    batch = prioritized.sample(256, n_step=3, gamma=GAMMA)
    steps = -batch["discounts"].log2().round()
    _, number = check_rows(batch, steps)
    assert batch["rewards"].equal(sum((k < steps) * (number + k) * GAMMA**k for k in range(3)))
    assert batch["weights"].isfinite().all()
    prioritized.update_priorities(batch["serials"], number % 5)

    stream, number = check_rows(batch := uniform.sample_sequences(32, 6, with_episodes=True))
    assert not stream.diff().any()
    assert (number.diff() == 1).all()
    assert not batch["episode_ids"].diff().any()
    assert batch["steps"].equal(number.long() % LENGTH)

    batch = uniform.sample(
        256, hindsight=1.0, compute_reward=lambda got, goal, _: (goal - got)[:, 1]
    )
    stream, number = check_rows(batch)
    goal_stream, goal_number = batch["obs"]["desired_goal"].unbind(-1)
    assert goal_stream.equal(stream)
    assert ((goal_number - 1) // LENGTH).equal(number // LENGTH)
    assert batch["rewards"].equal(goal_number - number - 1)
    assert (batch["rewards"] >= 0).all()


class Ledger:
    def __init__(self):
        self.rows, self.next_number, self.episodes = 0, Counter(), {}

    def read_on(self, buffer):
        ring = buffer._open()[0]
        with ring.lock:
            assert ring.oldest <= self.rows
            batch = buffer[self.rows - ring.oldest :]
        streams, numbers = (column.long().numpy() for column in check_rows(batch))
        episodes, serials = batch["episode_ids"].numpy(), batch["serials"].numpy()
        for stream in np.unique(streams).tolist():
            own = streams == stream
            assert np.array_equal(numbers[own], self.next_number[stream] + np.arange(own.sum()))
            self.next_number[stream] += int(own.sum())
            starts = np.where(
                numbers[own] % LENGTH == 0, serials[own], self.episodes.get(stream, 0)
            )
            assert np.array_equal(episodes[own], np.maximum.accumulate(starts))
            self.episodes[stream] = episodes[own][-1]
        self.rows += len(streams)


def main(total, history):
    import torch

    torch.set_num_threads(1)
    context, random = multiprocessing.get_context("spawn"), np.random.default_rng(0)
    prioritized = ReplayBuffer(CAPACITY, OBS, 2, sampler="prioritized", seed=0, history=history)
    uniform, _ = buffer_from_ring(pickle.loads(pickle.dumps(prioritized._open()[0])), 1, None)
    acknowledged, allowed = context.RawArray("q", 100_000), context.RawValue("q", LEAD)
    ledger, counts, writers = Ledger(), Counter(), {}
    while ledger.rows < total:
        for life, (writer, kill_at) in list(writers.items()):
            if acknowledged[life] > kill_at or not writer.is_alive():
                counts["at random" if writer.is_alive() else "inside a copy"] += 1
                writer.kill()
                writer.join()
                assert writer.exitcode == -signal.SIGKILL
                del writers[life]
        while len(writers) < WRITERS:
            life = counts["lives"] = counts["lives"] + 1
            torn_at, kill_at = int(random.integers(100, 4000)), int(random.integers(400, 18_000))
            arguments = (uniform, life, torn_at, acknowledged, allowed)
            writers[life] = context.Process(target=write, args=arguments, daemon=True), kill_at
            writers[life][0].start()
        ledger.read_on(uniform)
        allowed.value = ledger.rows + LEAD
        if ledger.rows > 1000:
            check_samplers(uniform, prioritized)
            counts["rounds"] += 1
    for writer, _ in writers.values():
        writer.kill()
        writer.join()
    ledger.read_on(uniform)
    for life in range(1, counts["lives"] + 1):  # a kill can fall between a commit and its receipt
        (stored,) = {ledger.next_number[life * ENVS + env] for env in range(ENVS)}
        assert 0 <= stored - acknowledged[life] <= 8
    row = [ledger.rows, counts["at random"], counts["inside a copy"], counts["rounds"]]
    return [history or "None", *(f"{count:,}" for count in row)]


if __name__ == "__main__":
    total = int(float(sys.argv[1])) if sys.argv[1:] else 10**7
    header = ["History", "Rows checked", "Writers killed at random", "Killed inside a copy"]
    rows = [main(total, history) for history in (None, 4)]
    publish("reliability.md", "stress", table([*header, "Rounds of all samplers"], rows))
