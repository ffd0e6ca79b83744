"""What every source of photos can do."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from texstore.errors import InputError, PassingError, UsageError
from texstore.sources.names import PHOTO_SUFFIXES, escape

MAX_BYTES = 2 * 2**30  # an uncompressed 16-bit TIFF of 200 megapixels has 1.2 GB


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

        `exclude` holds glob patterns (see `exclusions`), and `skip` locations. Memory grows with the largest
        folder, not with the tree. A source that is out of reach raises `PassingError`.
        """

    @abstractmethod
    def read(self, path: str) -> tuple[bytes, Found, Found]:
        """Give a file's bytes, and its state before and after reading. May raise `FileNotFoundError`."""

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
        except (PassingError, UsageError):  # the second for a bucket that there are no credentials for
            return False


def _relative(outer: str, inner: str) -> str | None:
    outer, inner = (path.replace(os.sep, "/").rstrip("/") + "/" for path in (outer, inner))
    return escape(inner[len(outer) : -1]) if inner.startswith(outer) else None


def check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            path,
            f"the file has {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30}. Save a smaller copy.",
        )
