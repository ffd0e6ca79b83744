"""A photo's orientation and time taken. Damaged metadata never costs a photo its place."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime

from PIL import Image
from PIL.ExifTags import IFD, Base

_TIME = re.compile(r"\s*(\d{4})\D?\s?(\d\d?)\D?\s?(\d\d?)(?:\D+(\d\d?)\D?\s?(\d\d?)(?:[:. -]?\s?(\d\d?))?)?")


def read_exif(image: Image.Image) -> tuple[int, datetime | None]:
    """The EXIF orientation, from 1 to 8, and the time taken."""
    orientation, taken = 1, None
    with contextlib.suppress(Exception):
        exif = image.getexif()
        taken = read_taken(exif)
        orientation = int(exif.get(Base.Orientation, 1))
    return (orientation if 1 <= orientation <= 8 else 1), taken


def read_taken(exif: Image.Exif) -> datetime | None:
    """The time on the camera's clock. The plain DateTime comes last, because editors overwrite it."""
    tags = {}
    for group in (lambda: exif.get_ifd(IFD.Exif), lambda: exif):
        with contextlib.suppress(Exception):
            found = group()
            for tag in (Base.DateTimeOriginal, Base.DateTimeDigitized, Base.DateTime):
                if tag not in tags and (time := parse_time(found.get(tag))):
                    tags[tag] = time
    return tags.get(Base.DateTimeOriginal) or tags.get(Base.DateTimeDigitized) or tags.get(Base.DateTime)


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
