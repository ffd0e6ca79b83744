"""On a worker: compute a batch of an ingest or a backfill, and write its parts."""

from __future__ import annotations

import base64
import calendar
import contextlib
import functools
import io
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import zarr  # noqa: F401 (a local worker then loads it while it waits for its scheduler)
from PIL import Image

from texstore.backends import open_storage
from texstore.descriptors.picture import Picture, RegionMap, patch_regions
from texstore.descriptors.resample import resize
from texstore.descriptors.sets import FeatureSet, compute_rows, start_sets, warm_up
from texstore.descriptors.tiles import compute_patches
from texstore.errors import ChangingError, InputError, PassingError, UsageError
from texstore.photos.decode import decode
from texstore.photos.names import TIFF_SUFFIXES, split_suffix
from texstore.photos.planes import FULL, LARGE_PIXELS, Decoded, Plane, Selection, WholePlane, reduce_plane
from texstore.pipeline.ingest.guard import (
    explain_failure,
    finish_reading,
    read_ahead,
    run_in_time,
    start_step,
)
from texstore.pipeline.ingest.jobs import (
    BackfillResult,
    BatchResult,
    DecodedImage,
    Gap,
    Job,
    Layout,
    Outcome,
    StoredPhoto,
)
from texstore.pipeline.ingest.large import open_large
from texstore.pipeline.ingest.recipe import Recipe
from texstore.regions.drawn import Drawing, clear_missing
from texstore.regions.maps import decode_map, encode_map, encode_shapes, measure_regions
from texstore.regions.segment import find_regions, segment
from texstore.sources import Found, read_file, read_photo
from texstore.store.parts import write_part
from texstore.store.schema import (
    FINGERPRINT,
    NO_TIME,
    PATCH,
    THUMBNAIL,
    digest_of,
    features_table,
)
from texstore.store.snapshot import Snapshot

if TYPE_CHECKING:
    from texstore.annotations.annotation import Annotation
    from texstore.photos.tiff import Tiff


CHANGED = "it has changed since it was ingested. Run `texstore ingest` first."

Rows = dict[str, dict[str, np.ndarray]]  # by table and column


@dataclass
class Description:
    """A picture's rows by feature set. Those of the `waiting` sets come when their batch is full."""

    path: str
    picture: Picture
    maps: Sequence[RegionMap]
    waiting: list[FeatureSet]
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    error: Exception | None = None


@functools.cache
def load_kernels() -> None:
    """Compile the kernels or load them, so that this does not count against the first photo's time."""
    warm_up()
    segment(Picture(np.zeros((64, 64, 3), np.uint8)))


def describe(
    path: str, decoded: Decoded, picture: Picture, maps: Sequence[RegionMap], sets: Sequence[FeatureSet]
) -> Description:
    """Compute the sets that take one picture at a time. `finish_batches` does the others."""
    tiled = [one for one in sets if one.grid > 0 and (decoded.band_hashes or decoded.missing is not None)]
    description = Description(path, picture, maps, [one for one in sets if one.batch and one not in tiled])
    for one in sets:
        if not one.batch and one not in tiled:
            _compute(one, [description])
    description.picture = Picture(picture.pixels)  # without its planes and transforms, which are large
    if tiled and (decoded.full or not decoded.band_hashes):  # else the backfill does them, band by band
        description.rows |= _compute_tiles(path, decoded.plane, tiled)
    return description


def _compute_tiles(
    path: str, plane: Plane, sets: Sequence[FeatureSet], band: tuple[int, int] | None = None
) -> dict[str, np.ndarray]:
    try:
        return compute_patches(plane, sets, band)
    except UsageError as error:
        raise InputError(path, str(error)) from error


def finish_batches[T](
    items: Iterable[tuple[T, Description | None]], sets: Sequence[FeatureSet], timeout: float
) -> Iterator[tuple[T, Description | None]]:
    """Pass the items on once their descriptions are whole, or have an `error`."""
    for group in itertools.batched(items, max([1, *(one.batch for one in sets)]), strict=False):
        for one in sets:
            batch = [own for _, own in group if own and one in own.waiting]
            if len(batch) > 1:
                with contextlib.suppress(Exception):  # then each is tried alone, to find the one at fault
                    _compute_in_time(one, batch, timeout)
            for description in batch:
                try:
                    if one.name not in description.rows:
                        _compute_in_time(one, [description], timeout)
                except Exception as error:
                    description.error = error
        yield from group


