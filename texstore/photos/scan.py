"""Find the photos under a root, in a folder or on S3, without opening any."""

from __future__ import annotations

import errno
import functools
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from texstore.errors import PassingError
from texstore.photos.exclusions import compile_patterns, is_hidden, lineage
from texstore.photos.names import PHOTO_SUFFIXES, escape, split_suffix, unescape
from texstore.storage import is_url
from texstore.storage.bucket import explain_bucket_error, open_bucket

OWN_MARKS = ("texstore.json", ".texstore-export")  # in the folder of a store, and of exported masks
_UNMOUNTED = "Is its drive mounted?"


class Found(NamedTuple):
    path: str
    size: int
    mtime: int  # nanoseconds
    ctime: int = 0
    inode: int = 0


class Unreadable(NamedTuple):
    """A folder or file whose state is unknown. What was at or under it must not be taken for deleted."""

    path: str
    reason: str


def scan(
    root: str,
    *,
    under: str = "",
    exclude: Iterable[str] = (),
    skip: Iterable[str] = (),
    suffixes: Collection[str] = PHOTO_SUFFIXES,
) -> Iterator[Found | Unreadable]:
    """Stream the photos under `root`, sorted by their escaped, relative paths.

    `under` is one folder or file to keep to, `exclude` holds glob patterns (see `exclusions`), and `skip`
    absolute locations. Memory grows with the largest folder, not with the tree.
    """
    under = under.strip("/")
    excluded = compile_patterns(tuple(exclude))
    if is_url(root):
        return _scan_bucket(root, under, excluded, skip, suffixes)
    return _FolderWalk(root, excluded, skip, suffixes).start(under)


def bucket_mtime(modified: datetime) -> int:
    """Listings give milliseconds but downloads only seconds, and the two must compare equal."""
    return int(modified.timestamp()) * 10**9


def _lies_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


