"""rsl_rl on EnvPool's Go1, until it walks or its time is up. Being judged costs it no time."""

import math
import time
from collections.abc import Callable
from typing import Any

STARTED = time.perf_counter()

import envpool  # noqa: E402 - imports count towards its time, as ours do
import numpy as np  # noqa: E402
import torch  # noqa: E402
from rsl_rl.runners import OffPolicyRunner, OnPolicyRunner  # noqa: E402
from tensordict import TensorDict  # noqa: E402
from torch import Tensor, nn  # noqa: E402

from benchmarks.jobs.walking import GO1, judge  # noqa: E402
from learners.mirrors import go1  # noqa: E402

GROUPS = {"actor": ["state"], "critic": ["privileged_state"]}
PPO_ROWS = 4096 * 24  # of an iteration


class Pool:
    """As rsl_rl wants an env: it resets in the ending step, and keeps the last observation."""

    num_actions, max_episode_length, device, cfg = 12, 1000, "cpu", None

    def __init__(self, num_envs: int, seed: int) -> None:
        self._pool = envpool.make_gymnasium(GO1, num_envs=num_envs, seed=1000 * seed)
        self.num_envs, self._obs = num_envs, _tensors(self._pool.reset()[0])

    def get_observations(self) -> TensorDict:
        return self._obs

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        obs, rewards, fell, timed_out, _ = self._pool.step(actions.float().numpy())
        self._obs = last = _tensors(obs)
        if len(ended := np.flatnonzero(fell | timed_out)):
            self._obs = last.clone()
            self._obs[torch.from_numpy(ended)] = _tensors(self._pool.reset(ended)[0])
        extras = {"final_obs": last, "time_outs": torch.from_numpy(timed_out & ~fell)}
        return self._obs, torch.from_numpy(rewards), torch.from_numpy(fell | timed_out), extras


def _tensors(obs: dict[str, np.ndarray]) -> TensorDict:
    tensors = {name: torch.from_numpy(values).float() for name, values in obs.items()}
    return TensorDict(tensors, batch_size=len(obs["state"]))


class NormalizedMLP(nn.Sequential):
    """Our critics' network, through its hook for other networks."""

    def __init__(self, inputs: int, outputs: int, hidden: list[int]) -> None:
        super().__init__()
        for before, width in zip([inputs, *hidden], hidden, strict=False):
            self.extend([nn.Linear(before, width), nn.LayerNorm(width), nn.SiLU()])
        self.append(nn.Linear(hidden[-1], outputs))


def mirror_half(env: Pool, obs: Any = None, actions: Any = None) -> tuple[Any, Any]:
    """As ours does. Appending the images, as is usual there, would double its work."""
    half = len(obs if obs is not None else actions) // 2
    parts = None if obs is None else dict(obs[:half].items())
    images, _, moves = go1(parts, None, None if actions is None else actions[:half])
    return (
        None if obs is None else torch.cat([TensorDict(images, batch_size=half), obs[half:]]),
        None if actions is None else torch.cat([moves, actions[half:]]),
    )


