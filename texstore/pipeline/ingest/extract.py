"""On a worker: take in a batch of photos, and write their parts."""

from __future__ import annotations

import calendar
import functools
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
from PIL import Image

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import FeatureSet, start_sets
from texstore.errors import InputError
from texstore.photos.decode import Decoded, decode
from texstore.photos.read import read_photo
from texstore.pipeline.ingest.describe import Description, describe, finish_batches, load_kernels
from texstore.pipeline.ingest.guard import explain_failure, run_in_time
from texstore.pipeline.ingest.jobs import Delivery, Job, Layout, Outcome, Seen
from texstore.pipeline.ingest.read_ahead import finish_reading, read_ahead
from texstore.pipeline.ingest.recipe import Recipe
from texstore.regions.drawn import Drawing
from texstore.regions.grid import patch_regions
from texstore.regions.runs import encode_map, encode_shapes, measure_regions
from texstore.regions.segmenters import find_regions
from texstore.storage import open_storage
from texstore.store.digests import digest_of, image_digest
from texstore.store.parts import write_part
from texstore.store.schema import FINGERPRINT, GLIMPSE, NO_TIME, PATCH, features_table

Rows = dict[str, dict[str, np.ndarray]]  # by table and column


def extract_batch(
    jobs: list[Job], url: str, recipe: Recipe, sets: list[FeatureSet], timeout: float
) -> Delivery:
    load_kernels()
    start_sets(sets)
    outcomes = []
    tables: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
    reads = ((job.found.size, functools.partial(read_photo, job.root, job.found)) for job in jobs)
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
    parts, versions = {}, {features_table(one.name): one.version for one in sets}
    while tables:
        table, pieces = tables.popitem()
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        if all(map(len, columns.values())):
            parts[table] = write_part(storage, table, columns, version=versions.get(table))
    return Delivery(outcomes, parts)


def _extract(
    job: Job, reading: Future[bytes], recipe: Recipe, sets: list[FeatureSet], timeout: float
) -> tuple[tuple[Outcome, Rows], Description | None]:
    path = job.found.path
    outcome = Outcome(job.root, job.found, job.stamp)
    try:
        data = finish_reading(reading, path, timeout)
        outcome.content = digest_of(data)
        if outcome.content in job.known:
            return (outcome, {}), None
        hung = InputError(path, f"it hung its worker for {timeout:.0f} s. The file is probably damaged.")
        return run_in_time(lambda: _look_at(data, job, replace(outcome), recipe, sets), timeout, hung)
    except Exception as error:
        outcome.state, outcome.reason = explain_failure(error, path)
        return (outcome, {}), None


def _look_at(
    data: bytes, job: Job, outcome: Outcome, recipe: Recipe, sets: list[FeatureSet]
) -> tuple[tuple[Outcome, Rows], Description | None]:
    decoded = decode(data, job.found.path, size=recipe.size)
    digest = image_digest(decoded.width, decoded.height, decoded.pixels)
    outcome.seen = Seen(digest, decoded.width, decoded.height, *take_reductions(decoded.pixels))
    outcome.scaled = decoded.scaled_from is not None
    outcome.taken = NO_TIME if decoded.taken is None else calendar.timegm(decoded.taken.timetuple())
    drawing = None if job.note is None else job.note.draw(decoded)
    if drawing is not None:
        names = repr((drawing.concepts, drawing.classes)).encode()
        outcome.drawing = digest_of(np.ascontiguousarray(drawing.regions.numbers), names)[0] | 1
    if job.former is not None and job.former[0] == digest and outcome.drawing in (0, job.former[1]):
        return (outcome, {}), None
    picture = Picture(decoded.pixels)
    outcome.layout, rows, maps = _lay_out(decoded, picture, drawing, recipe)
    return (outcome, rows), describe(job.found.path, picture, maps, sets)


def take_reductions(pixels: np.ndarray) -> tuple[bytes, bytes]:
    """Give a picture's glimpse and its fingerprint, both of its green channel."""
    green, step = pixels[:, :, 1], max(1, min(pixels.shape[:2]) // 64)
    glimpse = Image.fromarray(green[::step, ::step]).resize((GLIMPSE, GLIMPSE), Image.Resampling.BOX)
    down, across = map(_weigh_pixels, green.shape)
    fingerprint = down @ green.astype(np.float32) @ across.T
    return glimpse.tobytes(), fingerprint.round().astype(np.uint8).tobytes()


@functools.lru_cache(maxsize=16)
def _weigh_pixels(length: int) -> np.ndarray:
    """Each pixel's share in each cell. Pillow gives it wholly to one, which would depend on the size."""
    covered = (np.linspace(0, length, FINGERPRINT + 1)[:, None] - np.arange(length)).clip(0, 1)
    return (np.diff(covered, axis=0) * FINGERPRINT / length).astype(np.float32)


def _lay_out(
    decoded: Decoded, picture: Picture, drawing: Drawing | None, recipe: Recipe
) -> tuple[Layout, Rows, list[RegionMap]]:
    labels = []
    if drawing is None or not drawing.regions.count:
        maps = [find_regions(picture, recipe.segmenter)]
    else:
        maps = [drawing.regions]
        named = [number for number, name in enumerate(drawing.classes, 1) if name]
        shapes = encode_shapes(drawing.regions.numbers, named)
        labels = [
            (n, drawing.concepts[n - 1], drawing.classes[n - 1], shape)
            for n, shape in zip(named, shapes, strict=True)
        ]
        if labels:  # a model must learn from the kind of region that it will meet
            maps.append(find_regions(picture, recipe.segmenter))
    measured = [measure_regions(one.numbers, one.count, decoded.width, decoded.height) for one in maps]
    coded = [*(encode_map(one.numbers) for one in maps), ""]
    rows: Rows = {
        "maps": {"regions": np.array(coded[:1], object), "training": np.array(coded[1:2], object)},
        "regions": dict(zip(("box", "area"), map(np.concatenate, zip(*measured, strict=True)), strict=True)),
        "patches": {"number": patch_regions(maps[0].numbers, PATCH).ravel()},
    }
    height, width = decoded.pixels.shape[:2]
    return Layout(width, height, maps[0].count, sum(one.count for one in maps[1:]), labels), rows, maps
