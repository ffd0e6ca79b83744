"""Parts: write columns as a Zarr v3 group, with a spare copy where one is due, and read rows back."""

import asyncio
import contextlib
import dataclasses
import functools
import io
import json
import math
import zipfile
import zlib
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
import xxhash
import zarr
from numcodecs import BitRound
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.codecs import BloscCodec, Crc32cCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.core.codec_pipeline import BatchedCodecPipeline
from zarr.storage import MemoryStore, StorePath

from texstore.backends import Storage, is_url
from texstore.errors import DamagedError, StoreError, TexstoreError
from texstore.store.manifest import Part, new_name
from texstore.store.schema import FORMAT, LEDGER, MANTISSA, Column, describe_table

_SEAL = 16  # hex digits
_BAD_ZIP = (OSError, zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError)

CHUNK_BYTES = 2**18
CHUNKS_PER_SHARD = 64
TEXT_ROWS = 4096
DENSE = 4  # rows read for each that is wanted, at most
_UNREADABLE = (FileNotFoundError, ValueError, RuntimeError, KeyError, TypeError, IndexError)


def pack_spare(objects: Mapping[str, bytes]) -> bytes:
    """`objects` are named from the part's own folder."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in sorted(objects.items()):
            # The chunks are compressed already.
            method = zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), data, method)
        archive.comment = bytes(_SEAL)
    return _seal(packed.getvalue())


def _seal(data: bytes) -> bytes:
    """A zip file's own checksums leave out its headers, so its closing comment is one of all the rest."""
    return data[:-_SEAL] + xxhash.xxh3_64_hexdigest(data[:-_SEAL]).encode()


def is_spare_whole(storage: Storage, part: Part) -> bool:
    try:
        data = storage.read(part.spare)
    except FileNotFoundError:
        return False
    return _seal(data) == data


def read_spare(storage: Storage, key: str) -> dict[str, bytes]:
    """Give those objects of the part at `key` that pass the zip file's checksums, as they were written."""
    objects = {}
    with (
        contextlib.suppress(*_BAD_ZIP),
        zipfile.ZipFile(io.BytesIO(storage.read(f"{key}.zip"))) as archive,
    ):
        for name in archive.namelist():
            with contextlib.suppress(*_BAD_ZIP):
                objects[name] = archive.read(name)
    return objects


def restore_part(storage: Storage, part: Part, names: Collection[str], lost: Collection[str]) -> list[str]:
    """Put the `lost` ones among a part's objects back from the spare, and give those that it had.

    If the part is then whole, the spare is written anew. Until then, what is left of it may still serve.
    """
    spare = read_spare(storage, part.key)
    restored = [name for name in lost if name in spare]
    for name in restored:
        storage.replace(f"{part.key}/{name}", spare[name])
    if len(restored) == len(lost):
        storage.replace(part.spare, pack_spare({name: storage.read(f"{part.key}/{name}") for name in names}))
    return restored


class Rows(Protocol):
    """An array, or anything that gives one slice by slice."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


def as_column(values: Any, column: Column) -> np.ndarray:
    return np.asarray(values, dtype=object if column.dtype == "str" else column.dtype)


def blank_rows(column: Column, shape: tuple[int, ...]) -> np.ndarray:
    return np.full(shape, "", dtype=object) if column.dtype == "str" else np.zeros(shape, column.dtype)


def round_features(values: np.ndarray) -> np.ndarray:
    """Give float32 features the precision that they are stored with."""
    return BitRound(MANTISSA).encode(np.ascontiguousarray(values, np.float32)).view(np.float32)


def describe_part(table: str, part: Part, version: int | None = None) -> dict[str, Any]:
    """Give a part's attributes. A part of labels says where it starts, as it may outlive its manifest."""
    attributes: dict[str, Any] = {"table": table}
    if table == "labels" and part.format > 1:
        attributes["start"] = part.start
    return attributes if version is None else attributes | {"version": version}


def read_attributes(storage: Storage, key: str) -> dict[str, Any]:
    """Read what the part at `key`, or else its spare, says of itself: nothing, if both are unreadable."""
    unreadable = contextlib.suppress(*_UNREADABLE, StoreError)
    with unreadable:
        return dict(json.loads(storage.read(f"{key}/zarr.json"))["attributes"])
    with unreadable:
        return dict(json.loads(read_spare(storage, key)["zarr.json"])["attributes"])
    return {}


def write_part(
    storage: Storage, table: str, columns: Mapping[str, Rows], *, start: int = 0, version: int | None = None
) -> Part:
    """Write rows that no manifest lists yet, a shard at a time.

    The commit gives a worker's part its start. `version` is that of the feature set that gave the rows.
    """
    dimension, schema = describe_table(table)
    (rows,) = {len(columns[name]) for name in schema}
    part = Part(new_name(), start, rows, 0, FORMAT)
    pending: dict[str, Buffer] = {}
    group = zarr.create_group(MemoryStore(pending), attributes=describe_part(table, part, version))
    size = 0

    def flush() -> int:
        objects = {key: data.to_bytes() for key, data in pending.items()}
        pending.clear()
        spare = {part.spare: pack_spare(objects)} if table in LEDGER else {}
        storage.write({f"{part.key}/{key}": data for key, data in objects.items()} | spare)
        return sum(map(len, objects.values()))

    # All are made before any flush, or Zarr would find no group and write a blank one over it.
    arrays = {
        name: create_array(group, name, column, dimension, rows, np.shape(columns[name][:1])[1:])
        for name, column in schema.items()
    }
    for name, column in schema.items():
        array = arrays[name]
        step = (array.shards or array.chunks)[0]
        for first in range(0, rows, step):
            if first and table not in LEDGER:  # those are narrow, and their spare needs all of them
                size += flush()
            values = as_column(columns[name][first : first + step], column)
            array[first : first + step] = round_features(values) if column.rounded else values
    return part._replace(size=size + flush())


