"""How a run may use its envs: what follows from a library, a batched env, or a single instance."""

from collections.abc import Iterator
from typing import NamedTuple

from collectors.envs.simulators.libraries import LIBRARIES
from collectors.support.machine import usable_cores
from offpolicy.config.schema import Config, run_length


class Mode(NamedTuple):
    is_batched: bool  # one object steps all of a collector's envs
    is_alone: bool  # no second env may exist, in any process or run
    one_per_process: bool
    evaluation_borrows: bool  # it plays on the first collector's envs, and builds none
    evaluates_in_background: bool

    @staticmethod
    def of(config: Config) -> "Mode":
        env, asked, library = config.env, config.eval.background, LIBRARIES.get(config.env.library)
        one_per_process = library is not None and library.one_per_process
        borrows = env.single_instance or (one_per_process and asked is not True)
        if asked == "auto":
            overlaps = 0 < config.eval.every < run_length(config)
            asked = overlaps and config.collectors.count > 0 and usable_cores() > 1
        in_background = bool(asked and config.eval.episodes and not borrows)
        is_batched = env.vectorization == "native"
        return Mode(is_batched, env.single_instance, one_per_process, borrows, in_background)


def settle_mode(config: Config) -> None:
    if config.env.library in LIBRARIES:  # whatever a preset says
        config.env.vectorization = "native"


def mode_problems(config: Config) -> Iterator[tuple[str, str]]:
    env, is_batched = config.env, Mode.of(config).is_batched
    yield from _library_problems(config)
    if env.autoreset and not is_batched:
        yield "env.autoreset", "env.autoreset needs env.vectorization=native; otherwise remove it"
    if env.pixels and is_batched:
        remedy = "turn its own cameras on in env.kwargs, and use env.pixels=null"
        yield "env.pixels", f"env.pixels cannot render each env of a batched simulator; {remedy}"
    if not env.single_instance:
        return
    conflicts = {
        "env.num_envs above 1": env.num_envs > 1 and not is_batched,
        "collectors.count above 1": config.collectors.count > 1,
        "collectors.restarts": config.collectors.restarts > 0,
        "eval.env_kwargs": bool(config.eval.env_kwargs),
        "eval.video": config.eval.video,
        "eval.background": config.eval.background is True,
        "replay.hindsight": config.replay.hindsight > 0,
    }
    key = "env.single_instance"
    for name in filter(conflicts.get, conflicts):
        yield key, f"{key}=true builds one env, and {name} needs another; drop one"
    if config.collectors.backend == "ray":
        cause = f"{key}=true never waits inside an episode, which a Ray actor does between chunks"
        yield key, f"{cause}; use collectors.backend=process"


def _library_problems(config: Config) -> Iterator[tuple[str, str]]:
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
    if Mode.of(config).evaluation_borrows and config.eval.episodes and not env.single_instance:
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
