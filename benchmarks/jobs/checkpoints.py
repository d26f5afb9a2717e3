"""How long a run stands still for a checkpoint of a large, full replay."""

import time
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import psutil

ENVS, OBS, ROWS, STEP_SECONDS = 64, 1000, 384_000, 0.016  # 3.1 GB, and 4,000 rows a second
CHECKPOINT_STEP, LAST_STEP = ROWS + 32_000, ROWS + 128_000


class PacedBatch:
    """Fills the replay at full speed, and then keeps a steady pace. It notes its longest wait."""

    num_envs = ENVS
    single_observation_space = gym.spaces.Box(-1, 1, (OBS,))
    single_action_space = gym.spaces.Box(-1, 1, (2,))
    metadata: ClassVar = {"autoreset_mode": "next_step"}

    def __init__(self) -> None:
        self.obs = np.random.default_rng(0).uniform(-1, 1, (ENVS, OBS)).astype(np.float32)
        self.steps, self.returned, self.longest_wait = 0, 0.0, 0.0

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        return self.obs, {}

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        self.steps += ENVS
        if self.steps >= CHECKPOINT_STEP:
            self.longest_wait = max(self.longest_wait, time.monotonic() - self.returned)
        time.sleep(STEP_SECONDS * (self.steps > ROWS))
        self.returned = time.monotonic()
        return self.obs, np.ones(ENVS), np.zeros(ENVS, bool), np.zeros(ENVS, bool), {}

    def close(self) -> None:
        Path("collector_pause").write_text(str(self.longest_wait))


def pause(sampler: str) -> dict[str, float]:
    from offpolicy import train

    records = []

    def note(record: dict[str, float]) -> None:
        if CHECKPOINT_STEP <= record["step"] < LAST_STEP:
            memory = psutil.Process().memory_info()
            records.append((record["seconds"], memory.rss - memory.shared))

    train(
        {"env.vectorization": "native", "run_dir": "run", "compile": False, "eval.episodes": 0},
        {"algo": {"hidden": [64, 64], "batch_size": 64}, "log.every": ENVS},
        {"replay": {"capacity": ROWS, "sampler": sampler}, "checkpoint.every": CHECKPOINT_STEP},
        {
            "train": {
                "total_steps": LAST_STEP,
                "learning_starts": ROWS,
                "updates_per_step": 1 / ENVS,
            }
        },
        make_env=PacedBatch,
        on_metrics=note,
    )
    seconds, private_bytes = np.array(records).T
    return {
        "gb": next(Path("run/checkpoints").glob("0001-*/replay.npz")).stat().st_size / 1e9,
        "learner": np.diff(seconds).max(),
        "collector": float(Path("collector_pause").read_text()),
        "extra_mb": (private_bytes.max() - private_bytes[0]) / 1e6,
    }
