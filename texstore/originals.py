"""Read the original file of a stored photo, wherever a copy of it still is."""

from __future__ import annotations

import base64
import dataclasses
import os
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from texstore.backends import Location, absolute
from texstore.errors import InputError, NotFoundError, PassingError, PathError
from texstore.photos.names import TIFF_SUFFIXES, split_suffix
from texstore.sources import Found, locate, open_file, open_source, read_file
from texstore.store.files import find_photo, rank_files
from texstore.store.schema import digest_of
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

if TYPE_CHECKING:
    from texstore.photos.planes import Decoded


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

    digest = decode(data, path, snapshot.manifest.recipe).digest
    return list(digest) == snapshot.read("images", "digest", [image])[0].tolist()


def has_reduction(snapshot: Snapshot, image: int) -> bool:
    """Tell whether the store keeps a reduction of an image, so that showing it needs no original."""
    return bool(_read_reduction(snapshot, image))


def _read_reduction(snapshot: Snapshot, image: int) -> str:
    if snapshot.manifest.recipe["size"] != "full":
        return ""
    return snapshot.read("maps", "reduction", snapshot.layouts_of_images([image]))[0]


def decode_image(
    snapshot: Snapshot, image: int, size: int | None = None, copies: tuple[Copy, ...] | None = None
) -> Decoded:
    """Decode a stored image by the store's recipe, with a long side of at most `size` if that is given.

    A large TIFF is not read: its stored reduction gives the `pixels`, and there is no `plane`.
    """
    from texstore.photos.decode import decode

    if reduction := _read_reduction(snapshot, image):
        decoded = decode(base64.b64decode(reduction), "the stored reduction", size=size or "full")
        (row,) = snapshot.records("images", [image], ("width", "height"))
        return dataclasses.replace(decoded, width=row["width"], height=row["height"])
    data, path = read_original(snapshot, image, copies or list_copies(snapshot, image))
    return decode(data, path, snapshot.manifest.recipe, size=size)


def read_picture(
    snapshot: Snapshot, image: int, size: int, copies: tuple[Copy, ...] | None = None
) -> np.ndarray:
    """Give the uint8 RGB pixels of `decode_image`."""
    return decode_image(snapshot, image, size, copies).pixels


def read_geotags(snapshot: Snapshot, image: int) -> list[tuple[int, int, int, Any, bool]]:
    """Give a GeoTIFF's georeferencing as tifffile's `extratags`. Only a TIFF is opened for it."""
    from texstore.photos.planes import Selection
    from texstore.photos.tiff import Tiff

    fault = None
    for copy in list_copies(snapshot, image):
        if split_suffix(copy.path)[1] in TIFF_SUFFIXES:
            try:
                with open_file(copy.root, copy.path) as file:
                    return Tiff(file, copy.path, Selection.of(snapshot.manifest.recipe)).read_geotags()
            except PassingError as error:
                fault = error
            except InputError:  # it is named like a TIFF, but is none
                return []
    if fault:
        raise fault
    return []
