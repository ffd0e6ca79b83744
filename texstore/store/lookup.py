"""Find a photo that a user names, on disk or in the store."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from texstore.errors import InputError, UsageError
from texstore.sources import locate, open_source, read_file
from texstore.sources.places import resolve
from texstore.storage import Location, absolute
from texstore.store.files import find_files
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables, find_hashes


def find_photo(tables: Tables, photo: Location) -> dict[str, Any] | None:
    """Find a photo in the results by its location, else its path under a root, else ``ROOT/PATH``."""
    meant = resolve(tables.manifest.roots, photo)
    for places in (meant.inside, meant.relative, meant.named):
        rows = tables.records(
            "files", list(find_files(tables, places).values()), ("root", "path", "image", "shows")
        )
        rows = [row for row in rows if row["shows"]]
        if len({row["image"] for row in rows}) > 1:
            raise UsageError(f"{os.fspath(photo)}: several roots have this path. Give its full location.")
        if rows:
            return rows[0]
    return None


def is_elsewhere(photo: Location) -> bool:
    """Whether no file has this name: it may be a path as results give it, or on an unmounted drive."""
    return not open_source(absolute(photo)).exists()


def require_photo(tables: Tables | None, photo: Location) -> dict[str, Any]:
    if tables is None or (file := find_photo(tables, photo)) is None:
        raise InputError(photo, "there is no such file, and the store has no photo of this path.")
    return file


def read_named_photo(tables: Tables | None, photo: Location) -> bytes:
    """Read the file of that name or, if there is none, the stored photo of that path."""
    location = absolute(photo)
    if is_elsewhere(photo):
        file = require_photo(tables, photo)
        assert tables is not None
        location = locate(tables.manifest.roots[file["root"]]["location"], file["path"])
    if os.path.isdir(location):
        raise InputError(photo, "this is a folder. Give one photo.")
    return read_file(*open_source(location).split())


def find_digest(tables: Tables, table: str, name: str, digest: tuple[int, int]) -> np.ndarray:
    """The rows whose 128-bit hash is this one."""
    column = tables.column(table, name)
    rows = find_hashes(column[:, 0], digest[:1])
    return rows[column[rows, 1] == np.uint64(digest[1])]


def find_shown_images(snapshot: Snapshot, digest: tuple[int, int]) -> np.ndarray:
    """The image with these pixels, if it is in the results."""
    images = find_digest(snapshot, "images", "digest", digest)
    return images[snapshot.image_states(images)[1]]
