"""Where an export or another output goes. It appears whole or not at all, and only replaces its own kind."""

import contextlib
import errno
import functools
import itertools
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from texstore.backends import Location, absolute, is_url
from texstore.backends.folder import flush
from texstore.errors import PathError, UsageError
from texstore.names import fold_name
from texstore.photos.names import PHOTO_SUFFIXES, split_suffix, unescape
from texstore.reports import Problem, count_of, list_problems
from texstore.store.manifest import MARKER

DRAFT = ".texstore-draft-"  # hidden, so that no scan takes what is in it for photos

MARK = "texstore drawing"  # the software that a picture names if it may be written over


@dataclass
class ExportReport:
    format: str
    out: str
    version: int
    written: int = 0
    unit: str = "row"  # what was counted
    problems: list[Problem] = field(default_factory=list)  # the photos that were left out
    removed: int = 0  # orphaned files that were deleted or, with `since`, the written rows that are deletes
    since: int | None = None
    expired: bool = False  # whether version `since` has, so that every row was written

    def summary(self) -> list[str]:
        count = f"{self.written:,} patches" if self.unit == "patch" else count_of(self.written, self.unit)
        lines = [f"Wrote {count} of version {self.version} to {self.out}."]
        if self.since is not None:
            rows = f"{count_of(self.written - self.removed, 'upsert')} and {count_of(self.removed, 'delete')}"
            lines.append(f"Since version {self.since}: {rows}. Next, give --since {self.version}.")
        elif self.removed:
            lines.append(f"Removed {count_of(self.removed, 'orphaned ' + self.unit)}.")
        if self.expired:
            lines.append(f"Version {self.since} has expired, so every row in the results is an upsert.")
        if self.problems:
            lines.append(f"Left out: {count_of(len(self.problems), 'photo')}.")
        return lines + list_problems(self.problems)


Advance = Callable[[int], None]  # is told of each batch's rows or images


def resolve_target(out: Location) -> Path:
    if not os.fspath(out).strip() or is_url(absolute(out)):
        raise UsageError(f"--out is {os.fspath(out)!r}; exports go to a local path.")
    path = Path(os.path.realpath(absolute(out)))
    for folder in (path, *path.parents):
        if os.path.isfile(folder / MARKER) and os.path.isdir(folder / "manifests"):
            raise UsageError(f"{out}: this would write into the store {folder}. Give another --out.")
    if split_suffix(path.name)[1] in PHOTO_SUFFIXES and not path.is_dir():
        raise UsageError(f"{out}: this is a photo's name. Give another --out.")
    return path


def refuse(path: Path, what: str) -> UsageError:
    return UsageError(
        f"{path}: it exists and is not {what}, so it is kept. Give another --out, or remove it."
    )


@contextlib.contextmanager
def _drafting(folder: Path, out: Path) -> Iterator[Path]:
    draft = folder / f"{DRAFT}{secrets.token_hex(6)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield draft
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise PathError(out, f"cannot write it ({cause}).") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def replacing(
    out: Path, what: str, is_own: Callable[[Path], bool], *, folder: bool = False
) -> Iterator[Path]:
    """Give a path to write a file or a whole folder at. It takes `out`'s place if all goes well."""

    def check() -> None:
        if folder and out.is_dir():
            free = not any(out.iterdir()) or is_own(out)
        elif not folder and out.is_file():
            free = not out.stat().st_size or is_own(out)
        else:
            free = not out.exists()
        if not free:
            raise refuse(out, what)

    check()
    with _drafting(out.parent, out) as draft, _drafting(out.parent, out) as former:
        yield draft
        check()
        if not folder:
            flush(str(draft))
        elif out.exists():
            out.rename(former)
        try:
            draft.replace(out)
        finally:
            if former.exists() and not out.exists():
                former.rename(out)


def starts_with(*openings: bytes) -> Callable[[Path], bool]:
    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(max(map(len, openings))).startswith(openings)

    return is_own


