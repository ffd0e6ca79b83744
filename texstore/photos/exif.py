"""What EXIF and XMP say about a photo. Damaged metadata never costs a photo its place.

The few tags that matter are read here, because Pillow's versions differ in the flaws that they tolerate.
"""

import re
import struct
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from PIL.ExifTags import IFD, Base

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_TIME = re.compile(r"\s*(\d{4})\D?\s?(\d\d?)\D?\s?(\d\d?)(?:\D+(\d\d?)\D?\s?(\d\d?)(?:[:. -]?\s?(\d\d?))?)?")
# From the best witness to the worst. EXIF's plain DateTime comes last, because editors overwrite it.
_TIME_SOURCES = (
    Base.DateTimeOriginal,
    b"exif:DateTimeOriginal",
    b"photoshop:DateCreated",
    Base.DateTimeDigitized,
    b"exif:DateTimeDigitized",
    b"xmp:CreateDate",
    b"xap:CreateDate",
    Base.DateTime,
)
_TEXT_TYPES = (1, 2, 7)
_NUMBER_SIZES = {3: 2, 4: 4, 8: 2, 9: 4, 13: 4, 16: 8, 18: 8}  # in bytes, by TIFF's type
_INTEROPERABILITY_INDEX = 1

Tags = dict[int, int | memoryview]


class Metadata(NamedTuple):
    orientation: int  # from 1 to 8
    taken: datetime | None  # on the camera's clock
    is_adobe_rgb: bool


def read_metadata(exif: bytes, xmp: bytes = b"") -> Metadata:
    """Read a block of EXIF, or a whole TIFF, together with a packet of XMP."""
    tags = read_tags(exif)
    xmp = xmp or _take_text(tags, Base.XMLPacket)
    orientation = tags.get(Base.Orientation)
    if orientation is None and (match := re.search(rb'tiff:Orientation(?:="|>)(\d)', xmp)):
        orientation = int(match[1])
    written = (
        _find_xmp_time(xmp, source) if isinstance(source, bytes) else _take_text(tags, source)
        for source in _TIME_SOURCES
    )
    # Cameras mark Adobe RGB as "uncalibrated, under the rules R03". A few write a 2.
    space, rules = tags.get(Base.ColorSpace), _take_text(tags, _INTEROPERABILITY_INDEX)
    return Metadata(
        orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1,
        next(filter(None, map(parse_time, written)), None),
        space == 2 or (space != 1 and rules.startswith(b"R03")),
    )


def read_tags(data: bytes) -> Tags:
    """Read the main, EXIF and interoperability tags, as far as they are whole.

    A tag of numbers gives its first. A tag of bytes gives a view of them.
    """
    starts = [start for mark in TIFF_STARTS if (start := data.find(mark, 0, 32)) >= 0]  # after "Exif\0\0"
    if not starts:
        return {}
    view = memoryview(data)[min(starts) :]
    order: Literal["little", "big"] = "little" if view[:2] == b"II" else "big"
    width = 8 if b"+" in bytes(view[2:4]) else 4  # of offsets, which BigTIFF doubles
    tags: Tags = dict(_read_directory(view, int.from_bytes(view[width : 2 * width], order), order, width))
    for pointer in (IFD.Exif, IFD.Interop):
        if isinstance(offset := tags.get(pointer), int):
            tags = dict(_read_directory(view, offset, order, width)) | tags
    return tags


def _read_directory(
    view: memoryview, offset: int, order: Literal["little", "big"], width: int
) -> Iterator[tuple[int, int | memoryview]]:
    entry = struct.Struct(("<" if order == "little" else ">") + ("HHI4s" if width == 4 else "HHQ8s"))
    first = offset + (2 if width == 4 else 8)
    entries = min(int.from_bytes(view[offset:first], order), (len(view) - first) // entry.size, 2**16)
    for number in range(entries):
        tag, kind, count, field = entry.unpack_from(view, first + number * entry.size)
        size = _NUMBER_SIZES.get(kind, 1)
        value = memoryview(field) if count * size <= width else view[int.from_bytes(field, order) :]
        if kind in _NUMBER_SIZES:
            yield tag, int.from_bytes(value[:size], order)
        elif kind in _TEXT_TYPES:
            yield tag, value[:count]


def _take_text(tags: Tags, tag: int) -> bytes:
    value = tags.get(tag, b"")
    return b"" if isinstance(value, int) else bytes(value)


def _find_xmp_time(xmp: bytes, name: bytes) -> bytes:
    """XMP writes a property as an attribute or as an element. A year or a month alone is no time."""
    match = re.search(name + rb"""\s*(?:=\s*["']|>)\s*(\d{4}\D\d\d\D\d\d[^"'<]{0,30})""", xmp)
    return match[1] if match else b""


def parse_time(value: object) -> datetime | None:
    """Read a time that starts with its year, whatever the separators. Zeros and blanks give None."""
    match = _TIME.match(value.decode("latin-1") if isinstance(value, bytes) else str(value))
    if not match:
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups())
    try:
        # Some phones write the hour after midnight as 24.
        time = datetime(year, month, day, 0 if hour == 24 else hour, minute, min(second, 59))
    except ValueError:
        return None
    return time if 1800 <= year <= 2200 else None