def sac(
    recipe: dict[str, Any], seed: int, most_seconds: float, every: int, speed: dict[str, Any]
) -> dict[str, Any]:
    """`recipe` is our resolved config. It needs two critics, and cannot favour recent rows."""
    algo, train, envs = recipe["algo"], recipe["train"], recipe["env"]["num_envs"]
    torch.manual_seed(seed)
    torch.set_num_threads(speed["threads"])
    vector_steps = 16
    algorithm = {
        "class_name": "SAC",
        **{name: algo[name] for name in ("batch_size", "gamma", "tau")},
        "num_updates": round(vector_steps * envs * train["updates_per_step"]),
        "num_return_steps": algo["n_step"],
        "actor_update_interval": algo["policy_delay"],
        "num_warmup_transitions": train["learning_starts"],
        "actor_learning_rate": algo["actor_lr"],
        "critic_learning_rate": algo["lr"],
        "alpha_learning_rate": algo["lr"],
        "learning_rate_schedule": algo["lr_schedule"],
        "final_learning_rate_ratio": algo["final_lr"] / algo["lr"],
        "num_schedule_updates": round(train["total_steps"] * train["updates_per_step"]),
        "init_alpha": algo["initial_alpha"],
        "num_bins": algo["atoms"],
        "exploration_type": "gaussian",
        "replay_buffer_capacity": recipe["replay"]["capacity"],
        "symmetry_cfg": {"data_augmentation_func": mirror_half, "use_data_augmentation": True},
        "use_mixed_precision": speed["bf16"],
    } | speed.get("algorithm", {})
    head = {"class_name": "SquashedGaussianDistribution", "init_std": algo["spread"]}
    actor = {"class_name": "MLPModel", "hidden_dims": algo["actor_hidden"] or algo["hidden"]}
    actor |= {"activation": "relu", "obs_normalization": True, "distribution_cfg": head}
    network = {"class_name": NormalizedMLP, "hidden": algo["hidden"]}
    critic = {"class_name": "QMLPModel", "obs_normalization": True, "network_cfg": network}
    config = _config(algorithm, actor, critic, vector_steps) | {
        "torch_compile_mode": speed["compile"]
    }
    runner = OffPolicyRunner(Pool(envs, seed), config)
    output = runner.alg._raw_actor.mlp.output_layer
    output.weight.data.mul_(0.01)  # our quiet start; a loaded actor has no uniform warm-up either
    runner.alg.load(runner.alg.save(), {"actor": True}, strict=True)

    def lower_entropy(steps: int) -> None:
        spread = np.interp(steps, [0, train["total_steps"]], [algo["spread"], algo["final_spread"]])
        runner.alg.target_entropy = 12 * math.log(spread * math.sqrt(2 * math.pi * math.e))

    return _train(runner, seed, most_seconds, every, lower_entropy)


def ppo(seed: int, most_seconds: float, every: int, envs: int) -> dict[str, Any]:
    """Playground 0.2's settings (config/locomotion_params.py), whose 4,096 envs would need 300 GB.

    So fewer envs take more steps each, for the same rows in an iteration.
    """
    torch.manual_seed(seed)
    algorithm = {"class_name": "PPO", "entropy_coef": 0.001, "learning_rate": 3e-4}
    algorithm |= {"schedule": "fixed", "gamma": 0.99, "lam": 0.95, "num_mini_batches": 4}
    algorithm |= {"num_learning_epochs": 5, "clip_param": 0.2, "max_grad_norm": 1.0}
    critic = {"class_name": "MLPModel", "hidden_dims": [512, 256, 128], "obs_normalization": True}
    actor = critic | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}}
    runner = OnPolicyRunner(Pool(envs, seed), _config(algorithm, actor, critic, PPO_ROWS // envs))
    return _train(runner, seed, most_seconds, every, lambda steps: None)


def _config(algorithm: Any, actor: Any, critic: Any, vector_steps: int) -> dict[str, Any]:
    parts = {"algorithm": algorithm, "actor": actor, "critic": critic, "obs_groups": GROUPS}
    return parts | {"num_steps_per_env": vector_steps, "check_for_nan": False}


def _train(
    runner: Any, seed: int, most_seconds: float, every: int, schedule: Callable[[int], None]
) -> dict[str, Any]:
    rows = runner.cfg["num_steps_per_env"] * runner.env.num_envs
    steps, judging, curve = 0, 0.0, []

    @torch.no_grad()
    def act(obs: dict[str, np.ndarray]) -> np.ndarray:
        return runner.alg._raw_actor(_tensors(obs)).numpy()

    while True:
        schedule(steps)
        runner.learn(1)
        steps, seconds = steps + rows, time.perf_counter() - STARTED - judging
        if steps % every < rows or seconds >= most_seconds:
            runner.alg.eval_mode()
            curve.append({"steps": steps, "seconds": seconds} | judge(act, seed))
            print(curve[-1], flush=True)
            judging = time.perf_counter() - STARTED - seconds
            if curve[-1]["walks"] or seconds >= most_seconds:
                return curve[-1] | {"curve": curve}
