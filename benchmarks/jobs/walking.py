"""Whether a Go1 walks. A return cannot tell, since standing still earns most of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import envpool
import numpy as np

GO1 = "Go1JoystickFlatTerrain-v1"
EPISODES, MAX_ERROR, MAX_FALLS = 32, 0.3, 3
FRESH_SEED = 2_000_000_000  # beyond the seeds of any run here
TRUE_VELOCITY = slice(57, 59)  # planar, in the privileged state


def judge(act: Callable[[Any], np.ndarray], seed: int) -> dict[str, Any]:
    """The error is that of the planar velocity in m/s, averaged over all steps played."""
    pool = envpool.make_gymnasium(GO1, num_envs=EPISODES, seed=FRESH_SEED + EPISODES * seed)
    (obs, _), playing = pool.reset(), np.ones(EPISODES, bool)
    errors, falls, rewards = [], 0, 0.0
    while playing.any():
        obs, reward, fell, timed_out, info = pool.step(act(obs))
        miss = info["command"][:, :2] - obs["privileged_state"][:, TRUE_VELOCITY]
        errors.append(np.linalg.norm(miss[playing], axis=1))
        falls, rewards = falls + int(fell[playing].sum()), rewards + reward[playing].sum()
        playing &= ~(fell | timed_out)
    pool.close()
    error = float(np.concatenate(errors).mean())
    walks = error <= MAX_ERROR and falls <= MAX_FALLS
    return {"error": error, "falls": falls, "return": float(rewards / EPISODES), "walks": walks}


def judge_run(run_dir: str, seed: int) -> dict[str, Any]:
    from offpolicy import load_policy

    return judge(load_policy(run_dir), seed)


def in_plain_mujoco(file: str) -> dict[str, list[float]]:
    """How far the example gets, without a load and with one."""
    from examples import go1_in_mujoco as example

    metres = []
    for extra_mass in (0.0, 0.2):
        model = example.load_model(None, extra_mass)
        *_, data = example.walk(model, example.Controller(Path(file), model), [1.0, 0, 0], 12.0)
        metres.append(float(np.linalg.norm(data.qpos[:2]) * example.is_upright(data)))
    return {"metres": metres}
