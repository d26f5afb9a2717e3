"""Measures what envs take while the first few are built, before the rest fill the machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median_low
from uuid import UUID, uuid4

from collectors.errors import UnusableEnvError
from collectors.support.machine import format_bytes, resident_memory

_GROWTHS: dict[UUID, list[int]] = {}


@dataclass
class EnvMemory:
    available: int  # before any env was built
    envs: int  # of all the run's collectors, and of its evaluation
    collectors: int
    _key: UUID = field(default_factory=uuid4, init=False)

    @property
    def _growths(self) -> list[int]:
        """Those of this process, which gets a copy of this object with each env to build."""
        return _GROWTHS.setdefault(self._key, [])

    @contextmanager
    def building_one(self) -> Iterator[None]:
        self.require_room(self.bytes_each)
        before = resident_memory()
        yield
        self._growths.append(max(resident_memory() - before, 0))

    @property
    def bytes_each(self) -> int:
        """The first env also pays for imports, so it says nothing alone."""
        return median_low(self._growths) if len(self._growths) > 1 else 0

    def left_by(self, bytes_each: int) -> int:
        return self.available - bytes_each * self.envs

    def require_room(self, bytes_each: int) -> None:
        if self.left_by(bytes_each) < 0:
            fitting = self.available // bytes_each // 2 // self.collectors
            raise UnusableEnvError(
                f"each env takes {format_bytes(bytes_each)} of memory, so the run's {self.envs:,}, "
                f"those for evaluation included, need {format_bytes(bytes_each * self.envs)}, and "
                f"{format_bytes(self.available)} are available. env.num_envs={max(fitting, 1)} "
                "would leave half of that for the rest of the run"
            )
