"""Objects under an ``s3://`` URL."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import obstore.store
from obstore.exceptions import AlreadyExistsError, BaseError, GenericError

from texstore.backends.folder import ObjectInfo
from texstore.errors import StoreError, UsageError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

RETRIES = 8
# Each is read from the variable of its name, such as AWS_PROXY_URL. obstore ignores them once given any.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "timeout",
)
_UNADDRESSABLE = re.compile(r"[\x00-\x1f\x7f]|(^|/)\.{0,2}(/|$)")
_first_process = functools.cache(os.getpid)  # the one that first used a bucket; its forks inherit the answer


def refuse_fork(url: str) -> None:
    """A fork takes none of obstore's threads along, so its requests would wait for ever."""
    if _first_process() != os.getpid():
        raise UsageError(
            f"{url}: this process was forked from one that had used S3, so its client cannot work in it. "
            'Open the store only after the fork, or use multiprocessing\'s start method "spawn".'
        )


def open_bucket(url: str) -> S3Store:
    """Connect to ``s3://bucket/prefix`` with the endpoint, proxy and credentials in the environment."""
    refuse_fork(url)
    if not _has_credentials():
        # The library would go and ask the cloud's metadata address, on any machine.
        raise UsageError(
            f"{url}: the environment has no S3 credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
            "or AWS_METADATA_ENDPOINT for the machine's role; or AWS_SKIP_SIGNATURE=true for a public bucket."
        )
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    if prefix and not is_addressable(prefix):
        raise UsageError(f"{url!r}: a prefix may not hold `//`, a `.` or `..` folder or a control character.")
    endpoint = _endpoint()
    options: Any = {"allow_http": endpoint.startswith("http://"), "timeout": "5min"}
    options |= {name: value for name in _CLIENT_OPTIONS if (value := _setting(name))}
    try:
        return obstore.store.S3Store(
            bucket,
            prefix=prefix or None,
            config={"endpoint": endpoint} if endpoint else {},
            client_options=options,
            retry_config={"max_retries": RETRIES, "retry_timeout": timedelta(minutes=1)},
        )
    except BaseError as error:
        raise UsageError(f"{url}: an AWS_* variable is wrong. {explain_bucket_error(error)}") from None


def _setting(*names: str) -> str:
    """Give the first of the variables AWS_<NAME> that is set, or an empty string."""
    return next(filter(None, (os.environ.get(f"AWS_{name.upper()}") for name in names)), "")


def _is_on(name: str) -> bool:
    return _setting(name).lower() in ("true", "1", "yes", "y", "on")


def _endpoint() -> str:
    return _setting("endpoint_url_s3", "endpoint_url", "endpoint")


