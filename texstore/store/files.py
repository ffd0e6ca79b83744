"""The files table: which photos a store knows, and where they are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import xxhash

from texstore.errors import PassingError
from texstore.sources import open_source
from texstore.sources import path_under as path_under
from texstore.sources.watchdog import run_watched
from texstore.store.schema import State
from texstore.store.tables import Tables, find_hashes

LOOK_SECONDS = 2.0  # how long a reader waits for a root to answer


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


def rank_files(tables: Tables) -> np.ndarray:
    """The rows of the photos in the results, each image's in the order in which they stand for it.

    That is oldest first, but those under a root that is out of reach come last. A root is looked at only if
    it shares an image with another.
    """
    ids = showing_files(tables)
    if len(tables.manifest.roots) < 2:
        return ids
    images, roots = (tables.column("files", name)[ids] for name in ("image", "root"))
    oldest = np.zeros(tables.rows("images"), roots.dtype)
    oldest[images[::-1]] = roots[::-1]
    sharing = np.unique(roots[np.isin(images, images[roots != oldest[images]])]).tolist()
    lost = [root for root in sharing if not _is_in_reach(tables.manifest.roots[root]["location"])]
    return ids[np.argsort(np.isin(roots, lost), kind="stable")] if lost else ids


def _is_in_reach(location: str) -> bool:
    try:
        return run_watched(open_source(location).has_photos, LOOK_SECONDS)
    except PassingError:
        return False


def file_of_each_image(tables: Tables) -> np.ndarray:
    """For every image, the row of the photo that stands for it (see `rank_files`), or -1."""
    ids = tables.derive(rank_files)[::-1]
    files = np.full(tables.rows("images"), -1)
    files[tables.column("files", "image")[ids]] = ids
    return files
