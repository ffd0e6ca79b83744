"""Read whole region maps' features from a store, in the form that classifiers take."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from texstore.concepts.classifier import Regions
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import feature_set
from texstore.regions.grid import patch_regions
from texstore.store.parts import round_features
from texstore.store.schema import PATCH, features_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids

BATCH_BYTES = 48 * 2**20
SMALL_JOB = 8  # batches; starting a cluster takes as long as these


def gather_regions(
    snapshot: Snapshot, layouts: Ids, sets: Iterable[str], *, training: bool = False
) -> Regions:
    """The layouts' regions in the order of `row_ids`; with `training`, their training maps too.

    Rows that await a backfill, or were pruned, are zeros: `have_features` tells which layouts are whole.
    """
    sizes = np.column_stack([snapshot.read("layouts", name, layouts) for name in ("regions", "training")])
    sizes = sizes.astype(np.int64) * [1, training]
    starts = np.cumsum(np.r_[0, sizes[sizes > 0]])
    features, patches = {}, {}
    for name in sets:
        grid = snapshot.manifest.sets[name]["grid"]
        ids = snapshot.row_ids(layouts, grid, training=training)
        values = snapshot.read(features_table(name), "values", ids, fill=0)
        if grid:
            rows, owners = _find_owners(snapshot, layouts, grid, ids, sizes)
            patches[name] = values[rows], owners
        else:
            features[name] = values
    return Regions(features, starts, patches)


def _find_owners(
    snapshot: Snapshot, layouts: Ids, grid: int, patches: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair patches with the regions that wholly hold them. A patch can have one in each of its maps."""
    ids = np.r_[layouts].astype(np.int64)
    layout = np.repeat(np.arange(len(ids)), snapshot.count_rows(layouts, grid))
    first = (np.cumsum(sizes) - sizes.ravel()).reshape(sizes.shape)
    rows, owners = [], []
    for kind in (0, 1):
        numbers = np.zeros(len(patches), np.int64)
        if grid == PATCH and not kind:
            numbers[:] = snapshot.read("patches", "number", patches, fill=0)
        elif (present := sizes[:, kind] > 0).any():
            maps = snapshot.region_maps(ids[present], training=bool(kind))
            numbers[present[layout]] = np.concatenate([patch_regions(one, grid).ravel() for one in maps])
        rows.append(np.flatnonzero(numbers))
        owners.append(first[layout[rows[-1]], kind] + numbers[rows[-1]] - 1)
    return np.concatenate(rows), np.concatenate(owners)


def have_features(snapshot: Snapshot, layouts: np.ndarray, sets: Iterable[str]) -> np.ndarray:
    """Tell which layouts have their rows of all these sets."""
    whole = np.ones(len(layouts), bool)
    for name in sets:
        whole &= snapshot.have_rows(features_table(name), layouts, snapshot.manifest.sets[name]["grid"])
    return whole


def cut_layouts(
    snapshot: Snapshot, layouts: np.ndarray, sets: Iterable[str], *, extra: Any = 0
) -> list[slice]:
    """Cut a list of layouts into batches of bounded memory. Each layout counts for `extra` bytes more."""
    sizes = np.zeros(len(layouts), np.int64) + extra
    for name in sets:
        entry = snapshot.manifest.sets[name]
        sizes += 4 * entry["width"] * snapshot.count_rows(layouts, entry["grid"], training=True)
    firsts = np.unique((np.cumsum(sizes) - sizes) // BATCH_BYTES, return_index=True)[1]
    return [slice(start, stop) for start, stop in pairwise([*firsts.tolist(), len(layouts)])]


def describe_regions(picture: Picture, regions: RegionMap, sets: Iterable[str]) -> Regions:
    """What `gather_regions` would give for one map, had its photo been ingested."""
    features, patches = {}, {}
    for one in map(feature_set, sets):
        if one.grid:
            owners = patch_regions(regions.numbers, one.grid).ravel().astype(np.int64)
            patches[one.name] = round_features(one.compute(picture))[owners > 0], owners[owners > 0] - 1
        else:
            features[one.name] = round_features(one.compute(picture, regions))
    return Regions(features, np.array([0, regions.count]), patches)