class _FolderWalk:
    def __init__(
        self,
        root: str,
        excluded: Callable[[str], bool] | None,
        skip: Iterable[str],
        suffixes: Collection[str],
    ) -> None:
        self.root = root
        self.real_root = os.path.realpath(root)
        self.excluded = excluded
        self.suffixes = suffixes
        real_skip = (os.path.realpath(place) for place in skip if not is_url(place))
        self.skip = {place for place in real_skip if not _lies_in(self.real_root, place)}
        # The real folders that are listed whole, each with the prefix that its paths get.
        self.trees = {self.real_root: ""}

    def start(self, under: str) -> Iterator[Found | Unreadable]:
        try:
            os.scandir(self.root).close()
        except OSError as error:
            remedy = "Check its permissions." if isinstance(error, PermissionError) else _UNMOUNTED
            raise PassingError(self.root, f"cannot list the folder ({error.strerror}). {remedy}") from error
        if self.excluded and any(map(self.excluded, lineage(under))):
            return
        place = os.path.join(self.root, unescape(under))
        real = os.path.realpath(place)
        if any(_lies_in(real, skipped) for skipped in self.skip):
            return
        if not os.path.isdir(place):
            yield from self._visit_file(place, under)
            return
        prefix = under and under + "/"
        self.trees.setdefault(real, prefix)
        # A stack rather than recursion: depth is unlimited, and each photo passes through one generator.
        stack = [self._list(place, real, prefix)]
        while stack:
            for item in stack[-1]:
                if isinstance(item, tuple):
                    yield item
                else:
                    stack.append(item)
                    break
            else:
                stack.pop()

    def _list(self, folder: str, real: str, prefix: str) -> Iterator[Found | Unreadable | Iterator]:
        """Yield a folder's photos and, in their places among them, the listings of its folders."""
        suffixes, excluded = self.suffixes, self.excluded
        entries = []
        empty = True
        try:
            with os.scandir(folder) as listing:
                for entry in listing:
                    empty = False
                    name = entry.name
                    if name in OWN_MARKS and prefix:
                        return
                    if name[0] == ".":
                        continue
                    if entry.is_symlink():
                        entries.append((escape(name) + "/" * os.path.isdir(entry.path), entry))
                    elif entry.is_dir():
                        entries.append((escape(name) + "/", entry))
                    elif name.rpartition(".")[2].lower() in suffixes and "." in name:
                        entries.append((escape(name), entry))
        except OSError as error:
            reason = f"cannot list the folder ({error.strerror})."
            if not prefix:
                raise PassingError(self.root, f"{reason} {_UNMOUNTED}") from error
            yield Unreadable(prefix[:-1], reason)
            return
        if empty and prefix and real in self.trees and not _lies_in(real, self.real_root):
            yield Unreadable(prefix[:-1], f"the link leads to an empty folder. {_UNMOUNTED}")
        entries.sort(reverse=True)
        while entries:
            name, entry = entries.pop()  # an entry keeps its stat result, so let go of each in turn
            path = prefix + name
            if excluded and excluded(path.rstrip("/")):
                continue
            if name[-1] == "/":
                if not is_hidden(entry.name) and (inner := self._enter(entry, real, path)):
                    yield self._list(entry.path, inner, path)
                continue
            try:
                status = entry.stat()
            except OSError:
                yield from self._visit_file(entry.path, path)
                continue
            if stat.S_ISREG(status.st_mode) and (not entry.is_symlink() or split_suffix(name)[1] in suffixes):
                yield Found(path, status.st_size, status.st_mtime_ns)

    def _enter(self, entry: os.DirEntry[str], parent: str, prefix: str) -> str | None:
        """Give a folder's real path, unless it is skipped or is listed under another name."""
        if not entry.is_symlink():
            real = os.path.join(parent, entry.name)
            return None if real in self.skip or real in self.trees else real
        real = os.path.realpath(entry.path)
        leads_up = _lies_in(parent, real) or _lies_in(self.real_root, real)
        if leads_up or self._is_listed(real) or any(_lies_in(real, place) for place in self.skip):
            return None
        self.trees[real] = prefix
        return real

    def _is_listed(self, real: str) -> bool:
        below = ""
        while real not in self.trees:
            real, name = os.path.split(real)
            if not name or is_hidden(name):
                return False
            below = f"{escape(name)}/{below}"
        return not (self.excluded and any(map(self.excluded, lineage(self.trees[real] + below[:-1]))))

    def _visit_file(self, place: str, path: str) -> Iterator[Found | Unreadable]:
        try:
            status = os.stat(place)
        except (FileNotFoundError, NotADirectoryError):
            # The file is deleted, unless a link on the way to it leads out of the root.
            target = os.path.realpath(place)
            if not _lies_in(target, self.real_root) and (
                os.path.islink(place) or not os.path.isdir(os.path.dirname(place))
            ):
                yield Unreadable(path, f"the link leads to {escape(target)}, which is missing. {_UNMOUNTED}")
        except OSError as error:
            if error.errno != errno.ELOOP:
                yield Unreadable(path, f"cannot look at the file ({error.strerror}).")
        else:
            if stat.S_ISREG(status.st_mode) and split_suffix(path)[1] in self.suffixes:
                yield Found(path, status.st_size, status.st_mtime_ns)


def _scan_bucket(
    root: str,
    under: str,
    excluded: Callable[[str], bool] | None,
    skip: Iterable[str],
    suffixes: Collection[str],
) -> Iterator[Found]:
    # One flat listing costs a request per 1,000 objects, not one per folder. A store holds no photos, so
    # it need not be recognised.
    from obstore.exceptions import BaseError

    skipped = {place.removeprefix(root + "/") for place in skip if place.startswith(root + "/")}

    def is_left_out(path: str) -> bool:
        hidden = len(path) > len(under) and is_hidden(path.rpartition("/")[2])
        return hidden or path in skipped or bool(excluded and excluded(path))

    @functools.lru_cache(maxsize=64)
    def is_in_scope(folder: str) -> bool:
        return not any(map(is_left_out, lineage(folder)))

    def list_objects() -> Iterator:
        bucket = open_bucket(root)
        if split_suffix(under)[1] in suffixes:
            try:
                yield bucket.head(unescape(under))
                return
            except FileNotFoundError:
                pass
        for page in bucket.list(unescape(under) or None, chunk_size=1000):
            yield from page

    try:
        for entry in list_objects():
            path = escape(entry["path"])
            wanted = split_suffix(path)[1] in suffixes and is_in_scope(path.rpartition("/")[0])
            if wanted and not is_left_out(path):
                yield Found(path, entry["size"], bucket_mtime(entry["last_modified"]))
    except (BaseError, OSError) as error:
        raise PassingError(root, f"cannot list the bucket. {explain_bucket_error(error)}") from None
