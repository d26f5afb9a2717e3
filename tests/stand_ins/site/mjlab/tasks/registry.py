from types import SimpleNamespace as Fields

from tests.stand_ins.counting import LIMIT


def list_tasks():
    return ["Mjlab-Counting"]


def load_env_cfg(name):
    return Fields(
        scene=Fields(num_envs=1),
        sim=Fields(mujoco=Fields(timestep=0.125)),
        seed=None,
        decimation=2,
        episode_length_s=LIMIT / 4,
        auto_reset=True,
        is_finite_horizon=False,
        groups={"camera": False},
    )
