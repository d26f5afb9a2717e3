"""What the settings of Stable-Baselines3, SBX, RL Zoo, CleanRL and DrQ are here, if anything.

One table answers an unknown key, and is the one in docs/switching.md.
"""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from offpolicy.config.identity import as_text
from offpolicy.config.values import FLAGS, convert


class Equal(NamedTuple):
    names: str  # theirs
    key: str = ""  # ours, if their value carries over
    advice: str = ""
    harmless: tuple[Any, ...] = ()  # the values that ask for what happens anyway


def unsupported(names: str, nearest: str, *harmless: Any) -> Equal:
    return Equal(names, "", f"it is not supported; {nearest}", harmless)


EQUALS = (
    Equal("algo algorithm", "algo.name"),
    Equal("env env_id", "env.id"),
    Equal("env_kwargs", "env.kwargs"),
    Equal("env_wrapper", "env.wrappers"),
    Equal("gym_packages", advice="type `env.id=module:Id`, which imports the module"),
    Equal("n_envs", "env.num_envs"),
    Equal("vec_env", advice="type `env.vectorization=shmem` for subprocesses"),
    Equal("frame_stack", "env.history"),
    Equal("optimize_memory_usage", advice="type `env.history=1`, which stores each frame once"),
    Equal("total_timesteps n_timesteps", "train.total_steps"),
    Equal("num_seed_steps", "train.learning_starts"),
    Equal(
        "train_freq gradient_steps",
        advice="type `train.updates_per_step=N`, where N is `gradient_steps / (train_freq * "
        "n_envs)`. If `gradient_steps` is -1, type `train.updates_per_step=1`",
    ),
    Equal("buffer_size replay_buffer_size", "replay.capacity"),
    Equal("learning_rate q_lr qf_learning_rate", "algo.lr"),
    Equal("policy_lr", "algo.actor_lr"),
    Equal("discount", "algo.gamma"),
    Equal("critic_target_tau", "algo.tau"),
    Equal("n_steps nstep", "algo.n_step"),
    Equal("net_arch", "algo.hidden", "the actor's own widths are `algo.actor_hidden`"),
    Equal("n_critics", "algo.critics"),
    Equal("target_update_interval target_network_frequency", "algo.target_period"),
    Equal("policy_frequency", "algo.policy_delay"),
    Equal("ent_coef", "algo.alpha", "for `auto_0.1`, type `algo.initial_alpha=0.1`"),
    Equal("autotune no_autotune", advice="type `algo.alpha=auto`, or a number for a fixed one"),
    Equal("noise_std", "algo.exploration_noise"),
    Equal("action_noise", advice="type `algo.exploration_noise=N`, its standard deviation (TD3)"),
    Equal("target_policy_noise policy_noise", "algo.target_noise"),
    Equal("noise_clip", "algo.target_noise_clip"),
    Equal("features_extractor_class", advice="type `algo.encoder=module:Class`"),
    Equal("share_features_extractor", "algo.shared_encoder"),
    Equal("norm_obs", "algo.normalize_obs"),
    Equal("norm_reward", "algo.normalize_rewards"),
    Equal(
        "normalize normalize_kwargs",
        advice="type `algo.normalize_obs=true algo.normalize_rewards=true`, or only one of them",
        harmless=(False,),
    ),
    Equal("policy_kwargs replay_buffer_kwargs", advice="each of its entries is a key of its own"),
    Equal("replay_buffer_class", advice="type `replay.hindsight=0.8` for `HerReplayBuffer`"),
    Equal("n_sampled_goal", advice="type `replay.hindsight=N`, where N is n / (n + 1)"),
    Equal("eval_freq", "eval.every"),
    Equal("n_eval_episodes num_eval_episodes eval_episodes", "eval.episodes"),
    Equal("reward_threshold", "train.stop_return"),
    Equal("capture_video", "eval.video"),
    Equal("save_freq", "checkpoint.every"),
    Equal("save_replay_buffer", "checkpoint.replay"),
    Equal("trained_agent", "init_from"),
    Equal("reset_num_timesteps", advice="type `resume=true` to go on, or `init_from=RUN`"),
    Equal("callback", advice="pass `on_metrics=` to `train`, or use the eval and checkpoint keys"),
    Equal("log_interval", advice="type `log.every=N`, which counts env steps and not episodes"),
    Equal("tensorboard_log log_folder exp_name", "run_dir"),
    Equal(
        "track wandb_entity wandb_project_name",
        advice="type `log.trackers=wandb`, and set `WANDB_ENTITY` and `WANDB_PROJECT`",
        harmless=(False,),
    ),
    Equal("cuda no_cuda", advice="type `device=cuda` or `device=cpu`"),
    Equal("num_threads", "threads"),
    Equal(
        "policy model_class verbose progress progress_bar torch_deterministic save_model "
        "tb_log_name online_sampling max_episode_length",
        advice="nothing here needs it; leave it out",
    ),
    unsupported(
        "use_sde use_sde_at_warmup sde_sample_freq log_std_init use_expln clip_mean full_std "
        "noise_type",
        "the nearest is `algo.noise_hold`, which correlates noise in time",
        *(False, -1, "normal"),
    ),
    unsupported(
        "n_quantiles top_quantiles_to_drop_per_net", "the critics are scalar or categorical"
    ),
    unsupported(
        "activation_fn dropout_rate actor_class vector_critic_class param_resets",
        "see `algo.critic_activation`, or give `algo.network` a class of your own",
        *("nn.ReLU", False, None),
    ),
    unsupported("features_extractor_kwargs features_dim", "an encoder's class sets its sizes"),
    unsupported(
        "optimizer_class optimizer_kwargs", "it is Adam, or AdamW with `algo.weight_decay`"
    ),
    unsupported("goal_selection_strategy", "hindsight takes goals from the future", "future"),
    unsupported("copy_info_dict", "infos are not stored", False),
    unsupported("handle_timeout_termination", "time limits always bootstrap", True),
    unsupported("stats_window_size monitor_kwargs", "means cover 100 episodes", 100),
    unsupported("n_eval_envs", "evaluation uses up to `env.num_envs` envs"),
    unsupported("vec_env_wrapper", "`env.wrappers` apply to each env"),
    unsupported("upload_model hf_entity", "nothing is uploaded", False, None),
)
BY_NAME = {name: equal for equal in EQUALS for name in equal.names.split()}


