"""Open a PNG whatever its metadata. Pillow refuses a whole file over one long or flawed text or profile."""

from __future__ import annotations

import contextlib
import io
import zlib
from typing import Any

from PIL.PngImagePlugin import PngImageFile

_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP", b"eXIf")
_MAX_METADATA_BYTES = 2**25  # of one chunk, once inflated
# The keywords of the texts that matter. ImageMagick writes the "raw profiles", in hexadecimal.
_KEYWORDS = {
    b"XML:com.adobe.xmp": "xmp",
    b"Raw profile type xmp": "xmp",
    b"Raw profile type exif": "exif",
    b"exif": "exif",
}


def open_png(data: bytes) -> PngImageFile:
    """Give Pillow the file without its metadata, and put the EXIF, XMP and profile into `info`."""
    if data[12:16] == b"CgBI":
        raise NotImplementedError("a PNG in Apple's own form for iOS apps")
    view = memoryview(data)
    kept = []
    info: dict[Any, bytes] = {}
    start, position = 0, 8
    while (kind := data[position + 4 : position + 8]).isalpha() and kind != b"IEND":
        end = position + 12 + int.from_bytes(data[position : position + 4])
        if kind in _METADATA:
            kept.append(view[start:position])
            start = end
            with contextlib.suppress(ValueError, IndexError, zlib.error):
                _read_chunk(kind, data[position + 8 : end - 4], info)
        position = end
    image = PngImageFile(io.BytesIO(b"".join([*kept, view[start:]]) if kept else data))
    image.info |= info
    return image


def _read_chunk(kind: bytes, body: bytes, info: dict[Any, bytes]) -> None:
    if kind == b"eXIf":
        info["exif"] = body
        return
    keyword, _, value = body.partition(b"\0")
    key = "icc_profile" if kind == b"iCCP" else _KEYWORDS.get(keyword)
    if key is None or key in info:
        return
    if kind == b"iTXt":  # a flag, a method, a language and a translated keyword come first
        is_packed, value = bool(value[0]), value[2:].split(b"\0", 2)[2]
    elif is_packed := kind != b"tEXt":
        value = value[1:]
    if is_packed:
        value = zlib.decompressobj().decompress(value, _MAX_METADATA_BYTES)
    info[key] = (
        bytes.fromhex(value.split(b"\n", 3)[3].decode()) if keyword.startswith(b"Raw profile") else value
    )
