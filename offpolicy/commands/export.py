"""write a run's policy as an ONNX file, and check it"""

import argparse
from pathlib import Path

from offpolicy.atomic import atomic_write
from offpolicy.commands import options
from offpolicy.console import say, show, warn
from offpolicy.errors import TrainingError
from offpolicy.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("out", metavar="FILE.onnx", type=Path, help="the file to write")


def run(arguments: argparse.Namespace) -> int:
    require_extra("onnx")
    out = options.output_file(arguments.out, ".onnx")

    from offpolicy.algorithms import policy_of
    from offpolicy.config.loading import load
    from offpolicy.deploy import onnx_file
    from offpolicy.deploy.onnx_graph import state_size
    from offpolicy.storage.checkpoints import open_policy

    source, content = open_policy(arguments.run, arguments.best)
    env, (policy, spaces) = load([source]).env, policy_of(content)
    model = onnx_file.export(policy, spaces, {"env": env.id, "wrappers_left_out": env.wrappers})
    difference = onnx_file.check(model, policy, spaces)
    try:
        with atomic_write(out) as file:
            file.write(model)
    except OSError as error:
        raise TrainingError(str(error)) from error

    for name, part in zip(onnx_file.input_names(spaces), spaces.actor, strict=True):
        say(f"input {name}: {_batch_of(part.dtype, part.shape)}")
    for name, leaf in zip(onnx_file.output_names(spaces), spaces.leaves, strict=True):
        say(f"output {name}: {_batch_of(leaf.dtype, leaf.shape)}")
    if spaces.history:
        state = _batch_of("float32", (state_size(spaces),))
        say(f"input {onnx_file.STATE}: {state}; zeros when an episode begins")
        say(f"output {onnx_file.NEXT_STATE}: {state}; the next step's {onnx_file.STATE}")
    say(f"ONNX Runtime agrees with the policy; the largest difference is {difference:.1e}")
    if env.wrappers:
        names = (entry if isinstance(entry, str) else next(iter(entry)) for entry in env.wrappers)
        warn(f"the file leaves out these wrappers, so apply them around it: {', '.join(names)}")
    if env.action_repeat > 1:
        warn(f"as in training, hold each action for {env.action_repeat} frames")
    if env.pixels:
        warn("the file takes the picture that env.pixels made, and renders nothing itself")
    if env.id is None:
        warn("the file leaves out any wrappers that make_env applied, so apply them around it")
    show(out)
    return 0


def _batch_of(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype} [{', '.join(map(str, ('batch', *shape)))}]"
