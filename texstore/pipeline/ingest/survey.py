"""Compare the photos on disk with the store's files table, without decoding any.

Photos are compared a chunk at a time, and their jobs are spooled. What stays in memory is two flags for each
row, and a few numbers for each photo that was moved, copied, remounted or deleted.
"""

from __future__ import annotations

import functools
import importlib.util
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from texstore.errors import PassingError
from texstore.photos.formats import DECODER
from texstore.photos.names import PHOTO_SUFFIXES, UNSUPPORTED_SUFFIXES, split_suffix
from texstore.pipeline.ingest.jobs import Job, Spool, cut_chunks
from texstore.pipeline.ingest.roots import RootFinder, Scope
from texstore.pipeline.ingest.sameness import (
    MATCH,
    Paired,
    are_all_among,
    find_same_files,
    judge_altered,
    read_photos,
    read_stat,
    samples_agree,
)
from texstore.reports import Progress
from texstore.sources import Found, Unreadable, locate, open_source
from texstore.sources.base import is_excluded, lineage
from texstore.store.files import keep_current, list_present
from texstore.store.lookups import find_near_folders, find_rows
from texstore.store.schema import State, file_key
from texstore.store.status import count_files
from texstore.store.tables import Tables, cut_ids

if TYPE_CHECKING:
    from texstore.annotations.source import Annotations

PROGRESS_STEP = 8192


