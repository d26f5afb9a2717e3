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
from learners.acting.policy import Policy, loaded_copy
from offpolicy.deploy.exported import NEXT_STATE, STATE, Exported
from offpolicy.deploy.onnx_graph import state_size
from offpolicy.errors import TrainingError

# Of the metadata. A file has the first version that can describe it.
PLAIN_VERSION, HISTORY_VERSION, ROBOT_VERSION = (
    1,
    2,
    3,
)  # the third: also stages, and actions with parts
OPSET, IR_VERSION = 18, 8  # the oldest that go together, for the older runtimes on robots
TOLERANCE, STAGED_TOLERANCE = 1e-5, 1e-3  # an encoder's many layers round more
CHECKED_BATCHES, STAGED_STEPS = (1, 7, 64), 5


def export(exported: Exported, facts: dict[str, Any], texts: dict[str, str]) -> bytes:
    """`facts` go into the file's metadata as JSON under our names, and `texts` as they are."""
    spaces = exported.spaces
    example = tuple(map(torch.from_numpy, _inputs(exported, 2, seed=0)))
    inputs, outputs = exported.input_names, exported.output_names
    facts = {"format_version": PLAIN_VERSION} | facts
    if spaces.history:
        example += (torch.zeros(2, state_size(spaces)),)
        inputs, outputs = [*inputs, STATE], [*outputs, NEXT_STATE]
        facts |= {"format_version": HISTORY_VERSION, "history": spaces.history}
    if exported.own.action_leaves or exported.stages or "control_period" in facts:
        facts |= {"format_version": ROBOT_VERSION}
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program = torch.onnx.export(
                exported.graph(),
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


def check(model: bytes, exported: Exported) -> float:
    """The largest difference from the policy. Raises if that is beyond the tolerance.

    Where bounds are wider than [-1, 1] it is relative to them, as float32's own error is.
    """
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    own, tolerance = exported.own, STAGED_TOLERANCE if exported.stages else TOLERANCE
    unit = np.maximum(np.abs([own.low, own.high]).max(0), 1.0)
    pairs = (
        _staged_actions(session, exported)
        if exported.stages
        else (
            (found, own.to_env_units(stored).reshape(count, -1))
            for count in CHECKED_BATCHES
            for found, stored in _actions(session, exported, count)
        )
    )
    differences = [(np.abs(found - wanted) / unit).max() for found, wanted in pairs]
    if not (largest := float(np.max(differences))) <= tolerance:
        raise TrainingError(
            f"the exported actions differ from the policy's by {largest:.2g}, which is more than "
            f"{tolerance:g}, so no file was written. Use load_policy instead"
        )
    return largest


def _staged_actions(session: Any, exported: Exported) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The file's and `load_policy`'s, over a few steps of one episode."""
    steps = [_inputs(exported, 1, seed) for seed in range(STAGED_STEPS)]
    state = (
        {STATE: np.zeros((1, state_size(exported.spaces)), np.float32)}
        if exported.spaces.history
        else {}
    )
    for arrays, wanted in zip(steps, exported.staged_actions(steps), strict=True):
        outputs = session.run(None, dict(zip(exported.input_names, arrays, strict=True)) | state)
        state = {STATE: outputs.pop()} if state else {}
        yield np.hstack([x.reshape(len(wanted), -1) for x in outputs], dtype=float), wanted


def _inputs(exported: Exported, count: int, seed: int) -> list[np.ndarray]:
    arrays = _observations(exported.policy, exported.spaces, count, seed)
    own, generator = exported.own, np.random.default_rng(seed)
    for index, part in enumerate(own.actor):
        if part.kind != exported.spaces.actor[index].kind:  # a picture that is encoded
            arrays[index] = _values(part, arrays[index], generator).astype(part.dtype)
    if exported.has_base:
        proposals = own.to_env_units(own.draw_uniformly(generator, count))
        arrays[-1] = proposals.reshape(count, -1).astype(np.float32)
    return arrays


def _actions(
    session: Any, exported: Exported, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The file's, and the policy's as they are stored: with history, until a window has slid."""
    policy, spaces = exported.policy, exported.spaces
    act, window = loaded_copy(policy), Window(spaces, count)
    state = np.zeros((count, state_size(spaces)), np.float32)
    for step in range((spaces.history or 0) + 1):
        arrays = _observations(policy, spaces, count, seed=count + step)
        named = {part.name: values for part, values in zip(spaces.actor, arrays, strict=True)}
        obs, inputs = named.get("", named), dict(zip(exported.input_names, arrays, strict=True))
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
