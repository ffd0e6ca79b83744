"""One image's patches as a lazy, two-dimensional xarray Dataset."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from texstore.errors import UsageError
from texstore.store.fields import Field, row_fields
from texstore.store.snapshot import Snapshot, list_tables


class _LazyGrid(BackendArray):
    def __init__(self, snapshot: Snapshot, field: Field, first: int, shape: tuple[int, int]) -> None:
        self.snapshot, self.field, self.first = snapshot, field, first
        self.shape = (*shape, field.width) if field.axis else shape
        self.dtype = np.dtype(field.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        rows, columns = (np.arange(self.shape[axis])[key[axis]] for axis in (0, 1))
        ids = np.ravel(grid := self.first + np.add.outer(rows * self.shape[1], columns))
        # In blocks, so that one feature of a gigapixel does not cost the memory of all.
        blocks = np.array_split(ids, len(ids) // 2**16 + 1)
        values = np.concatenate(
            [self.field.read(self.snapshot, block)[:, *key[2:]].copy() for block in blocks]
        )
        return values.reshape(np.shape(grid) + values.shape[1:])


def view_grid(snapshot: Snapshot, image: int, grid: int) -> xr.Dataset:
    """Give an image's patches along ``row`` and ``column``. ``y`` and ``x`` are in the original's pixels."""
    if grid not in (grids := sorted(one for one in list_tables(snapshot).values() if one > 0)):
        raise UsageError(f"The store has no patches of {grid} pixels, only of {', '.join(map(str, grids))}.")
    (layout,) = snapshot.layouts_of_images([image]).tolist()
    first, shape = int(snapshot.start_rows([layout], grid)[0]), snapshot.patch_shape(layout, grid)
    variables = {
        name: xr.Variable(
            ("row", "column", field.axis) if field.axis else ("row", "column"),
            indexing.LazilyIndexedArray(_LazyGrid(snapshot, field, first, shape)),
            {"long_name": field.meaning},
        )
        for name, field in row_fields(snapshot.manifest, grid).items()
        if name not in ("image", "row", "column")
    }
    rows, columns = map(np.arange, shape)
    side = grid / snapshot.scales([layout])[0]
    centres = {"y": ("row", (rows + 0.5) * side), "x": ("column", (columns + 0.5) * side)}
    attributes = {"version": snapshot.version, "image": image, "grid": grid}
    return xr.Dataset(variables, {"row": rows, "column": columns, **centres}, attributes)