@dataclass
class Survey:
    """What a scan found to do. Nothing is committed until all of it has succeeded."""

    tables: Tables
    annotations: Annotations | None
    exclude: Sequence[str]
    retry_failed: bool
    progress: Progress

    jobs: Spool[Job] = field(default_factory=Spool)
    samples: dict[str, str] = field(default_factory=dict)  # a path in each folder that the workers must see
    largest: int = 0  # the bytes of a file among the jobs
    counts: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)  # by suffix
    still_failed: list[int] = field(default_factory=list)  # rows
    unseen: np.ndarray = field(init=False)  # marks the rows that have perhaps moved
    gone: array[int] = field(default_factory=lambda: array("q"))  # those that are certainly not there
    # By root and path, the folders that show no photos any more, with their rows.
    emptied: dict[tuple[str, str], array[int]] = field(
        default_factory=lambda: defaultdict(lambda: array("q"))
    )
    # Roots, each with `MATCH` records of unread files that have their rows' content.
    copied: list[tuple[str, np.ndarray]] = field(default_factory=list)
    unreadable: list[tuple[str, Unreadable]] = field(default_factory=list)
    new_roots: list[str] = field(default_factory=list)
    moved_roots: dict[int, str] = field(default_factory=dict)
    photos: int = 0
    annotated: int = 0

    def run(self, scopes: Sequence[Scope]) -> None:
        tables = self.tables
        self._met, self.unseen = np.zeros((2, tables.rows("files")), bool)
        self._shown: set[tuple[str, str | None]] = set()  # the places that hold a photo
        self._has_photos = functools.cache(lambda location: open_source(location).has_photos())
        known = {root["location"]: index for index, root in enumerate(tables.manifest.roots)}
        for scope in scopes:
            if scope.root in known:
                self._compare(scope, known[scope.root], self._scan(scope), "unchanged")
            else:
                self._survey_new_root(scope, self._scan(scope))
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
                if not self.photos % PROGRESS_STEP:
                    self.progress("Scanning", self.photos, None)
                yield entry

    @functools.cached_property
    def _unreachable(self) -> dict[int, int]:
        """The roots that show no photos, each with the number that it had."""
        counts = count_files(self.tables)
        return {
            index: count
            for index, root in enumerate(self.tables.manifest.roots)
            if (count := counts[f"root {index}"]) and not self._has_photos(root["location"])
        }

    def _survey_new_root(self, scope: Scope, found: Iterable[Found]) -> None:
        """A folder with most photos of a root that is out of reach is that root, or a copy of a part."""
        before, photos = self.photos, Spool[Found]()
        for chunk in cut_chunks(found):
            if "" in scope.places and self._unreachable:
                photos.extend(chunk)
            else:
                self._add_jobs([self._make_job(scope, photo) for photo in chunk])
        if self.photos == before:
            return
        if match := self._recognise(scope, photos) if len(photos) else None:
            index, is_moved = match
            if is_moved:
                self.moved_roots[index] = scope.root
                del self._unreachable[index]
            else:
                self.new_roots.append(scope.root)
            self._compare(scope, index, photos, "moved" if is_moved else "added")
            return
        self.new_roots.append(scope.root)
        for chunk in cut_chunks(photos):
            self._add_jobs([self._make_job(scope, photo) for photo in chunk])

    def _recognise(self, scope: Scope, photos: Spool[Found]) -> tuple[int, bool] | None:
        """Find the unreachable root that the photos are of, and tell whether they are all of it."""
        tables, candidates = self.tables, []
        for index, count in self._unreachable.items():
            if 2 * len(photos) < count:
                continue
            alike, renamed, other_sizes = bytearray(), 0, array("q")
            known = np.zeros(tables.rows("files"), bool)
            for chunk in cut_chunks(photos):
                paired = Paired.of(tables, index, chunk)
                known[paired.rows] = True
                alike += paired.pack(paired.have_same("size"))
                renamed += (paired.have_same("size", "inode", "ctime") & (paired.found["ctime"] != 0)).sum()
                other_sizes.frombytes(np.delete(read_stat(chunk, "size"), paired.positions).tobytes())
            if 2 * len(matches := np.frombuffer(alike, MATCH)) >= count:
                candidates.append((matches, index, 2 * renamed >= count, known, other_sizes))
        for matches, index, is_renamed, known, other_sizes in sorted(
            candidates, key=lambda one: -len(one[0])
        ):
            if is_renamed or samples_agree(tables, scope.root, matches, np.ones(len(matches), bool)):
                lacking = (rows[~known[rows]] for rows in list_present(tables, index))
                return index, is_renamed or are_all_among(tables, lacking, np.sort(other_sizes))
        return None

    def _find_moved_files(self) -> None:
        """Find the photos of unreachable roots that are here: the very files, or a copy of them all."""
        tables, partial = self.tables, []
        sizes = functools.cache(lambda: np.sort(np.fromiter((job.found.size for job in self.jobs), np.int64)))
        for index, count in self._unreachable.items():
            if count <= len(self.jobs) and are_all_among(tables, list_present(tables, index), sizes()):
                for rows in list_present(tables, index):
                    self.unseen[rows] = True
            else:
                partial.append(index)
        for jobs in cut_chunks(self.jobs) if partial else ():
            rows = find_same_files(tables, [job.found for job in jobs])
            roots, states = (tables.pick("files", name, rows) for name in ("root", "state"))
            self.unseen[rows[np.isin(roots, partial) & (states != State.MISSING)]] = True

    def _add_jobs(self, jobs: list[Job]) -> None:
        """All the jobs must be of one root."""
        if jobs:
            self.jobs.extend(jobs)
            self.largest = max(self.largest, *(job.found.size for job in jobs))
            self.samples[jobs[-1].root] = jobs[-1].found.path
            self.samples |= (job.annotation.file for job in jobs if job.annotation and job.annotation.file)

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
        altered, matched, failed = bytearray(), 0, []
        for photos in cut_chunks(found):
            jobs = [self._make_job(scope, photo) for photo in photos] if self.annotations else None
            paired = Paired.of(self.tables, root, photos)
            state, stamp, decoder = map(paired.stored, ("state", "stamp", "decoder"))
            stamps = np.array([job.stamp for job in jobs])[paired.positions] if jobs else 0
            same = paired.have_same("size", "mtime")
            self.counts["reread"] += int((same & (state == State.INDEXED) & (decoder < DECODER)).sum())
            same &= decoder >= DECODER
            # With no annotation in this run, the one that the photo had stays.
            settled = same & (state == State.INDEXED) & ((stamps == 0) | (stamps == stamp))
            if verb == "added":
                altered += paired.pack(settled)
            else:
                self._met[paired.rows] = True
                still = same & (state == State.FAILED) & (stamps == stamp) & (not self.retry_failed)
                still[still] = ~self._lacked_decoder(paired.rows[still])
                failed += paired.rows[still][np.argsort(paired.positions[still])].tolist()
                settled |= still
                altered += paired.pack(settled & ~paired.have_same("ctime", "inode"))
            matched += int(settled.sum())
            unsettled = np.delete(np.arange(len(photos)), paired.positions[settled]).tolist()
            self._add_jobs([jobs[at] if jobs else Job(scope.root, photos[at]) for at in unsettled])
        copies = np.frombuffer(altered, MATCH)
        if verb != "added" and len(copies):
            doubtful, copied = judge_altered(self.tables, scope.root, copies, matched)
            self._read_again(scope, copies[doubtful])
            matched -= int(doubtful.sum())
            failed = np.setdiff1d(failed, copies["row"][doubtful], assume_unique=True).tolist()
            copies = copies if copied.all() else copies[copied]
        self.copied.append((scope.root, copies))
        self.still_failed += failed
        self.counts[verb] += matched - len(failed)

    def _read_again(self, scope: Scope, matches: np.ndarray) -> None:
        annotated = self.annotated  # these were counted when they were compared
        for at in cut_ids(range(len(matches))):
            self._add_jobs([self._make_job(scope, photo) for photo in read_photos(self.tables, matches[at])])
        self.annotated = annotated

    def _lacked_decoder(self, rows: np.ndarray) -> np.ndarray:
        """Tell which files failed only for want of the RAW extra, now that it is installed."""
        if not len(rows) or importlib.util.find_spec("rawpy") is None:
            return np.zeros(len(rows), bool)
        from texstore.photos.decode import RAW_NEEDS_EXTRA

        return self.tables.read("files", "reason", rows) == RAW_NEEDS_EXTRA

    def _find_unseen(self, scopes: Sequence[Scope]) -> None:
        """Decide on the rows whose photos the scan should have met, and did not."""
        blocked = {(root, entry.path) for root, entry in self.unreadable}
        stored: Counter[tuple[str, str]] = Counter()  # by place
        find_mount_point = functools.cache(lambda root, folder: open_source(root).find_mount_point(folder))
        for scope, prefix, row, path, state in self._list_unmet(scopes):
            if (
                (place := scope.find_holder(path)) is None
                or is_excluded(path, self.exclude)
                or any((scope.root, folder) in blocked for folder in lineage(path))
            ):
                continue
            self.unseen[row] = True
            if state == State.MISSING:
                continue
            stored[scope.root, place] += 1
            # A photo is gone only if it is not there, and its drive is.
            source = open_source(scope.root)
            if scope.places[place] and (scope.root, place) in self._shown and source.is_deleted(path):
                folders = prefix, find_mount_point(scope.root, path.rpartition("/")[0])
                empty = [
                    one for one in folders if len(one) > len(place) and not self._has_photos(source.join(one))
                ]
                (self.emptied[scope.root, empty[0]] if empty else self.gone).append(row)
        for scope in scopes:
            for place, is_folder in scope.places.items():
                if (key := (scope.root, place)) not in self._shown:
                    self._check_empty(*key, is_folder, stored[key], key in blocked)

    def _list_unmet(self, scopes: Sequence[Scope]) -> Iterator[tuple[Scope, str, int, str, int]]:
        """Yield current rows that no photo has met, among which are all those in the scopes' places.

        Each comes with its scope, its root's path in that scope, its id, its own path there and its state.
        """
        tables, by_root = self.tables, {scope.root: scope for scope in scopes}
        finder, homes = RootFinder(by_root), dict[int, tuple[Scope, str]]()
        places: list[tuple[int, str]] = []
        for index, root in enumerate(tables.manifest.roots):
            # A known root may lie inside a new one, which takes its photos over.
            if home := finder.find(self.moved_roots.get(index) or root["location"]):
                scope, prefix = by_root[home[0]], home[1]
                if prefix or any(scope.places.values()):
                    homes[index] = scope, prefix
                    places += [(index, place) for place in ([""] if prefix else scope.places)]
        named = find_rows(tables, "files", "key", [file_key(*place) for place in places if place[1]])
        blocks = (ids[~np.isin(ids, named)] for ids in find_near_folders(tables, places))
        for ids in itertools.chain([named], blocks):
            ids = ids[~self._met[ids]]
            ids = keep_current(tables, ids[np.isin(tables.pick("files", "root", ids), list(homes))])
            columns = (tables.read("files", name, ids).tolist() for name in ("root", "path", "state"))
            for row, root, path, state in zip(ids.tolist(), *columns, strict=True):
                scope, prefix = homes[root]
                yield scope, prefix, row, f"{prefix}/{path}".lstrip("/"), state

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
