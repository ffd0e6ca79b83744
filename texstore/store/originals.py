"""Read a stored image's photo, and only while the file still holds that image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from texstore.errors import NotFoundError, PathError
from texstore.photos.decode import decode
from texstore.sources import Found, open_source, read_file
from texstore.store.digests import digest_of, image_digest
from texstore.store.files import rank_files
from texstore.store.snapshot import Snapshot


class Copy(NamedTuple):
    root: str  # its location
    path: str
    content: tuple[int, ...]
    stamp: Found | None  # its state now, where a look costs next to nothing


def _sort_files(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    files = snapshot.derive(rank_files)
    images = snapshot.column("files", "image")[files]
    order = np.argsort(images, kind="stable")
    return images[order], files[order]


def list_copies(snapshot: Snapshot, image: int) -> tuple[Copy, ...]:
    """The photos of an image that is in the results, the one that stands for it first."""
    snapshot.layouts_of_images([image])
    images, files = snapshot.derive(_sort_files)
    first, last = np.searchsorted(images, [image, image + 1])
    copies = []
    for row in snapshot.records("files", files[first:last], ("root", "path", "content")):
        root = snapshot.manifest.roots[row["root"]]["location"]
        copies.append(Copy(root, row["path"], tuple(row["content"]), open_source(root).stamp(row["path"])))
    return tuple(copies)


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
    decoded = decode(data, path, size=snapshot.manifest.recipe["size"])
    digest = image_digest(decoded.width, decoded.height, decoded.pixels)
    return list(digest) == snapshot.read("images", "digest", [image])[0].tolist()
