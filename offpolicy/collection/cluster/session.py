"""A run's connection to Ray: a private local instance, or the cluster at an address."""

import contextlib
import logging
import math
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from collectors.support.machine import usable_cores
from offpolicy.config.schema import CollectorsConfig
from offpolicy.console import warn
from offpolicy.errors import ConfigError
from offpolicy.extras import require_extra

# Ray reads it as it is imported. With 0, an instance that it starts listens on loopback alone.
LOOPBACK_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
FIRST_WITH_TOKENS = (2, 52)
KNOCK_SECONDS = 5.0
JOIN_SECONDS = 20.0
START_SECONDS = 120.0
LEAVE_SECONDS = 20.0
LOOK_SECONDS = 0.25
LOCAL_STORE_BYTES = 1 << 28  # chunks only pass through; Ray's default is 30% of the memory


def exposure_warnings(address: str | None, version: str) -> Iterator[str]:
    """Whoever can reach Ray's ports can run code."""
    if address is None and os.environ.get(LOOPBACK_SWITCH) != "0":
        yield (
            "Ray was imported before this run, so its private instance may listen on every network "
            f"interface. Set {LOOPBACK_SWITCH}=0 before importing Ray"
        )
    if tuple(map(int, version.split(".")[:2])) < FIRST_WITH_TOKENS:
        yield f"Ray {version} ignores RAY_AUTH_MODE, so no token guards its ports; upgrade it"


class RaySession:
    """Ray is started and stopped by a thread of its own.

    There its waits can be given up, and it leaves our signal handlers alone. The thread stays,
    because the kernel ends a local Ray's processes with the thread that started them.
    """

    def __init__(self, config: CollectorsConfig) -> None:
        require_extra("ray")
        self._config = config
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if config.address is None and "ray" not in sys.modules:
            os.environ[LOOPBACK_SWITCH] = "0"
        import ray

        self.ray: Any = ray
        self._opened, self._closing = threading.Event(), threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._hold, daemon=True)

    def open(self, should_stop: Callable[[], bool]) -> bool:
        """False if it gave up. A connection that the calling program has made is used as it is."""
        if self.ray.is_initialized():
            return True
        address = self._config.address
        for message in exposure_warnings(address, self.ray.__version__):
            warn(message)
        if address and address != "auto":
            host, _, port = address.rpartition(":")
            try:
                socket.create_connection((host.strip("[]"), int(port)), KNOCK_SECONDS).close()
            except (OSError, OverflowError, UnicodeError) as error:
                raise self._refusal(str(error)) from None
        self._thread.start()
        seconds = JOIN_SECONDS if address else START_SECONDS
        for _ in range(int(seconds / LOOK_SECONDS)):
            if self._opened.wait(LOOK_SECONDS) or should_stop():
                break
        else:
            raise self._refusal(f"no answer within {seconds:g} s")
        if self._error is not None:
            raise self._refusal(str(self._error).strip())
        return self._opened.is_set()

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive() and (self._opened.is_set() or self._config.address is None):
            self._thread.join(LEAVE_SECONDS)

    def _hold(self) -> None:
        options: dict[str, Any] = {"address": self._config.address}
        if self._config.address is None:
            options = {
                "address": "local",  # with none at all, Ray would join any cluster that it finds
                "num_cpus": max(usable_cores(), math.ceil(self._config.cpus) * self._config.count),
                "object_store_memory": LOCAL_STORE_BYTES,
                "include_dashboard": False,
            }
        try:
            self.ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:
            self._error = error
        self._opened.set()
        self._closing.wait()
        with contextlib.suppress(Exception):
            self.ray.shutdown()

    def _refusal(self, cause: str) -> ConfigError:
        if self._config.address is None:
            return ConfigError(f"Ray did not start ({cause}). Use collectors.backend=process")
        return ConfigError(
            f"the Ray cluster at {self._config.address} cannot be reached ({cause}). Check "
            "collectors.address against `ray status`, and that this machine has joined the cluster "
            "with the same Python, Ray and RAY_AUTH_MODE"
        )
