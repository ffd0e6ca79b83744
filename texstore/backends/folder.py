"""Objects in a local folder, written so that a power cut leaves each whole or absent."""

import contextlib
import errno
import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from texstore.errors import StoreError

RETRIES = 100


class ObjectInfo(NamedTuple):
    """What a listing tells of an object, in a folder or in a bucket."""

    key: str
    size: int
    modified: float  # seconds from 1970


class FolderStorage:
    """The `Storage` of a local folder."""

    def __init__(self, url: str) -> None:
        self.url = url

    def _path(self, key: str) -> str:
        return os.path.join(self.url, key)

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if action == "read" and isinstance(error, FileNotFoundError):
                raise
            remedy = ""
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                remedy = " The disk is full. What was committed is whole; free some space and run again."
            raise StoreError(self.url, f"cannot {action} the store ({error.strerror}).{remedy}") from error

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        with self._explained("read"), open(self._path(key), "rb") as file:
            file.seek(start if start >= 0 else max(0, os.fstat(file.fileno()).st_size + start))
            return file.read(-1 if stop is None else stop - start)

    def write(self, objects: Mapping[str, bytes]) -> None:
        with self._explained("write to"):
            _outlast_rivals(lambda: self._write(objects))

    def _write(self, objects: Mapping[str, bytes]) -> None:
        paths, folders = [self._path(key) for key in objects], {self.url}
        for path, data in zip(paths, objects.values(), strict=True):
            folder = os.path.dirname(path)
            os.makedirs(folder, exist_ok=True)
            while folder not in folders:
                folders.add(folder)
                folder = os.path.dirname(folder)
            with open(path, "wb") as file:
                file.write(data)
        flush(*folders, *paths)

    @contextlib.contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[tuple[str, str]]:
        draft = f"drafts/{uuid.uuid4().hex}"
        path = self._path(key)
        try:
            self.write({draft: data})
            with self._explained("write to"):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                yield self._path(draft), path
                flush(os.path.dirname(path))
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self._path(draft))

    def create(self, key: str, data: bytes) -> bool:
        with self._staged(key, data) as (draft, path):
            try:
                os.link(draft, path)
            except FileExistsError:
                # NFS repeats a request whose reply was lost, and the second link then meets the first.
                return self.read(key) == data
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                raise StoreError(
                    self.url,
                    "this file system has no hard links, which safe commits need. "
                    "Keep the store on another disk or on S3; the photos can stay where they are.",
                ) from error
        return True

    def replace(self, key: str, data: bytes) -> None:
        with self._staged(key, data) as (draft, path):
            os.replace(draft, path)

    def names(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._explained("read"):
            return os.listdir(self._path(folder))
        return []

    def walk(self, folder: str) -> Iterator[ObjectInfo]:
        for parent, _, names in os.walk(self._path(folder)):
            for name in names:
                path = os.path.join(parent, name)
                with contextlib.suppress(FileNotFoundError):
                    stat = os.stat(path)
                    key = os.path.relpath(path, self.url).replace(os.sep, "/")
                    yield ObjectInfo(key, stat.st_size, stat.st_mtime)

    def delete(self, key: str) -> None:
        path = self._path(key)
        with self._explained("write to"), contextlib.suppress(FileNotFoundError):
            if os.path.isdir(path):
                _outlast_rivals(lambda: shutil.rmtree(path) if os.path.isdir(path) else None)
            else:
                os.unlink(path)


def _outlast_rivals(work: Callable[[], object]) -> object:
    """Try again if a folder changes under the work: a prune may delete a part that is still being written."""
    for _ in range(RETRIES):
        try:
            return work()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                raise
    return work()


def flush(*paths: str) -> None:
    """Make files and folders of one drive survive a power cut."""
    with ThreadPoolExecutor(16) as pool:  # flushes that wait together share the journal's commits
        list(pool.map(lambda path: _flush(path, os.fsync), paths))
    if sys.platform == "darwin":
        import fcntl

        # There fsync stops at the drive's cache. This empties the whole cache, so one call serves all paths.
        try:
            _flush(paths[0], lambda descriptor: fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC))
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as network drives answer
                raise


def _flush(path: str, sync: Callable[[int], object]) -> None:
    if os.name == "nt" and os.path.isdir(path):
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)
