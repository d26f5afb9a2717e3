"""The same steps, written in each format that a run reads."""

import h5py
import numpy as np
from gymnasium import spaces

from collectors.envs.describe import SpaceOptions, describe, observation_bounds
from collectors.sample import EnvSample
from collectors.support.tree import dotted, leaves
from offpolicy import ReplayBuffer
from offpolicy.datasets.dataset import Dataset, tell_of
from offpolicy.datasets.interface import Needs, Reading
from offpolicy.replay.buffer import buffer_from_ring
from offpolicy.replay.history import new_ring
from offpolicy.training.stores.store import layout_for

PLAIN, SMALL = spaces.Box(0, 1e6, (1,)), spaces.Box(-0.05, 0.05, (1,))


def read(obs=PLAIN, actions=SMALL, name="demos", **given):
    """Each keyword goes to whichever of these classes has it."""

    def made(kind, *first):
        return kind(
            *first, **{key: given.pop(key) for key in [*given] if key in kind.__dataclass_fields__}
        )

    described = describe(obs, actions, made(SpaceOptions))
    needs = made(Needs, described, made(EnvSample, observation_bounds(obs, described)))
    reading = Reading(action_repeat=given.pop("held", None), **given)
    tell_of([dataset := Dataset(name, "demos.path", needs, reading)])
    buffer, _ = buffer_from_ring(
        new_ring(layout := layout_for(described), dataset.capacity_in(layout)), 0, None
    )
    dataset.add_to(buffer)
    assert len(buffer) == dataset.rows
    return buffer


def terminating(buffer):
    """The observations of the steps from which nothing is bootstrapped."""
    rows = buffer[:]
    return rows["obs"][rows["dones"] > rows["truncated"], 0].tolist()


def without(*names, **options):
    return {key: array for key, array in d4rl_arrays(**options).items() if key not in names}


def saved_buffer(arrays, **options):
    buffer = ReplayBuffer(999, 1, 1)
    names = ("observations", "actions", "rewards", "next_observations")
    dones = arrays["terminals"] | arrays["timeouts"]
    buffer.add(*(arrays[name] for name in names), dones, arrays["timeouts"], **options)
    buffer.save("demos")


def d4rl_arrays(lengths=(4, 3, 5), terminated=(1,), start=100):
    """For `Counter` with actions within ±0.05. Each value tells its episode and its step."""
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    steps = np.concatenate([np.arange(length) for length in lengths])
    obs = np.float32(start * (episodes + 1) + steps)[:, None]
    lasts, terminal = np.append(np.diff(episodes), 1) != 0, np.isin(episodes, terminated)
    return {
        "observations": obs,
        "next_observations": obs + 1,
        "actions": np.float32(0.01 * (steps % 6))[:, None],
        "rewards": -obs[:, 0],
        "terminals": lasts & terminal,
        "timeouts": lasts & ~terminal,
    }


def write_npz(path, arrays, save=np.savez):
    with open(path, "wb") as file:
        save(file, **{dotted(*name): array for name, array in leaves(arrays)})


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in leaves(arrays):
            file.create_dataset("/".join(name), data=array, **options)


def write_robomimic(path, arrays, ends=None):
    ends = np.flatnonzero(arrays["terminals"] | arrays["timeouts"]) + 1 if ends is None else ends
    names = {"observations": "obs", "next_observations": "next_obs", "terminals": "dones"}
    with h5py.File(path, "w") as file:
        for (group, *inner), array in leaves(arrays):
            # From 8, so that the names' own order would be wrong.
            for number, rows in enumerate(np.split(array, ends[:-1]), 8):
                if group != "timeouts":
                    file["/".join([f"data/demo_{number}", names.get(group, group), *inner])] = rows
