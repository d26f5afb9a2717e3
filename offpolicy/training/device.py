"""Decides device, precision and runner, and tunes the process for the length of a run."""

import contextlib
import ctypes
from collections.abc import Iterator

import torch
from threadpoolctl import threadpool_limits

from learners.acceleration.torch_private import cpu_has_bf16
from learners.interface import RunnerPlan
from offpolicy.config.schema import CollectorsConfig, Config
from offpolicy.console import warn
from offpolicy.errors import ConfigError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
COMPILE_SECONDS = 30.0
BF16_WORTHWHILE_FLOPS = 5e7  # below this, converting costs more than the products save


def choose_device(name: str, key: str = "device") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= (count := torch.cuda.device_count()):
            found = f"only {count} GPUs" if count else "no GPU"
            raise ConfigError(
                f"{key} is {name}, but torch {torch.__version__} finds {found}. Use {key}=cpu, "
                "or install a CUDA build of torch and check the driver"
            )
        return torch.device("cuda", device.index or 0)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ConfigError(f"{key} is mps, but torch finds no Apple GPU. Use {key}=cpu")
    return device


def collectors_device(collectors: CollectorsConfig, simulators: str) -> str:
    if (name := collectors.device) == "auto":
        return simulators if simulators.startswith("cuda") and torch.cuda.is_available() else "cpu"
    if collectors.backend != "ray":  # whose nodes have devices of their own
        choose_device(name, "collectors.device")
    return name


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and cpu_has_bf16()


def use_bf16(precision: str, device: torch.device, flops: float) -> bool:
    if precision == "auto":
        return has_bf16(device) and flops >= BF16_WORTHWHILE_FLOPS
    if precision == "bf16" and not has_bf16(device):
        warn("precision is bf16, which this device only emulates, slowly; fp32 will be faster")
    return precision == "bf16"


def runner_plan(config: Config, updates: int, flops: float, threaded: bool) -> RunnerPlan:
    """For a run with so many updates to make, each of so much arithmetic."""
    # Compiling saves about 2 ms of dispatch an update, and a second per 200 GFLOP in fusion.
    repays = updates * (2e-3 + flops / 2e11) >= COMPILE_SECONDS
    required = config.compile is True
    # An inline run repeats bit for bit, so neither the cache nor a race may decide for it.
    inline = config.collectors.count == 0
    return RunnerPlan(
        plain=config.compile is False,
        use_cache=required or repays or not inline,
        compile=required or repays,
        required=required,
        wait=required or inline,
        threaded=threaded,
        warn=warn,
    )


@contextlib.contextmanager
def tuned_process(device: torch.device) -> Iterator[None]:
    """All is put back afterwards, except the allocator's thresholds, which cannot be read."""
    with contextlib.suppress(AttributeError):  # not every C library has mallopt
        # glibc would hand each freed activation back to the kernel, and fault it in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 1 << 25)
        mallopt(M_TRIM_THRESHOLD, 1 << 28)
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        # NumPy's own threads would spin on the learner's cores after each evaluation step.
        stack.enter_context(threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1}))
        stack.enter_context(torch.enable_grad())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        yield
