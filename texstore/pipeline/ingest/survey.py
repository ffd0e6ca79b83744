"""Compare the photos on disk with the store's files table, without decoding any."""

from __future__ import annotations

import functools
import importlib.util
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from texstore.errors import PassingError
from texstore.photos.formats import DECODER
from texstore.photos.names import PHOTO_SUFFIXES, UNSUPPORTED_SUFFIXES, split_suffix
from texstore.pipeline.ingest.jobs import Job
from texstore.pipeline.ingest.roots import (
    RootFinder,
    Scope,
    are_all_among,
    compare_stats,
    find_doubtful,
    find_same_files,
    samples_agree,
)
from texstore.sources import Found, Unreadable, locate, open_source
from texstore.sources.base import is_excluded, lineage
from texstore.store.files import current_files, file_key
from texstore.store.schema import State
from texstore.store.tables import Tables

if TYPE_CHECKING:
    from texstore.annotations.source import Annotations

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
    unsupported: Counter[str] = field(default_factory=Counter)  # by suffix
    still_failed: list[int] = field(default_factory=list)  # rows, as are the next two
    unseen: list[int] = field(default_factory=list)  # perhaps moved
    gone: list[int] = field(default_factory=list)  # those of the unseen that are certainly not there
    # By root and path, the folders that show no photos any more, with their rows.
    emptied: dict[tuple[str, str], list[int]] = field(default_factory=lambda: defaultdict(list))
    copied: dict[int, Job] = field(default_factory=dict)  # by row, the unread file that has its content
    unreadable: list[tuple[str, Unreadable]] = field(default_factory=list)
    new_roots: list[str] = field(default_factory=list)
    moved_roots: dict[int, str] = field(default_factory=dict)
    photos: int = 0
    annotated: int = 0

    def run(self, scopes: Sequence[Scope]) -> None:
        tables = self.tables
        rows = np.flatnonzero(current_files(tables))
        self._rows = rows[np.argsort(tables.column("files", "key")[rows])]
        self._keys = tables.column("files", "key")[self._rows]
        self._pending = np.zeros(tables.rows("files"), bool)
        self._pending[rows] = True
        self._shown: set[tuple[str, str | None]] = set()  # the places that hold a photo
        self._has_photos = functools.cache(lambda location: open_source(location).has_photos())
        known = {root["location"]: index for index, root in enumerate(tables.manifest.roots)}
        for scope in scopes:
            if scope.root in known:
                self._compare(scope, known[scope.root], self._scan(scope), "unchanged")
            elif photos := list(self._scan(scope)):
                self._survey_new_root(scope, photos)
        self._find_unseen(scopes)
        if self.new_roots:
            self._find_moved_files()

    def _scan(self, scope: Scope) -> Iterator[Found]:
        annotations, before, whole = self.annotations, self.photos, "" in scope.places
        for entry in open_source(scope.root).list(
            list(scope.places),
            exclude=self.exclude,
            skip=[self.tables.storage.url, *(annotations.skip if annotations else ())],
            suffixes=PHOTO_SUFFIXES | UNSUPPORTED_SUFFIXES,
        ):
            if isinstance(entry, Unreadable):
                self.unreadable.append((scope.root, entry))
            elif (suffix := entry.path.rpartition(".")[2].lower()) in UNSUPPORTED_SUFFIXES:
                self.unsupported[suffix] += 1
            elif annotations is None or not annotations.is_mask(scope.root, entry.path):
                if not whole or self.photos == before:
                    self._shown.add((scope.root, scope.find_holder(entry.path)))
                self.photos += 1
                if not self.photos % CHUNK:
                    self.progress(self.photos)
                yield entry

    def _find_rows(self, root: int, photos: Sequence[Found]) -> tuple[np.ndarray, np.ndarray]:
        """Give a row for each photo, and whether that is the row of its path."""
        keys = np.array([file_key(root, photo.path) for photo in photos], np.uint64)
        at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return self._rows[at], self._keys[at] == keys

    @functools.cached_property
    def _unreachable(self) -> dict[int, np.ndarray]:
        """The roots that show no photos, each with the rows of those that it had."""
        rows = self._rows[self.tables.column("files", "state")[self._rows] != State.MISSING]
        return {
            index: own
            for index, own in self._group_by_root(rows)
            if not self._has_photos(self.tables.manifest.roots[index]["location"])
        }

    def _group_by_root(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        roots = self.tables.column("files", "root")[rows]
        order = np.argsort(roots, kind="stable")
        indices, starts = np.unique(roots[order], return_index=True)
        return zip(indices.tolist(), np.split(rows[order], starts[1:]), strict=False)

    def _survey_new_root(self, scope: Scope, photos: list[Found]) -> None:
        """A folder with most photos of a root that is out of reach is that root, or a copy of a part."""
        tables, candidates = self.tables, []
        for index, own in self._unreachable.items() if "" in scope.places else ():
            if 2 * len(photos) >= len(own):
                rows, known = self._find_rows(index, photos)
                alike = known & compare_stats(tables, rows, photos, "size")
                if 2 * alike.sum() >= len(own):
                    candidates.append((int(alike.sum()), index, rows, known, alike))
        for _, index, rows, known, alike in sorted(candidates, key=lambda one: -one[0]):
            own = self._unreachable[index]
            renamed = alike & compare_stats(tables, rows, photos, "inode", "ctime")
            is_renamed = 2 * (renamed & (tables.column("files", "ctime")[rows] != 0)).sum() >= len(own)
            if not is_renamed and not samples_agree(
                tables, scope.root, rows[alike], list(compress(photos, alike))
            ):
                continue
            if is_renamed or are_all_among(tables, np.setdiff1d(own, rows[known]), compress(photos, ~known)):
                self.moved_roots[index] = scope.root
                del self._unreachable[index]
                self._compare(scope, index, photos, "moved")
            else:
                self.new_roots.append(scope.root)
                self._compare(scope, index, photos, "added")
            return
        self.new_roots.append(scope.root)
        self.jobs += [self._make_job(scope, photo) for photo in photos]

    def _find_moved_files(self) -> None:
        """Find the photos of unreachable roots that are here: the very files, or a copy of them all."""
        photos = [job.found for job in self.jobs]
        for rows in self._unreachable.values():
            whole = are_all_among(self.tables, rows, photos)
            self.unseen += (rows if whole else rows[find_same_files(self.tables, rows, photos)]).tolist()

    def _make_job(self, scope: Scope, photo: Found) -> Job:
        if self.annotations is None:
            return Job(scope.root, photo)
        annotation = None
        # Masks may mirror the folder that was named, or the whole root.
        if (place := scope.find_holder(photo.path)) and place in scope.named:
            folder = place if scope.places[place] else place.rpartition("/")[0]
            annotation = self.annotations.find(
                locate(scope.root, folder), photo.path[len(folder) :].lstrip("/")
            )
        annotation = annotation or self.annotations.find(scope.root, photo.path)
        self.annotated += annotation is not None
        return Job(scope.root, photo, annotation)

    def _compare(self, scope: Scope, root: int, found: Iterable[Found], verb: str) -> None:
        """Compare photos with a root's rows. `verb` counts those that match: "added" if they are copies."""
        if not len(self._rows):
            self.jobs += [self._make_job(scope, photo) for photo in found]
            return
        tables, stream = self.tables, iter(found)
        matched: list[np.ndarray] = [np.zeros(0, np.int64)]
        altered: dict[int, Job] = {}
        while photos := list(islice(stream, CHUNK)):
            jobs = [self._make_job(scope, photo) for photo in photos] if self.annotations else None
            rows, known = self._find_rows(root, photos)
            state, stamp, decoder = (
                tables.column("files", name)[rows] for name in ("state", "stamp", "decoder")
            )
            stamps = np.array([job.stamp for job in jobs] if jobs else 0)
            same = known & compare_stats(tables, rows, photos, "size", "mtime")
            self.counts["reread"] += int((same & (state == State.INDEXED) & (decoder < DECODER)).sum())
            same &= decoder >= DECODER
            # With no annotation in this run, the one that the photo had stays.
            settled = same & (state == State.INDEXED) & ((stamps == 0) | (stamps == stamp))
            untouched = np.zeros(len(rows), bool)
            if verb != "added":
                self._pending[rows[known]] = False
                failed = same & (state == State.FAILED) & (stamps == stamp) & (not self.retry_failed)
                failed[failed] = ~self._lacked_decoder(rows[failed])
                settled |= failed
                untouched = settled & compare_stats(tables, rows, photos, "ctime", "inode")
            matched.append(rows[settled])
            for at in np.flatnonzero(~untouched).tolist():
                job = jobs[at] if jobs else Job(scope.root, photos[at])
                if settled[at]:
                    altered[int(rows[at])] = job
                else:
                    self.jobs.append(job)
        rows = np.concatenate(matched)
        if verb == "added":
            self.copied |= altered
        elif altered:
            rows = rows[~np.isin(rows, self._choose_rereads(scope.root, altered, len(rows)))]
        failed = tables.column("files", "state")[rows] == State.FAILED
        self.still_failed += rows[failed].tolist()
        self.counts[verb] += int((~failed).sum())

    def _choose_rereads(self, root: str, altered: dict[int, Job], total: int) -> np.ndarray:
        """Decide on the photos that have a new inode or change time. Give the rows of those to be read."""
        rows, photos = np.array(list(altered)), [job.found for job in altered.values()]
        doubtful = find_doubtful(self.tables, root, rows, photos, total)
        self.jobs += compress(altered.values(), doubtful)
        # A copy's change times are noted, so that a later edit shows. New inodes alone need no commit.
        self.copied |= compress(
            altered.items(), ~doubtful & ~compare_stats(self.tables, rows, photos, "ctime")
        )
        return rows[doubtful]

    def _lacked_decoder(self, rows: np.ndarray) -> np.ndarray:
        """Tell which files failed only for want of the RAW extra, now that it is installed."""
        if not len(rows) or importlib.util.find_spec("rawpy") is None:
            return np.zeros(len(rows), bool)
        from texstore.photos.decode import RAW_NEEDS_EXTRA

        return self.tables.read("files", "reason", rows) == RAW_NEEDS_EXTRA

    def _find_unseen(self, scopes: Sequence[Scope]) -> None:
        """Decide on the rows whose photos the scan should have met, and did not."""
        by_root = {scope.root: scope for scope in scopes}
        homes, blocked = RootFinder(by_root), {(root, entry.path) for root, entry in self.unreadable}
        unseen: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        for index, rows in self._group_by_root(np.flatnonzero(self._pending)):
            # A known root may lie inside a new one, which takes its photos over.
            home = homes.find(self.moved_roots.get(index) or self.tables.manifest.roots[index]["location"])
            if home is None:
                continue
            scope, prefix = by_root[home[0]], home[1]
            for row in (
                self.tables.records("files", rows, ("path", "state"))
                if prefix or any(scope.places.values())
                else ()
            ):
                path = f"{prefix}/{row['path']}".lstrip("/")
                if (
                    (place := scope.find_holder(path)) is not None
                    and not is_excluded(path, self.exclude)
                    and not any((scope.root, folder) in blocked for folder in lineage(path))
                ):
                    self.unseen.append(row["id"])
                    if row["state"] != State.MISSING:
                        unseen[scope.root, place].append(row | {"path": path, "inner root": prefix})
        for scope in scopes:
            for place, is_folder in scope.places.items():
                present = unseen.get((scope.root, place), [])
                if (scope.root, place) not in self._shown:
                    self._check_empty(
                        scope.root, place, is_folder, len(present), (scope.root, place) in blocked
                    )
                if is_folder and present:
                    self._find_gone(scope.root, place, present)

    def _check_empty(self, root: str, place: str, is_folder: bool, stored: int, blocked: bool) -> None:
        """Stop the run if a place that it was given shows no photos, and should."""
        source = open_source(root)
        if not source.exists(place):
            raise PassingError(source.join(place), "there is no such folder or photo. Is its drive mounted?")
        if is_folder and blocked:
            reason = next(entry.reason for at, entry in self.unreadable if (at, entry.path) == (root, place))
            raise PassingError(source.join(place), f"{reason} Nothing was changed.")
        if is_folder and stored:
            raise PassingError(
                source.join(place),
                f"it shows no photos, but the store has {stored} from this folder. "
                "Is its drive mounted? Nothing was changed. "
                "If they are gone for good, run `texstore prune --forget` on the folder.",
            )
        is_wanted = split_suffix(place)[1] in PHOTO_SUFFIXES and not is_excluded(place, self.exclude)
        if is_wanted and not (is_folder or blocked) and source.is_deleted(place):
            self.unreadable.append((root, Unreadable(place, "there is no such photo.")))

    def _find_gone(self, root: str, place: str, rows: list[dict[str, Any]]) -> None:
        """A photo is gone only if it is not there, and its drive is."""
        source = open_source(root)
        find_mount_point = functools.cache(source.find_mount_point)
        for row in rows:
            if source.is_deleted(row["path"]):
                folders = row["inner root"], find_mount_point(row["path"].rpartition("/")[0])
                empty = [
                    one for one in folders if len(one) > len(place) and not self._has_photos(source.join(one))
                ]
                (self.emptied[root, empty[0]] if empty else self.gone).append(row["id"])
