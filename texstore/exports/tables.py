"""Export the images, regions or patches as Parquet, Zarr or CSV, in batches of a bounded size."""

import codecs
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

from texstore.errors import UsageError
from texstore.exports.target import Advance, replacing, starts_with
from texstore.store.changes import Feed, find_grid, join_ranges
from texstore.store.fields import Field, name_dimension, table_fields
from texstore.store.snapshot import IdRanges, Snapshot, list_live, list_tables

BATCH_BYTES = 2**24

CHANGE = "change"
_MEMBERS = "texstore_export"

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

    def read_batches(self) -> Iterator[dict[str, np.ndarray]]:
        """Yield all the rows. Each batch is read while the caller writes the one before."""
        step = self.batch_rows
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self.read, self.runs.ids(slice(step)))
            for stop in range(step, len(self.runs) + step, step):
                batch, coming = (
                    coming.result(),
                    pool.submit(self.read, self.runs.ids(slice(stop, stop + step))),
                )
                yield batch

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
    """Convert a column. Vectors and boxes become lists of a fixed size, and what is NaN or masked null."""
    masked, values = np.ma.getmaskarray(values), _fill_masked(values)
    if values.ndim == 1:
        kind = pa.string() if values.dtype == object else None
        return pa.array(values, kind, mask=masked | (values != values))  # NaN and NaT differ from themselves
    lacking = np.isnan(values[:, 0]) | masked[:, 0]
    mask = pa.array(lacking) if lacking.any() else None
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1], mask=mask)


def _fill_masked(values: np.ndarray) -> np.ndarray:
    blanks: dict[str, Any] = {"O": "", "f": np.nan, "M": np.datetime64("NaT", "s")}
    return np.ma.filled(values, blanks.get(values.dtype.kind, -1))


def write_parquet(table: Table, out: Path, advance: Advance) -> None:
    def is_own(path: Path) -> bool:
        try:
            with path.open("rb") as file:
                return b"texstore" in (pq.read_schema(file).metadata or {})
        except (pa.ArrowException, OSError):
            return False

    columns = []
    for name, field in table.fields.items():
        kind = to_arrow(np.empty((0, field.width) if field.axis else 0, field.dtype)).type
        columns.append(pa.field(name, kind, metadata={"long_name": field.meaning}))
    schema = pa.schema(columns, {"texstore": json.dumps(table.describe())})
    texts = [name for name, field in table.fields.items() if field.dtype == "object"]
    with (
        replacing(out, "a Parquet export of texstore", is_own) as draft,
        draft.open("xb") as file,
        pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=texts) as writer,
    ):
        for batch in table.read_batches():
            arrays = [to_arrow(batch[column.name]) for column in schema]
            writer.write_batch(pa.record_batch(arrays, schema=schema))
            advance(len(arrays[0]))


def write_zarr(tables: Mapping[str, Table], out: Path, advance: Advance) -> None:
    """`tables` are by group; the one named "" is the root."""
    with replacing(out, "a Zarr export of texstore", _is_own_zarr, folder=True) as draft:
        members = [*tables[""].fields, *filter(None, tables)]
        root = zarr.create_group(str(draft), attributes=tables[""].describe() | {_MEMBERS: members})
        for name, table in tables.items():
            _write_group(
                root.create_group(name, attributes=table.describe()) if name else root, table, advance
            )
        with warnings.catch_warnings():
            # xarray warns without it, and Zarr warns that it is an extension.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(str(draft))


def _is_own_zarr(folder: Path) -> bool:
    try:
        members = json.loads((folder / "zarr.json").read_bytes())["attributes"][_MEMBERS]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return all(path.name in (*members, "zarr.json", ".DS_Store") for path in folder.iterdir())


def _write_group(group: zarr.Group, table: Table, advance: Advance) -> None:
    arrays = {}
    for name, field in table.fields.items():
        tail, kind = (field.width,) if field.axis else (), np.dtype(field.dtype).kind
        units = (
            {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"} if kind == "M" else {}
        )
        arrays[name] = group.create_array(
            name,
            shape=(len(table.runs), *tail),
            dtype=str if kind == "O" else "int64" if units else field.dtype,
            chunks=(table.batch_rows, *tail),
            compressors=ZstdCodec(level=1)
            if kind == "O"
            else BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle"),
            dimension_names=(table.dimension, field.axis) if tail else (table.dimension,),
            attributes={"long_name": field.meaning, **units},
        )
    start = 0
    for batch in table.read_batches():
        rows = len(batch[table.dimension])
        for name, column in batch.items():
            values = _fill_masked(column)
            arrays[name][start : start + rows] = (
                values.astype(np.int64) if values.dtype.kind == "M" else values
            )
        start += rows
        advance(rows)


def write_csv(table: Table, out: Path, advance: Advance) -> None:
    header: list[str] = []
    for name, field in table.fields.items():
        numbered = [f"{name}_{index}" for index in range(field.width)]
        header += ["x", "y", "width", "height"] if field.axis == "xywh" else numbered or [name]
    with (
        replacing(out, "a CSV export of texstore", starts_with(*_CSV_OPENINGS)) as draft,
        draft.open("xb") as file,
    ):
        file.write(codecs.BOM_UTF8)  # or Excel garbles every name that is not ASCII
        pyarrow.csv.write_csv(pa.table([pa.array([], pa.string())] * len(header), header), file)
        for batch in table.read_batches():
            cells = pa.table([column for values in batch.values() for column in _to_cells(values)], header)
            pyarrow.csv.write_csv(cells, file, pyarrow.csv.WriteOptions(include_header=False))
            advance(len(cells))


def _to_cells(values: np.ndarray) -> Iterator[pa.Array]:
    for column in values.T if values.ndim == 2 else [values]:
        if column.dtype.kind == "O":
            texts = to_arrow(column).dictionary_encode()
            safe = [_FORMULA.sub(r"\1'", text) for text in texts.dictionary.to_pylist()]
            yield pa.array(safe, pa.string()).take(texts.indices)
        elif column.dtype.kind == "M":
            yield to_arrow(column).cast(pa.string()).fill_null("")
        else:
            yield to_arrow(column)
