"""Ingest: scan, extract on the cluster wave by wave, and commit as the results come."""

import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from texstore.backends import Location, open_storage
from texstore.catalogs import load_catalog
from texstore.descriptors.sets import DEFAULT_SETS, FeatureSet, fetch_sets
from texstore.errors import NotReadyError, UsageError
from texstore.photos.planes import FULL, Selection
from texstore.pipeline.cluster.fitness import Needs
from texstore.pipeline.compact import TIDY_BUDGET, tidy
from texstore.pipeline.index import update_index
from texstore.pipeline.ingest.guard import CRASHED
from texstore.pipeline.ingest.jobs import (
    BatchResult,
    Job,
    Outcome,
    add_hints,
    cut_batches,
    cut_waves,
    hint_batches,
    split_heavy,
)
from texstore.pipeline.ingest.large import LEAST_BYTES, LargeImages
from texstore.pipeline.ingest.recipe import (
    Recipe,
    choose_recipe,
    computable_sets,
    register_sets,
    resolve_sets,
)
from texstore.pipeline.ingest.record import Tally, record_batches, record_gone
from texstore.pipeline.ingest.reports import BackfillReport, IngestReport
from texstore.pipeline.ingest.roots import add_roots, check_places, find_scopes
from texstore.pipeline.ingest.survey import Survey
from texstore.pipeline.runner import Batcher, Runner
from texstore.reports import Problem
from texstore.sources import Unreadable, open_source
from texstore.sources.base import run_watched
from texstore.sources.places import PhotoList
from texstore.store.commit import Change, commit
from texstore.store.files import find_files, keep_current
from texstore.store.manifest import Manifest, create_store
from texstore.store.schema import LEDGER, State, file_key
from texstore.store.snapshot import Snapshot
from texstore.store.tables import cut_ids

log = logging.getLogger(__name__)


WAVE = 10_000  # photos for each worker thread
LARGEST_WAVE = 2**18  # the driver holds a wave's jobs
FULL_BATCH_BYTES = 2**24  # of the files in a batch, at full size
ROWS_A_COMMIT = 25_000  # of photos that were copied or deleted


