"""The files table: which photos a store knows, and where they are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import xxhash

from texstore.sources import path_under as path_under
from texstore.store.schema import State
from texstore.store.tables import Tables, find_hashes


def file_key(root: int, path: str) -> int:
    return xxhash.xxh3_64_intdigest(path.encode(), seed=root)


def current_files(tables: Tables) -> np.ndarray:
    """Tell for each row whether it is the last word on a photo."""
    current = tables.column("files", "state") != State.FORGOTTEN
    replaced = tables.column("files", "replaces")
    current[replaced[replaced >= 0]] = False
    return current


def keep_current(tables: Tables, ids: np.ndarray) -> np.ndarray:
    return ids[current_files(tables)[ids]] if len(ids) else ids


def find_files(tables: Tables, photos: Sequence[tuple[int, str]]) -> dict[tuple[int, str], int]:
    """Find the current rows of photos, given as root and path."""
    ids = find_hashes(tables.column("files", "key"), [file_key(*photo) for photo in photos])
    rows = tables.records("files", keep_current(tables, ids), ("root", "path"))
    found = {(row["root"], row["path"]): row["id"] for row in rows}
    return {photo: found[photo] for photo in photos if photo in found}


def showing_files(tables: Tables) -> np.ndarray:
    """The rows of the photos that are in the results."""
    return np.flatnonzero(current_files(tables) & tables.column("files", "shows"))


def file_of_each_image(tables: Tables) -> np.ndarray:
    """For every image, the row of the photo that stands for it (its oldest copy), or -1."""
    ids = showing_files(tables)[::-1]
    files = np.full(tables.rows("images"), -1)
    files[tables.column("files", "image")[ids]] = ids
    return files
