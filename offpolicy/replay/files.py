"""A saved buffer: an uncompressed .npz file, whose members carry zip's CRC-32.

meta.npy holds JSON, rows.npy one record for each row, oldest first, and priorities.npy, if there is
one, priority ** exponent for each row. Rows start at an aligned offset, so they can be mapped.
Version 2, which only a buffer with history writes, adds frames.npy in the same way. Version 3,
which runs and `collect` write, adds `origin` to the JSON: what the rows' actions and steps mean.
"""

import json
import mmap
import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from offpolicy.errors import machine_fault
from offpolicy.replay.history import HistoryRing, new_ring
from offpolicy.replay.layout import HistoryLayout, Layout, Record
from offpolicy.replay.ring import Ring
from offpolicy.replay.sampling.sampler import Sampler
from offpolicy.shared.segment import is_segment_file

FORMAT, FORMAT_VERSION = "offpolicy replay", 3
ROWS, FRAMES = "rows.npy", "frames.npy"
PIECE_BYTES = 1 << 22
LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
ZIP64_EXTRA_BYTES = 20
PADDING_TAG = 0xD935  # the extra field that Android's zipalign pads with
DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, KeyError, TypeError, ValueError)


class ReplayFileError(ValueError):
    pass


@dataclass(frozen=True)
class Snapshot:
    """All that a file holds beside the rows, as it was at one moment."""

    members: dict[str, tuple[Ring, range]]  # the rows and any frames, with the serials held
    meta: dict[str, Any]
    priorities: np.ndarray | None

    @staticmethod
    def take(ring: Ring, sampler: Sampler, origin: dict[str, Any] | None) -> "Snapshot":
        """The ring's lock must be held."""
        meta = {
            "format": FORMAT,
            "version": ring.layout.version,
            "layout": ring.layout.to_plain(),
            "capacity": ring.capacity,
            "oldest": ring.oldest,
            "rows": len(ring),
            "priority_exponent": sampler.priority_exponent,
        }
        if origin is not None:
            meta |= {"version": FORMAT_VERSION, "origin": origin}
        priorities = None
        if sampler.priority_exponent is not None:
            priorities = sampler.priorities.weights()
            meta["largest_priority"] = sampler.priorities.largest
        members = {ROWS: (ring, range(ring.oldest, ring.committed))}
        if (frames := ring.frames) is not None:
            meta |= {"oldest_frame": frames.oldest, "frames": len(frames)}
            members[FRAMES] = frames, range(frames.oldest, frames.committed)
        return Snapshot(members, meta, priorities)

    @property
    def nbytes(self) -> int:
        return sum(len(serials) * ring.layout.row_bytes for ring, serials in self.members.values())

    def write(self, file: IO[bytes], pieces: Callable[[Ring, range], Iterable[np.ndarray]]) -> None:
        """`pieces` gives rows, oldest first. They go first, since writers may wait for them."""
        with zipfile.ZipFile(file, "w") as archive:
            for name, (ring, serials) in self.members.items():
                entry = zipfile.ZipInfo(name)
                header_bytes = LOCAL_HEADER.size + len(name) + ZIP64_EXTRA_BYTES + 4
                padding = -(file.tell() + header_bytes) % 64
                entry.extra = struct.pack("<HH", PADDING_TAG, padding) + bytes(padding)
                with archive.open(entry, "w", force_zip64=True) as member:
                    member.write(_npy_header(ring.layout.dtype, len(serials)))
                    for piece in pieces(ring, serials):
                        member.write(piece.reshape(-1).data)
            if self.priorities is not None:
                with archive.open("priorities.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, self.priorities)
            with archive.open("meta.npy", "w") as member:
                npy.write_array(member, np.array(json.dumps(self.meta)))


def write(
    file: IO[bytes], ring: Ring, sampler: Sampler, origin: dict[str, Any] | None = None
) -> None:
    """Stream the ring into `file`. Writers wait meanwhile, but not for the disk's flush."""

    def pieces(part: Ring, serials: range) -> Iterator[np.ndarray]:
        for span in part.spans(serials.start, serials.stop, PIECE_BYTES // part.layout.row_bytes):
            yield part.rows[span]
            if not ring.read_only:
                ring.lock.keep_alive()

    with ring.lock:
        Snapshot.take(ring, sampler, origin).write(file, pieces)


def _npy_header(dtype: np.dtype, count: int) -> bytes:
    """Version 3, for field names in any alphabet. NumPy has no public writer for that one."""
    text = repr({"descr": dtype.descr, "fortran_order": False, "shape": (count,)}).encode()
    text += b" " * (-(len(text) + 13) % 64) + b"\n"
    return npy.magic(3, 0) + struct.pack("<I", len(text)) + text


def is_saved_buffer(path: Path) -> bool:
    """Or a live one, which `SavedBuffer` explains. A user's own file may have the same names."""
    if not zipfile.is_zipfile(path):
        return is_segment_file(path)
    with zipfile.ZipFile(path) as archive:
        members = set(archive.namelist())
    return "meta.npy" in members and ROWS in members and "actions.npy" not in members


class Member(NamedTuple):
    """A file's rows, or its frames."""

    entry: zipfile.ZipInfo
    layout: Record
    serials: range

    @property
    def nbytes(self) -> int:
        return len(self.serials) * self.layout.row_bytes

    @property
    def header_bytes(self) -> int:
        """The rows are the end of their member, whatever the length of NumPy's header."""
        return self.entry.file_size - self.nbytes


class SavedBuffer:
    """An open file, to be used in a `with` block."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._file = self.path.open("rb")
        try:
            with self._explaining():
                self._read_meta()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> "SavedBuffer":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _read_meta(self) -> None:
        if is_segment_file(self.path):
            raise ReplayFileError(
                f"{self.path} is a live buffer, not a saved one. Open it by passing path= with "
                "the arguments that made it"
            )
        foreign = ReplayFileError(f"{self.path} is not a buffer that offpolicy saved")
        if not b"PK\3\4".startswith(self._file.read(4)):
            raise foreign
        self._archive = zipfile.ZipFile(self._file)
        if "meta.npy" not in self._archive.namelist():
            raise foreign
        text = str(self._small_array("meta.npy"))
        if FORMAT not in text:
            raise foreign
        self.meta: dict[str, Any] = json.loads(text)
        if self.meta["version"] > FORMAT_VERSION:
            raise ReplayFileError(
                f"{self.path} has format version {self.meta['version']}, which is newer than "
                f"this offpolicy reads ({FORMAT_VERSION}). Upgrade offpolicy"
            )
        self.layout = Layout.from_plain(self.meta["layout"])
        self.origin: dict[str, Any] | None = self.meta.get("origin")
        self.count: int = self.meta["rows"]
        self.capacity: int = max(self.meta["capacity"], 1)
        self.oldest: int = self.meta["oldest"]
        self._rows = self._member(ROWS, self.layout, self.oldest, self.count)
        self._frames = None
        if isinstance(self.layout, HistoryLayout):
            held = self.meta["oldest_frame"], self.meta["frames"]
            self._frames = self._member(FRAMES, self.layout.frame, *held)

    def _member(self, name: str, layout: Record, oldest: int, count: int) -> Member:
        member = Member(self._archive.getinfo(name), layout, range(oldest, oldest + count))
        if member.header_bytes <= 0:
            raise EOFError("rows are missing")
        return member

    def _pieces(self, member: Member, max_rows: int) -> Iterator[np.ndarray]:
        row_bytes = member.layout.row_bytes
        size = max(min(max_rows, PIECE_BYTES // row_bytes), 1) * row_bytes
        with self._explaining(), self._archive.open(member.entry) as file:
            file.read(member.header_bytes)
            while piece := file.read(size):
                yield np.frombuffer(piece, np.uint8).reshape(-1, row_bytes)

    def copied(self, capacity: int, path: Path | None) -> Ring:
        """A ring with the newest rows that fit, under their own serial numbers."""
        if path is not None and path.exists():
            raise FileExistsError(f"{path} exists; choose another path for the live buffer")
        ring = new_ring(self.layout, capacity, path)
        try:
            with ring.lock:
                for part, member in ((ring.frames, self._frames), (ring, self._rows)):
                    if part is not None and member is not None:
                        part.start_at(member.serials.start)
                        for piece in self._pieces(member, capacity):
                            part.append(piece)
        except BaseException:
            if path is not None:
                path.unlink()
            raise
        return ring

    def restore_priorities(self, ring: Ring, sampler: Sampler) -> None:
        exponent = self.meta["priority_exponent"]
        if exponent is not None and sampler.priority_exponent is not None:
            with self._explaining(), ring.lock:
                weights = self._small_array("priorities.npy")[self.count - len(ring) :]
                sampler.priorities.restore(weights, self.meta["largest_priority"], exponent)

    def mapped(self, verify: bool = True) -> "MappedRing":
        ring = self._mapped(self._rows, verify)
        ring.frames = self._mapped(self._frames, verify) if self._frames else None
        return ring

    def _mapped(self, member: Member, verify: bool) -> "MappedRing":
        if verify:
            for _ in self._pieces(member, len(member.serials)):
                pass
        start = member.entry.header_offset
        whole = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        start += LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack_from(whole, start))
        data = np.frombuffer(whole, np.uint8, member.nbytes, start + member.header_bytes)
        has_frames = isinstance(member.layout, HistoryLayout)
        return (MappedHistoryRing if has_frames else MappedRing)(self, member, data)

    @property
    def checksum(self) -> int:
        return self._rows.entry.CRC ^ (self._frames.entry.CRC if self._frames else 0)

    def _small_array(self, name: str) -> np.ndarray:
        with self._archive.open(name) as member:
            member.read()  # checks the sum before NumPy parses anything
            member.seek(0)
            return npy.read_array(member, allow_pickle=False)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ReplayFileError:
            raise
        except (*DAMAGE, OSError, RuntimeError) as error:
            if fault := machine_fault(error):
                raise fault from None
            raise ReplayFileError(
                f"{self.path} is truncated or corrupt ({error}); restore it from a copy"
            ) from error


class MappedRing(Ring):
    """The rows of a saved file, in place."""

    read_only = True

    def __init__(self, saved: SavedBuffer, member: Member, data: np.ndarray) -> None:
        self.lock = threading.RLock()
        self._source = (saved.path, saved.checksum)
        counters = np.array([member.serials.start, member.serials.stop, 0]).data
        self._bind(member.layout, len(member.serials), counters, data)

    def slots(self, serials: Any) -> Any:
        return serials - self.oldest

    def __reduce__(self) -> tuple[Any, ...]:
        return _map_again, self._source


class MappedHistoryRing(MappedRing, HistoryRing):
    """Its `frames` are mapped too."""


def _map_again(path: Path, checksum: int) -> MappedRing:
    with SavedBuffer(path) as saved:
        if saved.checksum != checksum:
            raise FileNotFoundError(f"this handle is stale: {path} has been replaced")
        return saved.mapped(verify=False)
