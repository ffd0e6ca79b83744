"""Parts: write columns as a Zarr v3 group, with a spare copy where one is due, and read rows back.

Zarr writes them. Rows are read by Zarr's codecs alone, since Zarr itself takes over twice as long, passes
every read through one thread, and reads a missing chunk as zeros. Here that is an error.
"""

from __future__ import annotations

import contextlib
import functools
import io
import json
import math
import zipfile
import zlib
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numcodecs
import numpy as np
import xxhash

from texstore.backends import Storage, is_url
from texstore.errors import DamagedError, StoreError, TexstoreError
from texstore.store.manifest import Part, new_name
from texstore.store.schema import FORMAT, LEDGER, MANTISSA, Column, describe_table

if TYPE_CHECKING:
    import zarr

numcodecs.blosc.use_threads = False  # as Zarr sets it; Blosc's own threads would queue ours behind one lock

_SEAL = 16  # hex digits
_BAD_ZIP = (OSError, zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError)

CHUNK_BYTES = 2**18
CHUNKS_PER_SHARD = 64
TEXT_ROWS = 4096
REQUESTS = 10  # that one read sends to a bucket at a time
_UNREADABLE = (FileNotFoundError, ValueError, RuntimeError, LookupError, TypeError, ArithmeticError)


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
    return numcodecs.BitRound(MANTISSA).encode(np.ascontiguousarray(values, np.float32)).view(np.float32)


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
    import zarr

    dimension, schema = describe_table(table)
    (rows,) = {len(columns[name]) for name in schema}
    part = Part(new_name(), start, rows, 0, FORMAT)
    pending: dict[str, Any] = {}
    group = zarr.create_group(
        zarr.storage.MemoryStore(pending), attributes=describe_part(table, part, version)
    )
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
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec, TransposeCodec, ZstdCodec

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


class _Array(NamedTuple):
    """How an array that `create_array` made lies in its objects."""

    shape: list[int]
    dtype: np.dtype
    chunk: int  # rows
    sharded: int  # how many chunks an object holds, before their index; 0 if it is one bare chunk
    order: Any  # of a chunk's values, as NumPy names it

    @classmethod
    def parse(cls, data: bytes) -> _Array:
        described = json.loads(data)
        codecs, chunk = described["codecs"], described["chunk_grid"]["configuration"]["chunk_shape"][0]
        sharded = 0
        if codecs[0]["name"] == "sharding_indexed":
            inner = codecs[0]["configuration"]
            codecs, chunk, sharded = (
                inner["codecs"],
                inner["chunk_shape"][0],
                chunk // inner["chunk_shape"][0],
            )
        kind = described["data_type"]
        dtype = np.dtype(object if kind == "string" else kind)
        order = {"transpose": "F", "bytes": "C", "vlen-utf8": "C"}[codecs[0]["name"]]
        return cls(described["shape"], dtype, chunk, sharded, order)

    def name_object(self, chunk: int) -> str:
        return f"c.{chunk // (self.sharded or 1)}" + ".0" * (len(self.shape) - 1)

    def decode(self, data: bytes | memoryview) -> np.ndarray:
        """Give a chunk's rows. The last chunk is as long as the others."""
        packed, shape = _check_sum(data), (self.chunk, *self.shape[1:])
        if self.dtype == object:
            return numcodecs.VLenUTF8().decode(numcodecs.zstd.decompress(packed)).reshape(shape)
        values = np.frombuffer(numcodecs.blosc.decompress(packed), self.dtype)
        return values.reshape(shape, order=self.order)


def _check_sum(data: bytes | memoryview) -> np.ndarray:
    """Give the bytes before their checksum, if it is right."""
    return numcodecs.CRC32C(location="end").decode(data)


@functools.lru_cache(maxsize=4096)
def _open_array(storage: Storage, path: str) -> _Array:
    return _Array.parse(storage.read(f"{path}/zarr.json"))


@functools.lru_cache(maxsize=4096)
def _read_index(storage: Storage, key: str, chunks: int) -> np.ndarray:
    """Give the offset and the length of each chunk in a shard."""
    return _check_sum(storage.read(key, -16 * chunks - 4)).view("<u8").reshape(chunks, 2)


def _read_chunks(storage: Storage, path: str, array: _Array, chunks: list[int]) -> list[np.ndarray]:
    """Read adjacent chunks of one object, with one request."""
    key = f"{path}/{array.name_object(chunks[0])}"
    if not array.sharded:
        return [array.decode(storage.read(key))]
    places = _read_index(storage, key, array.sharded)[np.array(chunks) % array.sharded].tolist()
    first = min(places)[0]
    data = memoryview(storage.read(key, first, sum(max(places))))
    return [array.decode(data[start - first : start - first + size]) for start, size in places]


def _gather_rows(storage: Storage, path: str, rows: slice | np.ndarray) -> np.ndarray:
    array = _open_array(storage, path)
    ids = range(rows.start, rows.stop) if isinstance(rows, slice) else rows
    if ids[-1] >= array.shape[0]:
        raise ValueError(f"it has only {array.shape[0]} rows")
    firsts = np.arange(ids[0] // array.chunk, ids[-1] // array.chunk + 2) * array.chunk
    # Where each chunk's rows begin among those that are wanted.
    edges = (firsts - ids[0]).clip(0, len(ids)) if isinstance(ids, range) else np.searchsorted(ids, firsts)
    values = np.empty((len(ids), *array.shape[1:]), array.dtype)

    def fill(run: list[int]) -> None:
        blocks = _read_chunks(storage, path, array, [firsts[at] // array.chunk for at in run])
        for at, block in zip(run, blocks, strict=True):
            own = ids[edges[at] : edges[at + 1]]
            low, high = own[0] - firsts[at], own[-1] + 1 - firsts[at]
            values[edges[at] : edges[at + 1]] = (
                block[low:high] if high - low == len(own) else block[own - firsts[at]]
            )

    runs: list[list[int]] = []
    for at in np.flatnonzero(np.diff(edges)).tolist():
        if not runs or runs[-1][-1] != at - 1 or firsts[at] // array.chunk % (array.sharded or 1) == 0:
            runs.append([])
        runs[-1].append(at)
    if len(runs) > 1 and is_url(storage.url):
        with ThreadPoolExecutor(REQUESTS) as pool:
            list(pool.map(fill, runs))
    else:
        for run in runs:
            fill(run)
    return values


def read_rows(storage: Storage, part: Part, name: str, rows: slice | np.ndarray) -> np.ndarray:
    """Read one or more of a part's rows, ascending and counted from its first."""
    try:
        return _gather_rows(storage, f"{part.key}/{name}", rows)
    except TexstoreError:
        raise
    except _UNREADABLE as error:
        cause = "is missing" if isinstance(error, FileNotFoundError) else f"is damaged ({error})"
        raise DamagedError(
            f"{storage.url}/{part.key}/{name}", f"stored data {cause}. Run `texstore verify`."
        ) from error


def read_unlisted(storage: Storage, key: str, table: str, format: int) -> dict[str, list[Any]] | None:
    """Read a whole part that no manifest describes, from it and its spare. None if any of it is lost."""
    import zarr
    from zarr.core.buffer import default_buffer_prototype
    from zarr.storage import MemoryStore, StorePath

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
    _read_index.cache_clear()
