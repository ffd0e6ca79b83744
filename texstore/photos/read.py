"""Read a file's bytes from a folder or from S3, and tell passing failures from lasting ones."""

from __future__ import annotations

import functools
import os
import stat
from typing import TYPE_CHECKING

from texstore.errors import ChangingError, InputError, PassingError
from texstore.photos.names import unescape
from texstore.photos.scan import Found, bucket_mtime
from texstore.storage import is_url
from texstore.storage.bucket import explain_bucket_error, open_bucket

if TYPE_CHECKING:
    from obstore.store import S3Store

MAX_BYTES = 2 * 2**30  # an uncompressed 16-bit TIFF of 200 megapixels has 1.2 GB


def locate(root: str, path: str) -> str:
    """The file name or URL of a stored, relative path."""
    if not path:
        return root
    return f"{root}/{unescape(path)}" if is_url(root) else os.path.join(root, unescape(path))


def read_photo(root: str, found: Found) -> bytes:
    """Read a photo, provided that it is, from start to end, the file that the scan found."""
    _check_size(found.path, found.size)
    try:
        data, before, after = _read(root, found.path)
    except FileNotFoundError:
        raise ChangingError(found.path, "the file vanished after it was listed.") from None
    if not (before == after == found and len(data) == found.size):
        raise ChangingError(found.path, "the file is still being written. The next run will take it.")
    return data


def read_file(root: str, path: str) -> bytes:
    """Read a file as it is now."""
    try:
        return _read(root, path)[0]
    except FileNotFoundError:
        raise PassingError(locate(root, path), "the file is missing. Is its drive mounted?") from None


def _check_size(path: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            path,
            f"the file has {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30}. Save a smaller copy.",
        )


def _read(root: str, path: str) -> tuple[bytes, Found, Found]:
    if is_url(root):
        return _download(root, path)
    place = locate(root, path)
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        flag = getattr(os, "O_NONBLOCK", 0)
        with open(place, "rb", opener=lambda name, flags: os.open(name, flags | flag)) as file:
            before = os.fstat(file.fileno())
            if not stat.S_ISREG(before.st_mode):
                raise InputError(path, "this is a pipe or a device, not a file.")
            _check_size(path, before.st_size)
            data = file.read(before.st_size)
        after = os.stat(place)  # by name, which also notices a file that was replaced
    except FileNotFoundError:
        raise
    except OSError as error:
        remedy = "Check its permissions." if isinstance(error, PermissionError) else "Try again."
        raise PassingError(path, f"cannot read the file ({error.strerror}). {remedy}") from error
    return (
        data,
        Found(path, before.st_size, before.st_mtime_ns),
        Found(path, after.st_size, after.st_mtime_ns),
    )


@functools.lru_cache(maxsize=16)
def _connect(root: str, settings: tuple[tuple[str, str], ...]) -> S3Store:
    """Keep connections open between photos, for as long as the AWS settings stay the same."""
    return open_bucket(root)


def _download(root: str, path: str) -> tuple[bytes, Found, Found]:
    from obstore.exceptions import BaseError

    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    try:
        reply = _connect(root, settings).get(unescape(path))
        found = Found(path, reply.meta["size"], bucket_mtime(reply.meta["last_modified"]))
        _check_size(path, found.size)
        return bytes(reply.bytes()), found, found
    except FileNotFoundError:
        raise
    except (BaseError, OSError) as error:
        raise PassingError(path, f"cannot download the file. {explain_bucket_error(error)}") from None
