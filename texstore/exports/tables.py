"""Export the images, regions or patches as Parquet, Zarr or CSV, in batches of a bounded size.

Threads read and encode the batches. The codecs release the interpreter's lock, so a cluster would add
only its start-up, and its workers may not see the folder that is written to.
"""

import codecs
import functools
import itertools
import json
import os
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.csv

from texstore.errors import UsageError
from texstore.exports.parquet import RowGroups, is_own_parquet
from texstore.exports.target import Advance, replacing, starts_with
from texstore.store.changes import Feed, find_grid, join_ranges
from texstore.store.fields import Field, name_dimension, table_fields
from texstore.store.snapshot import IdRanges, Snapshot, list_live, list_tables

BATCH_BYTES = 2**23  # the C library reuses blocks of this size, and hands larger ones back each time
THREADS = 8  # at most; each holds a batch and its encoded form

CHANGE = "change"
_MEMBERS = "texstore_export"
_ZSTD, _LZ4 = numcodecs.Zstd(1), numcodecs.Blosc("lz4", 1, numcodecs.Blosc.BITSHUFFLE)

_CSV_OPENINGS = [
    f'\ufeff"{name}","{other}","'.encode()
    for name, other in [("region", "image"), ("patch", "image"), ("image", "root")]
]
# Spreadsheets in many locales also start a new cell at a semicolon or a tab, even within quotes.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]{0,64}[=+\-@＝＋－＠])|^(?=[\t\r])")


