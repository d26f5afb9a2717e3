"""Mixed batches beside plain ones, and the memory that reading a large source takes."""

from typing import Any

import numpy as np

from benchmarks.jobs.timing import microseconds

OBS, ACTIONS, EPISODE_STEPS = 17, 6, 100


def needs_of(obs: Any) -> Any:
    from gymnasium.spaces import Box

    from collectors.envs.describe import SpaceOptions, describe, observation_bounds
    from collectors.sample import EnvSample
    from offpolicy.datasets.interface import Needs

    spaces = describe(obs, Box(-1, 1, (ACTIONS,)), SpaceOptions())
    return Needs(spaces, EnvSample(observation_bounds(obs, spaces)), time_limit=EPISODE_STEPS)


def arrays_of(rows: int, width: int) -> dict[str, np.ndarray]:
    lasts = np.arange(rows) % EPISODE_STEPS == EPISODE_STEPS - 1
    ones = np.broadcast_to(np.float32(1), (rows, width))
    arrays = {"observations": ones, "next_observations": ones, "rewards": np.ones(rows)}
    return arrays | {
        "actions": np.zeros((rows, ACTIONS)),
        "terminals": lasts & False,
        "timeouts": lasts,
    }


def store_from(name: str, needs: Any, *settings: str) -> Any:
    from offpolicy.config.loading import load
    from offpolicy.training.stores.demonstrations import Demonstrations

    store = Demonstrations(load([f"demos.path={name}", *settings]), needs)
    store.open(None)
    return store


def batches(mixed: bool, n_step: int) -> dict[str, float]:
    """Each of a block's 32 batches of 256, from 100,000 rows and 2,500 demonstrated ones."""
    import torch
    from gymnasium.spaces import Box

    from offpolicy.training.stores.batch_source import BatchSource
    from offpolicy.training.stores.mix import MixedSource
    from offpolicy.transfer.streams import streams_for

    torch.set_num_threads(1)
    streams, sources = streams_for(torch.device("cpu")), []
    for rows in (100_000, 2500):
        np.savez("rows.npz", **arrays_of(rows, OBS))
        store = store_from("rows.npz", needs_of(Box(-1, 1, (OBS,))), f"algo.n_step={n_step}")
        sources.append(BatchSource(store, streams, None))
    source = MixedSource(0.5, *sources, None) if mixed else sources[0]
    return {"batch": microseconds(lambda: source.sample_block(32, 0)[0]["obs"], 2) / 32}


def reading(kind: str) -> dict[str, float]:
    """A source of 2 GB, which another process writes so that only reading is counted."""
    import multiprocessing
    import resource
    import time

    import h5py  # noqa: F401  (its libraries are no part of reading)
    import psutil
    from gymnasium.spaces import Box

    import offpolicy.training.stores.demonstrations  # noqa: F401

    rows, width = 250_000, 1000
    writer = multiprocessing.Process(target=_write, args=(kind, rows, width))
    writer.start()
    writer.join()
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    ring = store_from("source", needs_of(Box(-1, 1, (width,)))).ring
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": time.perf_counter() - start, "mb": (peak - before - ring.nbytes) / 1e6}


def _write(kind: str, rows: int, width: int) -> None:
    from tests.recordings import write_hdf5, write_npz

    (write_npz if kind == "npz" else write_hdf5)("source", arrays_of(rows, width))
