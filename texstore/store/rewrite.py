"""Write parts again: small ones merged, or with some layouts' rows replaced. All rows keep their ids."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from texstore.regions.maps import expand_runs
from texstore.store.manifest import Part
from texstore.store.parts import blank_rows, read_attributes, write_part
from texstore.store.schema import LEDGER, PATCH, describe_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

# Gives a layout's rows by column, or None for blank ones.
Supply = Callable[[int], dict[str, np.ndarray] | None]

BLOCK_BYTES = 2**24


class Merge(NamedTuple):
    table: str
    parts: Sequence[Part]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


def plan_merges(
    table: str, parts: Iterable[Part], *, small: int, target: int, fan_in: int
) -> Iterator[Merge]:
    """Group at least `fan_in` adjacent parts of under `small` bytes, up to `target` bytes a group."""
    groups: list[list[Part]] = [[]]
    size = 0
    for part in parts:
        # Rows that compress to almost nothing still take time to write again.
        weight = max(part.size, 8 * part.rows) if table in LEDGER else part.size
        if weight < small and not part.is_bundle:
            if groups[-1] and (groups[-1][-1].stop != part.start or size + weight > target):
                groups.append([])
                size = 0
            groups[-1].append(part)
            size += weight
    for group in groups:
        # Leaving out a part that outweighs the rest keeps the times that a row is rewritten logarithmic.
        while len(group) >= fan_in > 2 and 3 * group[0].rows > group[-1].stop - group[0].start:
            del group[0]
        if len(group) >= fan_in:
            yield Merge(table, group)


class ColumnRun:
    """A run of a column that is read slice by slice, so that a merge needs little memory."""

    def __init__(self, tables: Tables, table: str, name: str, ids: range) -> None:
        self._tables, self._table, self._name, self._ids = tables, table, name, ids

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, rows: slice) -> np.ndarray:
        ids = self._ids[rows]
        return self._tables.read(self._table, self._name, slice(ids.start, ids.stop))


def write_merged(tables: Tables, merge: Merge) -> Part:
    ids = range(merge.parts[0].start, merge.parts[-1].stop)
    columns = {
        name: ColumnRun(tables, merge.table, name, ids) for name in describe_table(merge.table).columns
    }
    version = find_set_version(tables, merge.table, merge.parts)
    return write_part(tables.storage, merge.table, columns, start=ids.start, version=version)


def find_set_version(tables: Tables, table: str, parts: Sequence[Part]) -> int | None:
    """Give the lowest version of a feature set that some parts claim, so that no rewrite hides a mix."""
    if not table.startswith("features/"):
        return None
    claims = (read_attributes(tables.storage, part.key).get("version") for part in parts)
    return min((claim for claim in claims if isinstance(claim, int)), default=None)


def layout_edges(snapshot: Snapshot, table: str) -> np.ndarray:
    """Layout ``n`` has the rows from ``edges[n]`` up to ``edges[n + 1]`` of a table that follows layouts."""
    kind, _, name = table.partition("/")
    if kind == "maps":
        return np.arange(snapshot.rows("layouts") + 1)
    entries = {"features": snapshot.manifest.sets, "patch-predictions": snapshot.manifest.models}.get(kind)
    grid = entries[name]["grid"] if entries else PATCH if kind == "patches" else 0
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
