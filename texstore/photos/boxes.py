"""Walk the boxes that HEIC, AVIF, JPEG XL and JPEG 2000 files are made of."""

from __future__ import annotations

import io
from collections.abc import Iterator

# A run of zeros that no sound picture of each codec holds. HEVC escapes all but the shortest.
_IMPOSSIBLE_ZEROS = {b"hvc1": bytes(32), b"av01": bytes(64)}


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
