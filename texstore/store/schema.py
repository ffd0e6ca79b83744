"""Every stored array's name, type, dimensions and meaning, and the hashes that identify files and images.

Rows are only ever added, and a row's id is its position in its table, so ids are never reused.
All of this, meanings included, is part of the format: `verify` compares each array's description with it.
"""

from enum import IntEnum
from typing import IO, NamedTuple

import numpy as np
import xxhash

FORMAT = 2
PATCH = 32  # the side of the patches table's grid
MANTISSA = 9  # bits kept of a feature: a relative error of at most 2⁻¹⁰
NO_TIME = -(2**63)  # NaT, as an integer
THUMBNAIL, FINGERPRINT = 8, 32  # the sides of the two grey reductions that an image is recognised by
AXES = {"word": 2, "xywh": 4, "cell": THUMBNAIL**2, "fine_cell": FINGERPRINT**2}


class State(IntEnum):
    """What the last scan made of a photo."""

    FORGOTTEN = 0
    INDEXED = 1
    MISSING = 2
    FAILED = 3  # tried again when it changes
    INTERRUPTED = 4  # failed for a passing reason; tried again on the next run
    WAITING = 5

    @property
    def counted_as(self) -> str:
        return "failed" if self is State.INTERRUPTED else self.name.lower()


class Column(NamedTuple):
    dtype: str
    meaning: str
    axis: str | None = None  # the second dimension, if any
    chunk: int | None = None  # rows in a chunk, where the type does not decide it
    rounded: bool = False
    since: int = 1  # the format that added it; in older parts it reads as zeros or ""


class Table(NamedTuple):
    dimension: str
    columns: dict[str, Column]


TABLES = {
    "files": Table(
        "file",
        {
            "root": Column("int32", "position in the manifest's roots"),
            "path": Column("str", "path under the root; bytes that are not UTF-8 are escaped"),
            "key": Column("uint64", "hash of root and path, to find a photo without reading every path"),
            "size": Column("int64", "bytes"),
            "mtime": Column("int64", "time of last change, in nanoseconds"),
            "ctime": Column("int64", "time of the inode's last change, in nanoseconds, or 0", since=2),
            "inode": Column("uint64", "its number in its file system, or 0", since=2),
            "decoder": Column("uint8", "version of the rules that it was decoded by", since=2),
            "content": Column("uint64", "128-bit hash of the bytes that gave the image", "word"),
            "image": Column("int64", "the image that it last decoded to, or -1"),
            "shows": Column("bool", "whether it keeps that image in the results"),
            "state": Column("uint8", "1 indexed, 2 missing, 3 failed, 4 interrupted, 5 waiting, 0 forgotten"),
            "reason": Column("str", "why it failed or waits"),
            "taken": Column("int64", "EXIF time on the camera's clock, in seconds from 1970"),
            "stamp": Column("int64", "changes when its mask or annotation does; 0 for none"),
            "drawing": Column("uint64", "hash of the regions that its mask or annotation draws; 0 for none"),
            "replaces": Column("int64", "the earlier row that this one outdates, or -1"),
        },
    ),
    "images": Table(
        "image",
        {
            "digest": Column("uint64", "128-bit hash of the size and the working pixels", "word"),
            "width": Column("int32", "of the upright original"),
            "height": Column("int32", "of the upright original"),
            "glimpse": Column("uint8", "an 8×8 grey reduction, to recognise an edited photo", "cell", 4096),
            "layout": Column("int64", "its first layout"),
            "version": Column("int64", "the store version that added it"),
        },
    ),
    "fingerprints": Table(
        "fingerprint",
        {
            "image": Column("int64", "the image that it is of"),
            "cells": Column("uint8", "a 32×32 grey reduction, to recognise an edited photo", "fine_cell"),
        },
    ),
    "histories": Table(
        "link",
        {
            "image": Column("int64", "an image that was found to be another form of a photo"),
            "first": Column("int64", "the image that names that photo's history from then on"),
            "turn": Column("int8", "quarter turns anticlockwise from that image to this one"),
        },
    ),
    "layouts": Table(
        "layout",
        {
            "image": Column("int64", "the image that it divides into regions"),
            "width": Column("int32", "at the working size"),
            "height": Column("int32", "at the working size"),
            "first_region": Column("int64", "id of the region numbered 1 in its map"),
            "regions": Column("int32", "how many regions it has"),
            "training": Column("int32", "how many automatic regions follow them, for training only"),
            "first_patch": Column("int64", "id of its top left patch"),
            "drawing": Column("uint64", "hash of its drawn regions; 0 if they are automatic"),
        },
    ),
    "switches": Table(
        "switch",
        {
            "image": Column("int64", "the image that was redrawn, hidden, shown again or pruned"),
            "layout": Column("int64", "its layout from then on; -1 once pruned"),
            "shown": Column("bool", "whether it is in the results from then on"),
            "version": Column("int64", "the store version that made the switch"),
        },
    ),
    "maps": Table(
        "layout",
        {
            "regions": Column("str", "the region map, run-length coded", chunk=8),
            "training": Column("str", "the map of the regions for training only, or empty", chunk=8),
            "reduction": Column(
                "str", "a large TIFF's reduction as a Base64 PNG, or empty", chunk=8, since=2
            ),
        },
    ),
    "regions": Table(
        "region",
        {
            "box": Column("int32", "x, y, width and height in the upright original's pixels", "xywh"),
            "area": Column("float32", "share of the image that it covers"),
        },
    ),
    "patches": Table(
        "patch",
        {
            "number": Column("uint16", "number in the map of the region that wholly holds it, or 0"),
        },
    ),
    "labels": Table(
        "label",
        {
            "image": Column("int64", "the image that it was given on"),
            "region": Column("int64", "the region that it was given to, or -1 if none fits it"),
            "concept": Column("str", "empty for a class that no concept matches, and for a withdrawal"),
            "name": Column("str", "the class name as it was written; empty for a withdrawal"),
            "source": Column("str", "where it came from"),
            "time": Column("int64", "when it was given, in seconds from 1970 UTC"),
            "shape": Column("str", "its own pixels, run-length coded", chunk=256),
            "replaces": Column("int64", "the earlier label that this one outdates, or -1"),
            "origin": Column("int64", "the label of the unedited image that it was copied from, or -1"),
            "said": Column("int64", "when it was given or last restored, in microseconds", since=2),
            "confirmed": Column("bool", "whether it is a drawing's label that a person restored", since=2),
        },
    ),
    "renames": Table(
        "rename",
        {
            "old": Column("str", "a concept that was renamed, in the form in which names are compared"),
            "new": Column("str", "its name from then on"),
        },
    ),
}

