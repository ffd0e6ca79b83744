"""Pieces of the index: files of arrays that are mapped into memory, and checked where they are read.

A file holds its arrays, then the checksum of each `BLOCK` of them, then their description as JSON. Its key
gives the size of the arrays and of the whole, and the checksum of what follows the arrays. So no byte is
trusted before it has passed a checksum, and none is read before it is needed.

A bucket's piece is mapped from a sparse file in the user's cache. A block that fails its checksum there has
not been fetched yet, or was damaged since, and either way it is fetched.
"""

import contextlib
import errno
import io
import json
import logging
import math
import mmap
import os
import re
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from texstore.backends import Storage, is_url
from texstore.errors import DamagedError, StoreError, UsageError
from texstore.regions.maps import expand_runs
from texstore.settings import find_state_folder, sweep_files
from texstore.store.commit import write_object
from texstore.store.snapshot import Snapshot

log = logging.getLogger(__name__)

BLOCK = 2**14  # bytes that have one checksum
RUN = 32  # blocks that are fetched at once
REQUESTS = 16  # that go to a bucket at a time
TRUSTED_SECONDS = 3600  # then blocks are checked again, as the system may have read them anew from the disk
CACHE_GIB = 16  # for all of a user's stores together, unless TEXSTORE_CACHE_GIB says otherwise

_KEY = re.compile(r".*-(\d+)-(\d+)-([0-9a-f]{16})\.map")


class LostPieceError(DamagedError):
    """A piece of the index cannot be used. The features can stand in for it."""

    def __init__(self, path: object, reason: str = "is missing or damaged") -> None:
        super().__init__(path, f"this piece of the search index {reason}. Run `texstore index`.")


def write_piece(snapshot: Snapshot, arrays: Mapping[str, np.ndarray]) -> str:
    """Write arrays for `Piece` to read, and give the key."""
    file, described = io.BytesIO(), {}
    for name, array in arrays.items():
        described[name] = file.tell(), array.dtype.str, array.shape
        file.write(np.ascontiguousarray(array).reshape(-1).data)
        file.write(bytes(-file.tell() % BLOCK))
    with file.getbuffer() as body:
        size, ending = len(body), _sum_blocks(_cut_blocks(body)).tobytes() + json.dumps(described).encode()
    file.write(ending)
    return write_object(
        snapshot, file.getvalue(), f"-{size}-{file.tell()}-{xxhash.xxh3_64_hexdigest(ending)}.map"
    )


def is_piece(key: str) -> bool:
    """Tell a piece from the files that format 1 had in its place."""
    return _KEY.fullmatch(key) is not None


def _cut_blocks(data: bytes | memoryview) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[at : at + BLOCK] for at in range(0, len(view), BLOCK))


def _sum_blocks(blocks: Iterable[bytes | memoryview]) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, blocks), "<u8")


