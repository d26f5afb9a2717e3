"""One compiled SAC update on one core, with our kernels for its products and with torch's."""

from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch
from gymnasium.spaces import Box

from benchmarks.jobs.timing import microseconds
from learners.acceleration import aot, aot_build, products
from learners.acceleration.graph import batch_tensors, state_tensors
from learners.acceleration.torch_private import load_library
from tests.learners.common import make_batch, make_learner


def update(width: int, batch: int, bf16: bool) -> dict[str, float]:
    torch.set_num_threads(1)
    spaces = {"observation": Box(-1, 1, (17,)), "actions": Box(-1, 1, (6,))}
    learner = make_learner("sac", hidden=(width, width), bf16=bf16, **spaces)
    rows, steps = learner.with_noise(make_batch(learner, batch)), {}
    for name, flags in (("ours", products.cpu_flags), ("torch", set)):
        (entry := Path(name).absolute()).mkdir()
        with patch.object(products, "cpu_flags", flags):
            aot_build.build(learner, rows, False, entry)
        steps[name] = load_library(aot.variant_folder(entry, True) / aot.LIBRARY)
    inputs = state_tensors(learner) + batch_tensors(rows)
    times: dict[str, list[float]] = {name: [] for name in steps}
    for name, step in 5 * [*steps.items()]:
        learner.critic_optimizer.drop_tiny_numbers()
        learner.actor_optimizer.drop_tiny_numbers()
        times[name].append(microseconds(lambda step=step: step([*inputs]), 0.1))
    return {name: 1e6 / median(values) for name, values in times.items()}