def create_array(
    group: zarr.Group, name: str, column: Column, dimension: str, rows: int, tail: tuple[int, ...]
) -> zarr.Array:
    compressor: Any
    if column.dtype == "str":
        chunk, compressor = column.chunk or TEXT_ROWS, ZstdCodec(level=1)
    else:
        row_bytes = np.dtype(column.dtype).itemsize * math.prod(tail)
        chunk = column.chunk or max(8, CHUNK_BYTES // row_bytes // 8 * 8)
        compressor = BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle")
    # Blosc shuffles bits only in blocks of a multiple of eight values.
    chunk = min(chunk, -(-rows // 8) * 8)
    chunks = -(-rows // chunk)
    return zarr.create_array(
        group.store,
        name=name,
        shape=(rows, *tail),
        dtype=str if column.dtype == "str" else column.dtype,
        chunks=(chunk, *tail),
        shards=(chunk * min(chunks, CHUNKS_PER_SHARD), *tail) if chunks > 1 else None,
        # Values of one feature resemble each other, so they compress a sixth better side by side.
        filters=[TransposeCodec(order=(1, 0))] if column.rounded else None,
        compressors=[compressor, Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=(dimension, column.axis) if tail else (dimension,),
        attributes={"long_name": column.meaning},
        # With every chunk written, a missing one can only be damage.
        config={"write_empty_chunks": True},
    )


class _StrictStore(MemoryStore):
    """Zarr's way into a `Storage`. Zarr would read a missing chunk as zeros; here it is an error."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(read_only=True)
        self._storage = storage

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer:
        start, stop = 0, None
        match byte_range:
            case RangeByteRequest():
                start, stop = byte_range.start, byte_range.end
            case OffsetByteRequest():
                start = byte_range.offset
            case SuffixByteRequest():
                start = -byte_range.suffix
        if is_url(self._storage.url):
            data = await asyncio.to_thread(self._storage.read, key, start, stop)
        else:
            data = self._storage.read(key, start, stop)
        if not data:
            raise ValueError(f"{key} is cut off")
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)


class _BatchedShards(ShardingCodec):
    """Decodes 16 chunks at a time. Zarr's default of one spends a fifth of a long read on scheduling."""

    @property
    def codec_pipeline(self) -> BatchedCodecPipeline:
        return BatchedCodecPipeline.from_codecs(self.codecs, batch_size=16)


@functools.lru_cache(maxsize=4096)
def _open_array(storage: Storage, path: str) -> zarr.Array:
    array = zarr.Array.open(StorePath(_StrictStore(storage), path))
    if array.shards is None:
        return array
    metadata: Any = array.metadata
    codec = _BatchedShards.from_dict(metadata.codecs[0].to_dict())
    return zarr.Array(zarr.AsyncArray(dataclasses.replace(metadata, codecs=[codec]), array.store_path))


def read_rows(storage: Storage, part: Part, name: str, rows: slice | np.ndarray) -> np.ndarray:
    """Read some of a part's rows, ascending and counted from its first."""
    try:
        array = _open_array(storage, f"{part.key}/{name}")
        if isinstance(rows, slice):
            values = np.asarray(array[rows])
        elif rows[-1] - rows[0] < DENSE * len(rows):  # Zarr reads a slice much faster
            values = np.asarray(array[rows[0] : rows[-1] + 1])[rows - rows[0]]
        else:
            values = np.asarray(array.oindex[rows])
    except TexstoreError:
        raise
    except _UNREADABLE as error:
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"is damaged ({error})"
        raise DamagedError(
            f"{storage.url}/{part.key}/{name}", f"stored data {cause}. Run `texstore verify`."
        ) from error
    return values.astype(object) if values.dtype.kind == "T" else values


def read_unlisted(storage: Storage, key: str, table: str, format: int) -> dict[str, list[Any]] | None:
    """Read a whole part that no manifest describes, from it and its spare. None if any of it is lost."""
    objects = {entry.key.removeprefix(f"{key}/"): storage.read(entry.key) for entry in storage.walk(key)}
    objects |= read_spare(storage, key)
    buffers = {name: default_buffer_prototype().buffer.from_bytes(data) for name, data in objects.items()}
    schema, columns = describe_table(table).columns, {}
    try:
        for name in (name for name, column in schema.items() if column.since <= format):
            array = zarr.Array.open(StorePath(MemoryStore(buffers), name))
            chunks = -(-array.shape[0] // (array.shards or array.chunks)[0])
            if sum(bool(data) for path, data in objects.items() if path.startswith(f"{name}/c.")) != chunks:
                return None  # Zarr would read a missing chunk as zeros
            columns[name] = np.asarray(array[:]).tolist()
        (rows,) = set(map(len, columns.values()))
    except _UNREADABLE:
        return None
    return {
        name: columns.get(name) or blank_rows(column, (rows,)).tolist() for name, column in schema.items()
    }


def forget_arrays() -> None:
    """Read each array's description anew, as after a repair."""
    _open_array.cache_clear()
