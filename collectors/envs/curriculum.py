"""What an env with a curriculum is told, and what it has to remember over a resume.

Its state travels and is stored as JSON, so that no code is ever unpickled with it.
"""

import base64
import io
import json
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from collectors.envs.instances import every_layer, layers
from collectors.errors import UnusableEnvError
from collectors.support.tree import dotted, to_numpy

SEQUENCES = {"list": list, "tuple": tuple, "set": set}


class Curriculum:
    """Of an env with its wrappers, or of all the envs in a vector that has them in this process."""

    def __init__(self, env: Any) -> None:
        self._followers = list(_outermost_with(env, "set_progress"))
        self._keepers = {
            place: layer
            for place, layer in every_layer(env)
            if hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")
        }
        self.follows_progress, self.has_state = bool(self._followers), bool(self._keepers)

    def set_progress(self, share: float) -> None:
        for layer in self._followers:
            layer.set_progress(share)

    def state(self) -> str:
        states = {
            place: _plain(layer.state_dict(), f"{type(layer).__name__}.state_dict()")
            for place, layer in self._keepers.items()
        }
        return json.dumps(states)

    def load(self, state: str) -> None:
        for place, plain in json.loads(state).items():
            if place in self._keepers:
                self._keepers[place].load_state_dict(_restored(plain))


def _outermost_with(env: Any, name: str) -> Iterator[Any]:
    """A wrapper that has the method decides what the env inside is told."""
    for layer in layers(env):
        if hasattr(layer, name):
            yield layer
            return
        if isinstance(members := getattr(layer, "__dict__", {}).get("envs"), list):
            for member in members:
                yield from _outermost_with(member, name)
            return


def _plain(value: Any, where: str) -> Any:
    """Anything but a plain number, a text or None becomes a list that begins with its kind."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        pairs = ((_plain(key, where), _plain(x, dotted(where, key))) for key, x in value.items())
        return ["dict", list(pairs)]
    if type(value) in (*SEQUENCES.values(), deque):
        items = [_plain(x, dotted(where, index)) for index, x in enumerate(value)]
        return [type(value).__name__, items, getattr(value, "maxlen", None)]
    is_tensor = type(value).__module__.startswith("torch") and hasattr(value, "detach")
    if is_tensor or isinstance(value, np.ndarray | np.generic):
        array, file = to_numpy(value) if is_tensor else np.asarray(value), io.BytesIO()
        if not array.dtype.hasobject:
            np.save(file, array)
            kind = "tensor" if is_tensor else "array" if isinstance(value, np.ndarray) else "scalar"
            return [
                kind,
                base64.b64encode(file.getvalue()).decode(),
                is_tensor and str(value.device),
            ]
    raise UnusableEnvError(
        f"the env's state cannot be stored: {where} is of the type {type(value).__name__}. Return "
        "numbers, texts, arrays and tensors, in dicts, lists, tuples, sets and deques. For a "
        "random generator, return its bit_generator.state"
    )


def _restored(plain: Any) -> Any:
    match plain:
        case ["dict", pairs]:
            return {_restored(key): _restored(value) for key, value in pairs}
        case ["deque", items, limit]:
            return deque(map(_restored, items), limit)
        case [kind, list(items), _]:
            return SEQUENCES[kind](map(_restored, items))
        case [kind, text, device]:
            array = np.load(io.BytesIO(base64.b64decode(text)))
            if kind != "tensor":
                return array if kind == "array" else array[()]
            import torch

            return torch.from_numpy(array).to(device if torch.cuda.is_available() else "cpu")
    return plain
