"""Export a table as CSV that a spreadsheet opens safely."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from texstore.exports.arrow import to_arrow
from texstore.exports.report import Advance
from texstore.exports.rows import Table
from texstore.exports.target import replacing, starts_with

_CSV_OPENINGS = [
    f'\ufeff"{name}","{other}","'.encode()
    for name, other in [("region", "image"), ("patch", "image"), ("image", "root")]
]
# Spreadsheets in many locales also start a new cell at a semicolon or a tab, even within quotes.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]{0,64}[=+\-@＝＋－＠])|^(?=[\t\r])")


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
