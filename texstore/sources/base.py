"""What every source of photos can do, what its scan passes over, and when to give up on it.

A call into a hung file system cannot be interrupted, and a thread for each call would cost more than a
rescan does. So all the work runs on one thread, and says which call it is in. If one takes too long, that
thread is left behind and the work starts again, with an error in the place of the call.
"""

import contextvars
import errno
import fnmatch
import functools
import os
import re
import threading
import time
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, NamedTuple

from texstore.errors import InputError, PassingError, UsageError
from texstore.photos.names import PHOTO_SUFFIXES, escape

# Thumbnails, recycle bins and snapshots of operating systems and network drives.
SYSTEM_FOLDERS = frozenset(
    {
        "@eadir",
        "@recycle",
        "@recently-snapshot",
        "#recycle",
        "#snapshot",
        "$recycle.bin",
        "recycler",
        "system volume information",
        "lost+found",
        "__macosx",
    }
)


MOST_HANGS = 3  # each costs the whole timeout

MAX_BYTES = 2 * 2**30  # an uncompressed 16-bit TIFF of 200 megapixels has 1.2 GB


def is_excluded(path: str, exclude: Iterable[str]) -> bool:
    """Whether a pattern matches a relative path or a folder above it, whatever the letter case.

    A pattern without a slash matches a name at any depth; one with a slash starts at the root.
    """
    excluded = compile_patterns(tuple(exclude))
    return excluded is not None and any(map(excluded, lineage(path)))


@functools.lru_cache(maxsize=16)
def compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], bool] | None:
    choices = []
    for written in patterns:
        pattern = unicodedata.normalize("NFC", escape(written)).replace("\\", "/").rstrip("/")
        depth = "(?:.*/)?" if "/" not in pattern or pattern.startswith("**/") else ""
        pattern = pattern.removeprefix("**/").removeprefix("./").lstrip("/")
        # Taken literally too, for folders such as "[2019] Rome".
        choices.append(rf"{depth}{re.escape(pattern)}\Z")
        if "/" in pattern:
            choices += [depth + fnmatch.translate(one) for one in {pattern, pattern.replace("/**/", "/")}]
        else:
            choices.append(rf"{depth}(?=[^/]*\Z){fnmatch.translate(pattern)}")
    if not choices:
        return None
    match = re.compile("|".join(choices), re.IGNORECASE | re.DOTALL).match
    return lambda path: match(unicodedata.normalize("NFC", path)) is not None


def lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS


@dataclass(slots=True)
class _Attempt:
    seconds: float
    hung: tuple[str, ...]  # locations, each with a closing separator
    call: tuple[str | os.PathLike[str], float] | None = None  # what it waits for, and since when
    abandoned: bool = False


_attempt: contextvars.ContextVar[_Attempt | None] = contextvars.ContextVar("attempt", default=None)


def watched[P: str | os.PathLike[str], R](call: Callable[[P], R], place: P) -> R:
    """Give ``call(place)``. Under `run_watched`, raise `TimeoutError` for a place that has hung."""
    attempt = _attempt.get()
    if attempt is None:
        return call(place)
    if attempt.abandoned:
        raise CancelledError
    if attempt.hung and os.path.join(place, "").startswith(attempt.hung):
        raise TimeoutError(errno.ETIMEDOUT, f"no answer in {attempt.seconds:g} s")
    attempt.call = place, time.monotonic()
    try:
        return call(place)
    finally:
        attempt.call = None


def run_watched[R](work: Callable[[], R], seconds: float) -> R:
    """Do work that changes nothing, and allow each of its `watched` calls so many seconds."""
    hung: list[str] = []
    while len(hung) < MOST_HANGS:
        attempt, future = _Attempt(seconds, tuple(os.path.join(place, "") for place in hung)), Future[R]()
        context = contextvars.copy_context()
        context.run(_attempt.set, attempt)
        # Unlike a pool's, this thread cannot keep the process from ending.
        threading.Thread(target=context.run, args=(run_into, future, work), daemon=True).start()
        try:
            while not wait([future], min(seconds / 10, 1)).done:
                if (call := attempt.call) and time.monotonic() - call[1] > seconds:
                    hung.append(os.fspath(call[0]))
                    break
            else:
                return future.result()
        finally:
            attempt.abandoned = True
    raise PassingError(
        hung[0],
        f"it gave no answer in {seconds:g} s, nor did {' and '.join(hung[1:])}. Nothing was changed. "
        "Check the drive or the network, or leave them out with --exclude.",
    ) from TimeoutError()


