"""Keeps what an env does to its process away from everything else in that process."""

import os
import random
import signal
import sys
import threading
from typing import Any

import numpy as np

from collectors.support.signals import STOP_SIGNALS


def seed_global_generators(seed: int) -> None:
    """Many envs draw from these, and not from their own `np_random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in _torch_generators():
        generator.manual_seed(seed)


def leave_if_forked(owner: int, error: BaseException | None) -> None:
    """A process that an env has forked must not unwind our stack, closing its parent's things."""
    if os.getpid() != owner:
        code = error.code if isinstance(error, SystemExit) else int(error is not None)
        os._exit(code if isinstance(code, int) else int(code is not None))


class EnvScope:
    """Env code runs inside it, as often as need be. Our signal handlers are put back each time.

    Unless the process holds nothing but envs, they also get a working directory and global random
    generators of their own, which they find again as they left them.
    """

    def __init__(self, own_process: bool = False) -> None:
        self._own_process, self._owner = own_process, os.getpid()
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._handlers = {number: one for number, one in handlers.items() if one is not None}
        self._other_side: _ProcessState | None = None

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        leave_if_forked(self._owner, error)
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._handlers.items():
                signal.signal(number, handler)  # always, since native code may have set its own
        self._swap()

    def _swap(self) -> None:
        if not self._own_process:
            other, self._other_side = self._other_side, _ProcessState()
            if other is not None:
                other.restore()


class _ProcessState:
    def __init__(self) -> None:
        self._directory = os.getcwd()
        self._python, self._numpy = random.getstate(), np.random.get_state(legacy=False)
        self._torch = [(generator, generator.get_state()) for generator in _torch_generators()]

    def restore(self) -> None:
        os.chdir(self._directory)
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        for generator, state in self._torch:
            generator.set_state(state)


def _torch_generators() -> list[Any]:
    """The CPU's, and once CUDA is in use each GPU's, from which simulators draw."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "default_generator"):
        return []
    return [
        torch.default_generator,
        *getattr(getattr(torch, "cuda", None), "default_generators", ()),
    ]
