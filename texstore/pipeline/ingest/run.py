"""Ingest: scan, extract on the cluster wave by wave, and commit as the results come."""

from __future__ import annotations

import functools
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from texstore.backends import Location, open_storage
from texstore.descriptors.sets import DEFAULT_SETS, FeatureSet
from texstore.errors import NotReadyError, UsageError
from texstore.pipeline.cluster.fitness import Needs
from texstore.pipeline.compact import tidy
from texstore.pipeline.index import update_index
from texstore.pipeline.ingest.backfill import backfill_sets
from texstore.pipeline.ingest.guard import CRASHED, PHOTO_SECONDS
from texstore.pipeline.ingest.jobs import BatchResult, Job, Outcome, add_hints, cut_batches, cut_waves
from texstore.pipeline.ingest.recipe import (
    Recipe,
    choose_recipe,
    computable_sets,
    register_sets,
    resolve_sets,
)
from texstore.pipeline.ingest.record import Tally, record_batches, record_gone
from texstore.pipeline.ingest.reports import IngestReport
from texstore.pipeline.ingest.roots import add_roots, check_places, find_scopes
from texstore.pipeline.ingest.survey import Survey
from texstore.pipeline.runner import Batcher, Runner, pausing_collector, sparing_present_objects
from texstore.reports import Problem
from texstore.sources import Unreadable, open_source
from texstore.sources.base import run_watched
from texstore.sources.places import PhotoList
from texstore.store.commit import Change, commit
from texstore.store.files import file_key, find_files, keep_current
from texstore.store.manifest import Manifest, create_store
from texstore.store.schema import LEDGER, State
from texstore.store.snapshot import Snapshot
from texstore.store.status import count_lacking

log = logging.getLogger(__name__)

WAVE = 10_000  # photos for each worker thread
COPIES_A_COMMIT = 50_000


@dataclass(frozen=True, kw_only=True)
class IngestOptions:
    """How to take photos in. `size` and `segmenter` are the recipe; left out, they follow the store."""

    from_file: Location | None = None  # a list of more photos and folders, one a line
    masks: Location | None = None
    classes: Location | None = None
    annotations: Location | None = None
    folders: bool = False
    catalog: Location | None = None
    exclude: Sequence[str] = ()
    size: int | None = None
    segmenter: str | None = None
    sets: Sequence[str | FeatureSet] = ()
    retry_failed: bool = False
    timeout: float = PHOTO_SECONDS


def ingest_photos(
    photos: Location | Iterable[Location], store: Location, options: IngestOptions, runner: Runner
) -> IngestReport:
    places = [photos] if isinstance(photos, str | os.PathLike) else list(photos)
    if not places and options.from_file is None:
        raise UsageError("Name at least one folder or photo to ingest, or a list of them with --from-file.")
    started = time.perf_counter()
    run = _Ingest(store, options, runner)
    jobs = runner.stage("scan", lambda: run.scan(places), retry=True)
    if jobs:
        runner.stage("tidy", run.tidy, retry=True)
    # The cluster runs dry at a wave's end, so waves grow with it.
    for number, wave in enumerate(cut_waves(jobs, WAVE * runner.cluster.threads), 1):
        runner.stage(f"extract wave {number}", functools.partial(run.extract, wave), retry=True)
    if len(run.gone):
        runner.stage("record deleted photos", run.settle, retry=True)
    report = run.report
    report.problems += run.explain_emptied()
    if options.sets or jobs:  # a photo that comes back may have missed a backfill
        report.problems += backfill_sets(store, options.sets, runner, timeout=options.timeout).problems
    else:
        update_index(run.snapshot, runner)  # the last run may have been killed just before it
    newest = run.snapshot.refresh()
    report.version, report.lacking = newest.version, count_lacking(newest)
    report.seconds = round(time.perf_counter() - started, 2)
    return report


