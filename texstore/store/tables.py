"""Read a manifest's tables by row id, across their parts."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from texstore.backends import Storage
from texstore.errors import DamagedError, NotFoundError
from texstore.store.bundles import open_bundles
from texstore.store.manifest import Manifest, Part, find_manifest, follow_manifest
from texstore.store.parts import as_column, blank_rows, read_rows
from texstore.store.schema import AXES, LEDGER, describe_table

Ids = slice | np.ndarray | Sequence[int]

BLOCK = 2**16  # rows that a pass over a table holds at once


def cut_ids(ids: range, step: int | None = None) -> Iterator[np.ndarray]:
    step = step or BLOCK
    return (np.arange(start, min(start + step, ids.stop)) for start in ids[::step])


def find_hashes(column: np.ndarray, wanted: Sequence[int] | np.ndarray) -> np.ndarray:
    """Find the rows of a long column of 64-bit hashes that hold any of a few, without sorting it."""
    wanted = np.asarray(wanted, np.uint64)
    if not len(wanted):
        return np.zeros(0, np.int64)
    mask = np.uint64(2 ** min(len(wanted).bit_length() + 8, len(column).bit_length() + 4, 26) - 1)
    sieve = np.zeros(int(mask) + 1, bool)
    sieve[wanted & mask] = True
    rows = np.flatnonzero(sieve[(column & mask).view(np.int64)])
    return rows[np.isin(column[rows], wanted)]


class Tables:
    """The tables of one manifest. Rows never change, so whole columns are cached across versions."""

    def __init__(
        self, storage: Storage, manifest: Manifest, cache: dict[tuple[str, str], np.ndarray] | None = None
    ) -> None:
        self.storage = storage
        self.manifest = manifest
        self._cache = {} if cache is None else cache
        self._derived: dict[tuple[Any, ...], Any] = {}
        self._moved: dict[str, list[Part]] = {}  # a later version's parts, for tables whose own are gone

    def derive[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Call ``function(self, *arguments)`` once for this version. Do not write to the result."""
        key = (function, *arguments)
        if key not in self._derived:
            self._derived[key] = function(self, *arguments)
        return self._derived[key]

    def listed(self, table: str) -> list[Part]:
        """The manifest's own entries for a table. Some may be bundles."""
        return self.manifest.tables.get(table, [])

    def parts(self, table: str) -> list[Part]:
        return list(open_bundles(self.storage, self.listed(table)))

    def rows(self, table: str) -> int:
        """The id after the table's last row."""
        parts = self.listed(table)
        return parts[-1].stop if parts else 0

    def gaps(self, table: str, stop: int) -> list[tuple[int, int]]:
        """The runs of ids below `stop` that have no row yet. Features and predictions can have some."""
        edges = [0, *(edge for part in self.listed(table) for edge in (part.start, part.stop)), stop]
        runs = zip(edges[::2], edges[1::2], strict=True)
        return [(start, min(end, stop)) for start, end in runs if start < min(end, stop)]

    def covers(self, table: str, ids: np.ndarray) -> np.ndarray:
        """Tell for each id whether the table has its row."""
        edges = [edge for part in self.listed(table) for edge in (part.start, part.stop)]
        return np.searchsorted(np.array(edges, np.int64), ids, side="right") % 2 == 1

    def column(self, table: str, name: str) -> np.ndarray:
        """A whole column, cached and read-only. For narrow ones; `read` serves the rest."""
        rows = self.rows(table)
        known = self._cache.get((table, name))
        if known is None or len(known) < rows:
            added = self._read_parts(table, name, slice(0 if known is None else len(known), rows), None)
            known = added if known is None or not len(known) else np.concatenate([known, added])
            known.flags.writeable = False
            self._cache[table, name] = known
        return known[:rows]

    def read(self, table: str, name: str, ids: Ids, *, fill: float | None = None) -> np.ndarray:
        """Read rows by id, in any order. Ids that have no row are an error, unless `fill` is given."""
        if isinstance(ids, slice):
            return self._read_parts(table, name, ids, fill)
        ids = np.asarray(ids, np.int64)
        if not len(ids):
            return self._read_parts(table, name, slice(0, 0), fill)
        known = self._cache.get((table, name))
        if known is not None and ids.min() >= 0 and ids.max() < min(len(known), self.rows(table)):
            return known[ids]
        if (np.diff(ids) > 0).all():
            return self._read_parts(table, name, ids, fill)
        distinct, back = np.unique(ids, return_inverse=True)
        return self._read_parts(table, name, distinct, fill)[back]

    def pick(self, table: str, name: str, ids: Ids) -> np.ndarray:
        """Read rows of a narrow column, and cache all of it if it is short or most of it is wanted."""
        ids = ids if isinstance(ids, slice) else np.asarray(ids, np.int64)
        count = ids.stop - ids.start if isinstance(ids, slice) else len(ids)
        if count and self.rows(table) <= max(BLOCK, 2 * count):
            return self.column(table, name)[ids]
        return self.read(table, name, ids)

    def records(self, table: str, ids: Ids, names: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Read rows as dictionaries of plain values, each with its `id`. All columns by default."""
        ids = np.r_[ids].astype(np.int64)
        columns = {
            name: self.read(table, name, ids).tolist() for name in names or describe_table(table).columns
        }
        columns["id"] = ids.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def check_unexpired(self) -> Manifest:
        """Raise if this version has expired or its store was replaced, and else give the newest manifest."""
        newest = follow_manifest(self.storage, self.manifest)
        find_manifest(self.storage, self.manifest.version)
        return newest

    def _read_parts(self, table: str, name: str, ids: slice | np.ndarray, fill: float | None) -> np.ndarray:
        """Read rows. If this version's ledger parts were deleted, the newest version's hold the same rows."""
        while True:
            parts = self._moved.get(table) or self.listed(table)
            try:
                return self._gather(table, parts, name, ids, fill)
            except DamagedError:
                later = self.check_unexpired().tables.get(table, [])
                if table not in LEDGER or not later or later == parts:
                    raise
                self._moved[table] = later

    def _gather(
        self, table: str, parts: list[Part], name: str, ids: slice | np.ndarray, fill: float | None
    ) -> np.ndarray:
        if isinstance(ids, slice):
            low, high, count = ids.start, ids.stop, ids.stop - ids.start
        else:
            low, high, count = int(ids[0]), int(ids[-1]) + 1, len(ids)
        column = describe_table(table).columns[name]
        values = np.empty((count, *self.tail(table, name)), as_column([], column).dtype)
        found = written = 0

        def find_span(part: Part) -> range:
            """Which of the wanted rows a part has."""
            if isinstance(ids, slice) or count == high - low:
                return range(max(part.start, low) - low, min(part.stop, high) - low)
            return range(*ids.searchsorted((part.start, part.stop)))

        first = bisect.bisect_right(parts, low, key=lambda part: part.stop)
        near = parts[first : bisect.bisect_left(parts, high, key=lambda part: part.start)]
        for part in open_bundles(self.storage, near, lambda bundle: bool(find_span(bundle))):
            if span := find_span(part):
                begin, end = span.start, span.stop
                rows = (
                    slice(low + begin - part.start, low + end - part.start)
                    if isinstance(ids, slice) or count == high - low
                    else ids[begin:end] - part.start
                )
                block = (
                    read_rows(self.storage, part, name, rows)
                    if part.format >= column.since
                    else blank_rows(column, (end - begin, *values.shape[1:]))
                )
                if end - begin == count:
                    return block
                if fill is not None:
                    values[written:begin] = fill
                values[begin:end] = block
                found, written = found + end - begin, end
        if fill is not None:
            values[written:] = fill
        if found < count and fill is None:
            remedy = " Run `texstore backfill`." if table.startswith("features/") else ""
            raise NotFoundError(
                f"{self.storage.url}: {table} lacks {count - found} of the rows asked for.{remedy}"
            )
        return values

    def tail(self, table: str, name: str) -> tuple[int, ...]:
        """A column's shape after its first dimension."""
        match describe_table(table).columns[name].axis:
            case None:
                return ()
            case "feature":
                return (self.manifest.sets[table.partition("/")[2]]["width"],)
            case "concept" | "outcome" as axis:
                return (len(self.manifest.models[table.partition("/")[2]]["concepts"]) + (axis == "outcome"),)
            case axis:
                return (AXES[axis],)
