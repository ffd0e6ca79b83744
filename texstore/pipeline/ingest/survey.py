"""Compare the photos on disk with the store's files table, without opening any."""

from __future__ import annotations

import importlib.util
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from texstore.errors import PassingError
from texstore.photos.formats import DECODER
from texstore.pipeline.ingest.jobs import Job
from texstore.pipeline.ingest.roots import Roots, Scope, add_root, find_moved_root, has_photos, position_of
from texstore.sources import Found, Unreadable, locate, scan
from texstore.sources.exclusions import is_excluded
from texstore.storage import is_url
from texstore.store.files import current_files, file_key, path_under
from texstore.store.schema import State
from texstore.store.tables import Tables

if TYPE_CHECKING:
    from texstore.photos.annotations.source import Annotations

CHUNK = 8192


@dataclass
class Survey:
    """What a scan found to do. Nothing is committed until all of it has succeeded."""

    tables: Tables
    annotations: Annotations | None
    exclude: Sequence[str]
    retry_failed: bool
    progress: Callable[[int], None]

    jobs: list[Job] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    still_failed: list[int] = field(default_factory=list)  # rows, as are the next two
    unseen: list[int] = field(default_factory=list)  # perhaps moved
    gone: list[int] = field(default_factory=list)  # those of the unseen that are certainly not there
    unreadable: list[tuple[str, Unreadable]] = field(default_factory=list)
    new_roots: list[str] = field(default_factory=list)
    moved_roots: dict[int, str] = field(default_factory=dict)
    photos: int = 0
    annotated: int = 0

    def run(self, scopes: Sequence[Scope]) -> None:
        tables = self.tables
        self._roots: Roots = [dict(root) for root in tables.manifest.roots]
        rows = np.flatnonzero(current_files(tables))
        self._rows = rows[np.argsort(tables.column("files", "key")[rows])]
        self._keys = tables.column("files", "key")[self._rows]
        self._pending = np.zeros(tables.rows("files"), bool)
        self._pending[rows] = True
        self._checked: set[int] = set()
        counts = [self._survey_scope(scope) for scope in scopes]
        self._note_unseen(scopes, counts)

    def _survey_scope(self, scope: Scope) -> int:
        before = self.photos
        found: Iterable[Found] = self._scan(scope)
        kept = "unchanged"
        if position_of(self._roots, scope.root) is None:
            found = list(found)
            moved = None if scope.under else find_moved_root(self.tables, self._roots, found)
            if moved is not None:
                self._roots[moved]["location"] = self.moved_roots[moved] = scope.root
                kept = "moved"
            elif found:
                add_root(self._roots, scope.root)
                self.new_roots.append(scope.root)
                self._note_stranded()
        root = position_of(self._roots, scope.root)
        stream = iter(found)
        while chunk := list(itertools.islice(stream, CHUNK)):
            assert root is not None
            self._compare(scope, root, chunk, kept)
        return self.photos - before

    def _note_stranded(self) -> None:
        """The photos of a root that shows none may have moved to the new one. They do not count as gone."""
        for index, root in enumerate(self.tables.manifest.roots):
            if index not in self.moved_roots and index not in self._checked:
                self._checked.add(index)
                if not has_photos(root["location"]):
                    self.unseen += self._rows[
                        self.tables.column("files", "root")[self._rows] == index
                    ].tolist()

    def _scan(self, scope: Scope) -> Iterator[Found]:
        notes = self.annotations
        skip = [self.tables.storage.url, *(notes.skip if notes else ())]
        for entry in scan(scope.root, under=scope.under, exclude=self.exclude, skip=skip):
            if isinstance(entry, Unreadable):
                self.unreadable.append((scope.root, entry))
            elif notes is None or not notes.is_mask(scope.root, entry.path):
                self.photos += 1
                if not self.photos % CHUNK:
                    self.progress(self.photos)
                yield entry

    def _make_job(self, scope: Scope, photo: Found) -> Job:
        assert self.annotations is not None
        note = None
        if scope.under:  # masks may mirror the folder that was named, or the whole root
            folder = scope.under.rpartition("/")[0] if scope.is_photo else scope.under
            note = self.annotations.find(locate(scope.root, folder), photo.path[len(folder) :].lstrip("/"))
        note = note or self.annotations.find(scope.root, photo.path)
        self.annotated += note is not None
        return Job(scope.root, photo, note)

    def _compare(self, scope: Scope, root: int, photos: list[Found], kept: str) -> None:
        jobs = [self._make_job(scope, photo) for photo in photos] if self.annotations else None
        settled = np.zeros(len(photos), bool)
        if len(self._rows):
            paths, sizes, mtimes, *_ = zip(*photos, strict=True)
            keys = np.array([file_key(root, path) for path in paths], np.uint64)
            at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
            rows, known = self._rows[at], self._keys[at] == keys
            self._pending[rows[known]] = False
            size, mtime, state, stamp = (
                self.tables.column("files", name)[rows] for name in ("size", "mtime", "state", "stamp")
            )
            stamps = np.array([job.stamp for job in jobs] if jobs else 0)
            same = known & (size == sizes) & (mtime == mtimes)
            same &= self.tables.column("files", "decoder")[rows] == DECODER
            # With no annotation in this run, the one that the photo had stays.
            indexed = same & (state == State.INDEXED) & ((stamps == 0) | (stamps == stamp))
            failed = same & (state == State.FAILED) & (stamps == stamp) & (not self.retry_failed)
            failed[failed] = ~self._lacked_decoder(rows[failed])
            self.counts[kept] += int(indexed.sum())
            self.still_failed += rows[failed].tolist()
            settled = indexed | failed
        self.jobs += [jobs[i] if jobs else Job(scope.root, photos[i]) for i in np.flatnonzero(~settled)]

    def _lacked_decoder(self, rows: np.ndarray) -> np.ndarray:
        """Tell which files failed only for want of the RAW extra, now that it is installed."""
        if not len(rows) or importlib.util.find_spec("rawpy") is None:
            return np.zeros(len(rows), bool)
        from texstore.photos.decode import RAW_NEEDS_EXTRA

        return self.tables.read("files", "reason", rows) == RAW_NEEDS_EXTRA

    def _note_unseen(self, scopes: Sequence[Scope], counts: Sequence[int]) -> None:
        rows = np.flatnonzero(self._pending)
        roots = self.tables.column("files", "root")[rows]
        blocked = {(root, entry.path) for root, entry in self.unreadable}
        for scope, count in zip(scopes, counts, strict=True):
            if not count and scope.under and not is_url(scope.root) and not os.path.exists(scope.location):
                raise PassingError(scope.location, "there is no such folder or photo. Is its drive mounted?")
            if scope.is_photo:
                continue
            unseen = []
            for index, root in enumerate(self._roots):
                # A known root may lie inside a new one, which takes its photos over.
                prefix = path_under(scope.root, root["location"])
                own = rows[roots == index] if prefix is not None else []
                for row in self.tables.records("files", own, ("path", "state")):
                    path = row["path"] = f"{prefix}/{row['path']}".lstrip("/")
                    if (
                        scope.holds(path)
                        and not is_excluded(path, self.exclude)
                        and not _is_blocked(scope.root, path, blocked)
                    ):
                        unseen.append(row)
            present = [row for row in unseen if row["state"] != State.MISSING]
            if not count and (present or (scope.root, scope.under) in blocked):
                raise PassingError(
                    scope.location,
                    f"it shows no photos, but the store has {len(present)} from this folder. "
                    "Is its drive mounted? Nothing was changed. "
                    "If they are gone for good, run `texstore prune --forget` on the folder.",
                )
            self.unseen += [row["id"] for row in unseen]
            # The scan passes over some files that are there, such as those in hidden folders.
            self.gone += [
                row["id"]
                for row in present
                if is_url(scope.root) or _is_absent(locate(scope.root, row["path"]))
            ]


def _is_blocked(root: str, path: str, blocked: set[tuple[str, str]]) -> bool:
    while blocked and path:
        if (root, path) in blocked:
            return True
        path = path.rpartition("/")[0]
    return False


def _is_absent(location: str) -> bool:
    try:
        os.stat(location)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return os.path.isdir(location)
