"""Photos in a folder."""

import contextlib
import errno
import operator
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import IO

from texstore.errors import InputError, PassingError
from texstore.photos.names import PHOTO_SUFFIXES, escape, split_suffix, unescape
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

OWN_MARKS = ("texstore.json", ".texstore-export")  # in the folder of a store, and of exported masks
_UNMOUNTED = "Is its drive mounted?"
_stat = operator.methodcaller("stat")


class Folder(Source):
    def list(
        self,
        under: Sequence[str] = ("",),
        *,
        exclude: Iterable[str] = (),
        skip: Iterable[str] = (),
        suffixes: Collection[str] = PHOTO_SUFFIXES,
    ) -> Iterator[Found | Unreadable]:
        return _FolderWalk(self.location, compile_patterns(tuple(exclude)), skip, suffixes).start(under)

    def read(self, path: str) -> tuple[bytes, Found, Found]:
        with self.open(path) as (file, before):
            check_size(path, before.size)
            # By name, which also notices a file that was replaced.
            return file.read(before.size), before, _describe(path, os.stat(self.join(path)))

    @contextlib.contextmanager
    def open(self, path: str) -> Iterator[tuple[IO[bytes], Found]]:
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            flag = getattr(os, "O_NONBLOCK", 0)
            with open(self.join(path), "rb", opener=lambda name, flags: os.open(name, flags | flag)) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise InputError(path, "this is a pipe or a device, not a file.")
                yield file, _describe(path, status)
        except FileNotFoundError:
            raise
        except OSError as error:
            remedy = "Check its permissions." if isinstance(error, PermissionError) else "Try again."
            raise PassingError(path, f"cannot read the file ({error.strerror}). {remedy}") from error

    def exists(self, path: str = "") -> bool:
        try:
            watched(os.stat, self.join(path))
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL)
        return True

    def is_folder(self, path: str = "") -> bool:
        return _is_folder(self.join(path))

    def is_file(self, path: str = "") -> bool:
        return _ask(os.path.isfile, self.join(path))

    def is_deleted(self, path: str) -> bool:
        return not self.exists(path) or self.is_folder(path)

    def join(self, path: str) -> str:
        return os.path.join(self.location, unescape(path)) if path else self.location

    def split(self) -> tuple[str, str]:
        folder, name = os.path.split(self.location)
        return folder, escape(name)

    def real(self) -> str:
        return _real(self.location)

    def stamp(self, path: str) -> Found | None:
        try:
            return _describe(path, os.stat(self.join(path)))
        except OSError:
            return None

    def find_mount_point(self, path: str) -> str:
        return next(filter(self.is_folder, lineage(path)), "")


def _describe(path: str, status: os.stat_result) -> Found:
    # Windows gives the time of creation in the place of the change time.
    ctime, inode = (0, 0) if os.name == "nt" else (status.st_ctime_ns, status.st_ino)
    return Found(path, status.st_size, status.st_mtime_ns, ctime, inode)


def _read_folder(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        return list(listing)


def _ask(question: Callable[[str], bool], place: str) -> bool:
    try:
        return watched(question, place)
    except TimeoutError:
        return False


def _is_folder(place: str) -> bool:
    return _ask(os.path.isdir, place)


def _real(place: str) -> str:
    try:
        return watched(os.path.realpath, place)
    except TimeoutError:
        return place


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
        self.real_root = _real(root)
        self.excluded = excluded
        self.suffixes = suffixes
        real_skip = (_real(place) for place in skip if os.path.isabs(place))
        self.skip = {place for place in real_skip if not _lies_in(self.real_root, place)}
        # The real folders that are listed whole, each with the prefix that its paths get.
        self.trees = {self.real_root: ""}

    def start(self, paths: Sequence[str]) -> Iterator[Found | Unreadable]:
        try:
            watched(os.scandir, self.root).close()
        except OSError as error:
            remedy = "Check its permissions." if isinstance(error, PermissionError) else _UNMOUNTED
            raise PassingError(self.root, f"cannot list the folder ({error.strerror}). {remedy}") from error
        for under in paths:
            yield from self._walk(under)

    def _walk(self, under: str) -> Iterator[Found | Unreadable]:
        if self.excluded and any(map(self.excluded, lineage(under))):
            return
        place = os.path.join(self.root, unescape(under))
        real = self._follow(under)
        if any(_lies_in(real, skipped) for skipped in self.skip):
            return
        if not _is_folder(place):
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

    def _follow(self, path: str) -> str:
        """Give a path's real location. Looking only below the root is much faster for a long list."""
        place = self.real_root
        for name in filter(None, unescape(path).split("/")):
            place = os.path.join(place, name)
            place = _real(place) if _ask(os.path.islink, place) else place
        return place

    def _list(self, folder: str, real: str, prefix: str) -> Iterator[Found | Unreadable | Iterator]:
        """Yield a folder's photos and, in their places among them, the listings of its folders."""
        suffixes, excluded = self.suffixes, self.excluded
        entries = []
        empty = True
        try:
            for entry in watched(_read_folder, folder):
                empty = False
                name = entry.name
                if name in OWN_MARKS and prefix:
                    return
                if name[0] == ".":
                    continue
                if entry.is_symlink():
                    entries.append((escape(name) + "/" * _is_folder(entry.path), entry))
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
                status = watched(_stat, entry)
            except OSError:
                yield from self._visit_file(entry.path, path)
                continue
            if stat.S_ISREG(status.st_mode) and (not entry.is_symlink() or split_suffix(name)[1] in suffixes):
                yield _describe(path, status)

    def _enter(self, entry: os.DirEntry[str], parent: str, prefix: str) -> str | None:
        """Give a folder's real path, unless it is skipped or is listed under another name."""
        if not entry.is_symlink():
            real = os.path.join(parent, entry.name)
            return None if real in self.skip or real in self.trees else real
        real = _real(entry.path)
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
            status = watched(os.stat, place)
        except FileNotFoundError, NotADirectoryError:
            # The file is deleted, unless a link on the way to it leads out of the root.
            target = _real(place)
            if not _lies_in(target, self.real_root) and (
                os.path.islink(place) or not _is_folder(os.path.dirname(place))
            ):
                yield Unreadable(path, f"the link leads to {escape(target)}, which is missing. {_UNMOUNTED}")
        except OSError as error:
            if error.errno != errno.ELOOP:
                yield Unreadable(path, f"cannot look at the file ({error.strerror}).")
        else:
            if stat.S_ISREG(status.st_mode) and split_suffix(path)[1] in self.suffixes:
                yield _describe(path, status)
