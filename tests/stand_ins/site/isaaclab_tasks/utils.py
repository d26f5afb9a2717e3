from types import SimpleNamespace as Fields

from tests.stand_ins.counting import LIMIT


def parse_env_cfg(task_name, device="cuda:0", num_envs=None):
    return Fields(
        scene=Fields(num_envs=num_envs or 4096),
        sim=Fields(dt=0.125, device=device),
        observations=Fields(
            policy=Fields(history_length=None, camera=Fields(params={"frame_stack": 1}))
        ),
        seed=None,
        dies_in_second_reset=False,
        decimation=2,
        episode_length_s=LIMIT / 4,
        is_finite_horizon=False,
        compute_final_obs=False,
        frame_stack=1,
    )
