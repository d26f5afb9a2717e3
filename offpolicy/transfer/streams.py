"""The seam between the backends and a device's streams and events."""

import time
from typing import Any, Protocol

import torch
from torch import Tensor


class Event(Protocol):
    def query(self) -> bool: ...
    def synchronize(self) -> None: ...


class _Done:
    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """There is nothing to wait for."""


class Streams:
    """For a device whose copies are complete when they return."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def staging(self, nbytes: int) -> Tensor:
        """Host memory from which the device can copy by itself."""
        return torch.empty(nbytes, dtype=torch.uint8)

    def upload(self, source: Tensor) -> tuple[Tensor, Event]:
        """Start a copy to the device. `source` must not change until the event."""
        return source.to(self.device, copy=True), _Done()

    def before_use(self, uploaded: Tensor, event: Event) -> None:
        """Hold back the device's later work, but not the host, until the upload has ended."""

    def download(self, source: Tensor) -> tuple[Tensor, Event]:
        """Start a copy to the host. The result may be read after the event."""
        return source.cpu(), _Done()


class CudaStreams(Streams):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._side = torch.cuda.Stream(device)

    def staging(self, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, pin_memory=True)

    def upload(self, source: Tensor) -> tuple[Tensor, Event]:
        with torch.cuda.stream(self._side):
            return source.to(self.device, non_blocking=True), self._side.record_event()

    def before_use(self, uploaded: Tensor, event: Any) -> None:
        compute = torch.cuda.current_stream(self.device)
        compute.wait_event(event)
        uploaded.record_stream(compute)  # or the side stream could reuse its memory too early

    def download(self, source: Tensor) -> tuple[Tensor, Event]:
        copy = torch.empty(source.shape, dtype=source.dtype, pin_memory=True)
        copy.copy_(source, non_blocking=True)
        return copy, torch.cuda.current_stream(self.device).record_event()


def streams_for(device: torch.device) -> Streams:
    return CudaStreams(device) if device.type == "cuda" else Streams(device)


class DeviceClock:
    """Times work on a CUDA device with events, on the scale of the host's monotonic clock."""

    def __init__(self) -> None:
        self._origin = self.mark()
        self._origin.synchronize()
        self._origin_ns = time.monotonic_ns()

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def span(self, start: Any, end: Any) -> tuple[int, int]:
        """A start and a duration in nanoseconds, once `end` has happened."""
        since_origin = int(self._origin.elapsed_time(start) * 1e6)
        return self._origin_ns + since_origin, int(start.elapsed_time(end) * 1e6)
