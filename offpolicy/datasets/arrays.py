"""The arrays of an .npz or HDF5 file, by dotted name. Each is read a slice at a time."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.lib import format as npy

from offpolicy.extras import require_extra


class Array(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class NpzArray:
    """`numpy.load` would read all of it. Slices are cheap only in rising order."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._file = archive.open(name)
        is_first = npy.read_magic(self._file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(self._file)
        self._start = self._file.tell()

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._by_column:
            return self._whole[rows]
        first, end, _ = rows.indices(self.shape[0])
        row_bytes = prod(self.shape[1:]) * self.dtype.itemsize
        if self._file.tell() != (place := self._start + first * row_bytes):
            self._file.seek(place)
        data = self._file.read((end - first) * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(end - first, *self.shape[1:])

    @cached_property
    def _whole(self) -> np.ndarray:
        return np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")


@contextmanager
def npz_arrays(path: Path) -> Iterator[dict[str, Array]]:
    with zipfile.ZipFile(path) as archive:
        yield {
            name.removesuffix(".npy").replace("/", "."): NpzArray(archive, name)
            for name in archive.namelist()
            if name.endswith(".npy")
        }


@contextmanager
def hdf5_file(path: Path) -> Iterator[Any]:
    require_extra("hdf5")
    import h5py

    # A file that is only read needs no lock, and many cluster file systems have none.
    with h5py.File(path, "r", locking=False) as file:
        yield file


def hdf5_arrays(group: Any) -> dict[str, Array]:
    """Unlike h5py's own walk, this gives an array under each of its names."""
    arrays: dict[str, Array] = {}
    for name, member in group.items():
        if hasattr(member, "items"):
            arrays |= {f"{name}.{inner}": one for inner, one in hdf5_arrays(member).items()}
        elif hasattr(member, "shape"):
            arrays[name] = member
    return arrays