def _compute_in_time(one: FeatureSet, batch: list[Description], timeout: float) -> None:
    hung = InputError(batch[0].path, f"feature set {one.name!r} hung on it for {timeout:.0f} s.")
    run_in_time(lambda: _compute(one, batch), timeout * len(batch), hung)


def _compute(one: FeatureSet, batch: list[Description]) -> None:
    try:
        blocks = compute_rows(one, [(own.picture, own.maps) for own in batch])
    except UsageError as error:
        raise InputError(batch[0].path, str(error)) from error
    for description, rows in zip(batch, blocks, strict=True):
        description.rows[one.name] = rows


def extract_batch(
    jobs: list[Job], url: str, recipe: Recipe, sets: list[FeatureSet], timeout: float
) -> BatchResult:
    load_kernels()
    start_sets(sets)
    outcomes = []
    tables: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
    reads = (
        (job.found.size, bytes if job.reduced else functools.partial(read_photo, job.root, job.found))
        for job in jobs
    )
    pairs = zip(jobs, read_ahead(reads), strict=True)
    extracted = (_extract(job, reading, recipe, sets, timeout) for job, reading in pairs)
    for (outcome, rows), description in finish_batches(extracted, sets, timeout):
        if description and description.error:
            state, reason = explain_failure(description.error, description.path)
            outcome, rows = replace(outcome, state=state, reason=reason, seen=None, layout=None), {}
        elif description:
            rows |= {features_table(name): {"values": values} for name, values in description.rows.items()}
        outcomes.append(outcome)
        for table, columns in rows.items():
            tables[table].append(columns)
    storage = open_storage(url)
    writing, versions = {}, {features_table(one.name): one.version for one in sets}
    while tables:  # all at once, so that one is compressed while others wait for the disk or the bucket
        table, pieces = tables.popitem()
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        if all(map(len, columns.values())):
            write = functools.partial(write_part, storage, table, columns, version=versions.get(table))
            writing[table] = start_step(write)
    wait(writing.values())
    return BatchResult(outcomes, {table: part.result() for table, part in writing.items()})


def _extract(
    job: Job, reading: Future[bytes], recipe: Recipe, sets: list[FeatureSet], timeout: float
) -> tuple[tuple[Outcome, Rows], Description | None]:
    path = job.found.path
    outcome = Outcome(job.root, job.found, job.stamp)
    try:
        data = finish_reading(reading, path, timeout)
        outcome.content = job.reduced[0] if job.reduced else digest_of(data)
        if outcome.content in job.known:
            return (outcome, {}), None
        hung = InputError(path, f"it hung its worker for {timeout:.0f} s. The file is probably damaged.")
        return run_in_time(
            lambda: _decode_and_describe(data, job, replace(outcome), recipe, sets), timeout, hung
        )
    except Exception as error:
        outcome.state, outcome.reason = explain_failure(error, path)
        return (outcome, {}), None


def _decode_and_describe(
    data: bytes, job: Job, outcome: Outcome, recipe: Recipe, sets: list[FeatureSet]
) -> tuple[tuple[Outcome, Rows], Description | None]:
    decoded = job.reduced[1] if job.reduced else decode(data, job.found.path, recipe.to_dict(), resize=resize)
    if decoded.missing is not None and decoded.missing.all():
        raise InputError(job.found.path, "it holds no data: its pixels are NaN, or its no-data value.")
    digest, outcome.unread_pages = decoded.digest, decoded.unread_pages
    outcome.seen = DecodedImage(digest, decoded.width, decoded.height, *take_reductions(decoded.pixels))
    outcome.scaled = decoded.scaled_from is not None
    outcome.taken = NO_TIME if decoded.taken is None else calendar.timegm(decoded.taken.timetuple())
    drawing = None if job.annotation is None else _draw(job.annotation, decoded)
    if drawing is not None:
        names = repr((drawing.concepts, drawing.classes)).encode()
        outcome.drawing = digest_of(np.ascontiguousarray(drawing.regions.numbers), names)[0] | 1
    if job.former is not None and job.former[0] == digest and outcome.drawing in (0, job.former[1]):
        return (outcome, {}), None
    picture = Picture(decoded.pixels)
    outcome.layout, rows, maps = _lay_out(decoded, picture, drawing, recipe)
    return (outcome, rows), describe(job.found.path, decoded, picture, maps, sets)


def _draw(annotation: Annotation, decoded: Decoded) -> Drawing:
    from texstore.annotations.draw import draw_annotation  # 50 ms that most runs need not spend

    return draw_annotation(annotation, decoded)


