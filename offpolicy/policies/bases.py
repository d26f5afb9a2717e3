"""What `env.base_policy` may name: a function or class, an ONNX file, or a run."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from collectors.envs.spaces import Spaces
from collectors.errors import UnusableEnvError
from collectors.stages.base_policy import Base
from collectors.support.tree import dotted, leaves
from offpolicy.config.algorithms import users_function
from offpolicy.config.schema import CLASS_NAME
from offpolicy.errors import ConfigError
from offpolicy.extras import require_extra

STATE, NEXT_STATE = "state", "next_state"
ONNX_TYPES = {"float": "float32", "double": "float64"}


def load_base(name: str, spaces: Spaces) -> Base:
    try:
        if CLASS_NAME.fullmatch(name):
            found = users_function("env.base_policy", name)
            return Base(found() if isinstance(found, type) else found, name)
        if not (path := Path(name)).exists():
            raise ConfigError("there is no such file or run, and it is no module:function")
        if path.suffix.lower() == ".onnx":
            return Base(OnnxPolicy(path), f"the file {_checksum(path.read_bytes())}")
        return _run(path)
    except Exception as error:  # the user's constructor and ONNX Runtime raise what they like
        raise UnusableEnvError(f"env.base_policy={name} cannot be loaded: {error}") from error


def _run(path: Path) -> Base:
    from offpolicy.policies.trained import trained_policy  # it needs torch
    from offpolicy.storage.checkpoints import find_stored

    content = find_stored(path)
    tensors = (x for _, x in leaves(dict(content["policy"])) if hasattr(x, "numpy"))
    checksum = _checksum(b"".join(tensor.double().numpy().tobytes() for tensor in tensors))
    return Base(trained_policy(content, None, load_base), f"the weights {checksum}")


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class OnnxPolicy:
    """Its inputs are named as `export` names them, but a single one may have any name."""

    def __init__(self, path: Path) -> None:
        require_extra("onnx")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs = {one.name: one for one in self._session.get_inputs()}
        has_state = any(one.name == NEXT_STATE for one in self._session.get_outputs())
        self._state_size = self._inputs.pop(STATE).shape[1] if has_state else 0
        self._outputs = [one.name for one in self._session.get_outputs()]
        self.reset()

    def reset(self) -> None:
        self._state = (
            {STATE: np.zeros((1, self._state_size), np.float32)} if self._state_size else {}
        )

    def __call__(self, obs: Any) -> np.ndarray:
        parts = {dotted(*path): values for path, values in leaves(obs)}
        if len(parts) == len(self._inputs) == 1:
            parts = dict(zip(self._inputs, parts.values(), strict=True))
        inputs = dict(self._state)
        for name, declared in self._inputs.items():
            if (values := parts.get(name, parts.get(name.removeprefix("obs.")))) is None:
                raise ValueError(f"it takes {name!r}, but the actor sees {list(parts)}")
            kind = declared.type.removeprefix("tensor(").removesuffix(")")
            inputs[name] = np.asarray(values, ONNX_TYPES.get(kind, kind))[None]
        outputs = dict(zip(self._outputs, self._session.run(None, inputs), strict=True))
        if self._state:
            self._state = {STATE: outputs.pop(NEXT_STATE)}
        several = [x[0] for name, x in outputs.items() if name.startswith("action.")]
        if several:  # a Dict or Tuple
            return np.concatenate([np.ravel(values) for values in several])
        return outputs.get("action", next(iter(outputs.values())))[0]
