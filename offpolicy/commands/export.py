"""write a run's policy as an ONNX file, and check it"""

import argparse
from pathlib import Path

from offpolicy.atomic import atomic_write
from offpolicy.commands import options
from offpolicy.console import say, show, warn
from offpolicy.errors import ConfigError, TrainingError
from offpolicy.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("out", metavar="FILE.onnx", type=Path, help="the file to write")
    parser.add_argument(
        "--metadata",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="texts of your own, to be stored in the file",
    )


def _metadata(words: list[str]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            raise ConfigError(f"--metadata takes key=value, such as robot=go1, and not {word!r}")
        if key in metadata:
            raise ConfigError(f"--metadata has the key {key!r} twice; keep one")
        if key.startswith("offpolicy."):
            raise ConfigError(f"--metadata has {key!r}, but offpolicy.* are ours; rename it")
        metadata[key] = value
    return metadata


def run(arguments: argparse.Namespace) -> int:
    metadata = _metadata(arguments.metadata)
    require_extra("onnx")
    out = options.output_file(arguments.out, ".onnx")

    from collectors.stages.features import FrozenFeatures
    from collectors.stages.stage import with_inner_spaces
    from offpolicy.algorithms import policy_of
    from offpolicy.config.loading import load
    from offpolicy.config.stages import stages_of
    from offpolicy.deploy import onnx_file
    from offpolicy.deploy.exported import Exported
    from offpolicy.policies.bases import load_base
    from offpolicy.policies.trained import stored_stages
    from offpolicy.storage.checkpoints import open_policy
    from offpolicy.storage.resume_rules import require_same_stages

    source, content = open_policy(arguments.run, arguments.best)
    env = (config := load([source])).env
    stages, own = stored_stages(content, load_base)
    exported = Exported(*policy_of(content), stages, own)
    for stage, inner in with_inner_spaces(stages, own):
        if isinstance(stage, FrozenFeatures):  # the base policy is not in the file, and may be gone
            require_same_stages(
                {stage.key: content["stages"][stage.key]}, {stage.key: stage.mark(inner)}
            )
    facts = {"env": env.id, "wrappers_left_out": env.wrappers} | content["robot"]
    model = onnx_file.export(exported, facts, metadata)
    difference = onnx_file.check(model, exported)
    try:
        with atomic_write(out) as file:
            file.write(model)
    except OSError as error:
        raise TrainingError(str(error)) from error

    for line in exported.signature():
        say(line)
    if content["robot"]:
        say(f"the metadata has the robot's {', '.join(content['robot'])}")
    say(f"ONNX Runtime agrees with the policy; the largest difference is {difference:.1e}")
    if env.wrappers:
        names = (entry if isinstance(entry, str) else next(iter(entry)) for entry in env.wrappers)
        warn(f"the file leaves out these wrappers, so apply them around it: {', '.join(names)}")
    for stage in stages_of(config, load_base):
        if stage.left_to_user:
            warn(stage.left_to_user)
    if env.pixels:
        warn("the file takes the picture that env.pixels made, and renders nothing itself")
    if env.id is None:
        warn("the file leaves out any wrappers that make_env applied, so apply them around it")
    show(out)
    return 0
