"""A policy as one ONNX file, from raw observations to actions in the env's units."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import nn

from collectors.envs.spaces import Part, Spaces
from collectors.envs.window import Window
from collectors.support.tree import dotted
from learners.acting.policy import Policy, loaded_copy, plain_copy
from offpolicy.deploy.onnx_graph import InEnvUnits, WithHistory, state_size
from offpolicy.errors import TrainingError

# Of the metadata. A file has the first version that can describe it.
PLAIN_VERSION, HISTORY_VERSION, ROBOT_VERSION = 1, 2, 3  # the third also has actions with parts
OPSET, IR_VERSION = 18, 8  # the oldest that go together, for the older runtimes on robots
OUTPUT, STATE, NEXT_STATE = "action", "state", "next_state"
TOLERANCE = 1e-5
CHECKED_BATCHES = (1, 7, 64)


def input_names(spaces: Spaces) -> list[str]:
    """Of the observation's parts. A graph's inputs and its outputs share one set of names."""
    taken = output_names(spaces) + [STATE, NEXT_STATE] * bool(spaces.history)
    names = [part.name or "obs" for part in spaces.actor]
    return [f"obs.{name}" if name in taken else name for name in names]


def output_names(spaces: Spaces) -> list[str]:
    return [dotted(OUTPUT, *leaf.path) for leaf in spaces.leaves]


def signature(spaces: Spaces) -> Iterator[str]:
    """A line for each input and output."""

    def line(side: str, name: str, dtype: str, shape: tuple[int, ...]) -> str:
        return f"{side} {name}: {dtype} [{', '.join(map(str, ('batch', *shape)))}]"

    for name, part in zip(input_names(spaces), spaces.actor, strict=True):
        yield line("input", name, part.dtype, part.shape)
    for name, leaf in zip(output_names(spaces), spaces.leaves, strict=True):
        yield line("output", name, leaf.dtype, leaf.shape)
    if spaces.history:
        state = "float32", (state_size(spaces),)
        yield f"{line('input', STATE, *state)}; zeros when an episode begins"
        yield f"{line('output', NEXT_STATE, *state)}; the next step's {STATE}"


def export(
    policy: nn.Module, spaces: Spaces, facts: dict[str, Any], texts: dict[str, str]
) -> bytes:
    """`facts` go into the file's metadata as JSON under our names, and `texts` as they are."""
    example = tuple(map(torch.from_numpy, _observations(policy, spaces, 2, seed=0)))
    inputs, outputs = input_names(spaces), output_names(spaces)
    facts = {"format_version": PLAIN_VERSION} | facts
    if spaces.history:
        example += (torch.zeros(2, state_size(spaces)),)
        inputs, outputs = [*inputs, STATE], [*outputs, NEXT_STATE]
        facts |= {"format_version": HISTORY_VERSION, "history": spaces.history}
    if spaces.action_leaves or "control_period" in facts:
        facts |= {"format_version": ROBOT_VERSION}
    graph = (WithHistory if spaces.history else InEnvUnits)(plain_copy(policy), spaces)
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program = torch.onnx.export(
                graph.eval(),
                example,
                input_names=inputs,
                output_names=outputs,
                dynamic_shapes=(tuple({0: batch} for _ in example),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise TrainingError(f"torch cannot export this policy: {error.__cause__}") from error
    assert program is not None
    model = program.model_proto
    whole: Any = model.graph
    for one in (
        whole,
        *whole.node,
        *whole.input,
        *whole.output,
        *whole.value_info,
        *whole.initializer,
    ):
        del one.metadata_props[:]  # stack traces with this machine's paths, which need IR 10
    model.ir_version = IR_VERSION
    ours = {f"offpolicy.{name}": json.dumps(value) for name, value in facts.items()}
    for key, value in (ours | texts).items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())


def check(model: bytes, policy: nn.Module, spaces: Spaces) -> float:
    """The largest difference from the policy. Raises if that is beyond the tolerance.

    Where bounds are wider than [-1, 1] it is relative to them, as float32's own error is.
    """
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    unit = np.maximum(np.abs([spaces.low, spaces.high]).max(0), 1.0)
    differences = [
        (np.abs(found - spaces.to_env_units(stored).reshape(count, -1)) / unit).max()
        for count in CHECKED_BATCHES
        for found, stored in _actions(session, policy, spaces, count)
    ]
    if not (largest := float(np.max(differences))) <= TOLERANCE:
        raise TrainingError(
            f"the exported actions differ from the policy's by {largest:.2g}, which is more than "
            f"{TOLERANCE:g}, so no file was written. Use load_policy instead"
        )
    return largest


def _actions(
    session: Any, policy: nn.Module, spaces: Spaces, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The file's, and the policy's as they are stored: with history, until a window has slid."""
    act, window = loaded_copy(policy), Window(spaces, count)
    state = np.zeros((count, state_size(spaces)), np.float32)
    for step in range((spaces.history or 0) + 1):
        arrays = _observations(policy, spaces, count, seed=count + step)
        named = {part.name: values for part, values in zip(spaces.actor, arrays, strict=True)}
        obs, inputs = named.get("", named), dict(zip(input_names(spaces), arrays, strict=True))
        outputs = session.run(None, inputs | ({STATE: state} if spaces.history else {}))
        found = np.hstack(
            [x.reshape(count, -1) for x in outputs[: len(spaces.leaves)]], dtype=float
        )
        if not spaces.history:
            yield found, act(obs)
            return
        state = outputs[-1]
        yield found, act(window.push(obs, np.zeros(count, bool)))
        if spaces.history_actions:  # both go on from the file's, or rounding would build up
            window.actions[:] = state[:, -window.actions[0].size :].reshape(window.actions.shape)
            yield found, window.actions.copy()


def _observations(policy: nn.Module, spaces: Spaces, count: int, seed: int) -> list[np.ndarray]:
    """Random ones, like those of the training as far as the normaliser tells."""
    generator, parts = np.random.default_rng(seed), spaces.windowed.actor
    vectors = generator.standard_normal((count, sum(part.width for part in parts)))
    if isinstance(policy, Policy) and (normalizer := policy.inputs.normalizer) is not None:
        scale = normalizer.scale.numpy()
        vectors = vectors / np.where(scale > 0, scale, 1) + normalizer.mean.numpy()
    columns = np.split(vectors, np.cumsum([part.width for part in parts])[:-1], axis=1)
    arrays = [
        _values(part, vector, generator).reshape(count, *part.shape).astype(part.dtype)
        for part, vector in zip(parts, columns, strict=True)
    ]
    return [x[:, -1].copy() for x in arrays[: len(spaces.actor)]] if spaces.history else arrays


def _values(part: Part, vector: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    if part.kind == "image":
        brightest = 2 if part.standardized else 256
        return brightest * generator.random((len(vector), *part.shape))
    if part.kind == "category":
        first, count = np.array(part.categories).T
        return generator.integers(first, first + count, size=(len(vector), len(first)))
    return vector


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about packages and internals that have nothing to do with the policy."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
