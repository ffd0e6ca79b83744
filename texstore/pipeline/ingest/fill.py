"""On a worker: compute a batch of a backfill from the photos and their stored region maps."""

from __future__ import annotations

import functools
from collections import defaultdict

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import FeatureSet, start_sets
from texstore.errors import InputError
from texstore.photos.decode import decode
from texstore.pipeline.ingest.backfill import Filling, Gap, Source
from texstore.pipeline.ingest.describe import Description, describe, finish_batches, load_kernels
from texstore.pipeline.ingest.guard import explain_failure, run_in_time
from texstore.pipeline.ingest.read_ahead import finish_reading, read_ahead
from texstore.regions.runs import decode_map
from texstore.sources import read_file
from texstore.store.digests import digest_of
from texstore.store.parts import write_part
from texstore.store.schema import features_table
from texstore.store.snapshot import Snapshot


def fill_gaps(snapshot: Snapshot, sets: list[FeatureSet], timeout: float, gaps: list[Gap]) -> Filling:
    load_kernels()
    start_sets(sets)
    by_name = {one.name: one for one in sets}
    filling = Filling()
    runs: dict[str, list[tuple[int, list[np.ndarray]]]] = defaultdict(list)
    stops: dict[str, int] = {}
    photos = (gap.photo for gap in gaps if gap.photo)
    readings = read_ahead((photo.size, functools.partial(read_source, snapshot, photo)) for photo in photos)

    def start_gap(gap: Gap, maps: dict[str, str]) -> Description | None:
        if gap.photo is None:
            return None
        path, wanted = gap.photo.path, [by_name[name] for name in gap.rows]
        hung = InputError(path, f"it hung its worker for {timeout:.0f} s.")
        try:
            data = finish_reading(next(readings), path, timeout)
            return run_in_time(lambda: _describe(snapshot, data, path, maps, wanted), timeout, hung)
        except Exception as error:
            return Description(path, Picture(np.zeros(0)), [], [], error=error)

    started = map(start_gap, gaps, snapshot.records("maps", [gap.layout for gap in gaps]))
    for gap, description in finish_batches(zip(gaps, started, strict=True), sets, timeout):
        if description is None or gap.photo is None:
            blocks = {
                name: np.zeros((rows, by_name[name].width), np.float32)
                for name, (_, rows) in gap.rows.items()
            }
        elif description.error:
            filling.failures.append((gap.photo, explain_failure(description.error, gap.photo.path)[1]))
            continue
        else:
            blocks = description.rows
            filling.images += 1
        for name, (start, rows) in gap.rows.items():
            if stops.get(name) != start:  # a part has no holes
                runs[name].append((start, []))
            runs[name][-1][1].append(blocks[name])
            stops[name] = start + rows
    for name, pieces in runs.items():
        for start, blocks_of_run in pieces:
            columns = {"values": np.concatenate(blocks_of_run)}
            part = write_part(snapshot.storage, features_table(name), columns, version=by_name[name].version)
            filling.parts.append((name, part._replace(start=start)))
    return filling


def _describe(
    snapshot: Snapshot, data: bytes, path: str, row: dict[str, str], sets: list[FeatureSet]
) -> Description:
    picture, coded = decode_source(snapshot, data, path), filter(None, [row["regions"], row["training"]])
    maps = [RegionMap(numbers, int(numbers.max())) for numbers in map(decode_map, coded)]
    return describe(path, picture, maps, sets)


def read_source(snapshot: Snapshot, photo: Source) -> bytes:
    """Read a photo, if it is still the one that was ingested."""
    data = read_file(snapshot.manifest.roots[photo.root]["location"], photo.path)
    if digest_of(data) != photo.content:
        raise InputError(photo.path, "it has changed since it was ingested. Run `texstore ingest` first.")
    return data


def decode_source(snapshot: Snapshot, data: bytes, path: str) -> Picture:
    return Picture(decode(data, path, size=snapshot.manifest.recipe["size"]).pixels)
