"""The steps of a patch model: sum labelled patches, store predictions, and score maps against labels.

A texture at another scale is another texture. So an image that was ingested at another scale than the model's
is never judged by its stored patches: its photo is read again, and described at the model's scale.
"""

import contextlib
import functools
import logging
import operator
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from texstore.backends import Location
from texstore.concepts.classifier import Examples, Regions
from texstore.concepts.model import Model
from texstore.concepts.patch_classifier import PatchClassifier, PatchSettings, PatchSums
from texstore.concepts.scoring import Tally, tally_examples
from texstore.concepts.texture_map import Grid, TextureMap
from texstore.descriptors.picture import patch_regions
from texstore.descriptors.sets import feature_set, prepare_rows
from texstore.descriptors.tiles import Plane, compute_patches, find_margin
from texstore.errors import InputError, NotFoundError, NotReadyError, PathError, TexstoreError
from texstore.models import (
    OFF_SCALE,
    are_off_scale,
    check_model,
    cut_layouts,
    find_off_scale,
    have_features,
    load_model,
    load_stored_model,
    read_extents,
    read_model,
)
from texstore.originals import list_copies, read_original
from texstore.photos.decode import decode
from texstore.photos.planes import FULL
from texstore.pipeline.examples import LabelledImages, measure_shares, paint_labels
from texstore.pipeline.runner import Runner
from texstore.store.manifest import Part
from texstore.store.parts import round_features, write_part
from texstore.store.rewrite import layouts_within
from texstore.store.schema import patch_predictions_table
from texstore.store.snapshot import Handle, Snapshot
from texstore.texture_maps import TOGETHER, read_vectors

log = logging.getLogger(__name__)


class Patches(NamedTuple):
    """An image as a model sees it."""

    vectors: Grid
    extent: tuple[int, int]  # the height and width at which it was described


class AreaSplit(NamedTuple):
    """Images that serve both sides of a test: of each concept's patches, the lowest `share` are tested."""

    images: np.ndarray
    share: float


NO_SPLIT = AreaSplit(np.zeros(0, np.int64), 0.0)


def supply_sets(snapshot: Snapshot, sets: Collection[str], layouts: np.ndarray, runner: Runner) -> Snapshot:
    """Backfill a patch model's sets if some layouts lack them. The caller reports any that still do."""
    if snapshot.manifest.sets.keys() >= set(sets) and have_features(snapshot, layouts, sets).all():
        return snapshot
    from texstore.pipeline.ingest.backfill import backfill_sets  # it loads Numba, which a model does not need

    try:
        backfill_sets(
            snapshot.storage.url, [name for name in sets if name not in snapshot.manifest.sets], runner
        )
    except TexstoreError as error:
        log.warning("%s", error)
    return snapshot.refresh()


def fetch_model(snapshot: Snapshot, file: Location | None, runner: Runner) -> tuple[Snapshot, Model]:
    """Like `load_model`, but compute the sets that a file's patch model needs, and check a file's scale."""
    if file is None:
        return snapshot, load_model(snapshot)
    if (model := read_model(file)).grid and model.sets.keys() - snapshot.manifest.sets.keys():
        with contextlib.suppress(NotReadyError):  # any other objection comes before the work
            check_model(model, snapshot, os.fspath(file))
        snapshot = supply_sets(snapshot, model.sets, snapshot.live_layouts, runner)
    check_model(model, snapshot, os.fspath(file))
    if len(off := find_off_scale(snapshot, model, snapshot.live_layouts)) and off.all():
        raise InputError(file, f"for every image of the store, {OFF_SCALE}")
    return snapshot, model


