"""One interface to named objects, in a local folder or under an ``s3://`` URL."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, Protocol
from urllib.parse import urlsplit

from texstore.errors import StoreError, UsageError

if TYPE_CHECKING:
    from obstore.store import S3Store

Location = str | os.PathLike[str]


class Stored(NamedTuple):
    key: str
    size: int
    modified: float


class Storage(Protocol):
    """Objects by key. A missing one raises `FileNotFoundError`; any other failure `StoreError`."""

    url: str

    def __hash__(self) -> int: ...

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        """Read an object or a range of it. A negative `start` counts from its end."""

    def write(self, objects: Mapping[str, bytes]) -> None:
        """Durably write objects that nothing refers to yet."""

    def create(self, key: str, data: bytes) -> bool:
        """Durably create an object, whole or not at all. False if it exists already."""

    def replace(self, key: str, data: bytes) -> None:
        """Durably put an object, whole or not at all, over any that has its key."""

    def names(self, folder: str) -> list[str]:
        """Name the objects and folders directly in a folder."""

    def walk(self, folder: str) -> Iterator[Stored]:
        """List every object under a folder."""

    def delete(self, key: str) -> None:
        """Delete an object, or a folder with all in it, if it exists."""


def choose_store(location: Location | None) -> str:
    """The store that was named, or else the one in $TEXSTORE_STORE, or else ./texstore.zarr."""
    return absolute(location or os.environ.get("TEXSTORE_STORE") or "texstore.zarr")


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def absolute(location: Location) -> str:
    """Spell a location so that it means the same in any process. URLs may not carry secrets."""
    if not is_url(location):
        return os.path.abspath(os.path.expanduser(location))
    url = urlsplit(os.fspath(location))
    if "@" in url.netloc or ":" in url.netloc or url.query:  # a secret may hold a slash
        raise UsageError(
            "A URL may not hold credentials, a port or a query. "
            "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL instead."
        )
    if url.scheme != "s3" or not url.netloc:
        raise UsageError(f"{url.scheme}://{url.netloc}: give a folder or an s3://bucket/prefix URL.")
    return "s3://" + os.fspath(location).partition("://")[2].rstrip("/")


def open_storage(location: Location) -> Storage:
    url = absolute(location)
    return BucketStorage(url) if is_url(url) else FolderStorage(url)


def open_bucket(url: str) -> S3Store:
    """Connect to ``s3://bucket/prefix`` with the endpoint and credentials in the environment."""
    from obstore.store import S3Store

    if not _has_credentials():
        # The library would go and ask the cloud's metadata address, on any machine.
        raise UsageError(
            f"{url}: the environment has no S3 credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
            "or AWS_METADATA_ENDPOINT for the machine's role; or AWS_SKIP_SIGNATURE=true for a public bucket."
        )
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    return S3Store(
        bucket,
        prefix=prefix or None,
        client_options={"allow_http": endpoint.startswith("http://"), "timeout": timedelta(minutes=5)},
        retry_config={"max_retries": 8, "retry_timeout": timedelta(minutes=1)},
    )


def _has_credentials() -> bool:
    ways = [
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
        ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
        ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
        ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
        ["AWS_METADATA_ENDPOINT"],
    ]
    unsigned = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("true", "1")
    return unsigned or any(all(map(os.environ.get, names)) for names in ways)


class FolderStorage:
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
        paths = [self._path(key) for key in objects]
        folders = {self.url}
        with self._explained("write to"):
            for path, data in zip(paths, objects.values(), strict=True):
                folder = os.path.dirname(path)
                os.makedirs(folder, exist_ok=True)
                while folder not in folders:
                    folders.add(folder)
                    folder = os.path.dirname(folder)
                with open(path, "wb") as file:
                    file.write(data)
            # Flushes that wait together share the journal's commits.
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(_flush, [*paths, *folders]))

    @contextlib.contextmanager
    def _staged(self, key: str, data: bytes) -> Iterator[tuple[str, str]]:
        draft = f"drafts/{uuid.uuid4().hex}"
        path = self._path(key)
        try:
            self.write({draft: data})
            with self._explained("write to"):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                yield self._path(draft), path
                _flush(os.path.dirname(path))
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self._path(draft))

    def create(self, key: str, data: bytes) -> bool:
        with self._staged(key, data) as (draft, path):
            try:
                os.link(draft, path)
            except FileExistsError:
                return False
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

    def walk(self, folder: str) -> Iterator[Stored]:
        for parent, _, names in os.walk(self._path(folder)):
            for name in names:
                path = os.path.join(parent, name)
                with contextlib.suppress(FileNotFoundError):
                    stat = os.stat(path)
                    key = os.path.relpath(path, self.url).replace(os.sep, "/")
                    yield Stored(key, stat.st_size, stat.st_mtime)

    def delete(self, key: str) -> None:
        path = self._path(key)
        with self._explained("write to"), contextlib.suppress(FileNotFoundError):
            if os.path.isdir(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)


def _flush(path: str) -> None:
    if os.name == "nt" and os.path.isdir(path):
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class BucketStorage:
    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket = open_bucket(url)

    def __reduce__(self) -> tuple[type[BucketStorage], tuple[str]]:
        # Each process takes credentials from its own environment; none travel in a task.
        return BucketStorage, (self.url,)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except BaseError as error:
            raise StoreError(self.url, explain_bucket_error(error)) from None

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        with self._explained():
            if start < 0:
                found = self._bucket.get(key, options={"range": {"suffix": -start}})
            elif stop is not None:
                found = self._bucket.get(key, options={"range": (start, stop)})
            else:
                found = self._bucket.get(key, options={"range": {"offset": start}} if start else {})
            return bytes(found.bytes())

    def write(self, objects: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self.replace, objects, objects.values()))

    def create(self, key: str, data: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError

        with self._explained():
            try:
                self._bucket.put(key, data, mode="create", use_multipart=False)
            except AlreadyExistsError:
                # A put that landed but lost its reply is retried, and then meets itself.
                with contextlib.suppress(FileNotFoundError):
                    return self.read(key) == data
                return False
        return True

    def replace(self, key: str, data: bytes) -> None:
        with self._explained():
            self._bucket.put(key, data, use_multipart=False)

    def names(self, folder: str) -> list[str]:
        with self._explained():
            found = self._bucket.list_with_delimiter(folder or None)
        keys = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])]
        return [key.rstrip("/").rpartition("/")[2] for key in keys]

    def walk(self, folder: str) -> Iterator[Stored]:
        with self._explained():
            for page in self._bucket.list(folder or None, chunk_size=1000):
                for entry in page:
                    yield Stored(entry["path"], entry["size"], entry["last_modified"].timestamp())

    def delete(self, key: str) -> None:
        keys = [key, *(entry.key for entry in self.walk(key))]
        with self._explained(), contextlib.suppress(FileNotFoundError):
            self._bucket.delete(keys)


def explain_bucket_error(error: Exception) -> str:
    """Say why a request failed, without the server's reply: that can quote the access key."""
    cause = str(error).partition("\n")[0].partition("<")[0].strip()
    return f"{cause} Check the bucket, AWS_ENDPOINT_URL and the credentials in the environment."