class Ingestion:
    """The steps of one run, which the ingest flow calls in order."""

    def __init__(
        self,
        store: Location,
        runner: Runner,
        photos: Sequence[Location],
        from_file: Location | None,
        sets: Sequence[str | FeatureSet],
        timeout: float,
    ) -> None:
        if not photos and from_file is None:
            raise UsageError(
                "Name at least one folder or photo to ingest, or a list of them with --from-file."
            )
        if not timeout > 0:
            raise UsageError(f"timeout is {timeout}; it must be more than 0 seconds.")
        self.started = time.perf_counter()
        self.storage = open_storage(store)
        self.runner, self.photos, self.asked_sets, self.timeout = runner, photos, sets, timeout
        self.done = 0
        self.wave: list[Job] = []
        # Standard input can be read only once, and the scan may be tried again.
        self.list = PhotoList() if from_file is None else PhotoList.read(from_file)

    def scan(
        self,
        asked: dict[str, Any],
        labels: dict[str, Any],
        catalog_name: Location | None,
        exclude: list[str],
        retry_failed: bool,
    ) -> None:
        """Find the work. Only if that succeeds is a store made, or its roots and sets brought up to date.

        `asked` has the recipe's options, and `labels` those of `open_annotations`.
        """
        url = self.storage.url
        try:
            snapshot = Snapshot.open(url)
        except NotReadyError:
            snapshot = Snapshot(self.storage, Manifest("", {}))
        if labels["folders"] and not snapshot.version and asked["size"] is None:
            # A texture that is reduced is another texture, and samples are smaller than what they will map.
            asked = asked | {"size": FULL}
        recipe = choose_recipe(url, snapshot.manifest.recipe or None, **asked)
        given = resolve_sets([*DEFAULT_SETS, *resolve_sets(self.asked_sets)])
        look = functools.partial(self._survey, snapshot, labels, catalog_name, exclude, retry_failed)
        catalog, survey = run_watched(look, self.timeout)
        fetch_sets(given)
        if not snapshot.version:
            create_store(self.storage, recipe.to_dict())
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
        for root, copies in survey.copied:
            order = np.argsort(copies["row"])  # of identical photos, the oldest stays so
            for some in cut_ids(range(len(order)), ROWS_A_COMMIT):
                self._commit(functools.partial(_record_copies, root, copies[order[some]]))
        self._take_over(survey)

    def _commit[T](self, edit: Callable[[Change], T]) -> T:
        """Add rows to the ledger, and keep that quick to search."""
        self.snapshot, result = commit(self.snapshot, "ingest", edit)
        self.snapshot = tidy(self.snapshot, Runner(), LEDGER)
        return result

    def _survey(
        self,
        snapshot: Snapshot,
        labels: dict[str, Any],
        catalog_name: Location | None,
        exclude: list[str],
        retry_failed: bool,
    ) -> tuple[dict[str, Any] | None, Survey]:
        """Do all that waits for the photos' drives, and change nothing. Give the catalog too."""
        catalog = None if catalog_name is None else load_catalog(catalog_name)
        annotations = None
        if any(labels.values()):
            from texstore.annotations.source import open_annotations  # it loads the decoders

            annotations = open_annotations(**labels, catalog=catalog, exclude=exclude)
        survey = Survey(snapshot, annotations, exclude, retry_failed, self.runner.progress)
        listed, faults = self.list.find_places()
        folder, name = open_source(self.list.name).split()
        survey.unreadable += [(folder, Unreadable(name, fault)) for fault in faults]
        survey.run(find_scopes(check_places(self.photos), listed, snapshot.manifest.roots))
        return None if catalog is None else catalog.to_dict(), survey

    def _take_over(self, survey: Survey) -> None:
        self.jobs, self.total = survey.jobs, len(survey.jobs)
        self.moved_roots = frozenset(survey.moved_roots.values())
        self.unseen, self.gone = np.flatnonzero(survey.unseen), np.frombuffer(survey.gone, np.int64)
        self.needs, self.largest = (
            Needs.of(self.snapshot.handle, tuple(survey.samples.items())),
            survey.largest,
        )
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
        is_heavy = self.recipe.size == FULL and self.largest >= LEAST_BYTES
        most = None if is_heavy else -(-self.total // 4)
        self.runner.cluster.start(self.needs, most=most, preload=["texstore.pipeline.ingest.extract"])

    def tidy(self) -> None:
        """Merge the small parts of earlier runs."""
        self._start_cluster()
        self.snapshot = tidy(self.snapshot, self.runner)

    def plan_waves(self) -> Iterator[int]:
        """Draw one wave after another for `extract`, and count its photos."""
        # The cluster runs dry at a wave's end, so waves grow with it, and with the run.
        size = min(max(WAVE * self.runner.cluster.threads, self.total // 100), LARGEST_WAVE)
        for wave in cut_waves(self.jobs, size):
            self.wave = wave
            yield len(wave)

    def extract(self) -> None:
        """Extract the wave. What is committed is taken off it, so that a retry does only the rest."""
        self._start_cluster()
        wave, arrived, size = self.wave, self.done, self.snapshot.manifest.size

        def record(results: list[BatchResult]) -> None:
            def edit(change: Change) -> Tally:
                # This refuses if another run has raised a set's version since.
                register_sets(change, [one for one in self.sets if one.name in change.manifest.sets])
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

        with Batcher(record) as batcher:
            for result in self._compute(wave):
                arrived += len(result.outcomes)
                self.runner.progress("Ingesting", arrived, self.total)
                batcher.add(result)
        if self.total > WAVE:  # a long run leaves no small parts for later ones to merge
            budget = TIDY_BUDGET + self.snapshot.manifest.size - size
            self.snapshot = tidy(self.snapshot, self.runner, self.snapshot.manifest.tables, budget)
        # Searches during a long run then have little to compare exactly.
        if self.total > min(WAVE * self.runner.cluster.threads, LARGEST_WAVE):
            self.snapshot = update_index(self.snapshot, self.runner)

    def _compute(self, wave: list[Job]) -> Iterator[BatchResult]:
        """Give the results in the order of the wave, after moving any large TIFFs to its end."""
        cluster = self.runner.cluster
        work = functools.partial(_extract_on_worker, self.storage.url, self.recipe, self.sets, self.timeout)
        extract = functools.partial(cluster.map, work, on_crash=_crashed)
        if self.recipe.size != FULL:
            return extract(hint_batches(self.snapshot, cut_batches(list(wave), cluster.threads, self.total)))
        large = LargeImages(cluster, Selection.of(self.recipe.to_dict()), self.timeout)
        marks = large.find(wave)
        wave[:] = [wave[at] for at in np.argsort(marks, kind="stable")]
        ordinary = marks.count(False)
        batches = hint_batches(self.snapshot, cut_batches(wave[:ordinary], cluster.threads, self.total))
        batches = split_heavy(batches, lambda job: job.found.size / FULL_BATCH_BYTES)
        return itertools.chain(
            extract(batches), large.extract(add_hints(self.snapshot, wave[ordinary:]), extract)
        )

    def record_deleted(self) -> None:
        for some in cut_ids(range(len(self.gone)), ROWS_A_COMMIT):
            self.report.missing += self._commit(functools.partial(record_gone, gone=self.gone[some]))

    def finish(self, filled: BackfillReport, sets: list[str]) -> IngestReport:
        """Complete the report with that of the backfill, which was for these sets."""
        report = self.report
        report.backfilled, report.backfilled_sets = filled.images, sets if filled.images else []
        report.problems += [*self._explain_emptied(), *filled.problems]
        report.version, report.lacking = filled.version, filled.lacking
        report.seconds = round(time.perf_counter() - self.started, 2)
        return report

    def _explain_emptied(self) -> Iterator[Problem]:
        """Report the folders that show no photos any more, unless all of theirs have turned up elsewhere."""
        for (root, folder), rows in self.emptied.items():
            if count := len(keep_current(self.snapshot, np.array(rows))):
                reason = (
                    f"it shows no photos, but the store has {count:,} from this folder, and keeps them. "
                    "Is its drive mounted? If they are gone for good, run `texstore prune --forget` on it."
                )
                yield Problem(self.names.get(root, root), folder, "unreadable", reason)


def _record_copies(location: str, copies: np.ndarray, change: Change) -> None:
    """Give each file the content of its row: in that row's place if it has its root, and else beside it."""
    base = change.base
    root = {root["location"]: index for index, root in enumerate(base.manifest.roots)}[location]
    copies = copies[np.isin(copies["row"], keep_current(base, copies["row"]))]
    rows = base.records("files", copies["row"])
    present = find_files(base, [(root, row["path"]) for row in rows])
    for row, (_, ctime, inode) in zip(rows, copies.tolist(), strict=True):
        if (replaces := present.get((root, row["path"]), -1)) in (-1, row["id"]):
            place = {"root": root, "key": file_key(root, row["path"]), "replaces": replaces}
            change.add_row("files", **row | place | {"ctime": ctime, "inode": inode})


def _extract_on_worker(
    url: str, recipe: Recipe, sets: list[FeatureSet], timeout: float, jobs: list[Job]
) -> BatchResult:
    # The driver never loads the decoders and kernels.
    from texstore.pipeline.ingest.extract import extract_batch

    return extract_batch(jobs, url, recipe, sets, timeout)


def _crashed(jobs: list[Job]) -> BatchResult:
    return BatchResult([Outcome(job.root, job.found, job.stamp, State.FAILED, CRASHED) for job in jobs])
