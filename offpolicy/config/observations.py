"""What is wrong with the settings for history and images, taken together."""

from collections.abc import Iterator

from offpolicy.config.schema import Config


def observation_problems(config: Config) -> Iterator[tuple[str, str]]:
    env = config.env
    if env.history_actions and not env.history:
        yield "env.history_actions", "env.history_actions is part of a history; set env.history too"
    if config.algo.encoder == "gru" and not env.history:
        yield "algo.encoder", "algo.encoder=gru reads a history; set env.history, such as 8"
    if env.pixels and config.replay.hindsight:
        yield "env.pixels", "env.pixels replaces the goals that replay.hindsight needs; drop one"
    if overflow := history_overflow(config, env.num_envs):
        yield "env.history", overflow


def history_overflow(config: Config, num_envs: int) -> str | None:
    """`num_envs` are those of one collector."""
    envs, history = num_envs * max(config.collectors.count, 1), config.env.history
    if not history or config.replay.capacity > (needed := envs * (history + config.algo.n_step)):
        return None
    return (
        f"env.history={history} does not fit: with algo.n_step={config.algo.n_step}, one step of "
        f"each of {envs:,} envs takes {needed:,} observations, and replay.capacity is "
        f"{config.replay.capacity:,}. Make that many times larger, or lower env.history"
    )