def run_into[R](future: Future[R], work: Callable[[], R]) -> None:
    """Do some work, and give its result or its error to a future."""
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


class Found(NamedTuple):
    """A file as it was listed. Times are in nanoseconds."""

    path: str
    size: int
    mtime: int
    ctime: int = 0  # when the file or its name last changed; no program can set it back
    inode: int = 0  # for an object in a bucket, a hash of its ETag


class Unreadable(NamedTuple):
    """A folder or file whose state is unknown. What was at or under it must not be taken for deleted."""

    path: str
    reason: str


class Source(ABC):
    """A location, and the files under it."""

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def list(
        self,
        under: Sequence[str] = ("",),
        *,
        exclude: Iterable[str] = (),
        skip: Iterable[str] = (),
        suffixes: Collection[str] = PHOTO_SUFFIXES,
    ) -> Iterator[Found | Unreadable]:
        """Stream the files at or under each of the paths `under`, without opening any.

        A folder gives them sorted by path, and a bucket in its server's order.

        `exclude` holds glob patterns (see `is_excluded`), and `skip` locations. Memory grows with the largest
        folder, not with the tree. A source that is out of reach raises `PassingError`.
        """

    @abstractmethod
    def read(self, path: str) -> tuple[bytes, Found, Found]:
        """Give a file's bytes, and its state before and after reading. May raise `FileNotFoundError`."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[tuple[IO[bytes], Found]]:
        """Open a file to read parts of it, and give its state too. May raise `FileNotFoundError`."""

    @abstractmethod
    def exists(self, path: str = "") -> bool:
        """Whether a file or folder may be there. False only if it is certainly not."""

    @abstractmethod
    def is_folder(self, path: str = "") -> bool:
        """Whether a path is to be listed rather than read."""

    @abstractmethod
    def is_file(self, path: str = "") -> bool:
        """Whether a path is to be read. What is missing or out of reach may be neither file nor folder."""

    @abstractmethod
    def is_deleted(self, path: str) -> bool:
        """Whether a file that a listing did not show is gone. Listings pass over hidden ones."""

    @abstractmethod
    def join(self, path: str) -> str:
        """Give the location of a path."""

    @abstractmethod
    def split(self) -> tuple[str, str]:
        """Give the location of the folder above, and the escaped name in it, which is empty at the top."""

    def real(self) -> str:
        """Give the location with its links followed."""
        return self.location

    def stamp(self, path: str) -> Found | None:
        """Give a file's present state, where a look costs next to nothing."""
        return None

    def find_mount_point(self, path: str) -> str:
        """Give the folder where a drive may be missing if `path` is: the nearest one that exists."""
        return ""

    def path_under(self, other: Source) -> str | None:
        """Give the path of another source: "" for this one, None if it lies elsewhere."""
        path = _relative(self.location, other.location)
        return _relative(self.real(), other.real()) if path is None else path

    def has_photos(self) -> bool:
        """Whether any photo can be seen. None can on a drive that is not mounted."""
        try:
            return any(isinstance(entry, Found) for entry in self.list())
        except PassingError, UsageError:  # the second for a bucket that there are no credentials for
            return False


def _relative(outer: str, inner: str) -> str | None:
    outer, inner = (path.replace(os.sep, "/").rstrip("/") + "/" for path in (outer, inner))
    return escape(inner[len(outer) : -1]) if inner.startswith(outer) else None


def check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            path,
            f"the file has {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30}. "
            "Save a smaller copy, or for a TIFF use --size full.",
        )
