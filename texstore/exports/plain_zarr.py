"""Export tables as one plain Zarr store."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

from texstore.exports.report import Advance
from texstore.exports.rows import Table
from texstore.exports.target import replacing

_MEMBERS = "texstore_export"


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
        for name, values in batch.items():
            arrays[name][start : start + rows] = (
                values.astype(np.int64) if values.dtype.kind == "M" else values
            )
        start += rows
        advance(rows)
