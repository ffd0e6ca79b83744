"""Read the files table: which photos are current, and which one a path or an image means."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from texstore.backends import Location
from texstore.errors import PassingError, UsageError
from texstore.sources import open_source
from texstore.sources.base import run_watched
from texstore.sources.places import resolve
from texstore.store.schema import State
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables, find_hashes

LOOK_SECONDS = 2.0  # how long a reader waits for a root to answer


def file_key(root: int, path: str) -> int:
    return xxhash.xxh3_64_intdigest(path.encode(), seed=root)


def current_files(tables: Tables) -> np.ndarray:
    """Mark the newest row of each photo that the store has not forgotten."""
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
    """List the rows of the photos in the results. An image is named by the first of its photos here.

    The oldest come first, but those under a root that is out of reach come last. A root is probed only if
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
    """For every image, the row of the photo that names it (see `rank_files`), or -1."""
    return _first_files(tables, tables.derive(rank_files))


def oldest_files(tables: Tables) -> np.ndarray:
    """For every image, the row of its oldest photo in the results, in reach or not, or -1."""
    return _first_files(tables, showing_files(tables))


def _first_files(tables: Tables, ids: np.ndarray) -> np.ndarray:
    files = np.full(tables.rows("images"), -1)
    files[tables.column("files", "image")[ids[::-1]]] = ids[::-1]
    return files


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


def find_digest(tables: Tables, table: str, name: str, digest: tuple[int, int]) -> np.ndarray:
    """The rows whose 128-bit hash is this one."""
    column = tables.column(table, name)
    rows = find_hashes(column[:, 0], digest[:1])
    return rows[column[rows, 1] == np.uint64(digest[1])]


def find_shown_images(snapshot: Snapshot, digest: tuple[int, int]) -> np.ndarray:
    """The image with these pixels, if it is in the results."""
    images = find_digest(snapshot, "images", "digest", digest)
    return images[snapshot.image_states(images)[1]]