def advice_for(name: str, value: Any) -> str | None:
    """None if no peer has this name. `value` is plain data, or "" if none was given."""
    if (equal := BY_NAME.get(name)) is None:
        return None
    if value in equal.harmless or FLAGS.get(str(value).lower(), "") in equal.harmless:
        return "that is what happens anyway; leave it out"
    if name == "net_arch" and isinstance(value, Mapping):
        sides = {"qf": "algo.hidden", "pi": "algo.actor_hidden"}
        return ", and ".join(typed(key, value.get(side, "")) for side, key in sides.items())
    if equal.key and str(value).startswith("auto_") and name == "ent_coef":
        return typed("algo.initial_alpha", value.removeprefix("auto_"))
    return typed(equal.key, value) if equal.key else equal.advice.replace("`", "")


def typed(key: str, value: Any) -> str:
    """How to give our key this value in a shell. That is never advised if it would be refused."""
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
    return f"type {key}={shlex.quote(as_text(value))}"


def table() -> str:
    """In Markdown."""
    lines = ["| Their names | Here |", "| --- | --- |"]
    for equal in EQUALS:
        here = "; ".join(filter(None, (equal.key and f"`{equal.key}`", equal.advice)))
        names = ", ".join(f"`{name}`" for name in equal.names.split())
        lines.append(f"| {names} | {here[0].upper()}{here[1:]} |")
    return "\n".join(lines)
