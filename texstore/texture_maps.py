"""Read images' patches from a store as grids: their features, and the texture maps that a model made."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from texstore.concepts.texture_map import Grid, TextureMap
from texstore.descriptors.sets import prepare_rows
from texstore.models import read_extents
from texstore.regions.maps import expand_runs
from texstore.store.fields import predicted_grid, threshold
from texstore.store.schema import features_table, patch_predictions_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids

TOGETHER = 2**15  # patches that are read at once. An image that has more is read a band at a time.


@dataclass(frozen=True)
class _StoredGrid:
    read: Callable[[Ids], np.ndarray]
    first: int  # the id of its top left patch
    shape: tuple[int, int, int]

    def __getitem__(self, rows: slice) -> np.ndarray:
        top, bottom, _ = rows.indices(self.shape[0])
        ids = slice(self.first + top * self.shape[1], self.first + bottom * self.shape[1])
        return self.read(ids).reshape(bottom - top, *self.shape[1:])


def _read_grids(
    snapshot: Snapshot, layouts: np.ndarray, grid: int, read: Callable[[Ids], np.ndarray]
) -> Iterator[Grid]:
    """Give each layout's grid of the rows that `read` gives for patch ids."""
    firsts, counts = snapshot.start_rows(layouts, grid), snapshot.count_rows(layouts, grid)
    shapes = [(height // grid, width // grid) for height, width in read_extents(snapshot, layouts)]
    eager = counts * (counts <= TOGETHER)
    groups = np.unique((np.cumsum(eager) - eager) // TOGETHER, return_index=True)[1]
    for start, stop in pairwise([*groups, len(layouts)]):
        values = read(expand_runs(firsts[start:stop], eager[start:stop]))
        for at, block in enumerate(np.split(values, np.cumsum(eager[start:stop])[:-1]), start):
            shape = (*shapes[at], values.shape[1])
            yield (
                block.reshape(shape) if eager[at] == counts[at] else _StoredGrid(read, int(firsts[at]), shape)
            )


def read_vectors(snapshot: Snapshot, layouts: np.ndarray, sets: Sequence[str], grid: int) -> Iterator[Grid]:
    """Give each layout's patches as a model sees them: its sets side by side, each prepared."""

    def read(ids: Ids) -> np.ndarray:
        return np.hstack(
            [prepare_rows(name, snapshot.read(features_table(name), "values", ids)) for name in sets]
        )

    return _read_grids(snapshot, layouts, grid, read)


def read_maps(
    snapshot: Snapshot, model: str, layouts: np.ndarray, least: float = 0.0
) -> Iterator[TextureMap]:
    """Give the maps that one of the store's patch models has made. `least` is their threshold."""
    entry, table = snapshot.manifest.models[model], patch_predictions_table(model)
    grids = _read_grids(snapshot, layouts, entry["grid"], lambda ids: snapshot.read(table, "scores", ids))
    for scores, extent in zip(grids, read_extents(snapshot, layouts), strict=True):
        yield TextureMap(entry["concepts"], scores, entry["grid"], extent, least)


def have_maps(snapshot: Snapshot, model: str, layouts: np.ndarray) -> np.ndarray:
    """Mark the layouts that have all their patches' predictions. A large one may have only some."""
    grid = snapshot.manifest.models[model]["grid"]
    return snapshot.have_rows(patch_predictions_table(model), layouts, grid)


def read_current_maps(snapshot: Snapshot, layouts: np.ndarray) -> Iterator[TextureMap | None]:
    """Give the map that readers get of each layout, or None unless a patch model has classified it."""
    if not predicted_grid(snapshot.manifest):
        return iter([None] * len(layouts))
    model = snapshot.manifest.predicted_by or ""
    whole = have_maps(snapshot, model, layouts)
    maps = read_maps(snapshot, model, layouts[whole], threshold(snapshot))
    return (next(maps) if is_whole else None for is_whole in whole)


def read_map(snapshot: Snapshot, layout: int) -> TextureMap | None:
    return next(read_current_maps(snapshot, np.array([layout])))
