"""Classify: score the regions that a model has not seen, and then let readers have its predictions."""

import functools
import itertools
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texstore.backends import Location
from texstore.concepts.texture_map import TextureMap
from texstore.errors import DamagedError, TexstoreError, UsageError
from texstore.models import (
    OFF_SCALE,
    SMALL_JOB,
    cut_layouts,
    find_off_scale,
    gather_regions,
    have_features,
    list_model,
    load_stored_model,
    score_regions,
    suggest_better_model,
    write_model,
)
from texstore.pipeline.compact import tidy
from texstore.pipeline.index import update_index
from texstore.pipeline.patches import MapJob, Mapped, fetch_model, plan_maps, write_maps
from texstore.pipeline.runner import Batcher, Runner
from texstore.reports import LISTED, count_of
from texstore.store.commit import Change, commit
from texstore.store.manifest import Part
from texstore.store.parts import write_part
from texstore.store.schema import patch_predictions_table, predictions_table
from texstore.store.snapshot import Handle, Snapshot
from texstore.store.status import name_starter
from texstore.texture_maps import have_maps, read_maps

FEW_PATCHES = 2**16  # fewer are scored sooner than a cluster starts


def check_confidence(value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise UsageError(f"min_confidence is {value}; it must be from 0 to 1.")


@dataclass
class ClassifyReport:
    classified: int = 0  # regions in the results that this run scored
    waiting: int = 0  # regions in the results that lack the model's features
    patches: int = 0  # that this run scored, with a model of patches
    rescaled: int = 0  # images that it described anew, at the scale that it learned from
    unread: list[str] = field(default_factory=list)  # why it could not read others, which wait
    off_scale: int = 0  # images that a model of regions left unknown, as it learned at another scale
    model: str = ""
    origin: str = ""  # trained, file or starter
    starter: str | None = None  # which starter it is, in words
    concepts: list[str] = field(default_factory=list)
    min_confidence: float = 0.0
    hint: str | None = None  # how the store could get better tags
    version: int = 0
    seconds: float = 0.0

    def summary(self) -> list[str]:
        model = self.starter or f"model {self.model}"
        patches = f"{self.patches:,} patches and " if self.patches else ""
        lines = [
            f"Classified {patches}{count_of(self.classified, 'region')} with {model} in {self.seconds:.1f} s."
            if self.classified or self.patches
            else f"Nothing is new to {model}.",
            f"A region with a confidence under {self.min_confidence:g} reads as unknown.",
        ]
        if self.rescaled:
            lines.append(f"Read again at the model's scale: {count_of(self.rescaled, 'photo')}.")
        if self.unread:
            lines.append(
                f"Not classified, as the model needs another scale: {count_of(len(self.unread), 'photo')}."
            )
            lines += [f"  {why}" for why in self.unread[:LISTED]]
        if self.off_scale:
            lines.append(f"Left unknown: {count_of(self.off_scale, 'image')}, as {OFF_SCALE}")
        if self.waiting:
            lines.append(
                f"Still without features: {count_of(self.waiting, 'region')}. Run `texstore backfill`."
            )
        return [*lines, self.hint] if self.hint else lines


class _Scored(NamedTuple):
    part: Part
    live: int


def classify_regions(store: Location, runner: Runner) -> None:
    """Fill the gaps in the predictions of the store's model, as a repair must."""
    run = Classification(store, runner)
    run.choose_model()
    run.classify()
    run.tidy()


class Classification:
    """The steps of one run, which the classify flow calls in order."""

    def __init__(self, store: Location, runner: Runner) -> None:
        self.store, self.runner = store, runner
        self.started = time.perf_counter()
        self.wrote = False
        self.unread: dict[int, str] = {}  # why a layout's photo could not be read at the model's scale

    @property
    def has_changed_store(self) -> bool:
        return self.wrote or self.snapshot.manifest.predicted_by != self.former

    def choose_model(self, file: Location | None = None, min_confidence: float | None = None) -> None:
        """Put the model in the store, where the workers and later readers find it."""
        check_confidence(min_confidence)
        snapshot, model = fetch_model(Snapshot.open(self.store), file, self.runner)
        self.model = model
        role, origin = f"model/{model.id}", "starter" if file is None else "file"
        key = functools.cache(lambda: write_model(snapshot, model))

        def edit(change: Change) -> None:
            manifest = change.manifest
            if role not in manifest.objects:
                list_model(change, model, key(), origin)
            # Later runs go on with a file's model, unless the store has trained one of its own.
            if origin == "file" and manifest.models.get(manifest.model or "", {}).get("origin") != "trained":
                manifest.model = model.id
            if min_confidence is not None:
                manifest.min_confidence = float(min_confidence)
            manifest.predicted_by = manifest.predicted_by or model.id

        self.snapshot, _ = commit(snapshot, "choose model", edit)
        self.table, self.former = predictions_table(model.id), self.snapshot.manifest.predicted_by
        origin = self.snapshot.manifest.models[model.id]["origin"]
        self.report = ClassifyReport(model=model.id, origin=origin, concepts=list(model.concepts))
        self.report.starter = name_starter(self.snapshot.manifest, model.id)

    def classify(self) -> None:
        self.snapshot = self.snapshot.refresh()
        stop = self.snapshot.rows("layouts")  # or a long ingest would keep this run going
        if self.model.grid:
            self._map_patches(stop)
        tried = np.zeros(0, np.int64)
        # Where another writer's batch overlaps one of ours, ours is dropped whole; so look again.
        while len(layouts := self._find_work(stop)):
            if np.array_equal(layouts, tried):
                raise self._stuck(self.table)
            self._score(tried := layouts)
        self.snapshot, _ = commit(self.snapshot, "switch predictions", self._switch)

    def _stuck(self, table: str) -> DamagedError:
        return DamagedError(
            self.snapshot.storage.url, f"{table} has a gap that cannot be filled. Run `texstore verify`."
        )

    def _map_patches(self, stop: int) -> None:
        """Store the patches' predictions, which the regions' are then pooled from."""
        table, grid = patch_predictions_table(self.model.id), self.model.grid
        tried: list[MapJob] = []

        def record(results: list[Mapped]) -> None:
            def attach(change: Change) -> int:
                self._check_listed(change)
                parts = [part for result in results for part in result.parts]
                return sum(part.rows for part in parts if change.add_part(table, part, part.start))

            self.snapshot, count = commit(self.snapshot, "classify", attach)
            self.report.patches += count
            self.report.rescaled += sum(result.rescaled for result in results)
            self.unread |= {layout: why for result in results for layout, why in result.unread.items()}
            self.wrote |= count > 0

        while jobs := list(plan_maps(self.snapshot, self.model, stop, self.unread)):
            if jobs == tried:
                raise self._stuck(table)
            tried, snapshot = jobs, self.snapshot
            layouts = np.unique(np.concatenate([job.layouts for job in jobs]))
            total = int(snapshot.count_rows(layouts, grid).sum())
            work = functools.partial(write_maps, snapshot.handle, self.model.id)
            with Batcher(record) as batcher:
                results = self.runner.map(
                    snapshot, work, jobs, small=total < FEW_PATCHES and len(layouts) < 1000
                )
                for done, mapped in enumerate(results, 1):
                    self.runner.progress("Classifying patches", total * done // len(jobs), total)
                    batcher.add(mapped)
        live = self.snapshot.layout_states(np.array(list(self.unread), np.int64))[1]
        self.report.unread = list(itertools.compress(self.unread.values(), live))

    def _find_work(self, stop: int) -> np.ndarray:
        snapshot = self.snapshot
        layouts = _find_unscored(snapshot, self.table)
        layouts = layouts[layouts < stop]
        if self.model.grid:
            lacking = layouts[~have_maps(snapshot, self.model.id, layouts)]
        else:
            lacking = layouts[~have_features(snapshot, layouts, self.model.sets)]
        current, live = snapshot.layout_states(lacking)
        live &= ~np.isin(lacking, list(self.unread))
        self.report.waiting = int(snapshot.count_rows(lacking[live]).sum())
        return np.setdiff1d(layouts, lacking[current], assume_unique=True)

    def _score(self, layouts: np.ndarray) -> None:
        snapshot = self.snapshot
        if len(off := layouts[find_off_scale(snapshot, self.model, layouts)]):
            self.report.off_scale += int(snapshot.layout_states(off)[1].sum())
        runs = np.split(layouts, np.flatnonzero(np.diff(layouts) > 1) + 1)
        batches = [
            slice(int(run[piece][0]), int(run[piece][-1]) + 1)
            for run in runs
            for piece in cut_layouts(snapshot, run, self.model.sets)
        ]
        work = functools.partial(_score_batch, snapshot.handle, self.model.id)
        small = len(batches) - len(runs) < SMALL_JOB and len(runs) < 100 * SMALL_JOB
        done, total = 0, int(snapshot.count_rows(layouts, training=True).sum())
        with Batcher(self._record) as batcher:
            for scored in self.runner.map(snapshot, work, batches, small=small):
                done += scored.part.rows
                self.runner.progress("Classifying", done, total)
                batcher.add(scored)

    def _record(self, results: list[_Scored]) -> None:
        def attach(change: Change) -> int:
            self._check_listed(change)
            return sum(live for part, live in results if change.add_part(self.table, part, part.start))

        self.snapshot, count = commit(self.snapshot, "classify", attach)
        self.report.classified += count
        self.wrote = True

    def _switch(self, change: Change) -> None:
        self._check_listed(change)
        manifest = change.manifest
        # A slow run must not take readers back from a newer model.
        if manifest.predicted_by == self.former or manifest.model == self.model.id:
            manifest.predicted_by = self.model.id

    def _check_listed(self, change: Change) -> None:
        if self.model.id not in change.manifest.models:
            raise TexstoreError(f"Newer models replaced {self.model.id} during this run. Run it again.")

    def tidy(self) -> None:
        tables = [self.table, patch_predictions_table(self.model.id)]
        self.snapshot = update_index(tidy(self.snapshot.refresh(), self.runner, tables), self.runner)

    def finish(self) -> ClassifyReport:
        report, kept = self.report, self.snapshot.manifest.min_confidence
        report.version, report.seconds = self.snapshot.version, round(time.perf_counter() - self.started, 2)
        report.min_confidence = self.model.threshold if kept is None else kept
        report.hint = suggest_better_model(self.snapshot, self.model)
        return report


def _find_unscored(snapshot: Snapshot, table: str) -> np.ndarray:
    """Find the layouts whose regions have no predictions, reading only the last of the layouts."""
    regions, layouts = snapshot.rows("regions"), snapshot.rows("layouts")
    gaps = snapshot.gaps(table, regions)
    # Every layout has a region, so the last n regions lie in the last n layouts.
    first = max(0, layouts - (regions - gaps[0][0])) if gaps else layouts
    starts = snapshot.read("layouts", "first_region", slice(first, layouts))
    return first + np.flatnonzero(~snapshot.covers(table, starts))


def _score_batch(handle: Handle, model_id: str, batch: slice) -> _Scored:
    """Write the predictions of adjacent layouts. Rows that no reader can ask for are zeros."""
    snapshot = handle.open()
    model = load_stored_model(snapshot, model_id)
    layouts = np.r_[batch]
    wanted, live = snapshot.layout_states(layouts)
    ids = snapshot.row_ids(batch, training=True)
    columns: dict[str, np.ndarray] = {
        "concept": np.zeros(len(ids), np.int16),
        "confidence": np.zeros(len(ids), np.float32),
        "scores": np.zeros((len(ids), len(model.concepts)), np.float32),
    }
    if wanted.any():
        rows = snapshot.row_ids(layouts[wanted]) - ids[0]
        if model.grid:
            maps = read_maps(snapshot, model_id, layouts[wanted])
            scores = np.vstack(
                list(map(TextureMap.pool, maps, snapshot.region_maps(layouts[wanted]), strict=True))
            )
        else:
            regions = gather_regions(snapshot, layouts[wanted], model.sets)
            scores = score_regions(snapshot, model, layouts[wanted], regions)
        for column, values in zip(columns.values(), model.name_scores(scores), strict=True):
            column[rows] = values
    part = write_part(snapshot.storage, predictions_table(model_id), columns)
    return _Scored(part._replace(start=int(ids[0])), int(snapshot.count_rows(batch)[live].sum()))