@dataclass
class Table:
    """The rows of one table that are to be written: all in the results, or those that a feed lists."""

    snapshot: Snapshot
    dimension: str  # also the name of the first field, the id
    fields: dict[str, Field]
    runs: IdRanges
    deletes: IdRanges  # those of `runs` that have left the results
    feed: Feed | None

    @property
    def batch_rows(self) -> int:
        width = sum(4 * field.width or 32 for field in self.fields.values())
        return max(1, min(len(self.runs), BATCH_BYTES // width // 8 * 8))

    def read(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """Read some rows. A deleted one has only its id and its `change`: the rest is masked."""
        deleted = _are_among(self.deletes, ids)
        columns = {}
        for name, field in self.fields.items():
            if name in (self.dimension, CHANGE) or not deleted.any():
                columns[name] = field.read(self.snapshot, ids)
            else:
                columns[name] = np.ma.masked_all(
                    (len(ids), field.width) if field.axis else len(ids), field.dtype
                )
                if not deleted.all():
                    columns[name][~deleted] = field.read(self.snapshot, ids[~deleted])
        return columns

    def map_batches[T](
        self, work: Callable[[int, dict[str, np.ndarray]], T], advance: Advance
    ) -> Iterator[T]:
        """Call `work` with each batch's first position and its columns, and yield the results in order."""
        step, threads = self.batch_rows, min(THREADS, os.process_cpu_count() or 1)
        pending: deque[Future[tuple[int, T]]] = deque()

        def run(start: int) -> tuple[int, T]:
            ids = self.runs.ids(slice(start, start + step))
            return len(ids), work(start, self.read(ids))

        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(self.runs), step):
                pending.append(pool.submit(run, start))
                while len(pending) > (2 * threads if start + step < len(self.runs) else 0):
                    rows, result = pending.popleft().result()
                    yield result
                    advance(rows)

    def describe(self) -> dict[str, Any]:
        manifest = self.snapshot.manifest
        return {
            "store": manifest.identity,
            "version": manifest.version,
            **({"since": self.feed.since} if self.feed else {}),
            "recipe": manifest.recipe,
            "sets": {name: entry["version"] for name, entry in manifest.sets.items() if name in self.fields},
            "model": manifest.predicted_by or "",
        }


def open_tables(
    snapshot: Snapshot, names: Sequence[str], sets: Sequence[str] | None, feed: Feed | None = None
) -> list[Table]:
    """Open tables by name. `sets` are the feature sets to keep, in whichever has them; None keeps all."""
    grids, known = [find_grid(snapshot, name) for name in names], snapshot.manifest.sets
    for wanted in sets or ():
        if wanted not in known or known[wanted]["grid"] not in grids:
            tables = {grid: table for table, grid in list_tables(snapshot).items()}
            choices = ", ".join(f"{name} (--table {tables[entry['grid']]})" for name, entry in known.items())
            raise UsageError(f"This table has no feature set {wanted!r}. The store has: {choices}.")
    return [_open_table(snapshot, grid, sets, feed) for grid in grids]


def _open_table(snapshot: Snapshot, grid: int, sets: Sequence[str] | None, feed: Feed | None) -> Table:
    dimension = name_dimension(grid)
    fields = {dimension: Field("int64", f"the {dimension}'s id in the store", lambda _, ids: ids)}
    fields |= table_fields(snapshot.manifest, grid, sets)
    if feed is None:
        return Table(snapshot, dimension, fields, list_live(snapshot, grid), IdRanges.of(np.arange(0)), None)
    upserts, deletes = feed.rows(grid, sets)

    def read_change(snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
        return np.where(_are_among(deletes, ids), "delete", "upsert").astype(object)

    fields[CHANGE] = Field("object", "upsert, or delete for a row that has left the results", read_change)
    return Table(snapshot, dimension, fields, join_ranges(upserts, deletes), deletes, feed)


def _are_among(ranges: IdRanges, ids: np.ndarray) -> np.ndarray:
    return ranges.count_below(ids + 1) > ranges.count_below(ids)


def to_arrow(values: np.ndarray) -> pa.Array:
    """Convert a column. Vectors and boxes become lists of a fixed size, and what is NaN or masked null.

    It is made from buffers, since `pa.array` imports pandas, which takes a third of a small export's time.
    """
    lacking, values = np.ma.getmaskarray(values), np.ascontiguousarray(_fill_masked(values))
    if values.ndim == 2:
        items = pa.Array.from_buffers(
            pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(values)]
        )
        kind, buffers, children = pa.list_(items.type, values.shape[1]), [], [items]
        lacking = lacking[:, 0] | np.isnan(values[:, 0])
    elif values.dtype == object:
        texts = list(map(str.encode, values))
        ends = np.fromiter(itertools.accumulate(map(len, texts), initial=0), np.int32)
        kind, buffers, children = pa.string(), [ends, b"".join(texts)], None
    else:
        kind, buffers, children = pa.from_numpy_dtype(values.dtype), [values.view(np.uint8)], None
        lacking = lacking | (values != values)  # NaN and NaT differ from themselves
    valid = pa.py_buffer(np.packbits(~lacking, bitorder="little")) if lacking.any() else None
    return pa.Array.from_buffers(kind, len(values), [valid, *map(pa.py_buffer, buffers)], children=children)


def _fill_masked(values: np.ndarray) -> np.ndarray:
    blanks: dict[str, Any] = {"O": "", "f": np.nan, "M": np.datetime64("NaT", "s")}
    return np.ma.filled(values, blanks.get(values.dtype.kind, -1))


def write_parquet(table: Table, out: Path, advance: Advance) -> None:
    columns = []
    for name, field in table.fields.items():
        kind = to_arrow(np.empty((0, field.width) if field.axis else 0, field.dtype)).type
        columns.append(pa.field(name, kind, metadata={"long_name": field.meaning}))
    schema = pa.schema(columns, {"texstore": json.dumps(table.describe())})
    groups = RowGroups(schema)

    def encode(start: int, batch: dict[str, np.ndarray]) -> pa.Buffer:
        return groups.encode([to_arrow(batch[name]) for name in schema.names])

    with replacing(out, "a Parquet export of texstore", is_own_parquet) as draft, draft.open("xb") as file:
        groups.join(table.map_batches(encode, advance), file)


def write_zarr(tables: Mapping[str, Table], out: Path, advance: Advance) -> None:
    """`tables` are by group; the one named "" is the root."""
    import zarr

    with replacing(out, "a Zarr export of texstore", _is_own_zarr, folder=True) as draft:
        members = [*tables[""].fields, *filter(None, tables)]
        root = zarr.create_group(str(draft), attributes=tables[""].describe() | {_MEMBERS: members})
        for name, table in tables.items():
            _declare_arrays(root.create_group(name, attributes=table.describe()) if name else root, table)
            for _ in table.map_batches(functools.partial(_write_chunks, draft / name, table), advance):
                pass
        with warnings.catch_warnings():
            # xarray warns without it, and Zarr warns that it is an extension.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(str(draft))


def _is_own_zarr(folder: Path) -> bool:
    try:
        members = json.loads((folder / "zarr.json").read_bytes())["attributes"][_MEMBERS]
    except OSError, ValueError, KeyError, TypeError:
        return False
    return all(path.name in (*members, "zarr.json", ".DS_Store") for path in folder.iterdir())


def _declare_arrays(group: Any, table: Table) -> None:
    from zarr.codecs import BloscCodec, TransposeCodec, ZstdCodec

    for name, field in table.fields.items():
        tail, kind = (field.width,) if field.axis else (), np.dtype(field.dtype).kind
        units = (
            {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"} if kind == "M" else {}
        )
        group.create_array(
            name,
            shape=(len(table.runs), *tail),
            dtype=str if kind == "O" else "int64" if units else field.dtype,
            chunks=(table.batch_rows, *tail),
            # With each feature's values side by side, LZ4 packs better than Zstandard would without.
            filters=[TransposeCodec(order=(1, 0))] if tail else None,
            compressors=ZstdCodec(level=_ZSTD.level)
            if kind == "O"
            else BloscCodec(cname=_LZ4.cname, clevel=_LZ4.clevel, shuffle="bitshuffle"),
            dimension_names=(table.dimension, field.axis) if tail else (table.dimension,),
            attributes={"long_name": field.meaning, **units},
        )


def _write_chunks(folder: Path, table: Table, start: int, batch: dict[str, np.ndarray]) -> None:
    """Write a batch as one chunk of each array. Zarr would pass them all through one thread."""
    for name, column in batch.items():
        values = _fill_masked(column)
        is_text, dtype = values.dtype == object, table.fields[name].dtype
        chunk = np.empty((*values.shape[1:], table.batch_rows), dtype)
        chunk[..., len(values) :] = "" if is_text else 0  # the last chunk is as long as the others
        step = max(8, 2**16 // values[:1].size)  # rows that can be transposed within the processor's cache
        for first in range(0, len(values), step):
            chunk[..., first : min(first + step, len(values))] = values[first : first + step].T
        path = folder / name / f"c/{start // table.batch_rows}{'/0' * (values.ndim - 1)}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_ZSTD.encode(numcodecs.VLenUTF8().encode(chunk)) if is_text else _LZ4.encode(chunk))


def write_csv(table: Table, out: Path, advance: Advance) -> None:
    header: list[str] = []
    for name, field in table.fields.items():
        numbered = [f"{name}_{index}" for index in range(field.width)]
        header += ["x", "y", "width", "height"] if field.axis == "xywh" else numbered or [name]

    def encode(start: int, batch: dict[str, np.ndarray]) -> pa.Buffer:
        cells = pa.table([column for values in batch.values() for column in _to_cells(values)], header)
        lines = pa.BufferOutputStream()
        pyarrow.csv.write_csv(cells, lines, pyarrow.csv.WriteOptions(include_header=False))
        return lines.getvalue()

    with (
        replacing(out, "a CSV export of texstore", starts_with(*_CSV_OPENINGS)) as draft,
        draft.open("xb") as file,
    ):
        file.write(codecs.BOM_UTF8)  # or Excel garbles every name that is not ASCII
        pyarrow.csv.write_csv(pa.table([pa.nulls(0)] * len(header), header), file)
        file.writelines(table.map_batches(encode, advance))


def _to_cells(values: np.ndarray) -> Iterator[pa.Array]:
    for column in values.T if values.ndim == 2 else [values]:
        if column.dtype.kind == "O":
            texts = to_arrow(column).dictionary_encode()
            safe = [_FORMULA.sub(r"\1'", text) for text in texts.dictionary.to_pylist()]
            yield to_arrow(np.array(safe, object)).take(texts.indices)
        elif column.dtype.kind == "M":
            yield to_arrow(column).cast(pa.string()).fill_null("")
        else:
            yield to_arrow(column)
