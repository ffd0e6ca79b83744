"""The ids that are in the results, table by table."""

from __future__ import annotations

from typing import Any

import numpy as np

from texstore.descriptors.sets import IMAGE
from texstore.store.schema import PATCH
from texstore.store.snapshot import Snapshot


class Runs:
    """Ascending ids as runs, since a large store has too many patches to list."""

    def __init__(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.starts, self.before = starts, np.cumsum(np.r_[0, lengths], dtype=np.int64)

    @classmethod
    def of(cls, ids: np.ndarray) -> Runs:
        return cls(ids, np.ones(len(ids), np.int64))

    def __len__(self) -> int:
        return int(self.before[-1])

    def ids(self, positions: Any = slice(None)) -> np.ndarray:
        if isinstance(positions, slice):
            positions = np.arange(*positions.indices(len(self)))
        run = np.searchsorted(self.before, positions, side="right") - 1
        return self.starts[run] + positions - self.before[run]

    def count_below(self, ids: Any) -> np.ndarray:
        if not len(self):
            return np.zeros_like(ids)
        run = (np.searchsorted(self.starts, ids, side="right") - 1).clip(min=0)
        return (self.before[run] + ids - self.starts[run]).clip(self.before[run], self.before[run + 1])


def list_tables(snapshot: Snapshot) -> dict[str, int]:
    """Each table's grid, by its name. The patches of another grid than the default are ``patches_8``."""
    grids = sorted({entry["grid"] for entry in snapshot.manifest.sets.values()} - {IMAGE, 0, PATCH})
    return {"images": IMAGE, "regions": 0, "patches": PATCH} | {f"patches_{grid}": grid for grid in grids}


def list_live(snapshot: Snapshot, grid: int) -> Runs:
    """The ids in the results: of images (`IMAGE`), of regions (0), or of a grid's patches."""
    if grid == IMAGE:
        return Runs.of(np.flatnonzero(snapshot.image_states()[1]))
    layouts, everything = snapshot.live_layouts, slice(0, snapshot.rows("layouts"))
    return Runs(snapshot.first_rows(grid)[layouts], snapshot.count_rows(everything, grid)[layouts])
