"""A spare copy of each part that cannot be computed again, such as the labels': one zip file within it."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping

from texstore.errors import DamagedError
from texstore.storage import Storage
from texstore.store.manifest import Part

SPARE = "spare.zip"


def pack_spare(objects: Mapping[str, bytes]) -> bytes:
    """`objects` are named from the part's own folder."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in sorted(objects.items()):
            # The chunks are compressed already.
            method = zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return packed.getvalue()


def read_spare(storage: Storage, part: Part) -> dict[str, bytes]:
    """Give the part's objects as they were written, checked by the zip file's checksums."""
    key = f"{part.key}/{SPARE}"
    try:
        with zipfile.ZipFile(io.BytesIO(storage.read(key))) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (FileNotFoundError, zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, EOFError) as error:
        raise DamagedError(
            f"{storage.url}/{key}", f"the spare copy is missing or damaged ({error})."
        ) from error