class Piece:
    """One mapped file. Any number of threads may read it."""

    def __init__(self, storage: Storage, key: str) -> None:
        self._storage, self._key, self.url = storage, key, f"{storage.url}/{key}"
        if (match := _KEY.fullmatch(key)) is None:
            raise LostPieceError(self.url, "has an earlier format")
        self._body, size = int(match[1]), int(match[2])
        self._is_copy = is_url(storage.url)
        self._lock, self._opened = threading.Lock(), time.monotonic()
        with self._explained():
            self._file = _open_copy(self.url, size) if self._is_copy else io.FileIO(self.url)
            weakref.finalize(self, self._file.close)
            self._stamp = self._read_stamp()
            ending = self._read(self._body, size)
            if self._is_copy and xxhash.xxh3_64_hexdigest(ending) != match[3]:
                self._keep(self._body, ending := storage.read(key, self._body)[: size - self._body])
            if xxhash.xxh3_64_hexdigest(ending) != match[3]:
                raise LostPieceError(self.url)
            data = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        self._sums = np.frombuffer(ending, "<u8", self._body // BLOCK)
        self._checked = np.zeros(len(self._sums), bool)
        described = json.loads(ending[self._sums.nbytes :])
        self._starts = {name: start for name, (start, _, _) in described.items()}
        # Only what `check` has passed may be read from these.
        self.unchecked = {
            name: np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)
            for name, (start, dtype, shape) in described.items()
        }

    def is_current(self) -> bool:
        """Tell whether what was checked still holds. Reading beyond a shortened file would be fatal."""
        with contextlib.suppress(OSError):
            return self._read_stamp() == self._stamp and time.monotonic() - self._opened < TRUSTED_SECONDS
        return False

    def read(self, name: str, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Give some rows of an array. A slice is a view of the file, so use it at once or copy it."""
        array = self.unchecked[name]
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(array))
            self.check(name, np.array([start]), np.array([stop]))
        else:
            self.check(name, rows, rows + 1)
        return array[rows]

    def check(self, name: str, starts: np.ndarray, stops: np.ndarray) -> None:
        """Make sure of these runs of an array's rows, or raise `LostPieceError`."""
        offset, stride = self._starts[name], np.int64(self.unchecked[name].strides[0])
        first, end = (offset + starts * stride) // BLOCK, (offset + stops * stride + BLOCK - 1) // BLOCK
        blocks = expand_runs(first, end - first)
        if self._checked[blocks].all():
            return
        with self._lock, self._explained():
            blocks = np.unique(blocks[~self._checked[blocks]])
            sums = _sum_blocks(self._read(at, at + BLOCK) for at in (blocks * BLOCK).tolist())
            self._checked[blocks] = sums == self._sums[blocks]
            if self._is_copy:
                self._fetch(np.unique(blocks[~self._checked[blocks]] // RUN * RUN).tolist())
            if not self._checked[blocks].all():
                raise LostPieceError(self.url)

    def _fetch(self, firsts: list[int]) -> None:
        def get(first: int) -> bytes:
            return self._storage.read(self._key, first * BLOCK, min((first + RUN) * BLOCK, self._body))

        with ThreadPoolExecutor(REQUESTS) as pool:
            for first, data in zip(firsts, pool.map(get, firsts), strict=True):
                run = slice(first, first + RUN)
                # Other processes rely on the blocks that they checked, so only sound ones are written.
                if np.array_equal(_sum_blocks(_cut_blocks(data)), self._sums[run]):
                    self._keep(first * BLOCK, data)
                    self._checked[run] = True

    def _read(self, start: int, stop: int) -> bytes:
        """Read from the file and not from the map, where a failing disk would be fatal."""
        self._file.seek(start)
        if len(data := self._file.read(stop - start)) < stop - start:
            raise LostPieceError(self.url)
        return data

    def _keep(self, start: int, data: bytes) -> None:
        self._file.seek(start)
        if self._file.write(data) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._stamp = self._read_stamp()
        _note_cached(len(data))

    def _read_stamp(self) -> tuple[int, ...]:
        """A forked process gets another stamp, since it would share its parent's position in the file."""
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink, os.getpid()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise LostPieceError(self.url) from None
        except StoreError as error:
            if "status code: 416" in error.reason:  # the bucket's object ends before the range begins
                raise LostPieceError(self.url) from None
            raise
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise StoreError(self.url, "too many files are open. Raise `ulimit -n`.") from error
            failure = f"cached in {find_cache_folder()}" if self._is_copy else "read"
            raise LostPieceError(self.url, f"cannot be {failure} ({error.strerror})") from error


class Pieces:
    """The pieces that a store's versions have open, and those that turned out to be lost."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.lost: set[str] = set()  # their URLs
        self._open: dict[str, Any] = {}

    def get[T: Piece](self, key: str, kind: Callable[[Storage, str], T]) -> T:
        """Give a piece for one use. It is opened anew if its file has changed."""
        piece = self._open.get(key)
        if piece is None or not piece.is_current():
            piece = self._open[key] = kind(self.storage, key)
        return piece

    def is_lost(self, key: str) -> bool:
        return f"{self.storage.url}/{key}" in self.lost

    def give_up(self, error: DamagedError) -> None:
        log.warning("%s Until then searches are right, but slower.", error)
        self.lost.add(error.path)

    def keep_only(self, keys: Iterable[str]) -> None:
        for key in self._open.copy().keys() - keys:
            self._open.pop(key, None)


def find_cache_folder() -> Path:
    return find_state_folder() / "index"


def _open_copy(url: str, size: int) -> IO[bytes]:
    """Open the cache's file for an object; or a temporary one, if there is no folder for this user alone."""
    folder, file = find_cache_folder(), None
    with contextlib.suppress(OSError):
        for one in (folder.parent, folder):
            one.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name != "posix" or not (status.st_mode & 0o077 or status.st_uid != os.geteuid()):
            path = folder / xxhash.xxh3_128_hexdigest(url.encode())
            # The sweep goes by the last use. Every touch makes other processes check their blocks again.
            if not path.exists() or time.time() - path.stat().st_mtime > TRUSTED_SECONDS:
                path.touch(0o600)
            file = io.FileIO(path, "r+")
    copy = file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    if copy.seek(0, os.SEEK_END) < size:
        copy.truncate(size)
    return copy


_unswept = math.inf  # bytes that this process has cached since it last swept


def _note_cached(size: int) -> None:
    """Keep the cache within its bound. Files are only ever unlinked, so those that are mapped stay whole."""
    global _unswept
    given = os.environ.get("TEXSTORE_CACHE_GIB") or str(CACHE_GIB)
    if not re.fullmatch(r"\d*\.?\d+", given):
        raise UsageError(f"TEXSTORE_CACHE_GIB is {given!r}; give a number of GiB, such as {CACHE_GIB}.")
    capacity = float(given) * 2**30
    _unswept += size
    if _unswept > capacity / 20:
        _unswept = 0
        sweep_files(find_cache_folder().glob("*"), 0.95 * capacity)
