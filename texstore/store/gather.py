"""Read whole region maps' features from a store, in the form that classifiers take."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from texstore.concepts.classifier import Regions
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.registry import recall_set
from texstore.descriptors.sets import IMAGE, FeatureSet, compute_rows
from texstore.regions.grid import patch_regions, pool_patches
from texstore.store.parts import round_features
from texstore.store.schema import features_table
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
        grid = recall_set(name, snapshot.manifest.sets[name]).grid
        ids = snapshot.row_ids(layouts, grid, training=training)
        values = snapshot.read(features_table(name), "values", ids, fill=0)
        if grid > 0:
            blocks = np.split(values, np.cumsum(snapshot.count_rows(layouts, grid))[:-1])
            features[name], patches[name] = _share_patches(blocks, _read_maps(snapshot, layouts, sizes), grid)
        else:
            features[name] = values.repeat(sizes.sum(axis=1), axis=0) if grid == IMAGE else values
    return Regions(features, starts, patches)


def _read_maps(snapshot: Snapshot, layouts: Ids, sizes: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Give each layout's map, and its map for training if `sizes` counts regions in that."""
    hidden = snapshot.region_maps(np.r_[layouts][sizes[:, 1] > 0], training=True)
    for numbers, count in zip(snapshot.region_maps(layouts), sizes[:, 1], strict=True):
        yield [numbers, next(hidden)] if count else [numbers]


def _share_patches(
    blocks: Sequence[np.ndarray], maps: Iterable[list[np.ndarray]], grid: int
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Give images' patches to their regions, in the two forms that `Regions` has them."""
    pooled, held, owners, first = [blocks[0][:0]], [blocks[0][:0]], [np.zeros(0, np.int64)], 0
    for values, own in zip(blocks, maps, strict=False):
        for numbers in own:
            holders = patch_regions(numbers, grid).ravel().astype(np.int64)
            pooled.append(pool_patches(values, numbers, grid))
            held.append(values[holders > 0])
            owners.append(first + holders[holders > 0] - 1)
            first += len(pooled[-1])
    return np.concatenate(pooled), (np.concatenate(held), np.concatenate(owners))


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


def describe_regions(picture: Picture, regions: RegionMap, sets: Iterable[FeatureSet]) -> Regions:
    """What `gather_regions` would give for one map, had its photo been ingested."""
    features, patches = {}, {}
    for one in sets:
        values = round_features(compute_rows(one, [(picture, [regions])])[0])
        if one.grid > 0:
            features[one.name], patches[one.name] = _share_patches([values], [[regions.numbers]], one.grid)
        else:
            features[one.name] = values.repeat(regions.count, axis=0) if one.grid == IMAGE else values
    return Regions(features, np.array([0, regions.count]), patches)
