"""Independent seeds for a run's parts, from its one."""

import numpy as np

# The first number of a purpose.
COLLECTOR_SEED, EVALUATION_SEED, SAMPLER_SEED, COMMAND_SEED, BUILD_SEED = range(5)


def seed_for(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1)[0]) >> 2
