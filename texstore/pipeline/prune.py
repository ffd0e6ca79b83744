"""Prune: forget deleted photos, and drop the data that no result will use again. Labels stay.

A layout that is not its image's current one is never shown again. So the commit that takes an image's
layout away settles any race with an ingest, and its rows can be blanked later, by this run or the next.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from texstore.backends import Location, absolute
from texstore.errors import NotFoundError, UsageError
from texstore.pipeline.compact import SMALL, Rewrite, rewrite_parts, update_lookups
from texstore.pipeline.ingest.record import switch_images
from texstore.pipeline.runner import Runner
from texstore.reports import count_of
from texstore.sources.places import Place, resolve
from texstore.store.cleanup import delete_traces, erase_photos
from texstore.store.commit import Change, commit
from texstore.store.files import current_files
from texstore.store.manifest import Part
from texstore.store.rewrite import find_spans, is_blank, layouts_within, write_patched
from texstore.store.schema import LEDGER, State
from texstore.store.snapshot import Handle, Snapshot
from texstore.store.thumbnails import erase_thumbnails

FILES_A_COMMIT = 50_000


@dataclass
class PruneReport:
    files: int  # photos that were forgotten
    images: int
    size: int  # about how many bytes were dropped
    erased: int  # photos, forgotten now or before, whose paths and thumbnails were erased
    pins: list[str]
    keep_days: float
    dry_run: bool
    version: int

    def summary(self) -> list[str]:
        if not (self.files or self.images or self.size or self.erased):
            return ["There is nothing to prune."]
        forget, drop = ("Would forget", "drop") if self.dry_run else ("Forgot", "dropped")
        lines = [
            f"{forget} {count_of(self.files, 'photo')} and {drop} about {self.size / 1e6:,.1f} MB: the data "
            f"of {count_of(self.images, 'image')} and of any replaced regions. Every label is kept.",
            f"The disk space comes back when the earlier versions expire, after {self.keep_days:g} days. "
            "`texstore compact --keep-days DAYS` changes that.",
        ]
        if self.erased:
            erase = "Would erase" if self.dry_run else "Erased"
            lines.append(
                f"{erase} the paths and thumbnails of {count_of(self.erased, 'photo')} in all versions."
            )
        return lines + [
            f"The pin {name} keeps its version's data until it is unpinned." for name in self.pins
        ]


def prune_store(
    store: Location, runner: Runner, *, forget: Sequence[Location] = (), dry_run: bool = False
) -> PruneReport:
    """`forget` names roots, folders or photos to take out of the store, reachable or not."""
    snapshot = Snapshot.open(store)
    named = np.zeros(snapshot.rows("files"), bool)
    try:
        for place in forget:
            named[_find_place(snapshot, place)] = True
    except NotFoundError:
        # This may be the rerun of a prune that was stopped after it had erased the path.
        if snapshot.manifest.revision and not dry_run:
            _finish(snapshot, runner)
        raise
    leaving = named | (snapshot.column("files", "state") == State.MISSING)
    files = np.flatnonzero(leaving & current_files(snapshot))
    images = _find_unused_images(snapshot, files)
    dirty = _find_dirty(snapshot, images, runner)
    size = sum(_count_bytes(snapshot, rewrite) for rewrite in dirty)
    keys = np.setdiff1d(snapshot.column("files", "key")[named], np.zeros(1, np.uint64))
    pins, days = sorted(snapshot.manifest.pins), snapshot.manifest.keep_days
    report = PruneReport(len(files), len(images), size, len(keys), pins, days, dry_run, snapshot.version)
    if dry_run:
        return report
    report.files = 0
    for start in range(0, len(files), FILES_A_COMMIT):
        edit = functools.partial(_forget_files, files[start : start + FILES_A_COMMIT])
        snapshot, count = commit(snapshot, "prune", edit)
        report.files += count
    snapshot, report.images = commit(snapshot, "prune", _drop_images)
    if len(keys):
        snapshot, _ = commit(snapshot, "prune", functools.partial(erase_photos, keys))
    report.version = _finish(snapshot, runner)
    return report


def _finish(snapshot: Snapshot, runner: Runner) -> int:
    """Remove the data that the prune's commits have given up. It needs no record of what that was."""
    snapshot = delete_traces(snapshot)
    erase_thumbnails(snapshot)
    return _blank_unused(update_lookups(snapshot.refresh()), runner)


