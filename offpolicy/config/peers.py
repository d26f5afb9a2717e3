"""What the settings of Stable-Baselines3, SBX, RL Zoo and CleanRL are here, if anything."""

import ast
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from offpolicy.config.identity import as_text
from offpolicy.config.values import FLAGS, convert

# The value carries over as it is.
FOREIGN_NAMES = {
    "algo": "algo.name",
    "algorithm": "algo.name",
    "buffer_size": "replay.capacity",
    "capture_video": "eval.video",
    "env": "env.id",
    "env_id": "env.id",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
    "eval_episodes": "eval.episodes",
    "eval_freq": "eval.every",
    "exp_name": "run_dir",
    "frame_stack": "env.history",
    "learning_rate": "algo.lr",
    "log_folder": "run_dir",
    "n_critics": "algo.critics",
    "n_envs": "env.num_envs",
    "n_eval_episodes": "eval.episodes",
    "n_steps": "algo.n_step",
    "n_timesteps": "train.total_steps",
    "noise_clip": "algo.target_noise_clip",
    "noise_std": "algo.exploration_noise",
    "num_threads": "threads",
    "policy_frequency": "algo.policy_delay",
    "policy_lr": "algo.actor_lr",
    "policy_noise": "algo.target_noise",
    "q_lr": "algo.lr",
    "qf_learning_rate": "algo.lr",
    "reward_threshold": "train.stop_return",
    "save_freq": "checkpoint.every",
    "save_replay_buffer": "checkpoint.replay",
    "share_features_extractor": "algo.shared_encoder",
    "target_network_frequency": "algo.target_period",
    "target_policy_noise": "algo.target_noise",
    "target_update_interval": "algo.target_period",
    "tensorboard_log": "run_dir",
    "total_timesteps": "train.total_steps",
    "trained_agent": "init_from",
}
UNNEEDED = (
    *("policy", "verbose", "progress", "progress_bar", "torch_deterministic", "save_model"),
    *("tb_log_name", "online_sampling", "max_episode_length", "model_class"),
)
RATIO = "type train.updates_per_step=N, where N is gradient_steps / (train_freq * n_envs)"
# The same thing is said in another way.
REPHRASED = {
    "action_noise": "type algo.exploration_noise=N, with the noise's standard deviation (TD3 only)",
    "callback": "pass on_metrics= to train(), or use the eval and checkpoint keys",
    "features_extractor_class": "type algo.encoder=module:Class; see docs/extending.md",
    "gradient_steps": RATIO,
    "gym_packages": "type env.id=module:Id, which imports the module",
    "log_interval": "type log.every=N, which counts env steps and not episodes",
    "n_sampled_goal": "type replay.hindsight=N, where N is n_sampled_goal / (n_sampled_goal + 1)",
    "optimize_memory_usage": "type env.history=1, or more for a stack, to store each frame once",
    "replay_buffer_class": "type replay.hindsight=0.8 for HerReplayBuffer; others are unsupported",
    "reset_num_timesteps": "type resume=true to go on with a run, or init_from=RUN to start anew",
    "train_freq": RATIO,
    "vec_env": "type env.vectorization=shmem for subprocesses, or sync",
    "wandb_entity": "type log.trackers=wandb, and set WANDB_ENTITY",
    "wandb_project_name": "type log.trackers=wandb, and set WANDB_PROJECT",
}
GSDE = "gSDE is not supported; the nearest is algo.noise_hold, which correlates noise in time"
# What has no equal, and the values that ask for what we do anyway.
UNSUPPORTED: dict[str, tuple[str, tuple[Any, ...]]] = {
    "use_sde": (GSDE, (False,)),
    "use_sde_at_warmup": (GSDE, (False,)),
    "sde_sample_freq": (GSDE, (-1,)),
    **dict.fromkeys(("log_std_init", "use_expln", "clip_mean", "full_std"), (GSDE, ())),
    "noise_type": ("other noise than normal is not supported; see algo.noise_hold", ("normal",)),
    "goal_selection_strategy": ("another strategy than future is not supported", ("future",)),
    "copy_info_dict": ("storing infos for hindsight is not supported", (False,)),
    "stats_window_size": ("another window than 100 episodes is not supported", (100,)),
    "handle_timeout_termination": ("it is not supported; time limits always bootstrap", (True,)),
    "normalize_images": ("it is not supported; images are always scaled", (True,)),
    "activation_fn": (
        "it is not supported for the actor; see algo.critic_activation",
        ("nn.ReLU",),
    ),
    **dict.fromkeys(
        (
            *("dropout_rate", "param_resets"),
            *("features_extractor_kwargs", "features_dim"),
            *("optimizer_class", "optimizer_kwargs", "actor_class"),
            *("vector_critic_class", "top_quantiles_to_drop_per_net", "n_quantiles"),
            *("vec_env_wrapper", "monitor_kwargs", "n_eval_envs", "upload_model", "hf_entity"),
        ),
        ("it is not supported", (False, None)),
    ),
}
LEAVE_OUT = "nothing here needs it; leave it out"


