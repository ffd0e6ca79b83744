"""Objects under an ``s3://`` URL."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TYPE_CHECKING

from texstore.errors import StoreError, UsageError

if TYPE_CHECKING:
    from obstore.store import S3Store
from texstore.storage import Stored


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
