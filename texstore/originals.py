"""Read the original file of a stored photo, wherever a copy of it still is."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np

from texstore.backends import Location, absolute
from texstore.errors import InputError, NotFoundError, PathError
from texstore.sources import Found, locate, open_source, read_file
from texstore.store.files import find_photo, rank_files
from texstore.store.schema import digest_of, image_digest
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables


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


def is_elsewhere(photo: Location) -> bool:
    """Tell whether no file has this name: it may be a path as results give it, or on an unmounted drive."""
    return not open_source(absolute(photo)).exists()


def require_photo(tables: Tables | None, photo: Location) -> dict[str, Any]:
    if tables is None or (file := find_photo(tables, photo)) is None:
        raise InputError(photo, "there is no such file, and the store has no photo of this path.")
    return file


class Copy(NamedTuple):
    """One of the identical photos of an image."""

    root: str  # its location
    path: str
    content: tuple[int, ...]
    stamp: Found | None  # its size and times now; None where asking would be slow


def list_copies(snapshot: Snapshot, image: int) -> tuple[Copy, ...]:
    """List the photos of an image that is in the results, the one that names it first."""
    snapshot.layouts_of_images([image])
    images, files = snapshot.derive(_sort_files)
    first, last = np.searchsorted(images, [image, image + 1])
    copies = []
    for row in snapshot.records("files", files[first:last], ("root", "path", "content")):
        root = snapshot.manifest.roots[row["root"]]["location"]
        copies.append(Copy(root, row["path"], tuple(row["content"]), open_source(root).stamp(row["path"])))
    return tuple(copies)


def _sort_files(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    files = snapshot.derive(rank_files)
    images = snapshot.column("files", "image")[files]
    order = np.argsort(images, kind="stable")
    return images[order], files[order]


def read_original(snapshot: Snapshot, image: int, copies: tuple[Copy, ...]) -> tuple[bytes, str]:
    """Give the bytes and the path of the first copy that still holds the image."""
    faults = []
    for copy in copies:
        try:
            data = read_file(copy.root, copy.path)
            if digest_of(data) == copy.content or _has_pixels(snapshot, image, data, copy.path):
                return data, copy.path
            faults.append(f"{copy.path}: the file has changed since it was ingested.")
        except PathError as error:
            faults.append(f"{copy.path}: {error.reason}")
    raise NotFoundError(f"{faults[0]} `texstore ingest` brings the store up to date.")


def _has_pixels(snapshot: Snapshot, image: int, data: bytes, path: str) -> bool:
    """A new keyword or rating changes a file's bytes, but not its image."""
    from texstore.photos.decode import decode  # a search by a stored photo loads no decoder

    decoded = decode(data, path, size=snapshot.manifest.recipe["size"])
    digest = image_digest(decoded.width, decoded.height, decoded.pixels)
    return list(digest) == snapshot.read("images", "digest", [image])[0].tolist()
