"""SBX's SAC until an evaluation reaches a threshold, under the rules that ours runs by."""

import os
import time
from typing import Any

STARTED = time.perf_counter()


def sbx(env, seed, threshold, most_seconds, every, episodes, fresh_episodes, recipe=None):
    """`recipe` is one of our resolved configs, of which SBX takes what it can."""
    from sbx import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(env, recipe["env"]["num_envs"] if recipe else 1, seed=seed)
    played = make_vec_env(env, episodes)
    if recipe:
        envs = VecNormalize(envs, gamma=recipe["algo"]["gamma"])
        played = VecNormalize(played, training=False, norm_reward=False)
        played.obs_rms = envs.obs_rms
    options = _options(recipe, envs.action_space.shape[0]) if recipe else {}
    model = SAC("MlpPolicy", envs, seed=seed, **options)

    def score(count, first_seed):
        played.seed(first_seed)
        return float(evaluate_policy(model, played, count)[0])

    def in_time(*_):
        return time.perf_counter() - STARTED < most_seconds

    curve = []
    while not curve or (curve[-1][2] < threshold and in_time()):
        model.learn(every, callback=in_time, reset_num_timesteps=False)
        found = score(episodes, 1000 + seed)
        curve.append([model.num_timesteps, round(time.perf_counter() - STARTED, 1), found])
    return {"curve": curve, "seconds": curve[-1][1], "fresh": score(fresh_episodes, 2000 + seed)}


def sbx_speed(recipe: dict[str, Any], cores: int, steps: int) -> dict[str, float]:
    """Env steps a second with the recipe, once it has compiled, and with no evaluation."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from sbx import SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(recipe["env"]["id"], recipe["env"]["num_envs"])
    envs = VecNormalize(envs, gamma=recipe["algo"]["gamma"])
    model = SAC("MlpPolicy", envs, **_options(recipe, envs.action_space.shape[0]))
    model.learn(recipe["train"]["learning_starts"] + 1000)
    start, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    model.predict(envs.observation_space.sample())  # JAX computes asynchronously
    return {"speed": (model.num_timesteps - before) / (time.perf_counter() - start)}


def _options(recipe, action_dim):
    algo, train = recipe["algo"], recipe["train"]
    # SBX compiles the updates of one call as one loop, so it gets them in blocks, as ours come.
    vector_steps = 16
    updates = round(vector_steps * recipe["env"]["num_envs"] * train["updates_per_step"])
    return {
        **{name: algo[name] for name in ("batch_size", "tau", "gamma", "policy_delay")},
        "learning_rate": algo["actor_lr"],
        "qf_learning_rate": algo["lr"],
        "n_steps": algo["n_step"],
        "ent_coef": f"auto_{algo['initial_alpha']}",
        "target_entropy": -action_dim * algo["target_entropy_scale"],
        "learning_starts": train["learning_starts"],
        "train_freq": vector_steps,
        "gradient_steps": updates,
        "policy_kwargs": {"net_arch": algo["hidden"], "layer_norm": algo["layer_norm"]},
    }