class Tree:
    """A folder with a file for each photo.

    A hidden record holds the checksums of the files that exports wrote, so that one which another program
    has made or edited is never replaced. Files are named by text, as `Path` costs more than writing them.
    """

    def __init__(self, out: Path, record: str) -> None:
        if out.exists() and not out.is_dir():
            raise refuse(out, "a folder")
        self.out, self._record = out, out / record
        self.has_record = self._record.is_file()
        self._earlier = set(self._record.read_bytes().split()) if self.has_record else set()
        self._written: set[bytes] = set()
        self._named: set[str] = set()  # this export's files
        self._drafted: dict[str, bytes | None] = {}  # those that change, and the checksums that they replace
        self._merged: list[str] = []  # the drafts that hold another program's data too
        self._is_inside = functools.cache(
            lambda folder: Path(os.path.realpath(out / folder)).is_relative_to(out)
        )
        self.removed = 0
        self.overtaken: list[str] = []  # the files that another program wrote while the export ran

    def is_own(self, name: str) -> bool:
        return _read_checksum(f"{self.out}/{name}") in self._earlier

    def list_folders(self) -> Iterator[list[str]]:
        """Give the files of each folder, by their paths under `out`."""
        for parent, folders, names in os.walk(self.out):
            folders[:] = [name for name in folders if not name.startswith(DRAFT)]
            folder = Path(parent).relative_to(self.out).as_posix()
            yield names if folder == "." else [f"{folder}/{name}" for name in names]

    def list_files(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self.list_folders())

    @contextlib.contextmanager
    def writing(self, *, alone: bool, orphans: Callable[[], Iterable[str]] = list) -> Iterator[None]:
        """Move the written files into place at the end, and delete earlier exports' that are left over.

        Those are looked for in the whole folder with `alone`, and otherwise among the `orphans`.
        """
        with _drafting(self.out, self.out) as self._draft:
            self._draft.mkdir()
            yield
            if self._merged:
                flush(*self._merged)
            self._save_record(self._earlier | self._written)
            self._remove_leftovers(self.list_files() if alone else orphans())
            self._move_drafts("")
            if alone:
                self._save_record(self._written)

    def _move_drafts(self, folder: str) -> None:
        """Move a folder's drafts into place. A folder that is new moves as a whole."""
        for entry in list(os.scandir(self._draft / folder)):
            name = folder + entry.name
            final = f"{self.out}/{name}"
            if not os.path.lexists(final):
                os.replace(entry.path, final)
            elif entry.is_dir():
                self._move_drafts(f"{name}/")
            elif _read_checksum(final) in (self._drafted.get(name), _read_checksum(entry.path)):
                os.replace(entry.path, final)
            else:
                self.overtaken.append(name)

    def _remove_leftovers(self, names: Iterable[str]) -> None:
        leftovers = [name for name in names if name not in self._named and self.is_own(name)]
        # A disk that ignores case may list one of this export's files under another spelling.
        spellings = {fold_name(name): name for name in self._named} if leftovers else {}
        for name in leftovers:
            path, twin = self.out / name, self.out / spellings.get(fold_name(name), "")
            if not (twin.is_file() and twin.samefile(path)):
                path.unlink()
                self.removed += 1

    def _save_record(self, checksums: set[bytes]) -> None:
        with _drafting(self.out, self.out) as draft:
            draft.write_bytes(b"\n".join(checksums))
            draft.replace(self._record)

    def write(self, name: str, data: bytes, merge: Callable[[bytes], bytes] | None = None) -> str | None:
        """Write a file, named by an escaped relative path. If it cannot go there, give the reason.

        Another program's file is kept, unless `merge` makes the new contents from it. It may raise a
        `ValueError` to decline. A file that would not change is not touched.
        """
        relative = unescape(name)
        final = f"{self.out}/{relative}"
        # A bucket's keys can hold any of these, and a link can lead anywhere.
        odd = "\0" in relative or not {"", ".", ".."}.isdisjoint(relative.split("/"))
        if odd or not self._is_inside(os.path.dirname(relative)):
            return "its path would lead out of the export's folder."
        if relative in self._named:
            return f"another photo has taken the name {name}."
        exists = os.path.lexists(final)
        former = _read_file(final) if exists else None
        checksum = None if former is None else _checksum(former)
        is_foreign = exists and checksum not in self._earlier
        if is_foreign:
            if merge is None or former is None:
                return f"{name} was made or edited by another program, so it is kept."
            if not os.stat(final).st_mode & stat.S_IWUSR:
                return f"{name} is read-only, so it is kept."
            try:
                data = merge(former)
            except ValueError as error:
                return f"{name} is kept, since {error}."
        if data != former:
            if reason := self._write_draft(name, data, like=final if is_foreign else None):
                return reason
            self._drafted[relative] = checksum
        self._named.add(relative)
        if not is_foreign:
            self._written.add(_checksum(data))
        return None

    def _write_draft(self, name: str, data: bytes, like: str | None) -> str | None:
        """`like` is another program's file that this will replace. Its owner and permissions carry over."""
        draft = f"{self._draft}/{unescape(name)}"
        try:
            if not os.path.isdir(folder := os.path.dirname(draft)):
                os.makedirs(folder)
            with open(draft, "xb") as file:
                file.write(data)
        except FileExistsError, NotADirectoryError:
            return f"another photo has taken the name {name}."
        except OSError as error:
            if error.errno not in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
                raise
            return f"this disk does not allow the name {name} ({error.strerror})."
        if like is not None:
            self._merged.append(draft)
            with contextlib.suppress(OSError, AttributeError):  # only root may, and not on every system
                os.chown(draft, os.stat(like).st_uid, os.stat(like).st_gid)
            with contextlib.suppress(OSError):
                shutil.copystat(like, draft)
            os.utime(draft)  # programs notice a changed sidecar by its time
        return None


def _read_file(path: str) -> bytes | None:
    """Read a plain file. None for a link, a folder, or a file that is missing or unreadable."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb", buffering=0) as file:
                return file.read()
    return None


def _read_checksum(path: str) -> bytes | None:
    data = _read_file(path)
    return None if data is None else _checksum(data)


def _checksum(data: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(data).encode()


def check_output(file: Location) -> Path:
    """Refuse a path that cannot or must not be written. Call it before the work that makes the file."""
    path = Path(file).expanduser()
    if is_url(file) or path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise UsageError(f"{file}: no file can be written there. Name a file on this machine.")
    is_picture = split_suffix(path.name)[1] in PHOTO_SUFFIXES and path.is_file() and path.stat().st_size
    if is_picture and not _is_ours(path):
        raise UsageError(
            f"{file}: this file exists and may be a photo, so it is not overwritten. Name another."
        )
    return path


def _is_ours(path: Path) -> bool:
    from PIL import ExifTags, Image

    try:
        with Image.open(path) as image:
            return MARK in (image.info.get("Software"), image.getexif().get(ExifTags.Base.Software))
    except OSError, Image.DecompressionBombError:
        return False


def write_output(file: Location, data: bytes) -> None:
    """Write a file whole or not at all."""
    path = check_output(file)
    with _drafting(path.parent, path) as draft:
        draft.write_bytes(data)
        draft.replace(path)
