"""Write the single files that commands make: a model, a report, a picture."""

from __future__ import annotations

import uuid
from pathlib import Path

from texstore.errors import PassingError, UsageError
from texstore.photos.names import PHOTO_SUFFIXES, split_suffix
from texstore.storage import Location, is_url

MARK = "texstore drawing"  # the software that a picture names if it may be written over


def check_output(file: Location) -> Path:
    """Find a wrong place before the work, not after it."""
    path = Path(file).expanduser()
    if is_url(file) or path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise UsageError(f"{file}: no file can be written there. Name a file on this machine.")
    if (
        path.is_file()
        and path.stat().st_size
        and split_suffix(path.name)[1] in PHOTO_SUFFIXES
        and not _is_ours(path)
    ):
        raise UsageError(
            f"{file}: this file exists and may be a photo, so it is not overwritten. Name another."
        )
    return path


def _is_ours(path: Path) -> bool:
    from PIL import ExifTags, Image

    try:
        with Image.open(path) as image:
            return MARK in (image.info.get("Software"), image.getexif().get(ExifTags.Base.Software))
    except (OSError, Image.DecompressionBombError):
        return False


def write_output(file: Location, data: bytes) -> None:
    """Write a file whole or not at all."""
    path = check_output(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        raise PassingError(file, f"cannot write the file ({error.strerror}).") from error
    finally:
        draft.unlink(missing_ok=True)