@dataclass(frozen=True)
class _DescribedGrid:
    """The patches of some pixels, which are described a band at a time."""

    plane: Plane
    settings: PatchSettings

    @property
    def shape(self) -> tuple[int, ...]:
        rows, columns = (side // self.settings.grid for side in self.plane.shape)
        return rows, columns, sum(feature_set(name).width for name in self.settings.features)

    def __getitem__(self, rows: slice) -> np.ndarray:
        grid, sets = self.settings.grid, [feature_set(name) for name in self.settings.features]
        top, bottom, _ = rows.indices(self.shape[0])
        first = top - top % (find_margin(sets) // grid)  # where a tile may start
        blocks = compute_patches(self.plane, sets, (first * grid, bottom * grid))
        vectors = np.hstack([prepare_rows(name, round_features(block)) for name, block in blocks.items()])
        return vectors.reshape(-1, *self.shape[1:])[top - first :]


def describe_photo(
    data: bytes, name: str, recipe: Mapping[str, Any], settings: PatchSettings, scale: float
) -> Patches:
    """Decode a photo at `scale` times its own size, and give its patches."""
    size: int | str = FULL
    if scale < 1:
        small = decode(data, name, recipe, size=16)
        size = max(1, round(scale * max(small.width, small.height)))
    decoded = decode(data, name, recipe, size=size)
    return Patches(_DescribedGrid(decoded.plane, settings), decoded.shape)


def map_photo(model: Model, data: bytes, name: str, recipe: Mapping[str, Any]) -> TextureMap:
    """Make a patch model's map of a photo that need not be in any store."""
    classifier = model.patch_classifier
    return map_patches(classifier, describe_photo(data, name, recipe, classifier.settings, classifier.scale))


def map_patches(
    classifier: PatchClassifier, patches: Patches, hidden: np.ndarray | None = None
) -> TextureMap:
    scores = classifier.predict_grid(patches.vectors, hidden=hidden)
    return TextureMap(
        classifier.concepts, scores, classifier.settings.grid, patches.extent, classifier.threshold
    )


def read_patches(
    snapshot: Snapshot, layouts: np.ndarray, settings: PatchSettings, scale: float
) -> Iterator[Patches | str]:
    """Give each layout's patches at a scale, or why its photo, which that needs, cannot be read."""
    off = are_off_scale(snapshot.scales(layouts), scale, scale)
    stored = read_vectors(snapshot, layouts[~off], settings.features, settings.grid)
    images = snapshot.read("layouts", "image", layouts).tolist()
    for image, extent, is_off in zip(images, read_extents(snapshot, layouts), off, strict=True):
        try:
            if is_off:
                photo = read_original(snapshot, image, list_copies(snapshot, image))
                yield describe_photo(*photo, snapshot.manifest.recipe, settings, scale)
            else:
                yield Patches(next(stored), extent)
        except (NotFoundError, PathError) as error:
            if not is_off:
                raise
            yield str(error)


class MapJob(NamedTuple):
    layouts: range
    rows: range | None = None  # of one large layout's grid


class Mapped(NamedTuple):
    parts: list[Part]
    rescaled: int  # images that were described anew, at the model's scale
    unread: dict[int, str]  # why that failed, by layout


def plan_maps(snapshot: Snapshot, model: Model, stop: int, skipped: Collection[int]) -> Iterator[MapJob]:
    """Cut the gaps in a model's patch predictions, for layouts under `stop`, into jobs of bounded memory."""
    table, grid, classifier = patch_predictions_table(model.id), model.grid, model.patch_classifier
    for gap in snapshot.gaps(table, snapshot.next_row(grid)):
        layouts = layouts_within(snapshot, table, range(*gap))
        lacking = ~have_features(snapshot, layouts, model.sets) & snapshot.layout_states(layouts)[0]
        layouts = layouts[~lacking & (layouts < stop) & ~np.isin(layouts, list(skipped))]
        firsts, counts = snapshot.start_rows(layouts, grid), snapshot.count_rows(layouts, grid)
        off = are_off_scale(snapshot.scales(layouts), classifier.scale, classifier.scale)
        large = counts > TOGETHER
        for at, (_, width) in zip(np.flatnonzero(large), read_extents(snapshot, layouts[large]), strict=True):
            rows = range(*((np.array(gap) - firsts[at]).clip(0, counts[at]) // (width // grid)))
            step = len(rows) if off[at] else classifier.band_height(width // grid)
            for top in range(0, len(rows), step):
                yield MapJob(range(layouts[at], layouts[at] + 1), rows[top : top + step])
        layouts, firsts, counts = layouts[~large], firsts[~large], counts[~large]
        for run in np.split(layouts, np.flatnonzero(firsts[1:] != (firsts + counts)[:-1]) + 1):
            for piece in cut_layouts(snapshot, run, model.sets):
                yield MapJob(range(run[piece][0], run[piece][-1] + 1))


def write_maps(handle: Handle, model_id: str, job: MapJob) -> Mapped:
    """Write a job's patch predictions, with a gap for an unreadable photo and zeros for a replaced layout."""
    snapshot = handle.open()
    classifier = load_stored_model(snapshot, model_id).patch_classifier
    grid, layouts = classifier.settings.grid, np.array(job.layouts)
    layouts = layouts[snapshot.count_rows(layouts, grid) > 0]
    current = snapshot.layout_states(layouts)[0]
    described = read_patches(snapshot, layouts[current], classifier.settings, classifier.scale)
    runs: list[tuple[int, list[np.ndarray]]] = []  # adjacent patches: the first one's id, and their scores
    rescaled, unread, stop = 0, {}, -1
    firsts = snapshot.start_rows(layouts, grid).tolist()
    for layout, first, extent, is_current in zip(
        layouts.tolist(), firsts, read_extents(snapshot, layouts), current, strict=True
    ):
        rows, columns = job.rows or range(extent[0] // grid), extent[1] // grid
        patches = next(described) if is_current else None
        if isinstance(patches, str):
            unread[layout] = patches
            continue
        if patches is None:
            scores = np.zeros((len(rows), columns, len(classifier.concepts) + 1), np.float16)
        elif patches.extent == extent:
            scores = classifier.predict_grid(patches.vectors, rows)
        else:
            scores = map_patches(classifier, patches).resample(extent)[rows.start : rows.stop]
            rescaled += 1
        if first != stop:
            runs.append((first + rows.start * columns, []))
        runs[-1][1].append(scores.reshape(len(rows) * columns, -1))
        stop = first + rows.stop * columns
    table = patch_predictions_table(model_id)
    parts = [
        write_part(snapshot.storage, table, {"scores": np.vstack(scores)}, start=first)
        for first, scores in runs
    ]
    return Mapped(parts, rescaled, unread)


def find_patch_targets(
    painted: np.ndarray, extent: tuple[int, int], grid: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the column of the label that wholly holds each patch, and of that at its centre, or -1."""
    ys, xs = (
        (2 * np.arange(full // grid) + 1) * grid * length // (2 * full)
        for length, full in zip(painted.shape, extent, strict=True)
    )
    return patch_regions(painted, grid, extent).astype(np.int32) - 1, painted[np.ix_(ys, xs)] - 1


def _mark_training_area(targets: np.ndarray, centres: np.ndarray, share: float) -> np.ndarray:
    """Mark the patches that an `AreaSplit` learns from: each concept's first ones, in reading order."""
    marked = np.zeros(targets.size, bool)
    for column in np.unique(targets[targets >= 0]):
        own = np.flatnonzero(targets == column)
        stop = own[max(1, round(len(own) * (1 - share))) - 1] + 1
        marked[:stop] |= centres.ravel()[:stop] == column
    return marked.reshape(targets.shape)


def sum_patches(
    handle: Handle, settings: PatchSettings, scale: float, split: AreaSplit, batch: LabelledImages
) -> tuple[PatchSums, list[str]]:
    """Sum the patches that lie wholly inside a label. Also say why any image could not be used."""
    snapshot, classes, problems = handle.open(), len(batch.concepts) + 1, []
    width = sum(snapshot.manifest.sets[name]["width"] for name in settings.features)
    pending = [(np.zeros((0, width), np.float32), np.zeros(0, np.int64))]
    sums, count = settings.sum_patches(*pending[0], classes), 0

    def sum_pending() -> PatchSums:
        vectors, targets = map(np.concatenate, zip(*pending, strict=True))
        del pending[1:]
        return settings.sum_patches(vectors, targets, classes)

    described = read_patches(snapshot, batch.layouts, settings, scale)
    for image, (_, painted), patches in zip(
        batch.images, paint_labels(snapshot, batch), described, strict=True
    ):
        if isinstance(patches, str):
            problems.append(patches)
            continue
        targets, centres = find_patch_targets(painted, patches.extent, settings.grid)
        if image in split.images:
            targets[~_mark_training_area(targets, centres, split.share)] = -1
        step = max(1, TOGETHER // max(1, targets.shape[1]))
        for rows in (slice(top, top + step) for top in range(0, len(targets), step)):
            if (kept := targets[rows] >= 0).any():
                pending.append((patches.vectors[rows][kept], targets[rows][kept]))
                if (count := count + int(kept.sum())) > TOGETHER:
                    sums, count = sums + sum_pending(), 0
    return sums + sum_pending(), problems


def tally_patches(
    handle: Handle, model: Model, threshold: float, min_pixels: int, split: AreaSplit, batch: LabelledImages
) -> Tally:
    """Score the maps that `classify` would make, pixel by pixel, and the regions pooled from them."""
    snapshot, classifier, grid = handle.open(), model.patch_classifier, model.grid
    ids = np.split(snapshot.row_ids(batch.layouts), np.cumsum(snapshot.count_rows(batch.layouts))[:-1])
    described = read_patches(snapshot, batch.layouts, classifier.settings, classifier.scale)
    tallies, classes = [], len(batch.concepts) + 1
    for image, own, (numbers, painted), patches in zip(
        batch.images, ids, paint_labels(snapshot, batch), described, strict=True
    ):
        if isinstance(patches, str):
            raise NotFoundError(f"A labelled photo must be read at the model's scale. {patches}")
        hidden = None
        if image in split.images:
            hidden = _mark_training_area(*find_patch_targets(painted, patches.extent, grid), split.share)
        found = replace(map_patches(classifier, patches, hidden), threshold=threshold)
        shape, pooled = painted.shape, found.pool(numbers)
        counted = found.have_data(shape) if all(found.scores.shape) else np.ones(shape, bool)
        numbers = numbers * counted
        shares = np.zeros((len(own), classes), np.float32)
        shares[: numbers.max()] = measure_shares(numbers, painted, classes)
        pixels = np.bincount(numbers.ravel(), minlength=len(own) + 1)[1:]
        everything = np.ones(len(own), bool)
        regions = Regions({}, np.array([0, len(own)]))
        examples = Examples(regions, shares, pixels / numbers.size, np.full(len(own), image), everything)
        tally = tally_examples(model, examples, own, everything, pixels >= min_pixels, threshold, pooled)
        tally.count_map(painted * counted, found.draw(shape))
        tallies.append(tally)
    return functools.reduce(operator.add, tallies)
