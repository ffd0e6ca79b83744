"""Export a table as Parquet."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from texstore.exports.arrow import to_arrow
from texstore.exports.report import Advance
from texstore.exports.rows import Table
from texstore.exports.target import replacing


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
