"""gym-hil's Panda learns to lift a cube from its two cameras: from recording to the exported file.

    pip install ".[lerobot,timm,onnx]" gym-hil
    python -m examples.pick_cube       # further arguments are passed on as overrides

A script stands in for the person, both in the recording and in the corrections. It alone knows
where the cube is. On a machine without a display, set MUJOCO_GL=egl.
"""

import io
import json
import subprocess
import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

HZ, STEP = 10, 0.025  # metres, for an action of 1
SIDE = 128
OPEN, STAY, CLOSE = 0, 1, 2
SHAKE = 0.2  # as a person's hand would add
PATIENCE, MOST_HELP = 30, 0.2  # steps of an episode, and a share of all steps


def make_env(helped: bool = True, side: int = SIDE) -> gym.Env:
    import gym_hil
    import mujoco

    settings = {"image_obs": True, "random_block_position": True, "reset_delay_seconds": 0}
    settings["render_spec"] = gym_hil.GymRenderingSpec(side, side)
    env = gym.make("gym_hil/PandaPickCube-v0", disable_env_checker=True, **settings)
    arm: Any = env.unwrapped
    # Without a GPU, shadows and smooth edges would take a second for each step.
    arm.model.light_castshadow[:] = arm.model.vis.quality.offsamples = 0
    arm._viewer.close()
    arm._viewer = mujoco.Renderer(arm.model, side, side)
    return Operator(env, MOST_HELP * helped)


def person(env: Any) -> np.ndarray:
    """Go above the cube, go down, close, and lift."""
    data = env.unwrapped.data
    cube, hand = data.sensor("block_pos").data, data.sensor("2f85/pinch_pos").data
    is_closed, offset = env.unwrapped.get_gripper_pose()[0] > 0, cube - hand
    if is_closed and np.linalg.norm(offset) < 0.03:
        goal, grip = hand + np.array([0, 0, 0.1]), STAY
    elif is_closed or np.linalg.norm(offset[:2]) > 0.02:
        goal, grip = cube + np.array([0, 0, 0.06]), OPEN if is_closed else STAY
    else:
        goal, grip = cube, CLOSE if np.linalg.norm(offset) < 0.015 else STAY
    # An action moves the point that the hand follows.
    move = ((goal - data.mocap_pos[0]) / STEP).clip(-1, 1) + env.np_random.normal(0, SHAKE, 3)
    return np.float32([*move.clip(-1, 1), grip])


class Operator(gym.Wrapper):
    """Finishes an episode that takes too long, while it has not used up its share of the steps."""

    def __init__(self, env: gym.Env, share: float) -> None:
        super().__init__(env)
        self._share, self._allowance = share, 0.0

    def reset(self, **arguments: Any) -> Any:
        self._steps, self._helps = 0, False
        return self.env.reset(**arguments)

    def step(self, action: np.ndarray) -> Any:
        self._steps += 1
        self._allowance += self._share
        self._helps |= self._steps > PATIENCE and self._allowance >= PATIENCE
        self._helps &= self._allowance >= 1
        if self._helps:
            action, self._allowance = person(self.env), self._allowance - 1
        *outcome, info = self.env.step(action)
        return *outcome, info | {"teleop_action": action}


def _episode(env: gym.Env, seed: int) -> Iterator[dict[str, Any]]:
    """Its rows, under LeRobot's names."""
    np.random.seed(seed)
    (obs, _), done = env.reset(seed=seed), False
    while not done:
        row = {"action": person(env), "observation.state": obs["agent_pos"]}
        for camera, picture in obs["pixels"].items():
            Image.fromarray(picture).save(png := io.BytesIO(), "png")
            row[f"observation.images.{camera}"] = {"bytes": png.getvalue(), "path": ""}
        obs, reward, terminated, truncated, _ = env.step(row["action"])
        done = terminated or truncated
        yield row | {"next.reward": np.float32(reward), "next.done": done}


def record(root: Path, seed: int = 0, episodes: int = 20) -> None:
    """Successful episodes, laid out as version 2.1 of a LeRobot dataset, less its statistics."""
    path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    for folder in ("meta", "data/chunk-000"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    with make_env(helped=False) as env:
        tries = (list(_episode(env, number)) for number in count(1_000_000 + 1000 * seed))
        kept = list(islice((rows for rows in tries if rows[-1]["next.reward"]), episodes))
    for number, rows in enumerate(kept):
        for frame, row in enumerate(rows):
            row |= {"episode_index": number, "frame_index": frame, "timestamp": frame / HZ}
        file = root / path.format(episode_chunk=0, episode_index=number)
        parquet.write_table(pa.Table.from_pylist(rows), file)
    listed = [{"episode_index": number, "length": len(rows)} for number, rows in enumerate(kept)]
    (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, listed)))
    features = {
        name: {"dtype": "image", "shape": [SIDE, SIDE, 3]}
        if isinstance(value, dict)
        else {"dtype": str(np.asarray(value).dtype), "shape": [np.size(value)]}
        for name, value in kept[0][0].items()
    }
    info = {"codebase_version": "v2.1", "fps": HZ, "chunks_size": 1000, "data_path": path}
    info |= {"total_episodes": episodes, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info, indent=2))


if __name__ == "__main__":
    from offpolicy import train

    record(Path("pick_cube"))
    summary = train(Path(__file__).parent / "configs" / "pick-cube.yaml", *sys.argv[1:])
    export = ["export", summary.run_dir, "pick_cube.onnx", "--best"]
    subprocess.run([sys.executable, "-m", "offpolicy", *export], check=True)
