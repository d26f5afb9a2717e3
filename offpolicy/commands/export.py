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

    from offpolicy.algorithms import policy_of
    from offpolicy.config.loading import load
    from offpolicy.config.stages import stages_of
    from offpolicy.deploy import onnx_file
    from offpolicy.storage.checkpoints import open_policy

    source, content = open_policy(arguments.run, arguments.best)
    env, (policy, spaces) = load([source]).env, policy_of(content)
    facts = {"env": env.id, "wrappers_left_out": env.wrappers} | content["robot"]
    model = onnx_file.export(policy, spaces, facts, metadata)
    difference = onnx_file.check(model, policy, spaces)
    try:
        with atomic_write(out) as file:
            file.write(model)
    except OSError as error:
        raise TrainingError(str(error)) from error

    for line in onnx_file.signature(spaces):
        say(line)
    if content["robot"]:
        say(f"the metadata has the robot's {', '.join(content['robot'])}")
    say(f"ONNX Runtime agrees with the policy; the largest difference is {difference:.1e}")
    if env.wrappers:
        names = (entry if isinstance(entry, str) else next(iter(entry)) for entry in env.wrappers)
        warn(f"the file leaves out these wrappers, so apply them around it: {', '.join(names)}")
    for stage in stages_of(env):
        warn(stage.left_to_user)
    if env.pixels:
        warn("the file takes the picture that env.pixels made, and renders nothing itself")
    if env.id is None:
        warn("the file leaves out any wrappers that make_env applied, so apply them around it")
    show(out)
    return 0
