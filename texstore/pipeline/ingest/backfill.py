"""Backfill: compute the feature sets that images lack, keeping their regions and labels."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from texstore.backends import Location
from texstore.descriptors.sets import DEFAULT_SETS, REQUIRED_SETS, FeatureSet, fetch_sets
from texstore.descriptors.tiles import find_margin
from texstore.models import load_model
from texstore.photos.planes import LARGE_PIXELS, cut_bands
from texstore.pipeline.cluster.fitness import Needs
from texstore.pipeline.index import update_index
from texstore.pipeline.ingest.guard import CRASHED, PHOTO_SECONDS
from texstore.pipeline.ingest.jobs import BackfillResult, Gap, StoredPhoto, cut_batches, split_heavy
from texstore.pipeline.ingest.recipe import computable_sets, drop_sets, register_sets, resolve_sets
from texstore.pipeline.ingest.reports import BackfillReport
from texstore.pipeline.runner import Batcher, Runner
from texstore.reports import Problem
from texstore.store.commit import Change, commit
from texstore.store.files import file_of_each_image
from texstore.store.schema import features_table
from texstore.store.snapshot import Handle, Snapshot
from texstore.store.status import count_lacking

BATCH_PIXELS = 2**26
_WORKER_MODULE = "texstore.pipeline.ingest.extract"


class Backfill:
    """The steps of one run, which the backfill and ingest flows call in order."""

    def __init__(self, store: Location, runner: Runner, timeout: float = PHOTO_SECONDS) -> None:
        self.snapshot, self.runner, self.timeout = Snapshot.open(store), runner, timeout
        self.report = BackfillReport()
        # The bands of a large image count as one image, and as one problem.
        self._filled: set[int] = set()
        self._failed: dict[StoredPhoto, Problem] = {}

    def drop_sets(self, names: Sequence[str]) -> None:
        drop = self.report.dropped = list(dict.fromkeys(names))
        needed = load_model(self.snapshot).sets if self.snapshot.manifest.model else ()
        self.snapshot, _ = commit(
            self.snapshot, "drop feature sets", lambda change: drop_sets(change, drop, needed)
        )

    def add_sets(self, sets: Sequence[str | FeatureSet], *, upgrade: bool = True) -> list[str]:
        """Add sets to the store. Name those of them, and of its installed ones, that lack rows.

        Without `upgrade`, an older archive is not read again for a default set that nobody has asked for.
        """
        fetch_sets(given := resolve_sets(sets))
        spared = set() if upgrade else set(DEFAULT_SETS) - set(REQUIRED_SETS) - {one.name for one in given}
        wanted = [one for one in computable_sets(self.snapshot.manifest, given) if one.name not in spared]
        snapshot, _ = commit(self.snapshot, "add feature sets", lambda change: register_sets(change, wanted))
        self.snapshot, self.sets = snapshot, wanted
        return [
            one.name for one in wanted if snapshot.gaps(features_table(one.name), snapshot.next_row(one.grid))
        ]

    def fill(self) -> None:
        """Compute the missing rows on the cluster, and commit them as they come."""
        snapshot, cluster = self.snapshot.refresh(), self.runner.cluster
        sets = [one for one in self.sets if one.name in snapshot.manifest.sets]
        if not (gaps := _find_gaps(snapshot, sets)):
            return
        self.snapshot, roots, handle = snapshot, snapshot.manifest.roots, snapshot.handle
        samples = {roots[gap.photo.root]["location"]: gap.photo.path for gap in gaps if gap.photo}
        pixels = snapshot.count_rows([gap.layout for gap in gaps], 1) / BATCH_PIXELS
        weights = {gap.layout: weight for gap, weight in zip(gaps, pixels.tolist(), strict=True)}
        most = len(gaps) if pixels.max() > 1 / 16 else -(-len(gaps) // 4)
        cluster.start(Needs.of(handle, tuple(samples.items())), most=most, preload=[_WORKER_MODULE])
        work = functools.partial(_fill_on_worker, handle, sets, self.timeout)
        batches = cut_batches(gaps, cluster.threads, len(gaps))
        batches = split_heavy(batches, lambda gap: 1 if gap.band else weights[gap.layout])
        done, total = 0, sum(gap.photo is not None for gap in gaps)
        with Batcher(self._record) as batcher:
            for result in cluster.map(work, batches, on_crash=_crashed):
                done += len(result.layouts) + len(result.failures)
                self.runner.progress("Backfilling", done, total)
                batcher.add(result)

    def _record(self, results: list[BackfillResult]) -> None:
        def attach(change: Change) -> None:
            # Another run may have dropped a set since. If one has raised a set's version, this refuses.
            register_sets(change, [one for one in self.sets if one.name in change.manifest.sets])
            for name, part in (entry for result in results for entry in result.parts):
                if name in change.manifest.sets:
                    change.add_part(features_table(name), part, part.start)

        self.snapshot, _ = commit(self.snapshot, "backfill", attach)
        for result in results:
            self._filled.update(result.layouts)
            for photo, reason in result.failures:
                root = self.snapshot.manifest.roots[photo.root]["name"]
                self._failed.setdefault(photo, Problem(root, photo.path, "failed", reason))
        self.report.images, self.report.problems = len(self._filled), list(self._failed.values())

    def index(self) -> None:
        snapshot = update_index(self.snapshot, self.runner)
        self.report.version, self.report.lacking = snapshot.version, count_lacking(snapshot)


def backfill_sets(store: Location, sets: Sequence[str | FeatureSet], runner: Runner) -> BackfillReport:
    """Fill the gaps in the store's features, as a repair must."""
    run = Backfill(store, runner)
    if run.add_sets(sets, upgrade=False):
        run.fill()
    run.index()
    return run.report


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
            starts = snapshot.first_rows(one.grid)
            counts = snapshot.count_rows(everything, one.grid, training=True)
            lacking[one.name] = (starts, counts, ~snapshot.have_rows(table, np.arange(len(starts)), one.grid))
    if not lacking:
        return []
    layouts = np.flatnonzero(np.any([lacks for _, _, lacks in lacking.values()], axis=0))
    images = snapshot.read("layouts", "image", layouts)
    current, live = snapshot.layout_states(layouts)
    # A deleted photo may come back, so its gap stays open. A replaced layout's is closed with zeros.
    rows = snapshot.records("files", file_of_each_image(snapshot)[images[live]], StoredPhoto._fields)
    photos = dict(zip(layouts[live].tolist(), map(StoredPhoto.of, rows), strict=True))
    areas = snapshot.count_rows(everything, 1)
    gaps: list[Gap] = []
    for layout in layouts[live | ~current].tolist():
        spans = {
            name: (int(starts[layout]), int(counts[layout]))
            for name, (starts, counts, lacks) in lacking.items()
            if lacks[layout]
        }
        gap = Gap(layout, spans, photos.get(layout))
        if areas[layout] > LARGE_PIXELS and (
            not gap.photo or snapshot.read("maps", "reduction", [layout])[0]
        ):
            gaps += _cut_large_gap(snapshot, gap._replace(is_reduced=True), sets)
        else:
            gaps.append(gap)
    return gaps if photos else []


def _cut_large_gap(snapshot: Snapshot, gap: Gap, sets: list[FeatureSet]) -> Iterator[Gap]:
    """Give one gap for the sets that the reduction serves, and one for each band that lacks rows."""
    tiled = [one for one in sets if one.grid > 0 and one.name in gap.rows]
    if others := {one.name: gap.rows[one.name] for one in sets if one.grid <= 0 and one.name in gap.rows}:
        yield gap._replace(rows=others)
    shape, margin = snapshot.working_shape(gap.layout), find_margin(tiled)
    holes = {one.name: snapshot.gaps(features_table(one.name), sum(gap.rows[one.name])) for one in tiled}
    for band in cut_bands(shape, margin, margin=margin):
        runs = {}
        for one in tiled:
            low, high = (gap.rows[one.name][0] + y // one.grid * (shape[1] // one.grid) for y in band)
            overlaps = ((max(start, low), min(stop, high)) for start, stop in holes[one.name])
            runs[one.name] = [(start, stop - start) for start, stop in overlaps if start < stop]
        # A band has several runs of one set only if an earlier run had cut other bands.
        for at in range(max(map(len, runs.values()), default=0)):
            yield gap._replace(rows={name: own[at] for name, own in runs.items() if at < len(own)}, band=band)
