"""Write a part again with some layouts' rows blanked, replaced or left out. All rows keep their ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from texstore.regions.runs import expand_runs
from texstore.store.manifest import Part
from texstore.store.merge import Merge, find_set_version, write_merged
from texstore.store.parts import blank_rows, write_part
from texstore.store.schema import PATCH, describe_table
from texstore.store.snapshot import Snapshot

# Gives a layout's rows by column, or None for blank ones.
Supply = Callable[[int], dict[str, np.ndarray] | None]

BLOCK_BYTES = 2**24


def layout_edges(snapshot: Snapshot, table: str) -> np.ndarray:
    """Layout ``n`` has the rows from ``edges[n]`` up to ``edges[n + 1]`` of a table that follows layouts."""
    kind, _, name = table.partition("/")
    if kind == "maps":
        return np.arange(snapshot.rows("layouts") + 1)
    grid = snapshot.manifest.sets[name]["grid"] if kind == "features" else PATCH if kind == "patches" else 0
    return snapshot.derive(_edges_of_grid, grid)


def _edges_of_grid(snapshot: Snapshot, grid: int) -> np.ndarray:
    return np.r_[snapshot.first_rows(grid), snapshot.next_row(grid)]


def layouts_within(snapshot: Snapshot, table: str, ids: range) -> np.ndarray:
    """The layouts that have any of a run of rows."""
    edges = layout_edges(snapshot, table)
    first, last = np.searchsorted(edges, [ids.start, ids.stop - 1], side="right") - 1
    layouts = np.arange(first, last + 1)
    return layouts[edges[layouts + 1] > edges[layouts]]


def find_spans(snapshot: Snapshot, table: str, part: Part, layouts: np.ndarray) -> np.ndarray:
    """Give the start and stop of each of some ascending layouts' rows, as far as they are in the part."""
    edges = layout_edges(snapshot, table)
    return np.column_stack([edges[layouts], edges[layouts + 1]]).clip(part.start, part.stop)


def is_blank(snapshot: Snapshot, table: str, part: Part, layouts: np.ndarray) -> bool:
    spans = find_spans(snapshot, table, part, layouts)
    for name in describe_table(table).columns:
        step = 256 if table == "maps" else BLOCK_BYTES // (8 * max((1, *snapshot.tail(table, name))))
        for start in range(part.start, part.stop, step):
            low, high = spans.clip(start, start + step).T
            if snapshot.read(table, name, expand_runs(low, high - low)).astype(bool).any():
                return False
    return True


class _Patched:
    """A part's column, slice by slice. The rows that are replaced are never read: they may be damaged."""

    def __init__(
        self, snapshot: Snapshot, table: str, name: str, part: Part, layouts: np.ndarray, supply: Supply
    ) -> None:
        self._snapshot, self._table, self._name, self._part = snapshot, table, name, part
        self._layouts, self._supply = layouts, supply
        self._spans = find_spans(snapshot, table, part, layouts)

    def __len__(self) -> int:
        return self._part.rows

    def __getitem__(self, rows: slice) -> np.ndarray:
        snapshot, table, name = self._snapshot, self._table, self._name
        ids = range(self._part.start, self._part.stop)[rows]
        values = blank_rows(describe_table(table).columns[name], (len(ids), *snapshot.tail(table, name)))
        kept = np.ones(len(ids), bool)
        spans = self._spans.clip(ids.start, ids.stop)
        for at in np.flatnonzero(spans[:, 1] > spans[:, 0]):
            (low, high), layout = spans[at], int(self._layouts[at])
            kept[low - ids.start : high - ids.start] = False
            if (supplied := self._supply(layout)) is not None:
                first = layout_edges(snapshot, table)[layout]
                values[low - ids.start : high - ids.start] = supplied[name][low - first : high - first]
        values[kept] = snapshot.read(table, name, ids.start + np.flatnonzero(kept))
        return values


def write_patched(
    snapshot: Snapshot, table: str, part: Part, layouts: np.ndarray, supply: Supply = lambda layout: None
) -> Part:
    """Write the part with other rows for some ascending layouts. They are blank by default."""
    columns = {
        name: _Patched(snapshot, table, name, part, layouts, supply) for name in describe_table(table).columns
    }
    version = find_set_version(snapshot, table, [part])
    return write_part(snapshot.storage, table, columns, start=part.start, version=version)


def write_around(snapshot: Snapshot, table: str, part: Part, layouts: np.ndarray) -> Iterator[Part]:
    """Write the part's other rows as parts of their own, which leaves gaps for some ascending layouts."""
    edges = [part.start, *find_spans(snapshot, table, part, layouts).ravel().tolist(), part.stop]
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        if start < stop:
            piece = part._replace(start=start, rows=stop - start)
            yield write_merged(snapshot, Merge(table, [piece]))
