"""Walk the chunks of a PNG, and the boxes that HEIC, AVIF, JPEG 2000 and JPEG XL files are made of."""

import contextlib
import io
import zlib
from collections.abc import Iterator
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

# A run of zeros that no sound picture of each codec holds. HEVC escapes all but the shortest.
_IMPOSSIBLE_ZEROS = {b"hvc1": bytes(32), b"av01": bytes(64)}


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


def walk_boxes(view: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and content of each box. The last may be cut short."""
    while len(view) >= 8:
        size, start = int.from_bytes(view[:4]) or len(view), 8
        if size == 1:
            size, start = int.from_bytes(view[8:16]), 16
        if size < start:
            return
        yield bytes(view[4:8]), view[start:size]
        view = view[size:]


def find_box(view: memoryview, kind: bytes) -> memoryview:
    """The content of the first box of a type, which is empty if there is none."""
    return next((content for found, content in walk_boxes(view) if found == kind), view[:0])


def check_coded_items(data: bytes) -> None:
    """Refuse a HEIC or AVIF whose picture is cut off or has a hole. Its decoder would paint over that."""
    meta = find_box(memoryview(data), b"meta")[4:]
    names, places = find_box(meta, b"iinf"), find_box(meta, b"iloc")
    if not names or not places:
        return  # a sequence, or a header that the decoder will refuse
    codecs = {}
    for _, entry in walk_boxes(names[8 if names[0] else 6 :]):
        end = 8 if entry[0] == 3 else 6
        codecs[int.from_bytes(entry[4:end])] = bytes(entry[end + 2 : end + 6])
    for item, start, length in _read_extents(places):
        if zeros := _IMPOSSIBLE_ZEROS.get(codecs.get(item, b"")):
            if start + length > len(data):
                raise EOFError(
                    f"it has {len(data):,} bytes, and its header promises {start + length:,} or more"
                )
            if data.find(zeros, start, start + length) >= 0:
                raise ValueError("part of it is zeros")


def _read_extents(places: memoryview) -> Iterator[tuple[int, int, int]]:
    """Yield the item, offset and length of each stretch of the file that an ``iloc`` box lists."""
    file = io.BytesIO(places[6:])

    def take(size: int) -> int:
        if len(field := file.read(size)) < size:
            raise EOFError("its header stops short")
        return int.from_bytes(field)

    version = places[0]
    (offset_size, length_size), (base_size, index_size) = divmod(places[4], 16), divmod(places[5], 16)
    item_size = 4 if version == 2 else 2
    for _ in range(take(item_size) if length_size else 0):
        item, method, other_file, base = take(item_size), take(2 if version else 0), take(2), take(base_size)
        for _ in range(take(2)):
            take(index_size if version else 0)
            start, length = base + take(offset_size), take(length_size)
            if not method & 15 and not other_file:
                yield item, start, length
