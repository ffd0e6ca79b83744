"""Lazy xarray Datasets over a snapshot, and the engine behind ``xarray.open_datatree(engine="texstore")``."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing
from xarray.indexes import PandasIndex

from texstore.descriptors.sets import IMAGE
from texstore.errors import UsageError
from texstore.store.fields import Field, name_dimension, row_fields
from texstore.store.snapshot import IdRanges, Snapshot, list_live, list_tables

DASK_ROWS = 65536
LISTED = 2**22  # up to this many ids get a pandas index


class _LazyField(BackendArray):
    """A field of some ids, laid out in `shape`: one dimension for rows, or two for an image's patches."""

    def __init__(self, snapshot: Snapshot, field: Field, runs: IdRanges, shape: tuple[int, ...]) -> None:
        self.snapshot, self.field, self.runs, self.dimensions = snapshot, field, runs, len(shape)
        self.shape = (*shape, field.width) if field.axis else shape
        self.dtype = np.dtype(field.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        positions, features = key[0], key[self.dimensions :]
        if self.dimensions == 2:
            rows, columns = (np.arange(self.shape[axis])[key[axis]] for axis in (0, 1))
            positions = np.add.outer(rows * self.shape[1], columns)
        ids = self.runs.ids(positions)
        flat = np.ravel(ids)
        values = np.empty((len(flat), *np.empty(self.shape[self.dimensions :])[features].shape), self.dtype)
        # In blocks, so that one feature of many rows does not cost the memory of all.
        for block in (slice(start, start + DASK_ROWS) for start in range(0, len(flat), DASK_ROWS)):
            values[block] = self.field.read(self.snapshot, flat[block])[:, *features]
        return values.reshape(np.shape(ids) + values.shape[1:])


def _make_variable(snapshot: Snapshot, field: Field, runs: IdRanges, **sizes: int) -> xr.Variable:
    data = indexing.LazilyIndexedArray(_LazyField(snapshot, field, runs, tuple(sizes.values())))
    return xr.Variable([*sizes, field.axis] if field.axis else [*sizes], data, {"long_name": field.meaning})


class _RunIndex(xr.Index):
    """Selects by id without listing every id. Any selection from it has an ordinary index."""

    def __init__(self, runs: IdRanges, dimension: str, variable: xr.Variable) -> None:
        self.runs, self.dimension, self.variable = runs, dimension, variable

    def create_variables(self, variables: Any = None) -> dict[Hashable, xr.Variable]:
        return {self.dimension: self.variable}

    def to_pandas_index(self) -> pd.Index:
        return pd.Index(self.runs.ids(), name=self.dimension)

    def equals(self, other: xr.Index, *, exclude: Any = None) -> bool:
        return isinstance(other, _RunIndex) and all(
            map(np.array_equal, vars(self.runs).values(), vars(other.runs).values(), strict=True)
        )

    def isel(self, indexers: Mapping[Any, Any]) -> xr.Index | None:
        wanted = indexers[self.dimension]
        if not isinstance(wanted, slice) and (
            np.ndim(wanted) != 1 or getattr(wanted, "dims", (self.dimension,)) != (self.dimension,)
        ):
            return None
        return PandasIndex(pd.Index(self.variable[wanted].values), self.dimension)

    def sel(self, labels: dict[Any, Any], **options: Any) -> indexing.IndexSelResult:
        wanted = labels[self.dimension]
        if isinstance(wanted, slice):
            start = None if wanted.start is None else int(self.runs.count_below(wanted.start))
            stop = None if wanted.stop is None else int(self.runs.count_below(wanted.stop + 1))
            return indexing.IndexSelResult({self.dimension: slice(start, stop, wanted.step)})
        ids = np.asarray(wanted)
        positions: Any = ids
        if ids.dtype != bool:
            positions = self.runs.count_below(ids.astype(np.int64))
            absent = self.runs.count_below(ids.astype(np.int64) + 1) == positions
            if absent.any():
                raise KeyError(f"no {self.dimension} {ids[absent][0]} is in the results")
        if hasattr(wanted, "dims"):
            positions = xr.Variable(wanted.dims, positions)
        return indexing.IndexSelResult({self.dimension: positions})


def _own_id(snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    return ids


def view_rows(snapshot: Snapshot, grid: int = 0, ids: np.ndarray | None = None) -> xr.Dataset:
    """The images, regions or patches, by `grid`: all that are in the results, or those given."""
    runs, dimension = list_live(snapshot, grid) if ids is None else IdRanges.of(ids), name_dimension(grid)

    def variable(field: Field) -> xr.Variable:
        made = _make_variable(snapshot, field, runs, **{dimension: len(runs)})
        made.encoding = {"preferred_chunks": {dimension: DASK_ROWS}} if len(runs) > DASK_ROWS else {}
        return made

    if ids is not None or grid == IMAGE or len(runs) <= LISTED:
        coordinates = xr.Coordinates({dimension: runs.ids()})
    else:
        lazy = variable(Field("int64", "id", _own_id))
        coordinates = xr.Coordinates({dimension: lazy}, {dimension: _RunIndex(runs, dimension, lazy)})
    variables = {name: variable(field) for name, field in row_fields(snapshot.manifest, grid).items()}
    return xr.Dataset(variables, coordinates, {"version": snapshot.version})


def view_grid(snapshot: Snapshot, image: int, grid: int) -> xr.Dataset:
    """Give an image's patches along ``row`` and ``column``. ``y`` and ``x`` are in the original's pixels."""
    if grid not in (grids := sorted(one for one in list_tables(snapshot).values() if one > 0)):
        raise UsageError(f"The store has no patches of {grid} pixels, only of {', '.join(map(str, grids))}.")
    (layout,) = snapshot.layouts_of_images([image]).tolist()
    first, shape = int(snapshot.start_rows([layout], grid)[0]), snapshot.patch_shape(layout, grid)
    runs = IdRanges(np.array([first]), np.prod(shape, keepdims=True))
    variables = {
        name: _make_variable(snapshot, field, runs, row=shape[0], column=shape[1])
        for name, field in row_fields(snapshot.manifest, grid).items()
        if name not in ("image", "row", "column")
    }
    rows, columns = map(np.arange, shape)
    side = grid / snapshot.scales([layout])[0]
    centres = {"y": ("row", (rows + 0.5) * side), "x": ("column", (columns + 0.5) * side)}
    attributes = {"version": snapshot.version, "image": image, "grid": grid}
    return xr.Dataset(variables, {"row": rows, "column": columns, **centres}, attributes)


class TexstoreBackend(BackendEntrypoint):
    description = "Open a texstore store's images, regions and patches"
    supports_groups = True

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        version: int | None = None,
    ) -> dict[str, xr.Dataset]:
        snapshot = Snapshot.open(filename_or_obj, version)
        groups = {
            f"/{name}": view_rows(snapshot, grid).drop_vars(drop_variables or (), errors="ignore")
            for name, grid in list_tables(snapshot).items()
        }
        return {"/": xr.Dataset(attrs={"version": snapshot.version, **snapshot.manifest.recipe}), **groups}

    def open_datatree(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        version: int | None = None,
    ) -> xr.DataTree:
        return xr.DataTree.from_dict(
            self.open_groups_as_dict(filename_or_obj, drop_variables=drop_variables, version=version)
        )

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str = "regions",
        version: int | None = None,
    ) -> xr.Dataset:
        groups = self.open_groups_as_dict(filename_or_obj, drop_variables=drop_variables, version=version)
        if (key := "/" + group.strip("/")) not in groups:
            raise UsageError(f"There is no group {group!r}. Choose from: {', '.join(groups)}.")
        return groups[key]
