"""Read the files table: which photos are current, and which one a path or an image means."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from texstore.backends import Location
from texstore.errors import PassingError, UsageError
from texstore.sources import open_source
from texstore.sources.base import run_watched
from texstore.sources.places import resolve
from texstore.store.lookups import find_near_folders, find_rows
from texstore.store.schema import State, file_key
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

LOOK_SECONDS = 2.0  # how long a reader waits for a root to answer


def current_files(tables: Tables) -> np.ndarray:
    """Mark the newest row of each photo that the store has not forgotten."""
    current = tables.column("files", "state") != State.FORGOTTEN
    replaced = tables.column("files", "replaces")
    current[replaced[replaced >= 0]] = False
    return current


def keep_current(tables: Tables, ids: np.ndarray) -> np.ndarray:
    """Keep those of some rows that `current_files` would mark."""
    replaced = tables.pick("files", "replaces", find_rows(tables, "files", "replaces", ids))
    return ids[(tables.pick("files", "state", ids) != State.FORGOTTEN) & ~np.isin(ids, replaced)]


def find_files(tables: Tables, photos: Sequence[tuple[int, str]]) -> dict[tuple[int, str], int]:
    """Find the current rows of photos, given as root and path."""
    ids = find_rows(tables, "files", "key", [file_key(*photo) for photo in photos])
    rows = tables.records("files", keep_current(tables, ids), ("root", "path"))
    found = {(row["root"], row["path"]): row["id"] for row in rows}
    return {photo: found[photo] for photo in photos if photo in found}


def list_present(tables: Tables, root: int) -> Iterator[np.ndarray]:
    """Yield, block by block, the current rows of a root's photos that are not missing."""
    for ids in find_near_folders(tables, [(root, "")]):
        ids = keep_current(tables, ids[tables.pick("files", "root", ids) == root])
        yield ids[tables.pick("files", "state", ids) != State.MISSING]


def showing_files(tables: Tables, images: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
    """The rows of the photos that are in the results: all, or those of some images."""
    if images is None:
        return np.flatnonzero(current_files(tables) & tables.column("files", "shows"))
    ids = find_rows(tables, "files", "image", images)
    return keep_current(tables, ids[tables.pick("files", "shows", ids)])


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
    ids, files = tables.derive(rank_files)[::-1], np.full(tables.rows("images"), -1)
    files[tables.column("files", "image")[ids]] = ids
    return files


def oldest_files(tables: Tables, images: np.ndarray) -> np.ndarray:
    """For some images, the row of the oldest photo in the results, in reach or not, or -1."""
    ids = showing_files(tables, images)
    shown, first = np.unique(tables.pick("files", "image", ids), return_index=True)
    at = np.searchsorted(shown, images)
    return np.where(np.r_[shown, -1][at] == images, np.r_[ids[first], -1][at], -1)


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
    rows = find_rows(tables, table, name, digest[:1])
    return rows[tables.pick(table, name, rows)[:, 1] == np.uint64(digest[1])]


def find_shown_images(snapshot: Snapshot, digest: tuple[int, int]) -> np.ndarray:
    """The image with these pixels, if it is in the results."""
    images = find_digest(snapshot, "images", "digest", digest)
    return images[snapshot.image_states(images)[1]]