def advice_for(name: str, value: Any) -> str | None:
    """None if no peer has this name. `value` is plain data, or "" if none was given."""
    if name in FOREIGN_NAMES:
        return typed(FOREIGN_NAMES[name], value)
    if name in UNSUPPORTED:
        verdict, harmless = UNSUPPORTED[name]
        if value in harmless or (
            isinstance(value, str) and FLAGS.get(value.lower(), "") in harmless
        ):
            return "that is what happens anyway; leave it out"
        return verdict
    if name in TRANSLATED:
        return TRANSLATED[name](value)
    return LEAVE_OUT if name in UNNEEDED else REPHRASED.get(name)


def typed(key: str, value: Any) -> str:
    """How to give our key this value, which is never advised if it would be refused."""
    if value == "":
        return f"type {key}=VALUE"
    try:
        convert(key, value)
    except ValueError as error:
        if str(value).startswith("lin_"):
            first = str(value).removeprefix("lin_")
            if key in ("algo.lr", "algo.actor_lr"):
                return f"type {key}={first} algo.lr_schedule=linear"
            return f"a schedule is not supported; for a constant, type {key}={first}"
        return f"that is {key}, where this value is not supported ({error})"
    return f"type {key}={as_text(value)}"


def _is_on(value: Any) -> bool:
    return FLAGS.get(str(value).lower(), True)  # a bare flag turns it on


def _entropy_coefficient(value: Any) -> str:
    start = str(value).removeprefix("auto_")
    return typed(
        "algo.alpha" if start == str(value) else "algo.initial_alpha",
        value if start == str(value) else start,
    )


def _widths(value: Any) -> str:
    if not isinstance(value := _python_dict(value), Mapping):
        return typed("algo.hidden", value)
    keys = {"qf": "algo.hidden", "pi": "algo.actor_hidden"}
    return ", and ".join(typed(key, value.get(side, "")) for side, key in keys.items())


def _normalizing(value: Any) -> str:
    wanted = value if isinstance(value := _python_dict(value), Mapping) else {}
    obs, rewards = (
        _is_on(wanted.get(name, True if wanted else value)) for name in ("norm_obs", "norm_reward")
    )
    return f"type algo.normalize_obs={as_text(obs)} algo.normalize_rewards={as_text(rewards)}"


def _each_entry(value: Any) -> str:
    if not isinstance(entries := _python_dict(value), Mapping) or not entries:
        return "each of its entries is a key of its own; give one, such as net_arch, for its equal"
    own = {"layer_norm": typed("algo.layer_norm", entries.get("layer_norm", ""))}
    return "; ".join(
        f"for {name}, {own.get(name) or advice_for(name, item) or 'it is not supported'}"
        for name, item in entries.items()
    )


def _python_dict(value: Any) -> Any:
    """RL Zoo writes dicts as Python, such as `dict(net_arch=[400, 300])`. None of it is run."""

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
            return {str(keyword.arg): read(keyword.value) for keyword in node.keywords}
        with contextlib.suppress(ValueError, TypeError):
            return ast.literal_eval(node)
        return ast.unparse(node)

    if isinstance(value, str) and value.startswith(("dict(", "{")):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return read(ast.parse(value, mode="eval").body)
    return value


TRANSLATED: dict[str, Callable[[Any], str]] = {
    "autotune": lambda value: "type algo.alpha=" + ("auto" if _is_on(value) else "N"),
    "cuda": lambda value: "type device=" + ("cuda" if _is_on(value) else "cpu"),
    "ent_coef": _entropy_coefficient,
    "net_arch": _widths,
    "no_autotune": lambda _: "type algo.alpha=N, for a fixed coefficient",
    "no_cuda": lambda _: "type device=cpu",
    "norm_obs": lambda value: typed("algo.normalize_obs", _is_on(value)),
    "norm_reward": lambda value: typed("algo.normalize_rewards", _is_on(value)),
    "normalize": _normalizing,
    "normalize_kwargs": _normalizing,
    "policy_kwargs": _each_entry,
    "replay_buffer_kwargs": _each_entry,
    "track": lambda value: "type log.trackers=wandb" if _is_on(value) else LEAVE_OUT,
}
