"""report what this machine offers and, with a config, try its env without training"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

from offpolicy.commands import train
from offpolicy.console import show
from offpolicy.extras import EXTRAS, install_command, missing_modules


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    import torch

    devices = [torch.device("cpu")]
    devices += [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    devices += [torch.device("mps")] if torch.backends.mps.is_available() else []
    checks = [check for device in devices for check in _check_backends(device)]
    for label, finding in (*_findings(devices), *checks):
        show(f"{label:<26}{finding}")
    if arguments.sources:
        from offpolicy.training.trial import try_config

        for label, finding in try_config(arguments.sources):
            show(f"{label:<25} {finding}")
    return 0 if all(finding == "ok" for _, finding in checks) else 1


def _findings(devices: list[Any]) -> Iterator[tuple[str, str]]:
    import torch

    from collectors.support import machine
    from learners.acceleration.cache import cache_root
    from learners.acceleration.machine import compiler
    from offpolicy.shared.segment import HAS_MEMFD
    from offpolicy.storage.run_folder import versions
    from offpolicy.training.device import has_bf16

    yield "versions", ", ".join(f"{name} {version}" for name, version in versions().items())
    yield "cores", f"{machine.usable_cores()} usable, of {len(machine.allowed_cpus())} allowed"
    yield "memory", f"{machine.format_bytes(machine.available_memory())} available"
    yield "shared memory", "memfd" if HAS_MEMFD else "temporary files"
    for device in devices:
        name = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else "Apple GPU"
        if device.type == "cuda":
            free = machine.format_bytes(torch.cuda.mem_get_info(device)[0])
            name = f"{torch.cuda.get_device_name(device)}, {free} free"
        yield f"device {device}", f"{name}, {'with' if has_bf16(device) else 'without'} bf16"
    yield "compiler", compiler() or "none; with g++, updates on the CPU are much faster"
    yield "compile cache", str(cache_root())
    for extra in EXTRAS:
        finding = f"missing: {install_command(extra)}" if missing_modules(extra) else "installed"
        yield f"extra {extra}", finding


def _check_backends(device: Any) -> Iterator[tuple[str, str]]:
    import numpy as np

    from offpolicy.replay.buffer import buffer_from_ring
    from offpolicy.replay.layout import Layout
    from offpolicy.replay.ring import Ring
    from offpolicy.transfer.choice import BACKENDS, agrees_with_plain_path
    from offpolicy.transfer.streams import streams_for

    random = np.random.default_rng(0).random
    for name, backend in BACKENDS.items():
        ring = Ring.create(Layout(5, 2), capacity=100)
        buffer, sampler = buffer_from_ring(ring, seed=0, priority_exponent=0.6)
        try:
            transfer, verdicts = backend(ring, streams_for(device)), []
            for _ in range(4):  # around the ring, and through every staging slot
                dones = random(40) < 0.1
                rows = random((40, 5)), random((40, 2)), random(40), random((40, 5))
                buffer.add(*rows, dones, np.zeros(40), env_ids=np.arange(40) % 2)
                draw = partial(sampler.draw, 64, n_step=3, gamma=0.9)
                verdicts.append(agrees_with_plain_path(transfer, ring, draw))
            finding = "ok" if all(verdicts) else "FAILED: it differs from the plain path"
        except RuntimeError as error:
            finding = f"FAILED: {error}"
        yield f"transfer {name}, {device}", finding
