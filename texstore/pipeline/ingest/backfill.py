"""Backfill: compute the feature sets that images lack, keeping their regions and labels."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from texstore.backends import Location
from texstore.descriptors.sets import FeatureSet
from texstore.models import load_model
from texstore.pipeline.cluster.fitness import Needs
from texstore.pipeline.index import update_index
from texstore.pipeline.ingest.guard import CRASHED, PHOTO_SECONDS
from texstore.pipeline.ingest.jobs import BackfillResult, Gap, StoredPhoto, cut_batches
from texstore.pipeline.ingest.recipe import computable_sets, drop_sets, register_sets, resolve_sets
from texstore.pipeline.ingest.reports import BackfillReport
from texstore.pipeline.runner import Batcher, Runner
from texstore.reports import Problem
from texstore.store.commit import Change, commit
from texstore.store.files import file_of_each_image
from texstore.store.schema import features_table
from texstore.store.snapshot import Handle, Snapshot
from texstore.store.status import count_lacking


class Backfill:
    """The steps of one run, which the backfill and ingest flows call in order."""

    def __init__(self, store: Location, runner: Runner, timeout: float = PHOTO_SECONDS) -> None:
        self.snapshot, self.runner, self.timeout = Snapshot.open(store), runner, timeout
        self.report = BackfillReport()

    def drop_sets(self, names: Sequence[str]) -> None:
        drop = self.report.dropped = list(dict.fromkeys(names))
        needed = load_model(self.snapshot).sets if self.snapshot.manifest.model else ()
        self.snapshot, _ = commit(
            self.snapshot, "drop feature sets", lambda change: drop_sets(change, drop, needed)
        )

    def add_sets(self, sets: Sequence[str | FeatureSet]) -> list[str]:
        """Add sets to the store. Name those of them, and of its installed ones, that lack rows."""
        wanted = self.sets = computable_sets(self.snapshot.manifest, resolve_sets(sets))
        snapshot, _ = commit(self.snapshot, "add feature sets", lambda change: register_sets(change, wanted))
        self.snapshot = snapshot
        return [
            one.name for one in wanted if snapshot.gaps(features_table(one.name), snapshot.next_row(one.grid))
        ]

    def fill(self) -> None:
        _fill(self.snapshot.refresh(), self.sets, self.runner, self.timeout, self.report)

    def index(self) -> None:
        snapshot = update_index(self.snapshot, self.runner)
        self.report.version, self.report.lacking = snapshot.version, count_lacking(snapshot)


def backfill_sets(store: Location, sets: Sequence[str | FeatureSet], runner: Runner) -> BackfillReport:
    """Fill the gaps in the store's features, as a repair must."""
    run = Backfill(store, runner)
    if run.add_sets(sets):
        run.fill()
    run.index()
    return run.report


def _fill(
    snapshot: Snapshot, sets: list[FeatureSet], runner: Runner, timeout: float, report: BackfillReport
) -> None:
    gaps = _find_gaps(snapshot, sets)
    if not gaps:
        return
    roots, handle = snapshot.manifest.roots, snapshot.handle
    samples = {roots[gap.photo.root]["location"]: gap.photo.path for gap in gaps if gap.photo}
    runner.cluster.start(Needs.of(handle, tuple(samples.items())), most=-(-len(gaps) // 4))

    def attach(results: list[BackfillResult], change: Change) -> None:
        register_sets(change, sets)  # refuses if another run has raised a set's version since
        for name, part in (entry for result in results for entry in result.parts):
            change.add_part(features_table(name), part, part.start)

    def record(results: list[BackfillResult]) -> None:
        nonlocal snapshot
        snapshot, _ = commit(snapshot, "backfill", functools.partial(attach, results))
        for result in results:
            report.images += result.images
            report.problems += [
                Problem(roots[photo.root]["name"], photo.path, "failed", reason)
                for photo, reason in result.failures
            ]

    work = functools.partial(_fill_on_worker, handle, sets, timeout)
    batches = cut_batches(gaps, runner.cluster.threads, len(gaps))
    done, total = 0, sum(gap.photo is not None for gap in gaps)
    with Batcher(record) as batcher:
        for result in runner.cluster.map(work, batches, on_crash=_crashed):
            done += result.images + len(result.failures)
            runner.progress("Backfilling", done, total)
            batcher.add(result)


def _fill_on_worker(
    handle: Handle, sets: list[FeatureSet], timeout: float, gaps: list[Gap]
) -> BackfillResult:
    from texstore.pipeline.ingest.extract import fill_gaps  # the driver never loads the decoders and kernels

    return fill_gaps(handle.open(), sets, timeout, gaps)


def _crashed(gaps: list[Gap]) -> BackfillResult:
    return BackfillResult(failures=[(gap.photo, CRASHED) for gap in gaps if gap.photo])


def _find_gaps(snapshot: Snapshot, sets: list[FeatureSet]) -> list[Gap]:
    everything = slice(0, snapshot.rows("layouts"))
    lacking = {}
    for one in sets:
        table = features_table(one.name)
        if snapshot.gaps(table, snapshot.next_row(one.grid)):
            starts, counts = (
                snapshot.first_rows(one.grid),
                snapshot.count_rows(everything, one.grid, training=True),
            )
            lacking[one.name] = (starts, counts, (counts > 0) & ~snapshot.covers(table, starts))
    if not lacking:
        return []
    layouts = np.flatnonzero(np.any([lacks for _, _, lacks in lacking.values()], axis=0))
    images = snapshot.read("layouts", "image", layouts)
    current, live = snapshot.layout_states(layouts)
    # A deleted photo may come back, so its gap stays open. A replaced layout's is closed with zeros.
    rows = snapshot.records("files", file_of_each_image(snapshot)[images[live]], StoredPhoto._fields)
    photos = dict(zip(layouts[live].tolist(), map(StoredPhoto.of, rows), strict=True))
    gaps = [
        Gap(
            layout,
            {
                name: (int(starts[layout]), int(counts[layout]))
                for name, (starts, counts, lacks) in lacking.items()
                if lacks[layout]
            },
            photos.get(layout),
        )
        for layout in layouts[live | ~current].tolist()
    ]
    return gaps if photos else []