class _Ingest:
    def __init__(self, store: Location, options: IngestOptions, runner: Runner) -> None:
        self.storage = open_storage(store)
        self.options, self.runner = options, runner
        self.done = 0
        # Standard input can be read only once, and the scan may be tried again.
        self.list = PhotoList() if options.from_file is None else PhotoList.read(options.from_file)

    def scan(self, photos: Sequence[Location]) -> list[Job]:
        """Find the work. Only if that succeeds is a store made, or its roots and sets brought up to date."""
        options, url = self.options, self.storage.url
        try:
            snapshot = Snapshot.open(url)
        except NotReadyError:
            snapshot = Snapshot(self.storage, Manifest("", {}))
        asked = {"size": options.size, "segmenter": options.segmenter}
        recipe = choose_recipe(url, snapshot.manifest.recipe or None, **asked)
        given = resolve_sets([*DEFAULT_SETS, *resolve_sets(options.sets)])
        with pausing_collector():
            catalog, survey = run_watched(functools.partial(self._survey, snapshot, photos), options.timeout)
        if not snapshot.version:
            create_store(self.storage, asdict(recipe))
            snapshot = Snapshot.open(url)
        self.recipe = choose_recipe(url, snapshot.manifest.recipe, **asdict(recipe))

        def prepare(change: Change) -> None:
            for index, location in survey.moved_roots.items():
                change.manifest.roots[index]["location"] = location
            add_roots(change.manifest.roots, survey.new_roots)
            self.sets = computable_sets(change.manifest, given)
            register_sets(change, self.sets)
            change.manifest.catalog = catalog or change.manifest.catalog

        self.snapshot, _ = commit(snapshot, "prepare ingest", prepare)
        copies = sorted(survey.copied)
        for start in range(0, len(copies), COPIES_A_COMMIT):
            some = {row: survey.copied[row] for row in copies[start : start + COPIES_A_COMMIT]}
            self.snapshot, _ = commit(self.snapshot, "ingest", functools.partial(_record_copies, some))
        self._take_over(survey)
        return survey.jobs

    def _survey(self, snapshot: Snapshot, photos: Sequence[Location]) -> tuple[dict[str, Any] | None, Survey]:
        """Do all that waits for the photos' drives, and change nothing. Give the catalog too."""
        options = self.options
        catalog, annotations = _open_annotations(options)
        progress = lambda count: self.runner.progress("Scanning", count, None)  # noqa: E731
        survey = Survey(snapshot, annotations, _listed(options.exclude), options.retry_failed, progress)
        listed, faults = self.list.find_places()
        folder, name = open_source(self.list.name).split()
        survey.unreadable += [(folder, Unreadable(name, fault)) for fault in faults]
        survey.run(find_scopes(check_places(photos), listed, snapshot.manifest.roots))
        return catalog, survey

    def _take_over(self, survey: Survey) -> None:
        self.total = len(survey.jobs)
        self.moved_roots = frozenset(survey.moved_roots.values())
        self.unseen, self.gone = np.unique(np.array(survey.unseen, np.int64)), np.array(survey.gone, np.int64)
        samples = {job.root: job.found.path for job in survey.jobs}
        samples |= dict(job.annotation.file for job in survey.jobs if job.annotation and job.annotation.file)
        self.needs = Needs.of(self.snapshot.handle, tuple(samples.items()))
        roots = self.snapshot.manifest.roots
        self.names = {root["location"]: root["name"] for root in roots}
        self.emptied = survey.emptied
        report = self.report = IngestReport(failed=len(survey.still_failed))
        for name, count in survey.counts.items():
            setattr(report, name, count)
        report.unsupported = dict(survey.unsupported.most_common())
        for row in self.snapshot.records("files", survey.still_failed, ("root", "path", "reason")):
            report.problems.append(Problem(roots[row["root"]]["name"], row["path"], "failed", row["reason"]))
        for root, entry in survey.unreadable:
            report.problems.append(
                Problem(self.names.get(root, root), entry.path, "unreadable", entry.reason)
            )
        if survey.annotations is not None:
            report.annotated = survey.annotated
        log.info("Found %d photos, of which %d are to be read.", survey.photos, self.total)

    def _start_cluster(self) -> None:
        self.runner.progress("Ingesting", self.done, self.total)
        self.runner.cluster.start(
            self.needs, most=-(-self.total // 4), preload=["texstore.pipeline.ingest.extract"]
        )

    def tidy(self) -> None:
        """Merge the small parts of earlier runs."""
        self._start_cluster()
        self.snapshot = tidy(self.snapshot, self.runner)

    def extract(self, wave: list[Job]) -> None:
        """Extract a wave. What is committed is taken off it, so that a retry does only the rest."""
        self._start_cluster()
        cluster = self.runner.cluster
        work = functools.partial(
            _extract_on_worker, self.storage.url, self.recipe, self.sets, self.options.timeout
        )
        batches = cut_batches(add_hints(self.snapshot, wave), cluster.threads, self.total)
        arrived = self.done

        def record(results: list[BatchResult]) -> None:
            def edit(change: Change) -> Tally:
                register_sets(change, self.sets)  # refuses if another run has raised a set's version since
                return record_batches(
                    change, results=results, unseen=self.unseen, moved_roots=self.moved_roots
                )

            self.snapshot, tally = commit(self.snapshot, "ingest", edit)
            count = sum(len(result.outcomes) for result in results)
            del wave[:count]
            self.done += count
            self.report.add(tally, self.names)
            log.info("Committed version %d: %d of %d photos.", self.snapshot.version, self.done, self.total)
            self.snapshot = tidy(self.snapshot, Runner(), LEDGER)

        with sparing_present_objects(), Batcher(record) as batcher:
            for result in cluster.map(work, batches, on_crash=_crashed):
                arrived += len(result.outcomes)
                self.runner.progress("Ingesting", arrived, self.total)
                batcher.add(result)
        # Searches during a long run then have little to compare exactly.
        if self.total > WAVE * cluster.threads:
            self.snapshot = update_index(self.snapshot, self.runner)

    def settle(self) -> None:
        self.snapshot, self.report.missing = commit(
            self.snapshot, "ingest", lambda change: record_gone(change, self.gone)
        )

    def explain_emptied(self) -> Iterator[Problem]:
        """Report the folders that show no photos any more, unless all of theirs have turned up elsewhere."""
        for (root, folder), rows in self.emptied.items():
            if count := len(keep_current(self.snapshot, np.array(rows))):
                reason = (
                    f"it shows no photos, but the store has {count:,} from this folder, and keeps them. "
                    "Is its drive mounted? If they are gone for good, run `texstore prune --forget` on it."
                )
                yield Problem(self.names.get(root, root), folder, "unreadable", reason)


def _record_copies(copies: Mapping[int, Job], change: Change) -> None:
    """Give each file the content of a row: in that row's place if it has its root, and else beside it."""
    base = change.base
    roots = {root["location"]: index for index, root in enumerate(base.manifest.roots)}
    present = find_files(base, [(roots[job.root], job.found.path) for job in copies.values()])
    for row in base.records("files", keep_current(base, np.array(list(copies)))):
        job = copies[row["id"]]
        root, path = roots[job.root], job.found.path
        if (replaces := present.get((root, path), -1)) in (-1, row["id"]):
            place = {"root": root, "key": file_key(root, path), "replaces": replaces}
            change.add_row("files", **row | job.found._asdict() | place)


def _extract_on_worker(
    url: str, recipe: Recipe, sets: list[FeatureSet], timeout: float, jobs: list[Job]
) -> BatchResult:
    from texstore.pipeline.ingest.extract import (
        extract_batch,
    )  # the driver never loads the decoders and kernels

    return extract_batch(jobs, url, recipe, sets, timeout)


def _crashed(jobs: list[Job]) -> BatchResult:
    return BatchResult([Outcome(job.root, job.found, job.stamp, State.FAILED, CRASHED) for job in jobs])


def _listed(patterns: Sequence[str]) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _open_annotations(options: IngestOptions) -> tuple[dict[str, Any] | None, Any]:
    from texstore.catalogs import load_catalog

    catalog = None if options.catalog is None else load_catalog(options.catalog)
    annotations = None
    if options.masks or options.classes or options.annotations or options.folders:
        from texstore.annotations.source import open_annotations

        annotations = open_annotations(
            masks=options.masks,
            classes=options.classes,
            annotations=options.annotations,
            folders=options.folders,
            catalog=catalog,
            exclude=_listed(options.exclude),
        )
    return None if catalog is None else catalog.to_dict(), annotations
