"""What is wrong with the settings for demonstrations and corrections, taken together."""

from collections.abc import Iterator

from collectors.support.tree import dotted, leaves
from offpolicy.config.schema import Config, run_length


def reads_recordings(config: Config) -> bool:
    return bool(config.demos.path or config.replay.prefill)


def recorded_names(config: Config) -> dict[str, list[str]]:
    """`demos.keys` by dotted name. Several names come as a list, or with commas between them."""
    return {
        dotted(*path): [
            str(name).strip()
            for name in (names if isinstance(names, list) else str(names).split(","))
        ]
        for path, names in leaves(config.demos.keys)
    }


def demos_problems(config: Config) -> Iterator[tuple[str, str]]:
    demos, train = config.demos, config.train
    if not run_length(config):
        cause = "train.total_steps is 0, but must be at least 1"
        yield "train.total_steps", f"{cause}, unless train.offline_updates is set"
    for part, names in recorded_names(config).items():
        if not (names and all(names)):
            yield "demos.keys", f"demos.keys.{part} lacks a name; give one, or several to join"
    if 0 < demos.max_successes < 100:
        yield "demos.max_successes", "demos.max_successes must be at least 100, or 0 to keep none"
    if train.offline_updates and not demos.path:
        cause = "train.offline_updates has nothing to learn from"
        yield "train.offline_updates", f"{cause}; set demos.path, or use 0"
    if demos.path and not (demos.share or train.offline_updates):
        cause = "demos.share is 0, so demos.path would never be drawn from"
        yield "demos.share", f"{cause}; raise it, or set train.offline_updates"
