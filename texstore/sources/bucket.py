"""Photos under an ``s3://`` URL."""

import contextlib
import functools
import io
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import xxhash
from obstore.exceptions import BaseError
from obstore.store import S3Store

from texstore.backends.bucket import (
    explain_bucket_error,
    is_addressable,
    list_objects,
    open_bucket,
    refuse_fork,
)
from texstore.errors import PassingError
from texstore.photos.names import PHOTO_SUFFIXES, escape, is_media, split_suffix, unescape
from texstore.sources.base import (
    Found,
    Source,
    Unreadable,
    check_size,
    compile_patterns,
    is_hidden,
    lineage,
    watched,
)

_ODD_KEY = "its key has an empty or dot segment or a control character, so it cannot be fetched. Rename it."


class Bucket(Source):
    def list(
        self,
        under: Sequence[str] = ("",),
        *,
        exclude: Iterable[str] = (),
        skip: Iterable[str] = (),
        suffixes: Collection[str] = PHOTO_SUFFIXES,
    ) -> Iterator[Found | Unreadable]:
        # One flat listing costs a request per 1,000 objects, not one per folder. A store holds no photos, so
        # it need not be recognised.
        excluded, prefix = compile_patterns(tuple(exclude)), self.location + "/"
        skipped = {place.removeprefix(prefix) for place in skip if place.startswith(prefix)}

        @functools.lru_cache(maxsize=64)
        def is_left_out(path: str, named: int) -> bool:
            folder, _, name = path.rpartition("/")
            if (len(path) > named and is_hidden(name)) or path in skipped or (excluded and excluded(path)):
                return True
            return bool(folder) and is_left_out(folder, named)

        for start in under:
            for entry in self._list_objects(start, suffixes):
                path = escape(entry["path"])
                if split_suffix(path)[1] in suffixes and not is_left_out(path, len(start)):
                    yield (
                        _describe(path, entry)
                        if is_addressable(entry["path"])
                        else Unreadable(path, _ODD_KEY)
                    )

    def _list_objects(self, under: str, suffixes: Collection[str]) -> Iterator[Mapping[str, Any]]:
        def ask() -> Iterator[Mapping[str, Any]]:
            if split_suffix(under)[1] in suffixes and is_addressable(unescape(under)):
                with contextlib.suppress(FileNotFoundError):
                    yield self._connect().head(unescape(under))
                    return
            yield from list_objects(self.location, unescape(under))

        entries = ask()
        try:
            while entry := watched(lambda _: next(entries, None), self.location):
                yield entry
        except TimeoutError as error:
            raise PassingError(self.location, f"cannot list the bucket ({error.strerror}).") from error
        except (BaseError, OSError) as error:
            raise PassingError(
                self.location, f"cannot list the bucket. {explain_bucket_error(error)}"
            ) from None

    def read(self, path: str) -> tuple[bytes, Found, Found]:
        with _downloading(path):
            reply = self._connect().get(unescape(path))
            found = _describe(path, reply.meta)
            check_size(path, found.size)
            return bytes(reply.bytes()), found, found

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[tuple[IO[bytes], Found]]:
        with _downloading(path):
            entry = self._connect().head(unescape(path))
        yield io.BufferedReader(_Object(self._connect(), path, entry), 2**16), _describe(path, entry)

    def _connect(self) -> S3Store:
        refuse_fork(self.location)
        return _connect(
            self.location, tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        )

    def exists(self, path: str = "") -> bool:
        return True  # asking would cost as much as listing it

    def is_folder(self, path: str = "") -> bool:
        return not self.is_file(path)

    def is_file(self, path: str = "") -> bool:
        return is_media(self.join(path).removeprefix("s3://").partition("/")[2])

    def is_deleted(self, path: str) -> bool:
        hidden = any(is_hidden(folder.rpartition("/")[2]) for folder in lineage(path))
        return not (hidden and any(self.list([path])))

    def join(self, path: str) -> str:
        return f"{self.location}/{unescape(path)}" if path else self.location

    def split(self) -> tuple[str, str]:
        folder, _, name = self.location.rpartition("/")
        return (self.location, "") if folder == "s3:/" else (folder, escape(name))


class _Object(io.RawIOBase):
    """An object as a file. Each read downloads a range, and fails if the object was replaced."""

    def __init__(self, bucket: S3Store, path: str, entry: Mapping[str, Any]) -> None:
        self._bucket, self._path, self._entry, self._position = bucket, path, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._entry["size"])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._entry["size"])
        if start >= stop:
            return 0
        with _downloading(self._path):
            options: Any = {"range": (start, stop), "if_match": self._entry["e_tag"]}
            buffer[: stop - start] = memoryview(
                self._bucket.get(unescape(self._path), options=options).bytes()
            )
        self._position = stop
        return stop - start


@contextlib.contextmanager
def _downloading(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (BaseError, OSError) as error:
        raise PassingError(path, f"cannot download the file. {explain_bucket_error(error)}") from None


@functools.lru_cache(maxsize=16)
def _connect(root: str, settings: tuple[tuple[str, str], ...]) -> S3Store:
    """Keep connections open between photos, for as long as the AWS settings stay the same."""
    return open_bucket(root)


def _describe(path: str, entry: Mapping[str, Any]) -> Found:
    # Listings give milliseconds but downloads only seconds, and the two must compare equal.
    mtime, tag = int(entry["last_modified"].timestamp()) * 10**9, (entry["e_tag"] or "").strip('"')
    return Found(path, entry["size"], mtime, 0, xxhash.xxh3_64_intdigest(tag.encode()) if tag else 0)
