"""What to type instead of a misspelt key, or of another trainer's name for it."""

import difflib
from collections.abc import Iterable

from offpolicy.config.schema import SECTIONS, SETTINGS

# Names in Stable-Baselines3, RL Zoo and CleanRL.
FOREIGN_NAMES = {
    "algo": "algo.name",
    "algorithm": "algo.name",
    "buffer_size": "replay.capacity",
    "capture_video": "eval.video",
    "cuda": "device",
    "ent_coef": "algo.alpha",
    "autotune": "algo.alpha",
    "action_noise": "algo.exploration_noise",
    "env": "env.id",
    "env_id": "env.id",
    "env_kwargs": "env.kwargs",
    "env_wrapper": "env.wrappers",
    "eval_episodes": "eval.episodes",
    "eval_freq": "eval.every",
    "exp_name": "run_dir",
    "gradient_steps": "train.updates_per_step",
    "learning_rate": "algo.lr",
    "log_interval": "log.every",
    "n_envs": "env.num_envs",
    "n_eval_episodes": "eval.episodes",
    "n_steps": "algo.n_step",
    "n_timesteps": "train.total_steps",
    "net_arch": "algo.hidden",
    "noise_clip": "algo.target_noise_clip",
    "noise_std": "algo.exploration_noise",
    "normalize": "algo.normalize_obs",
    "policy_frequency": "algo.policy_delay",
    "policy_kwargs": "algo.hidden",
    "policy_lr": "algo.actor_lr",
    "policy_noise": "algo.target_noise",
    "q_lr": "algo.lr",
    "replay_buffer_class": "replay.hindsight",
    "save_freq": "checkpoint.every",
    "target_policy_noise": "algo.target_noise",
    "tensorboard_log": "run_dir",
    "total_timesteps": "train.total_steps",
    "train_freq": "train.updates_per_step",
    "use_sde": "algo.noise_hold",
} | dict.fromkeys(("policy", "verbose", "torch_deterministic", "optimize_memory_usage"))
# Where the value does not carry over as it is.
EXAMPLES = {
    "action_noise": "0.1",
    "autotune": "auto, or a number for a fixed one",
    "capture_video": "true",
    "cuda": "cuda",
    "gradient_steps": "N, where N is gradient_steps / (train_freq * n_envs)",
    "policy_kwargs": "256,256",
    "replay_buffer_class": "0.8",
    "train_freq": "N, where N is gradient_steps / (train_freq * n_envs)",
    "use_sde": "16, for noise that is correlated in time",
}


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower()[:100], list(choices), 1)
    return f"; did you mean {close[0]}?" if close else ""


def unknown_key(key: str, value: object) -> str:
    """`key` may also be a flag, such as --total-timesteps."""
    clean = key.lstrip("-").replace("-", "_").lower()[:100]
    section, _, name = clean.rpartition(".")
    shown = value if isinstance(value, str | int | float) and value != "" else "VALUE"
    same_name = [known for known in SETTINGS if clean == known or known.endswith(f".{name}")]
    if name in FOREIGN_NAMES or same_name:
        ours = [FOREIGN_NAMES[name]] if name in FOREIGN_NAMES else same_name
        if ours == [None]:
            return f"unknown key {key}: nothing here needs it; leave it out"
        typed = " or ".join(f"{known}={EXAMPLES.get(name, shown)}" for known in ours)
        return f"unknown key {key}; here, type {typed}"
    nearby = [known for known in SETTINGS if known.startswith(f"{section}.")]
    by_name = {known.rpartition(".")[2]: known for known in nearby or [*SETTINGS, *SECTIONS]}
    for close in difflib.get_close_matches(name, by_name, 1):
        full = "" if by_name[close] == close else f" ({by_name[close]})"
        declared = SETTINGS.get(by_name[close])
        meaning = f" It sets {declared.metadata['meaning']}" if declared else ""
        return f"unknown key {key}; did you mean {close}{full}?{meaning}"
    listing = f"; the keys here are {', '.join(by_name)}" if nearby else ""
    return f"unknown key {key}{listing or '; `offpolicy config` prints every key'}"
