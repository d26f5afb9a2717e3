"""The arrays of an .npz or HDF5 file, in nested groups. Each is read a slice at a time."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.lib import format as npy

from offpolicy.datasets.interface import SourceError
from offpolicy.extras import missing_modules, require_extra

# Its members are arrays and further groups. Links may form a cycle, so it is never walked whole.
Group: TypeAlias = Mapping[str, Any]

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
LISTED_LEVELS = 3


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


class NpzGroup(Mapping[str, Any]):
    """Slashes in the members' names form groups. An array is opened only when it is asked for."""

    def __init__(self, archive: zipfile.ZipFile, entries: dict[str, Any] | None = None) -> None:
        self._archive, self._entries = archive, {} if entries is None else entries
        for name in archive.namelist() if entries is None else ():
            if name.endswith(".npy"):
                *groups, last = name.removesuffix(".npy").split("/")
                place = self._entries
                for group in groups:
                    place = place.setdefault(group, {})
                place[last] = name

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        return (NpzGroup if isinstance(entry, dict) else NpzArray)(self._archive, entry)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class Rising:
    """An array whose slices may overlap, though no row is read from the file twice."""

    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self._first, self._held = 0, np.zeros(0)

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, end, _ = rows.indices(self.shape[0])
        reached = self._first + len(self._held)
        if not self._first <= first < reached:
            self._first, self._held = first, self._array[first:end]
        elif end > reached:
            kept = self._held[first - self._first :]
            self._first, self._held = first, np.concatenate([kept, self._array[reached:end]])
        return self._held[first - self._first : end - self._first]


class Joined:
    """Each row has the arrays' values, end to end."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays
        self.shape = (arrays[0].shape[0], sum(prod(array.shape[1:]) for array in arrays))
        self.dtype = np.result_type(*(array.dtype for array in arrays))

    def __getitem__(self, rows: slice) -> np.ndarray:
        pieces = (array[rows] for array in self._arrays)
        return np.concatenate([piece.reshape(len(piece), -1) for piece in pieces], axis=1)


def holds_arrays(path: Path) -> bool:
    return _is_hdf5(path) or _is_npz(path)


@contextmanager
def open_arrays(path: Path) -> Iterator[Group]:
    path.open("rb").close()  # the libraries' tests would hide why a file cannot be read
    if _is_hdf5(path):
        import h5py

        # A file that is only read needs no lock, and many cluster file systems have none.
        with h5py.File(path, "r", locking=False) as file:
            yield file
    elif _is_npz(path):
        with zipfile.ZipFile(path) as archive:
            yield NpzGroup(archive)
    else:
        raise SourceError(
            "it is neither an .npz nor an HDF5 file, or it is truncated. A pickle is never loaded, "
            "since it can run code; save its arrays with numpy.savez, under the names in "
            "docs/demonstrations.md"
        )


def find(group: Any, name: str) -> Any:
    """The array or group of that name, or None. A dot leads into a group, or is part of a name."""
    if not isinstance(group, Mapping):
        return None
    if (member := group.get(name)) is not None:
        return member
    cuts = (place for place, letter in enumerate(name) if letter == ".")
    found = (find(group.get(name[:cut]), name[cut + 1 :]) for cut in cuts if cut)
    return next((member for member in found if member is not None), None)


def arrays_in(group: Group, levels: int = LISTED_LEVELS) -> Iterator[tuple[str, Array]]:
    """By dotted name, for a message."""
    for name in sorted(group):
        member: Any = group.get(name)
        if hasattr(member, "shape"):
            yield name, member
        elif isinstance(member, Mapping) and levels > 1:
            yield from ((f"{name}.{inner}", one) for inner, one in arrays_in(member, levels - 1))


def _is_hdf5(path: Path) -> bool:
    if path.suffix.lower() in HDF5_SUFFIXES:
        require_extra("hdf5")
    if missing_modules("hdf5"):
        return False
    import h5py

    return bool(h5py.is_hdf5(path))


def _is_npz(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return len(NpzGroup(archive)) > 0
