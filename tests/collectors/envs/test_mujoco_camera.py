"""Pictures show what a task changes outside the physics. MuJoCo's backend is a process's own."""

import subprocess
import sys

import pytest

SCRIPT = """
from types import SimpleNamespace

from collectors.support.display import prepare_offscreen_rendering

prepare_offscreen_rendering()
import gymnasium as gym, mujoco, numpy as np
from collectors.envs.single.pixels import Pixels

XML = (
    "<mujoco><asset><hfield name='h' nrow='9' ncol='9' size='1 1 .5 .1'/></asset><worldbody>"
    "<light pos='0 0 3'/><geom type='hfield' hfield='h'/><site size='.3' rgba='1 0 0 1'/>"
    "</worldbody></mujoco>"
)

class Task(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.model = model = mujoco.MjModel.from_xml_string(XML)
        self.data = data = mujoco.MjData(model)
        self.mujoco_renderer = SimpleNamespace(
            model=model, data=data, camera_id=-1, default_cam_config=None
        )

    def reset(self, seed=None, options=None):
        self.goal, self.model.hfield_data[:40] = options["goal"], options["hill"]
        return np.zeros(1), {}

    def _render_callback(self):
        mujoco.mj_forward(self.model, self.data)
        self.data.site_xpos[0] = self.goal, 0, 0.7

env = Pixels(Task(), 48, 1, False)
first, same, moved, raised = (
    env.reset(options={"goal": goal, "hill": hill})[0].astype(int)
    for goal, hill in ((0, 0), (0, 0), (0.7, 0), (0.7, 1))
)
assert (first == same).all() and abs(moved - first).max() > 50 and abs(raised - moved).max() > 50
env.close()
"""


@pytest.mark.slow
def test_a_goals_marker_and_a_new_terrain_are_shown():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
