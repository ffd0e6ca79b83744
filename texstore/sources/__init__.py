"""Places that photos come from: a folder or an ``s3://`` prefix, behind one interface.

A *location* is an absolute file name or URL. A *path* is relative to a source, has forward slashes, and is
escaped so that it can be stored (see `names.escape`).
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from typing import IO

from texstore.backends import is_url
from texstore.errors import ChangingError, PassingError
from texstore.photos.names import PHOTO_SUFFIXES
from texstore.sources.base import Found, Source, Unreadable, check_size, watched
from texstore.sources.folder import Folder

_MISSING = "the file is missing. Is its drive mounted?"
_VANISHED = "the file vanished after it was listed."


def open_source(location: str) -> Source:
    """Give the source at an absolute location. Nothing is touched yet."""
    if not is_url(location):
        return Folder(location)
    from texstore.sources.bucket import Bucket  # a folder needs no S3 client

    return Bucket(location)


def path_under(root: str, location: str) -> str | None:
    """Give a location's path under a root: "" for the root itself, None if it lies elsewhere."""
    return open_source(root).path_under(open_source(location))


def locate(root: str, path: str) -> str:
    """Give the location of a path under a root."""
    return open_source(root).join(path)


def scan(
    root: str,
    *,
    under: str = "",
    exclude: Iterable[str] = (),
    skip: Iterable[str] = (),
    suffixes: Collection[str] = PHOTO_SUFFIXES,
) -> Iterator[Found | Unreadable]:
    """Stream the photos under a root, or under one path in it. See `Source.list`."""
    return open_source(root).list([under.strip("/")], exclude=exclude, skip=skip, suffixes=suffixes)


def read_photo(root: str, found: Found) -> bytes:
    """Read a photo, provided that it is, from start to end, the file that the scan found."""
    check_size(found.path, found.size)
    try:
        data, before, after = _read(root, found.path)
    except FileNotFoundError:
        raise ChangingError(found.path, _VANISHED) from None
    _check_unchanged(found, before, after, found._replace(size=len(data)))
    return data


def read_file(root: str, path: str) -> bytes:
    """Read a file as it is now."""
    try:
        return _read(root, path)[0]
    except FileNotFoundError:
        raise PassingError(locate(root, path), _MISSING) from None


@contextlib.contextmanager
def open_file(root: str, path: str) -> Iterator[IO[bytes]]:
    """Open a file as it is now, to read parts of it."""
    try:
        with open_source(root).open(path) as (file, _):
            yield file
    except FileNotFoundError:
        raise PassingError(locate(root, path), _MISSING) from None


@contextlib.contextmanager
def open_photo(root: str, found: Found) -> Iterator[IO[bytes]]:
    """Do as `read_photo` does, for a photo of any size, of which only parts are read at a time."""
    source = open_source(root)
    try:
        with source.open(found.path) as (file, before):
            _check_unchanged(found, before)
            yield file
        _check_unchanged(found, source.stamp(found.path) or before)
    except FileNotFoundError:
        raise ChangingError(found.path, _VANISHED) from None


def read_whole(file: IO[bytes], path: str) -> bytes:
    """Read all of an open file, unless it is too large for that."""
    check_size(path, size := file.seek(0, os.SEEK_END))
    file.seek(0)
    return file.read(size)


def _check_unchanged(found: Found, *states: Found) -> None:
    # Another machine may see other inodes. A newer change time is noticed by the next scan.
    if any(state[:3] != found[:3] for state in states):
        raise ChangingError(found.path, "the file is still being written. The next run will take it.")


def _read(root: str, path: str) -> tuple[bytes, Found, Found]:
    source = open_source(root)
    try:
        return watched(lambda _: source.read(path), source.join(path))
    except TimeoutError as error:
        raise PassingError(path, f"cannot read the file ({error.strerror}). Try again.") from error
