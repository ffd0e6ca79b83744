"""On a worker: compute a batch of a backfill from the photos and their stored region maps."""

from __future__ import annotations

import functools
from collections import defaultdict

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import FeatureSet
from texstore.errors import InputError
from texstore.photos.decode import decode
from texstore.photos.read import read_file
from texstore.pipeline.ingest.backfill import Filling, Gap
from texstore.pipeline.ingest.describe import compute_set, load_kernels
from texstore.pipeline.ingest.guard import explain_failure, run_in_time
from texstore.pipeline.ingest.jobs import Digest
from texstore.regions.runs import decode_map
from texstore.store.digests import digest_of
from texstore.store.parts import write_part
from texstore.store.schema import features_table
from texstore.store.snapshot import Snapshot


def fill_gaps(snapshot: Snapshot, sets: list[FeatureSet], timeout: float, gaps: list[Gap]) -> Filling:
    load_kernels()
    by_name = {one.name: one for one in sets}
    filling = Filling()
    runs: dict[str, list[tuple[int, list[np.ndarray]]]] = defaultdict(list)
    stops: dict[str, int] = {}
    for gap, maps in zip(gaps, snapshot.records("maps", [gap.layout for gap in gaps]), strict=True):
        if gap.photo is None:
            blocks = {
                name: np.zeros((rows, by_name[name].width), np.float32)
                for name, (_, rows) in gap.rows.items()
            }
        else:
            path = gap.photo[1]
            step = functools.partial(_compute, snapshot, gap, [maps["regions"], maps["training"]], by_name)
            try:
                blocks = run_in_time(
                    step, timeout, InputError(path, f"it hung its worker for {timeout:.0f} s.")
                )
            except Exception as error:
                filling.failures.append((gap, explain_failure(error, path)[1]))
                continue
            filling.images += 1
        for name, (start, rows) in gap.rows.items():
            if stops.get(name) != start:  # a part has no holes
                runs[name].append((start, []))
            runs[name][-1][1].append(blocks[name])
            stops[name] = start + rows
    for name, pieces in runs.items():
        for start, blocks_of_run in pieces:
            part = write_part(
                snapshot.storage, features_table(name), {"values": np.concatenate(blocks_of_run)}
            )
            filling.parts.append((name, part._replace(start=start)))
    return filling


def _compute(
    snapshot: Snapshot, gap: Gap, coded: list[str], sets: dict[str, FeatureSet]
) -> dict[str, np.ndarray]:
    assert gap.photo is not None
    picture, path = read_picture(snapshot, gap.photo), gap.photo[1]
    maps = [RegionMap(numbers, int(numbers.max())) for numbers in map(decode_map, filter(None, coded))]
    return {name: compute_set(sets[name], picture, maps, path) for name in gap.rows}


def read_picture(snapshot: Snapshot, photo: tuple[int, str, Digest]) -> Picture:
    """Decode a photo, given its root, path and content, if it is still the one that was ingested."""
    root, path, content = photo
    data = read_file(snapshot.manifest.roots[root]["location"], path)
    if digest_of(data) != content:
        raise InputError(path, "it has changed since it was ingested. Run `texstore ingest` first.")
    return Picture(decode(data, path, size=snapshot.manifest.recipe["size"]).pixels)
