"""Decides device and precision, and tunes the process for the length of a run."""

import contextlib
import ctypes
from collections.abc import Iterator
from itertools import pairwise

import torch
from threadpoolctl import threadpool_limits

from collectors.envs.spaces import Spaces
from learners.networks.network import IMAGE_CHANNELS
from offpolicy.config.schema import AlgoConfig, Config
from offpolicy.console import warn
from offpolicy.errors import ConfigError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
PASSES_PER_UPDATE = 16  # products of a layer's size in one SAC update
BF16_WORTHWHILE_FLOPS = 5e7  # below this, converting costs more than the products save


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= (count := torch.cuda.device_count()):
            found = f"only {count} GPUs" if count else "no GPU"
            raise ConfigError(
                f"device is {name}, but torch {torch.__version__} finds {found}. Use device=cpu, "
                "or install a CUDA build of torch and check the driver"
            )
        return torch.device("cuda", device.index or 0)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ConfigError("device is mps, but torch finds no Apple GPU. Use device=cpu")
    return device


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Not public, so a later torch may lack it. Every CPU with AMX has this too.
    supported = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return device.type == "cpu" and supported is not None and supported()


def use_bf16(config: Config, device: torch.device, flops: float) -> bool:
    if config.precision == "auto":
        return has_bf16(device) and flops >= BF16_WORTHWHILE_FLOPS
    if config.precision == "bf16" and not has_bf16(device):
        warn("precision is bf16, which this device only emulates, slowly; fp32 will be faster")
    return config.precision == "bf16"


def update_flops(algo: AlgoConfig, spaces: Spaces) -> float:
    """A rough count, for deciding what is worth its overhead."""
    parts = spaces.critic or spaces.actor
    sizes = [sum(part.width for part in parts) + spaces.action_dim, *algo.hidden, 1]
    products = sum(inputs * outputs for inputs, outputs in pairwise(sizes))
    for part in parts:
        if part.kind == "image":
            products += IMAGE_CHANNELS * 9 * torch.Size(part.shape).numel() // 2
    return 2.0 * PASSES_PER_UPDATE * algo.batch_size * products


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
        stack.enter_context(threadpool_limits({"libscipy_openblas": 1}))
        stack.enter_context(torch.enable_grad())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high")  # TF32
        yield
