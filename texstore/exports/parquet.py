"""Write one Parquet file from several threads.

PyArrow encodes a file in one thread. So each row group is encoded as a file of its own, in memory, and those
files are joined. That only moves the offsets in their footers, which are in Thrift's compact protocol.
"""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

_MAGIC = b"PAR1"
# The offsets in a footer, by the field numbers that lead to each in parquet.thrift: those of a row group, of
# a column chunk, and of its data, index and dictionary pages.
_OFFSETS = {(4, 5), (4, 1, 2), (4, 1, 3, 9), (4, 1, 3, 10), (4, 1, 3, 11)}
_BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 5, 6, 7, 8, 9, 12


def is_own_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b"texstore" in (pq.read_schema(file).metadata or {})
    except pa.ArrowException, OSError:
        return False


class RowGroups:
    """Encodes row groups of one schema, in any thread, and joins them."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        vectors = [one.name for one in schema if getattr(one.type, "value_type", None) == pa.float32()]
        self._options: dict[str, Any] = {
            # Split into their bytes, floats pack as well by Snappy as whole ones do by the slower Zstandard.
            "compression": "snappy",
            "use_byte_stream_split": [f"{name}.list.element" for name in vectors],
            "use_dictionary": [one.name for one in schema if one.type == pa.string()],
            "write_statistics": [one.name for one in schema if not one.type.num_fields],
            "data_page_size": 2**17,  # which stays in the processor's cache
            "write_batch_size": 2**14,
            "write_page_index": False,  # it would hold more offsets
        }

    def encode(self, columns: Sequence[pa.Array]) -> pa.Buffer:
        """Give a whole Parquet file of these columns, or with none, one that has no row group."""
        file = pa.BufferOutputStream()
        with pq.ParquetWriter(file, self._schema, **self._options) as writer:
            if columns:
                writer.write_batch(pa.record_batch(columns, schema=self._schema))
        return file.getvalue()

    def join(self, encoded: Iterable[pa.Buffer], file: BinaryIO) -> None:
        footer = pq.read_metadata(pa.BufferReader(self.encode([])))
        file.write(_MAGIC)
        for piece in encoded:
            start = file.tell()
            end = len(piece) - 8 - int.from_bytes(piece[-8:-4], "little")  # where its footer starts
            moved = _move_offsets(piece[end:-8].to_pybytes(), start - len(_MAGIC))
            moved = _MAGIC + moved + len(moved).to_bytes(4, "little") + _MAGIC
            footer.append_row_groups(pq.read_metadata(pa.BufferReader(moved)))
            file.write(piece[len(_MAGIC) : end])
            if hasattr(os, "posix_fadvise"):  # the disk starts on it now, and not at the final flush
                os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)
        ending = pa.BufferOutputStream()
        footer.write_metadata_file(ending)
        file.write(ending.getvalue()[len(_MAGIC) :])


def _move_offsets(footer: bytes, distance: int) -> bytes:
    """Copy a footer value by value, and add `distance` to each offset but 0, which stands for none."""
    source, moved = io.BytesIO(footer), bytearray()

    def copy_bytes(count: int) -> int:
        moved.extend(source.read(count))
        return moved[-1]

    def copy_number(added: int = 0) -> int:
        """Numbers take seven bits a byte. A signed one that is not negative is written doubled."""
        number = shift = 0
        while (byte := source.read(1)[0]) > 127:
            number, shift = number | (byte & 127) << shift, shift + 7
        number |= byte << shift
        rest = number and number + 2 * added
        while rest > 127:
            moved.append(rest & 127 | 128)
            rest >>= 7
        moved.append(rest)
        return number

    def copy_value(kind: int, path: tuple[int, ...]) -> None:
        if kind in (_I16, _I32, _I64):
            copy_number(distance if path in _OFFSETS else 0)
        elif kind in (_BYTE, _DOUBLE, _BINARY):
            copy_bytes({_BYTE: 1, _DOUBLE: 8}.get(kind) or copy_number())
        elif kind == _LIST:
            count, item = divmod(copy_bytes(1), 16)
            for _ in range(count if count < 15 else copy_number()):
                copy_value(max(item, _BYTE), path)  # a Boolean in a list is a byte
        elif kind == _STRUCT:
            field = 0
            while header := copy_bytes(1):
                step, inner = divmod(header, 16)
                field = field + step if step else copy_number() // 2
                if inner >= _BYTE:  # a Boolean field's value is its kind
                    copy_value(inner, (*path, field))
        else:
            raise ValueError(f"a Parquet footer holds a value of the unknown kind {kind}")

    copy_value(_STRUCT, ())
    return bytes(moved)