PREDICTIONS = Table(
    "region",
    {
        "concept": Column("int16", "position of the best of the model's concepts"),
        "confidence": Column("float32", "the best concept's score"),
        "scores": Column("float32", "each concept's score", "concept", rounded=True),
    },
)

# Its rows are the patches of the model's own grid, which the manifest's entry of the model gives.
PATCH_PREDICTIONS = Table(
    "patch",
    {"scores": Column("float16", "each concept's probability, then that of none; 0 without data", "outcome")},
)

# Workers write these and the features; their rows follow the order of the layouts.
EXTRACTED = ("maps", "regions", "patches")
# The driver writes these as it commits.
LEDGER = tuple(table for table in TABLES if table not in EXTRACTED)


def features_table(name: str) -> str:
    return f"features/{name}"


def predictions_table(model: str) -> str:
    return f"predictions/{model}"


def patch_predictions_table(model: str) -> str:
    return f"patch-predictions/{model}"


def describe_table(table: str) -> Table:
    kind, _, name = table.partition("/")
    if kind == "features":
        return Table("row", {"values": Column("float32", f"the {name} features", "feature", rounded=True)})
    return {"predictions": PREDICTIONS, "patch-predictions": PATCH_PREDICTIONS}.get(kind) or TABLES[table]


def file_key(root: int, path: str) -> int:
    return xxhash.xxh3_64_intdigest(path.encode(), seed=root)


def digest_of(*pieces: bytes | np.ndarray) -> tuple[int, int]:
    hasher = xxhash.xxh3_128()
    for piece in pieces:
        hasher.update(piece.data if isinstance(piece, np.ndarray) else piece)
    return divmod(hasher.intdigest(), 2**64)


def digest_of_file(file: IO[bytes]) -> tuple[int, int]:
    """Give the `digest_of` a file's bytes, without holding them."""
    hasher = xxhash.xxh3_128()
    file.seek(0)
    while piece := file.read(2**22):
        hasher.update(piece)
    return divmod(hasher.intdigest(), 2**64)
