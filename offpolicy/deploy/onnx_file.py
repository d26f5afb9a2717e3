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
from torch import Tensor, nn

from collectors.envs.spaces import Part, Spaces
from learners.acting.policy import Policy, loaded_copy, plain_copy
from offpolicy.errors import TrainingError

FORMAT_VERSION = 1
OPSET = 18
OUTPUT = "action"
TOLERANCE = 1e-5
CHECKED_BATCHES = (1, 7, 64)


class _InEnvUnits(nn.Module):
    def __init__(self, policy: nn.Module, spaces: Spaces) -> None:
        super().__init__()
        self.policy, self.spaces = policy, spaces
        self.low, self.high = torch.tensor(spaces.low), torch.tensor(spaces.high)
        self.dtype = torch.from_numpy(np.zeros(0, spaces.action_dtype)).dtype

    def forward(self, *parts: Tensor) -> Tensor:
        obs = {part.name: values for part, values in zip(self.spaces.actor, parts, strict=True)}
        actions = self.policy(obs.get("", obs))
        if self.spaces.discrete:
            return (actions + int(self.spaces.low[0])).to(self.dtype)
        actions = (self.high + self.low) / 2 + (self.high - self.low) / 2 * actions
        actions = actions.maximum(self.low).minimum(self.high)
        actions = actions if self.dtype.is_floating_point else actions.round()
        return actions.to(self.dtype).reshape(-1, *self.spaces.action_shape)


def input_names(spaces: Spaces) -> list[str]:
    """A graph's inputs and its output share one set of names."""
    names = [part.name or "obs" for part in spaces.actor]
    return [f"obs.{name}" if name == OUTPUT else name for name in names]


def export(policy: nn.Module, spaces: Spaces, facts: dict[str, Any]) -> bytes:
    """`facts` go into the file's metadata."""
    example = tuple(map(torch.from_numpy, _observations(policy, spaces, 2)))
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program = torch.onnx.export(
                _InEnvUnits(plain_copy(policy), spaces).eval(),
                example,
                input_names=input_names(spaces),
                output_names=[OUTPUT],
                dynamic_shapes=(tuple({0: batch} for _ in example),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise TrainingError(f"torch cannot export this policy: {error.__cause__}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    for name, value in ({"format_version": FORMAT_VERSION} | facts).items():
        model.metadata_props.add(key=f"offpolicy.{name}", value=json.dumps(value))
    return bytes(model.SerializeToString())


def check(model: bytes, policy: nn.Module, spaces: Spaces) -> float:
    """The largest difference from the policy. Raises if that is beyond the tolerance.

    Where bounds are wider than [-1, 1] it is relative to them, as float32's own error is.
    """
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    act = loaded_copy(policy)
    unit = 1.0 if spaces.discrete else np.maximum(np.abs([spaces.low, spaces.high]).max(0), 1.0)
    differences = []
    for count in CHECKED_BATCHES:
        arrays = _observations(policy, spaces, count)
        obs = {part.name: values for part, values in zip(spaces.actor, arrays, strict=True)}
        expected = spaces.to_env_units(act(obs.get("", obs))).astype(float)
        (found,) = session.run(None, dict(zip(input_names(spaces), arrays, strict=True)))
        differences.append((np.abs(found - expected).reshape(count, -1) / unit).max())
    if not (largest := float(np.max(differences))) <= TOLERANCE:
        raise TrainingError(
            f"the exported actions differ from the policy's by {largest:.2g}, which is more than "
            f"{TOLERANCE:g}, so no file was written. Use load_policy instead"
        )
    return largest


def _observations(policy: nn.Module, spaces: Spaces, count: int) -> list[np.ndarray]:
    """Random ones, like those of the training as far as the normaliser tells."""
    generator = np.random.default_rng(count)
    width = sum(part.width for part in spaces.actor)
    vectors = generator.standard_normal((count, width))
    if isinstance(policy, Policy) and (normalizer := policy.inputs.normalizer) is not None:
        scale = normalizer.scale.numpy()
        vectors = vectors / np.where(scale > 0, scale, 1) + normalizer.mean.numpy()
    columns = np.split(vectors, np.cumsum([part.width for part in spaces.actor])[:-1], axis=1)
    return [
        _values(part, vector, generator).reshape(count, *part.shape).astype(part.dtype)
        for part, vector in zip(spaces.actor, columns, strict=True)
    ]


def _values(part: Part, vector: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    if part.kind == "image":
        return generator.integers(256, size=(len(vector), *part.shape))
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