def take_reductions(pixels: np.ndarray) -> tuple[bytes, bytes]:
    """Give a picture's thumbnail and its fingerprint, both of its green channel."""
    green, step = pixels[:, :, 1], max(1, min(pixels.shape[:2]) // 64)
    thumbnail = Image.fromarray(green[::step, ::step]).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX)
    down, across = map(_weigh_pixels, green.shape)
    fingerprint = down @ green.astype(np.float32) @ across.T
    return thumbnail.tobytes(), fingerprint.round().astype(np.uint8).tobytes()


@functools.lru_cache(maxsize=16)
def _weigh_pixels(length: int) -> np.ndarray:
    """Each pixel's share in each cell. Pillow gives it wholly to one, which would depend on the size."""
    covered = (np.linspace(0, length, FINGERPRINT + 1)[:, None] - np.arange(length)).clip(0, 1)
    return (np.diff(covered, axis=0) * FINGERPRINT / length).astype(np.float32)


def _find_regions(decoded: Decoded, picture: Picture, segmenter: str) -> RegionMap:
    return clear_missing(find_regions(picture, segmenter), decoded.missing)[0]


def _lay_out(
    decoded: Decoded, picture: Picture, drawing: Drawing | None, recipe: Recipe
) -> tuple[Layout, Rows, list[RegionMap]]:
    labels = []
    if drawing is None or not drawing.regions.count:
        maps = [_find_regions(decoded, picture, recipe.segmenter)]
    else:
        maps = [drawing.regions]
        named = [number for number, name in enumerate(drawing.classes, 1) if name]
        shapes = encode_shapes(drawing.regions.numbers, named)
        labels = [
            (n, drawing.concepts[n - 1], drawing.classes[n - 1], shape)
            for n, shape in zip(named, shapes, strict=True)
        ]
        if labels:  # a model must learn from the kind of region that it will meet
            maps.append(_find_regions(decoded, picture, recipe.segmenter))
    measured = [measure_regions(one.numbers, one.count, decoded.width, decoded.height) for one in maps]
    coded = [*(encode_map(one.numbers) for one in maps), ""]
    texts = {"regions": coded[0], "training": coded[1], "reduction": encode_reduction(decoded)}
    rows: Rows = {
        "maps": {name: np.array([text], object) for name, text in texts.items()},
        "regions": dict(zip(("box", "area"), map(np.concatenate, zip(*measured, strict=True)), strict=True)),
        "patches": {"number": patch_regions(maps[0].numbers, PATCH, decoded.shape).ravel()},
    }
    height, width = decoded.shape
    return Layout(width, height, maps[0].count, sum(one.count for one in maps[1:]), labels), rows, maps


def fill_gaps(snapshot: Snapshot, sets: list[FeatureSet], timeout: float, gaps: list[Gap]) -> BackfillResult:
    load_kernels()
    start_sets(sets)
    by_name = {one.name: one for one in sets}
    result = BackfillResult()
    runs: dict[str, list[tuple[int, list[np.ndarray]]]] = defaultdict(list)
    stops: dict[str, int] = {}
    photos = (gap.photo for gap in gaps if gap.photo and not gap.is_reduced)
    readings = read_ahead((photo.size, functools.partial(_read_stored, snapshot, photo)) for photo in photos)

    def start_gap(gap: Gap, maps: dict[str, str]) -> Description | None:
        if gap.photo is None:
            return None
        path, wanted = gap.photo.path, [by_name[name] for name in gap.rows]
        hung = InputError(path, f"it hung its worker for {timeout:.0f} s.")
        try:
            data = b"" if gap.is_reduced else finish_reading(next(readings), path, timeout)
            return run_in_time(lambda: _describe_gap(snapshot, gap, data, maps, wanted), timeout, hung)
        except Exception as error:
            return Description(path, Picture(np.zeros(0)), [], [], error=error)

    layouts = [gap.layout for gap in gaps if not gap.band]
    maps = iter(snapshot.records("maps", layouts))
    started = (start_gap(gap, {} if gap.band else next(maps)) for gap in gaps)
    for gap, description in finish_batches(zip(gaps, started, strict=True), sets, timeout):
        if description is None or gap.photo is None:
            blocks = {
                name: np.zeros((rows, by_name[name].width), np.float32)
                for name, (_, rows) in gap.rows.items()
            }
        elif description.error:
            result.failures.append((gap.photo, explain_failure(description.error, gap.photo.path)[1]))
            continue
        else:
            blocks = description.rows
            result.layouts.append(gap.layout)
        for name, (start, rows) in gap.rows.items():
            if stops.get(name) != start:  # a part has no holes
                runs[name].append((start, []))
            runs[name][-1][1].append(blocks[name])
            stops[name] = start + rows
    for name, pieces in runs.items():
        for start, blocks_of_run in pieces:
            columns = {"values": np.concatenate(blocks_of_run)}
            part = write_part(snapshot.storage, features_table(name), columns, version=by_name[name].version)
            result.parts.append((name, part._replace(start=start)))
    return result