def _find_place(snapshot: Snapshot, place: Location) -> np.ndarray:
    """Find the rows at or under a location, or under a root's name as results show it."""
    roots = snapshot.manifest.roots
    if not str(place).strip():
        raise UsageError("--forget is empty. Give a root's name, a folder or a photo.")
    meant = resolve(roots, place)
    by_location, by_name = (_find_rows(snapshot, one) for one in (meant.inside + meant.around, meant.named))
    if len(by_location) and len(by_name) and not np.array_equal(by_location, by_name):
        root = roots[meant.named[0][0]]
        raise UsageError(
            f"{place} is both the folder {absolute(place)} and a place in the root {root['name']} "
            f"({root['location']}). Give the full location of the one to forget."
        )
    if not len(by_location) and not len(by_name):
        known = ", ".join(f"{root['name']} ({root['location']})" for root in roots)
        raise NotFoundError(f"{place}: the store has no photo there. Its roots are: {known or 'none'}.")
    return by_location if len(by_location) else by_name


def _find_rows(snapshot: Snapshot, places: Sequence[Place]) -> np.ndarray:
    found = np.zeros(snapshot.rows("files"), bool)
    for root, folder in places:
        rows = np.flatnonzero(snapshot.column("files", "root") == root)
        if folder:
            paths = snapshot.read("files", "path", rows)
            rows = rows[np.array([f"{path}/".startswith(f"{folder}/") for path in paths], bool)]
        found[rows] = True
    return np.flatnonzero(found)


def _find_unused_images(snapshot: Snapshot, leaving: Sequence[int] | np.ndarray = ()) -> np.ndarray:
    """The images that have a layout but no photo. One whose photo has failed or waits still has a photo."""
    staying = current_files(snapshot)
    staying[np.asarray(leaving, np.int64)] = False
    images = np.flatnonzero(snapshot.image_states()[0] >= 0)
    return images[~np.isin(images, snapshot.column("files", "image")[staying])]


def _forget_files(files: np.ndarray, change: Change) -> int:
    # A photo that an ingest has met since has a newer row, and so stays. One that it found missing does not.
    base, keys = change.base, change.base.column("files", "key")
    leaving = np.isin(keys, keys[files]) & (base.column("files", "state") == State.MISSING)
    leaving[files] = True
    rows = base.records("files", np.flatnonzero(leaving & current_files(base)))
    for row in rows:
        gone = {"state": State.FORGOTTEN, "shows": False, "reason": "", "replaces": row["id"]}
        change.add_row("files", **row | gone)
    switch_images(change, rows, [], {})
    return len(rows)


def _drop_images(change: Change) -> int:
    images = _find_unused_images(change.base)
    for image in images.tolist():
        change.add_row("switches", image=image, layout=-1, shown=False, version=change.version)
    return len(images)


def _find_dirty(snapshot: Snapshot, dropping: np.ndarray, runner: Runner) -> list[Rewrite]:
    """Find the parts that still hold rows of layouts which no image has, once `dropping` have lost theirs."""
    current = np.delete(snapshot.image_states()[0], dropping)
    unused = np.ones(snapshot.rows("layouts"), bool)
    unused[current[current >= 0]] = False
    suspects = []
    for table in snapshot.manifest.tables:
        for part in () if table in LEDGER else snapshot.parts(table):
            layouts = layouts_within(snapshot, table, range(part.start, part.stop))
            if unused[layouts].any():
                suspects.append(Rewrite(table, part, layouts[unused[layouts]]))
    if not suspects:
        return []
    small = sum(rewrite.part.size for rewrite in suspects) < SMALL
    blank = runner.map(snapshot, functools.partial(_is_blank, snapshot.handle), suspects, small=small)
    return [rewrite for rewrite, clean in zip(suspects, blank, strict=True) if not clean]


def _is_blank(handle: Handle, rewrite: Rewrite) -> bool:
    return is_blank(handle.open(), *rewrite)


def _count_bytes(snapshot: Snapshot, rewrite: Rewrite) -> int:
    return rewrite.part.size * int(np.diff(find_spans(snapshot, *rewrite)).sum()) // rewrite.part.rows


def _write_blanked(snapshot: Snapshot, rewrite: Rewrite) -> list[Part]:
    return [write_patched(snapshot, *rewrite)]


def _blank_unused(snapshot: Snapshot, runner: Runner) -> int:
    overtaken = True
    while overtaken:  # by a compaction, whose merged part holds the same rows
        dirty = _find_dirty(snapshot, np.zeros(0, np.int64), runner)
        snapshot, done = rewrite_parts(snapshot, dirty, _write_blanked, runner, "prune")
        overtaken = len(done) < len(dirty)
    return snapshot.version
