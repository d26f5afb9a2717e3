"""The same steps, written in each format that a run reads."""

import h5py
import numpy as np

from collectors.support.tree import dotted, leaves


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


def write_robomimic(path, arrays):
    ends = np.flatnonzero(arrays["terminals"] | arrays["timeouts"]) + 1
    names = {"observations": "obs", "next_observations": "next_obs", "terminals": "dones"}
    with h5py.File(path, "w") as file:
        file["mask/train"] = [b"demo_0"]
        for (group, *inner), array in leaves(arrays):
            # From 8, so that the names' own order would be wrong.
            for number, rows in enumerate(np.split(array, ends[:-1]), 8):
                file["/".join([f"data/demo_{number}", names.get(group, group), *inner])] = rows
