"""What is wrong with settings taken together."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from collectors.envs.simulators.libraries import LIBRARIES
from collectors.support.display import prepare_offscreen_rendering
from learners.settings import OUR_MODULES, users_modules
from offpolicy.config.algorithms import BUILT_IN, require_torch_module, users_learner
from offpolicy.config.demos import demos_problems
from offpolicy.config.modes import Mode, mode_problems
from offpolicy.config.observations import observation_problems
from offpolicy.config.schema import CLASS_NAME, Config
from offpolicy.config.spelling import did_you_mean
from offpolicy.config.stages import stage_problems
from offpolicy.errors import ConfigError


def problems(config: Config) -> Iterator[tuple[str, str]]:
    """Each problem, with the key whose origin should stand before it."""
    env, replay, train = config.env, config.replay, config.train
    for key, device in (("device", config.device), ("collectors.device", config.collectors.device)):
        if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]{1,3})?", device):
            yield key, f"{key} is {device!r}, but must be auto, cpu, cuda, cuda:N or mps"
    yield from mode_problems(config)
    yield from stage_problems(config)
    yield from observation_problems(config)
    yield from demos_problems(config)
    yield from _algorithm_problems(config)
    yield from _schedule_problems(config)
    yield from _backend_problems(config)
    yield from _start_problems(config)
    if config.eval.video and not config.eval.episodes:
        yield "eval.video", "eval.video films evaluations, so eval.episodes must be above 0"
    if config.resume and config.run_dir is None:
        yield "resume", "resume=true needs a run_dir, so that a repeated command finds its run"
    if replay.capacity < train.learning_starts:
        yield (
            "replay.capacity",
            (
                f"replay.capacity ({replay.capacity}) is below train.learning_starts "
                f"({train.learning_starts}), so training would never begin; raise the one "
                "or lower the other"
            ),
        )
    if replay.capacity < env.num_envs:
        yield (
            "replay.capacity",
            (
                f"replay.capacity ({replay.capacity}) is below env.num_envs ({env.num_envs}), so "
                "one step would not fit; raise it"
            ),
        )
    if train.stop_return is not None and not (config.eval.episodes and config.eval.every):
        yield (
            "train.stop_return",
            (
                "train.stop_return is judged by evaluations, so eval.every and eval.episodes "
                "must be above 0"
            ),
        )
    for key, keys in (("env.actor_keys", env.actor_keys), ("env.critic_keys", env.critic_keys)):
        if keys == []:
            yield key, f"{key} is empty; name at least one key, or use null for all"
    for key, name in (("env.index_kwarg", env.index_kwarg), ("env.seed_kwarg", env.seed_kwarg)):
        if name and (
            name in env.kwargs | config.eval.env_kwargs or env.index_kwarg == env.seed_kwarg
        ):
            yield key, f"{key} is {name!r}, which another setting gives a value too; keep one"
    for wrapper in env.wrappers:
        arguments = list(wrapper.values()) if isinstance(wrapper, dict) else []
        if not isinstance(wrapper, str) and not (
            len(arguments) == 1 and isinstance(arguments[0], dict | None)
        ):
            yield (
                "env.wrappers",
                (
                    f"env.wrappers has the entry {wrapper!r}; write `module:Class`, or "
                    "`{module:Class: {argument: value}}`"
                ),
            )


def _start_problems(config: Config) -> Iterator[tuple[str, str]]:
    if config.init_parts != "all" and not config.init_from:
        yield "init_parts", "init_parts says what init_from takes; set that too, or remove it"
    if config.train.critic_warmup and config.algo.shared_encoder:
        cause = "train.critic_warmup cannot hold an actor whose encoder the critics train"
        yield "train.critic_warmup", f"{cause}; drop it, or algo.shared_encoder"
    if config.train.updates_per_step == "auto" and not config.collectors.count:
        cause = "train.updates_per_step=auto lets the learner run beside the collectors"
        yield "train.updates_per_step", f"{cause}; set collectors.count=1, or give a number"


def _algorithm_problems(config: Config) -> Iterator[tuple[str, str]]:
    name = config.algo.name
    if name not in BUILT_IN and not CLASS_NAME.fullmatch(name):
        wanted = (
            f"sac, td3, or module:Class for a learner of your own{did_you_mean(name, BUILT_IN)}"
        )
        yield "algo.name", f"algo.name is {name!r}, but must be {wanted}"
    for key, value in users_modules(config.algo).items():
        if not CLASS_NAME.fullmatch(value):
            ours = OUR_MODULES[key.removeprefix("algo.")]
            wanted = f"{', '.join(ours)}, or module:Class for your own{did_you_mean(value, ours)}"
            yield key, f"{key} is {value!r}, but must be {wanted}"
    if (mirror := config.algo.symmetry) is not None and not CLASS_NAME.fullmatch(mirror):
        yield "algo.symmetry", f"algo.symmetry is {mirror!r}, but must be module:function"
    if config.algo.damp_sparse_obs and not config.algo.normalize_obs:
        remedy = "set algo.normalize_obs=true, or algo.damp_sparse_obs=false"
        yield "algo.damp_sparse_obs", f"algo.damp_sparse_obs is part of normalising; {remedy}"
    for key, widths in (
        ("algo.hidden", config.algo.hidden),
        ("algo.actor_hidden", config.algo.actor_hidden),
    ):
        needs_layer = config.algo.network == "residual" or (
            config.algo.batch_norm and key == "algo.hidden"
        )
        if widths == [] and needs_layer:
            yield key, f"{key} is empty, but a residual or batch-normalised network needs a width"
    if config.algo.batch_norm and "algo.network" in users_modules(config.algo):
        yield "algo.batch_norm", "algo.batch_norm cannot change a network of your own; use false"
    if (drawn := config.algo.target_critics or 0) > (critics := config.algo.critics):
        cause = f"algo.target_critics ({drawn}) is above algo.critics ({critics})"
        yield "algo.target_critics", f"{cause}, from which they are drawn; lower it, or use null"
    if name in BUILT_IN and config.algo.kwargs:
        yield "algo.kwargs", f"algo.kwargs is for a learner of your own; {name} takes none"


def _schedule_problems(config: Config) -> Iterator[tuple[str, str]]:
    algo = config.algo
    for schedule, final in (("lr_schedule", "final_lr"), ("noise_schedule", "final_noise")):
        if getattr(algo, final) and getattr(algo, schedule) == "constant":
            remedy = f"set algo.{schedule} to linear or cosine, or algo.{final}=0"
            yield f"algo.{final}", f"algo.{final} is where a schedule ends; {remedy}"
    if algo.final_spread and not algo.spread:
        remedy = "set algo.spread too, or algo.final_spread=null"
        yield "algo.final_spread", f"algo.final_spread is where algo.spread ends; {remedy}"
    if algo.final_spread and (algo.target_entropy, algo.target_entropy_scale) != ("auto", 1):
        cause = "algo.final_spread sets the entropy, and so does algo.target_entropy or its scale"
        yield "algo.final_spread", f"{cause}; remove those, or set algo.final_spread=null"
    if algo.final_lr > algo.lr:
        cause = f"algo.final_lr ({algo.final_lr}) is above algo.lr ({algo.lr})"
        yield "algo.final_lr", f"{cause}, so the step size would rise; lower it"
    if algo.noise_schedule != "constant" and not algo.exploration_noise:
        cause = "algo.noise_schedule has no noise to lower, since algo.exploration_noise is 0"
        yield "algo.noise_schedule", f"{cause}; raise that, or use constant"


def _backend_problems(config: Config) -> Iterator[tuple[str, str]]:
    collectors = config.collectors
    if collectors.backend != "ray":
        if collectors.address:
            yield "collectors.address", "collectors.address needs collectors.backend=ray"
        return
    if not re.fullmatch(r"auto|[^/\s]+:[0-9]{1,5}", collectors.address or "auto"):
        wanted = "the head node's HOST:PORT, or auto for the cluster that this machine is in"
        yield "collectors.address", f"collectors.address is {collectors.address!r}; give {wanted}"
    if not collectors.count:
        yield "collectors.count", "collectors.backend=ray needs a collectors.count of at least 1"
    if collectors.cpus > 1 and collectors.cpus % 1:
        yield "collectors.cpus", "collectors.cpus must be a fraction of one CPU, or a whole number"


def learner_problems(config: Config) -> Iterator[tuple[str, str]]:
    """Imports the modules of a user's learner, network and encoder."""
    for key, name in users_modules(config.algo).items():
        try:
            if CLASS_NAME.fullmatch(name):
                require_torch_module(key, name)
        except ConfigError as error:
            yield key, str(error)
    if config.algo.name not in BUILT_IN and not any(_algorithm_problems(config)):
        try:
            kind = users_learner(config.algo.name, config.algo.kwargs)
        except ConfigError as error:
            yield "algo.name", str(error)
            return
        if config.algo.lr_schedule != "constant" and not hasattr(kind, "set_progress"):
            cause = f"{config.algo.name} cannot follow algo.lr_schedule"
            yield "algo.lr_schedule", f"{cause}; give it set_progress(progress), or use constant"


def env_problems(config: Config) -> Iterator[tuple[str, str]]:
    """Looks the env and its wrappers up, which imports the modules that the config names."""
    from collectors.envs.lookup import find_env, find_wrapper
    from collectors.errors import UnusableEnvError

    env, lookups = config.env, list[tuple[str, Callable[[], object]]]()
    if env.pixels:  # dm_control chooses its backend as soon as it is imported
        prepare_offscreen_rendering()
    if env.library in LIBRARIES:  # its tasks are known only in the process that launches it
        lookups.append(("env.library", LIBRARIES[env.library].require_installed))
    elif env.id is not None:
        lookups.append(("env.id", partial(find_env, env.id)))
    batched = Mode.of(config).is_batched
    lookups += [("env.wrappers", partial(find_wrapper, one, batched)) for one in env.wrappers]
    for key, find in lookups:
        try:
            find()
        except UnusableEnvError as error:
            yield key, str(error)
