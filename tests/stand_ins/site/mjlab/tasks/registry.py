from types import SimpleNamespace as Fields

from tests.stand_ins.counting import LIMIT

STAGES = [{"step": 0, "weight": 0.5}, {"step": 20, "weight": 1.0}]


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
        curriculum={"alive": Fields(params={"reward_name": "alive", "stages": STAGES})},
        groups={"camera": False},
    )