def _describe_gap(
    snapshot: Snapshot, gap: Gap, data: bytes, row: dict[str, str], sets: list[FeatureSet]
) -> Description:
    assert gap.photo is not None
    if gap.band:
        return Description(gap.photo.path, Picture(np.zeros(0)), [], [], _describe_band(snapshot, gap, sets))
    path, recipe = gap.photo.path, snapshot.manifest.recipe
    decoded = (
        decode(base64.b64decode(row["reduction"]), path, size=FULL)
        if gap.is_reduced
        else decode(data, path, recipe, resize=resize)
    )
    coded = filter(None, [row["regions"], row["training"]])
    maps = [RegionMap(numbers, int(numbers.max())) for numbers in map(decode_map, coded)]
    return describe(path, decoded, Picture(decoded.pixels), maps, sets)


def _describe_band(snapshot: Snapshot, gap: Gap, sets: list[FeatureSet]) -> dict[str, np.ndarray]:
    """Compute a band of a large TIFF, and give those of its rows that are lacking."""
    assert gap.photo is not None and gap.band is not None
    with _open_stored(snapshot, gap.photo) as tiff:
        blocks = _compute_tiles(gap.photo.path, tiff, sets, gap.band)
    for one in sets:
        start, count = gap.rows[one.name]
        above = gap.band[0] // one.grid * (tiff.shape[1] // one.grid)
        first = snapshot.start_rows([gap.layout], one.grid)[0] + above
        blocks[one.name] = blocks[one.name][start - first :][:count]
    return blocks


def _read_stored(snapshot: Snapshot, photo: StoredPhoto) -> bytes:
    """Read a photo, if it is still the one that was ingested."""
    data = read_file(snapshot.manifest.roots[photo.root]["location"], photo.path)
    if digest_of(data) != photo.content:
        raise InputError(photo.path, CHANGED)
    return data


@contextlib.contextmanager
def _open_stored(snapshot: Snapshot, photo: StoredPhoto) -> Iterator[Tiff]:
    """Open a large TIFF, if its size and time are those that were ingested. Each band cannot hash it."""
    root, found = snapshot.manifest.roots[photo.root]["location"], Found(*photo[1:4])
    try:
        with open_large(root, found, Selection.of(snapshot.manifest.recipe)) as tiff:
            yield tiff
    except ChangingError as error:
        raise PassingError(photo.path, f"{CHANGED} If it is missing, is its drive mounted?") from error


def segment_again(snapshot: Snapshot, photo: StoredPhoto, layout: int) -> tuple[np.ndarray, str]:
    """Give the automatic region map of a stored photo, and its reduction as that is stored."""
    load_kernels()
    recipe, decoded = snapshot.manifest.recipe, None
    if (
        math.prod(snapshot.working_shape(layout)) > LARGE_PIXELS
        and split_suffix(photo.path)[1] in TIFF_SUFFIXES
    ):
        with _open_stored(snapshot, photo) as tiff:
            decoded = Decoded(**tiff.describe(), **reduce_plane(tiff)) if tiff.is_large else None
    decoded = decoded or decode(_read_stored(snapshot, photo), photo.path, recipe)
    regions = _find_regions(decoded, Picture(decoded.pixels), recipe["segmenter"])
    return regions.numbers, encode_reduction(decoded)


def encode_reduction(decoded: Decoded) -> str:
    """Give a large TIFF's reduction as it is stored. Any other photo is quick to decode again."""
    if not decoded.band_hashes or isinstance(decoded.full, WholePlane):
        return ""
    pixels, file = decoded.pixels, io.BytesIO()
    is_grey = (pixels[..., :2] == pixels[..., 1:]).all()
    Image.fromarray(pixels[..., 0] if is_grey else pixels).save(file, "PNG", compress_level=1)
    return base64.b64encode(file.getvalue()).decode()
