"""Wrote the datasets beside it, with LeRobot's own writer: 0.3.3 for v2.1, and 0.4.4 for v3.0.

    python -m tests.offpolicy.datasets.lerobot.write FOLDER

The front camera is a video, and the wrist's pictures are embedded. The last episode times out.
"""

import sys

import numpy as np
from lerobot.datasets import lerobot_dataset

from tests.robots import episodes, expert, picture

PICTURE = {"shape": (64, 64, 3), "names": ["height", "width", "channels"]}
FEATURES = {
    "observation.state": {"dtype": "float32", "shape": (1,), "names": None},
    "observation.joints": {"dtype": "float32", "shape": (2,), "names": None},
    "observation.images.front": {"dtype": "video", **PICTURE},
    "observation.images.wrist": {"dtype": "image", **PICTURE},
    "action": {"dtype": "float32", "shape": (1,), "names": None},
    "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
    "next.done": {"dtype": "bool", "shape": (1,), "names": None},
}

dataset = lerobot_dataset.LeRobotDataset.create("test/arm", 10, FEATURES, root=sys.argv[1])
for observations, actions, rewards in [*episodes(3), *episodes(1, lambda obs: 0 * expert(obs))]:
    for step, (obs, action, reward) in enumerate(zip(observations, actions, rewards, strict=False)):
        (position,) = obs["agent_pos"]
        frame = {f"observation.images.{one}": picture(position, one, 64) for one in obs["pixels"]}
        frame |= {"observation.state": obs["agent_pos"], "action": action}
        frame |= {"observation.joints": np.float32([2 * position, step])}
        frame |= {
            "next.reward": np.float32([reward]),
            "next.done": np.array([step == len(actions) - 1]),
        }
        if lerobot_dataset.CODEBASE_VERSION == "v2.1":
            dataset.add_frame(frame, task="reach")
        else:
            dataset.add_frame(frame | {"task": "reach"})
    dataset.save_episode()
getattr(dataset, "finalize", lambda: None)()
