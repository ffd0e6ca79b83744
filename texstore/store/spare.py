"""A spare copy of each part that cannot be computed again, such as the labels': one zip file beside it."""

from __future__ import annotations

import contextlib
import io
import zipfile
import zlib
from collections.abc import Collection, Mapping

import xxhash

from texstore.storage import Storage
from texstore.store.manifest import Part

_SEAL = 16  # hex digits
_UNREADABLE = (OSError, zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError)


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
        contextlib.suppress(*_UNREADABLE),
        zipfile.ZipFile(io.BytesIO(storage.read(f"{key}.zip"))) as archive,
    ):
        for name in archive.namelist():
            with contextlib.suppress(*_UNREADABLE):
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
