"""Read whole region maps' features from a store, in the form that classifiers take."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from texstore.concepts.classifier import Regions
from texstore.regions.grid import patch_regions
from texstore.store.schema import PATCH, features_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids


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


def have_features(snapshot: Snapshot, layouts: Ids, sets: Iterable[str]) -> np.ndarray:
    """Tell which layouts have their rows of all these sets."""
    whole = np.ones(len(np.r_[layouts]), bool)
    for name in sets:
        grid, table = snapshot.manifest.sets[name]["grid"], features_table(name)
        if snapshot.gaps(table, snapshot.next_row(grid)):
            covered = snapshot.covers(table, snapshot.first_rows(grid)[layouts])
            whole &= covered | (snapshot.count_rows(layouts, grid) == 0)
    return whole
