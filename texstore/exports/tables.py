"""Export tables: as Parquet, as CSV, or as one plain Zarr store."""

from __future__ import annotations

import csv
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

from texstore.exports.rows import Table
from texstore.exports.target import replacing, starts_with

Advance = Callable[[int], None]  # is told of each batch's rows

_CSV_OPENINGS = [
    f'\ufeff"{name}","{other}","'.encode()
    for name, other in [("region", "image"), ("patch", "image"), ("image", "root")]
]
# Spreadsheets in many locales also start a new cell at a semicolon or a tab, even within quotes.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]{0,64}[=+\-@＝＋－＠])|^(?=[\t\r])")
_MEMBERS = "texstore_export"


def _describe(table: Table) -> dict[str, Any]:
    manifest = table.snapshot.manifest
    return {
        "version": manifest.version,
        "recipe": manifest.recipe,
        "sets": {name: entry["version"] for name, entry in manifest.sets.items() if name in table.fields},
        "model": manifest.predicted_by or "",
    }


def write_parquet(table: Table, out: Path, advance: Advance) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def is_own(path: Path) -> bool:
        try:
            with path.open("rb") as file:
                return b"texstore" in (pq.read_schema(file).metadata or {})
        except (pa.ArrowException, OSError):
            return False

    def to_arrow(values: np.ndarray, kind: pa.DataType) -> pa.Array:
        if values.ndim == 1:
            return pa.array(values, kind)
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), type=kind)

    columns = []
    for name, field in table.fields.items():
        kind = pa.string() if field.dtype == "object" else pa.from_numpy_dtype(np.dtype(field.dtype))
        kind = pa.list_(kind, field.width) if field.axis else kind
        columns.append(pa.field(name, kind, metadata={"long_name": field.meaning}))
    schema = pa.schema(columns, {"texstore": json.dumps(_describe(table))})
    texts = [name for name, field in table.fields.items() if field.dtype == "object"]
    with (
        replacing(out, "a Parquet export of texstore", is_own) as draft,
        draft.open("xb") as file,
        pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=texts) as writer,
    ):
        for batch in table.read_batches():
            arrays = [to_arrow(batch[column.name], column.type) for column in schema]
            writer.write_batch(pa.record_batch(arrays, schema=schema))
            advance(len(arrays[0]))


def write_csv(table: Table, out: Path, advance: Advance) -> None:
    header: list[str] = []
    for name, field in table.fields.items():
        numbered = [f"{name}_{index}" for index in range(field.width)]
        header += ["x", "y", "width", "height"] if field.axis == "xywh" else numbered or [name]
    with (
        replacing(out, "a CSV export of texstore", starts_with(*_CSV_OPENINGS)) as draft,
        # Without the byte-order mark, Excel garbles every name that is not ASCII.
        draft.open("x", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(header)
        for batch in table.read_batches():
            writer.writerows(
                zip(*(cells for values in batch.values() for cells in _to_cells(values)), strict=True)
            )
            advance(len(batch[table.dimension]))


def _to_cells(values: np.ndarray) -> Iterator[Any]:
    for column in values.T if values.ndim == 2 else [values]:
        if column.dtype.kind == "O":
            yield (_FORMULA.sub(r"\1'", text) for text in column)
        elif column.dtype.kind == "M":
            yield (text.replace("NaT", "").replace("T", " ") for text in column.astype(str))
        else:
            yield column  # NumPy prints a float32 with just the digits that it has


def write_zarr(tables: Mapping[str, Table], out: Path, advance: Advance) -> None:
    """`tables` are by group; the one named "" is the root."""
    with replacing(out, "a Zarr export of texstore", _is_own_zarr, folder=True) as draft:
        members = [*tables[""].fields, *filter(None, tables)]
        root = zarr.create_group(str(draft), attributes=_describe(tables[""]) | {_MEMBERS: members})
        for name, table in tables.items():
            _write_group(
                root.create_group(name, attributes=_describe(table)) if name else root, table, advance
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
        for name, values in batch.items():
            arrays[name][start : start + rows] = (
                values.astype(np.int64) if values.dtype.kind == "M" else values
            )
        start += rows
        advance(rows)
