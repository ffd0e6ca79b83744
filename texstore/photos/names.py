"""File names as text, and the names that photos have. They are defined in `texstore.sources.names`."""

from texstore.sources.names import (
    PHOTO_SUFFIXES,
    PICTURE_SUFFIXES,
    RAW_SUFFIXES,
    escape,
    shown,
    split_suffix,
    unescape,
)

__all__ = [
    "PHOTO_SUFFIXES",
    "PICTURE_SUFFIXES",
    "RAW_SUFFIXES",
    "escape",
    "shown",
    "split_suffix",
    "unescape",
]
