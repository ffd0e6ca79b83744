"""One interface to named objects, in a local folder or under an ``s3://`` URL."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from texstore.errors import UsageError

if TYPE_CHECKING:
    from texstore.backends.folder import ObjectInfo

Location = str | os.PathLike[str]


class Storage(Protocol):
    """Objects by key. A missing one raises `FileNotFoundError`; any other failure `StoreError`."""

    url: str

    def __hash__(self) -> int: ...

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        """Read an object or a range of it. A negative `start` counts from its end."""

    def write(self, objects: Mapping[str, bytes]) -> None:
        """Durably write objects that nothing refers to yet."""

    def create(self, key: str, data: bytes) -> bool:
        """Durably create an object, whole or not at all. False if it exists with other contents."""

    def replace(self, key: str, data: bytes) -> None:
        """Durably put an object, whole or not at all, over any that has its key."""

    def names(self, folder: str) -> list[str]:
        """Name the objects and folders directly in a folder."""

    def walk(self, folder: str) -> Iterator[ObjectInfo]:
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
    """Open a folder or a bucket. The backends load here, so that `--help` does not wait for them."""
    if is_url(url := absolute(location)):
        from texstore.backends.bucket import BucketStorage

        return BucketStorage(url)
    from texstore.backends.folder import FolderStorage

    return FolderStorage(url)