def _has_credentials() -> bool:
    ways = [
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
        ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
        ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
        ["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
        ["AWS_METADATA_ENDPOINT"],
    ]
    return _is_on("skip_signature") or any(all(map(os.environ.get, names)) for names in ways)


def is_addressable(key: str) -> bool:
    """Tell whether obstore can name a key: it has no control character, and no empty or dot segment."""
    return not _UNADDRESSABLE.search(key)


def list_objects(url: str, folder: str = "", bucket: S3Store | None = None) -> Iterator[ObjectMeta]:
    """List all objects under a folder in the server's order, those that are not addressable too."""
    page: Sequence[ObjectMeta] = []
    try:
        for page in (bucket or open_bucket(url)).list(folder or None, chunk_size=1000):
            yield from page
    except BaseError as error:
        if not _is_about_a_key(error):
            raise
        # An empty object is a poor place to go on from: it may be a folder's marker that lost its slash.
        listed = {entry["path"] for entry in page}
        places = [entry for entry in page if entry["size"]] or page
        rest = _list_with_botocore(url, folder, after=places[-1]["path"] if places else "")
        yield from (entry for entry in rest if entry["path"] not in listed)


def _is_about_a_key(error: Exception) -> bool:
    return bool(re.search("invalid path|invalid list response", str(error).partition("\n")[0], re.I))


def _list_with_botocore(url: str, folder: str, after: str = "", delimiter: str = "") -> Iterator[Any]:
    """List what obstore cannot: it rejects a whole page for one key that it cannot address.

    botocore takes any key, but is slower. With a `delimiter`, subfolders are listed too, with only a path.
    """
    from botocore import UNSIGNED, exceptions
    from botocore.config import Config
    from botocore.session import Session

    bucket, _, prefix = f"{url}/".removeprefix("s3://").partition("/")
    query = {"Bucket": bucket, "Prefix": prefix + (folder and f"{folder}/")}
    query |= {"StartAfter": prefix + after} if after else {}
    query |= {"Delimiter": delimiter} if delimiter else {}
    # As for obstore, only the environment counts, and no metadata address is asked unless it is named there.
    session = Session(session_vars={"profile": (None, None, None, None)})
    for file in ("config_file", "credentials_file"):
        session.set_config_variable(file, os.devnull)
    endpoint, proxy, metadata = _endpoint(), _setting("proxy_url"), _setting("metadata_endpoint")
    is_virtual = _is_on("virtual_hosted_style_request")
    try:
        if metadata:
            session.set_config_variable("ec2_metadata_service_endpoint", metadata)
        else:
            session.get_component("credential_provider").remove("iam-role")
        client = session.create_client(
            "s3",
            region_name=_setting("region", "default_region") or "us-east-1",
            # obstore's endpoint for a virtual host has the bucket's name in it, and botocore adds that.
            endpoint_url=(endpoint.replace(f"://{bucket}.", "://") if is_virtual else endpoint) or None,
            verify=False if _is_on("allow_invalid_certificates") else None,
            config=Config(
                signature_version=UNSIGNED if _is_on("skip_signature") else None,
                proxies={"http": proxy, "https": proxy} if proxy else None,
                retries={"mode": "standard", "max_attempts": RETRIES},
                s3={"addressing_style": "virtual" if is_virtual else "path"},
            ),
        )
        for page in client.get_paginator("list_objects_v2").paginate(**query):
            for entry in page.get("CommonPrefixes", []):
                yield {"path": entry["Prefix"].removeprefix(prefix)[:-1]}
            for entry in page.get("Contents", []):
                if not entry["Key"].endswith("/"):
                    yield {
                        "path": entry["Key"].removeprefix(prefix),
                        "size": entry["Size"],
                        "last_modified": entry["LastModified"],
                        "e_tag": entry.get("ETag"),
                        "version": None,
                    }
    except exceptions.ClientError as error:  # its message can quote the access key
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise GenericError(f"The listing was answered with status code: {status}.") from None
    except exceptions.BotoCoreError as error:
        raise GenericError(f"The listing failed ({type(error).__name__}).") from None


class BucketStorage:
    """The `Storage` of a prefix in a bucket."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket = open_bucket(url)
        self._is_checked = False

    def __reduce__(self) -> tuple[type[BucketStorage], tuple[str]]:
        # Each process takes credentials from its own environment; none travel in a task.
        return BucketStorage, (self.url,)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        refuse_fork(self.url)
        try:
            yield
        except BaseError as error:
            raise StoreError(self.url, explain_bucket_error(error)) from None

    def read(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        span: Any = {"suffix": -start} if start < 0 else {"offset": start} if stop is None else (start, stop)
        with self._explained():
            if start or stop is not None:
                try:
                    return bytes(self._bucket.get(key, options={"range": span}).bytes())
                except BaseError as error:
                    # S3 refuses a range that lies beyond the end of an empty or cut-off object.
                    if not re.search("status code: 416|non-partial", str(error).partition("\n")[0]):
                        raise
            return bytes(self._bucket.get(key).bytes())[start:stop]

    def write(self, objects: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self.replace, objects, objects.values()))

    def create(self, key: str, data: bytes) -> bool:
        if not self._is_checked:
            self._check_conditional_puts()
        for attempt in range(RETRIES):
            if self._put_if_absent(key, data):
                return True
            # A put that landed but lost its reply is retried, and then meets itself.
            with contextlib.suppress(FileNotFoundError):
                return self.read(key) == data
            # The put that it met is still under way. That may be our own, so nobody has lost yet.
            time.sleep(0.05 * 2**attempt)
        raise StoreError(self.url, f"the bucket neither takes {key} nor shows it. Run the command again.")

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        with self._explained():
            try:
                self._bucket.put(key, data, mode="create", use_multipart=False)
            except AlreadyExistsError:
                return False
        return True

    def _check_conditional_puts(self) -> None:
        """Refuse a bucket that lets one draft be created twice."""
        draft = f"drafts/{uuid.uuid4().hex}"
        self.replace(draft, b"first")
        overwrites = self._put_if_absent(draft, b"second")
        with contextlib.suppress(StoreError):  # clean-up takes old drafts
            self.delete(draft)
        if overwrites:
            raise StoreError(
                self.url,
                "this S3 service ignores `If-None-Match`, so one commit could overwrite another. Upgrade the "
                "service, or keep the store on a disk or another service. The photos can stay.",
            )
        self._is_checked = True

    def replace(self, key: str, data: bytes) -> None:
        with self._explained():
            self._bucket.put(key, data, use_multipart=False)

    def names(self, folder: str) -> list[str]:
        with self._explained():
            try:
                found = self._bucket.list_with_delimiter(folder or None)
                keys = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])]
            except BaseError as error:
                if not _is_about_a_key(error):
                    raise
                keys = [entry["path"] for entry in _list_with_botocore(self.url, folder, delimiter="/")]
        return [key.rpartition("/")[2] for key in keys if is_addressable(key)]

    def walk(self, folder: str) -> Iterator[ObjectInfo]:
        with self._explained():
            for entry in list_objects(self.url, folder, self._bucket):
                if is_addressable(entry["path"]):  # any other key is not the store's
                    yield ObjectInfo(entry["path"], entry["size"], entry["last_modified"].timestamp())

    def delete(self, key: str) -> None:
        keys = [key, *(entry.key for entry in self.walk(key))]
        with self._explained(), contextlib.suppress(FileNotFoundError):
            self._bucket.delete(keys)


def explain_bucket_error(error: Exception) -> str:
    """Say why a request failed, without the server's reply: that can quote the access key."""
    cause = str(error).partition("\n")[0].partition("<")[0].strip()
    cause = re.sub(r"//\S*@", "//", cause)  # a proxy's password
    return f"{cause} Check the bucket, AWS_ENDPOINT_URL and the credentials in the environment."
