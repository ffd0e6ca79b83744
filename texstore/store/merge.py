"""Choose small adjacent parts and write them again as one. Their rows keep their ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from texstore.store.manifest import Part
from texstore.store.parts import read_attributes, write_part
from texstore.store.schema import describe_table
from texstore.store.tables import Tables


class Merge(NamedTuple):
    table: str
    parts: Sequence[Part]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


def plan_merges(tables: Tables, table: str, *, small: int, target: int, fan_in: int) -> Iterator[Merge]:
    """Group at least `fan_in` adjacent parts of under `small` bytes, up to `target` bytes a group."""
    groups: list[list[Part]] = [[]]
    size = 0
    for part in tables.parts(table):
        if part.size < small:
            if groups[-1] and (groups[-1][-1].stop != part.start or size + part.size > target):
                groups.append([])
                size = 0
            groups[-1].append(part)
            size += part.size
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
