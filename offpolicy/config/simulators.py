"""What follows from `env.library`, and from a simulator that allows only one instance."""

from collections.abc import Iterator

from collectors.envs.simulators.libraries import LIBRARIES
from offpolicy.config.schema import Config


def one_per_process(config: Config) -> bool:
    library = LIBRARIES.get(config.env.library)
    return library is not None and library.one_per_process


def evaluation_borrows(config: Config) -> bool:
    """Whether it plays on the first collector's envs, and builds none of its own."""
    costly = one_per_process(config) and config.eval.background is not True
    return config.env.single_instance or costly


def finishes_episodes(config: Config, num_envs: int) -> bool:
    """A robot is never left waiting inside an episode. A batch's episodes end at no common step."""
    return config.env.single_instance and num_envs == 1


def library_problems(config: Config) -> Iterator[tuple[str, str]]:
    env = config.env
    if env.library not in LIBRARIES:
        return
    for key, value in (("env.autoreset", env.autoreset), ("env.seed_kwarg", env.seed_kwarg)):
        if value:
            yield key, f"{key} is set, but env.library={env.library} sees to that; remove it"
    own_keys = {name: f"env.{name}" for name in ("num_envs", "max_episode_steps")} | {
        "seed": "seed"
    }
    for key, kwargs in (("env.kwargs", env.kwargs), ("eval.env_kwargs", config.eval.env_kwargs)):
        for name in sorted(own_keys.keys() & kwargs.keys()):
            yield key, f"{key}.{name} is the run's to give; set {own_keys[name]} instead"
    if evaluation_borrows(config) and config.eval.episodes and not env.single_instance:
        conflicts = {
            "eval.env_kwargs": bool(config.eval.env_kwargs),
            "collectors.backend=ray": config.collectors.backend == "ray",
        }
        for name in filter(conflicts.get, conflicts):
            yield (
                "env.library",
                f"with env.library={env.library}, evaluation borrows a collector's envs, which "
                f"{name} rules out. Set eval.background=true, to give it a simulator of its own",
            )
