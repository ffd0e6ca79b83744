"""Export the images, regions or patches as Parquet, Zarr or CSV, in batches of a bounded size."""

from __future__ import annotations

import codecs
import functools
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

from texstore.errors import UsageError
from texstore.exports.target import Advance, replacing, starts_with
from texstore.store.fields import IMAGE_FIELDS, Field, name_dimension, read_fields, row_fields
from texstore.store.snapshot import IdRanges, Snapshot, list_live, list_tables

BATCH_BYTES = 2**24

_MEMBERS = "texstore_export"

_CSV_OPENINGS = [
    f'\ufeff"{name}","{other}","'.encode()
    for name, other in [("region", "image"), ("patch", "image"), ("image", "root")]
]
# Spreadsheets in many locales also start a new cell at a semicolon or a tab, even within quotes.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]{0,64}[=+\-@＝＋－＠])|^(?=[\t\r])")


class Table(NamedTuple):
    snapshot: Snapshot
    dimension: str  # also the name of the first field, the id
    fields: dict[str, Field]
    runs: IdRanges

    @property
    def batch_rows(self) -> int:
        width = sum(4 * field.width or 32 for field in self.fields.values())
        return max(1, min(len(self.runs), BATCH_BYTES // width // 8 * 8))

    def read_batches(self) -> Iterator[dict[str, np.ndarray]]:
        """Each is read while the caller writes the one before."""
        step = self.batch_rows

        def read(start: int) -> dict[str, np.ndarray]:
            return read_fields(self.snapshot, self.fields, self.runs.ids(slice(start, start + step)))

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(read, 0)
            for start in range(0, len(self.runs), step):
                batch, coming = coming.result(), pool.submit(read, start + step)
                yield batch

    def describe(self) -> dict[str, Any]:
        manifest = self.snapshot.manifest
        return {
            "version": manifest.version,
            "recipe": manifest.recipe,
            "sets": {name: entry["version"] for name, entry in manifest.sets.items() if name in self.fields},
            "model": manifest.predicted_by or "",
        }


def _read_of_image(image: Field, field: Field, snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    images, which = np.unique(image.read(snapshot, ids), return_inverse=True)
    return field.read(snapshot, images)[which]


def open_table(snapshot: Snapshot, name: str, sets: Sequence[str] | None) -> Table:
    """`sets` are the feature sets to keep, of those that the table has; None keeps all."""
    tables = list_tables(snapshot)
    if name not in tables:
        raise UsageError(f"There is no table {name!r}. Choose from: {', '.join(tables)}.")
    grid = tables[name]
    dimension, own = name_dimension(grid), row_fields(snapshot.manifest, grid)
    fields = {}
    if "image" in own:
        fields["image"] = own["image"]
        for place in ("root", "path"):
            read = functools.partial(_read_of_image, own["image"], IMAGE_FIELDS[place])
            fields[place] = IMAGE_FIELDS[place]._replace(read=read)
    unwanted = () if sets is None else snapshot.manifest.sets.keys() - set(sets)
    fields |= {key: field for key, field in own.items() if key not in unwanted}
    identity = Field("int64", f"the {dimension}'s id in the store", lambda _, ids: ids)
    return Table(snapshot, dimension, {dimension: identity} | fields, list_live(snapshot, grid))


def to_arrow(values: np.ndarray) -> pa.Array:
    """Vectors and boxes become lists of a fixed size. What has not been computed, and so is NaN, is null."""
    if values.ndim == 1:
        return pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
    lacking = np.isnan(values[:, 0])
    mask = pa.array(lacking) if lacking.any() else None
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1], mask=mask)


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
        for name, values in batch.items():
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
            yield pa.array([_FORMULA.sub(r"\1'", text) for text in texts.dictionary.to_pylist()]).take(
                texts.indices
            )
        elif column.dtype.kind == "M":
            yield to_arrow(column).cast(pa.string()).fill_null("")
        else:
            yield to_arrow(column)
