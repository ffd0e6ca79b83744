"""Turn a query into a stored region, or into a point of a space."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from texstore.concepts.classifier import Regions
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import FeatureSet, recall_set
from texstore.errors import NotReadyError, UsageError
from texstore.models import describe_regions
from texstore.originals import is_elsewhere, read_named_photo, require_photo
from texstore.search.queries import Box, Query, read_box
from texstore.search.spaces import Space
from texstore.store.files import find_digest, find_shown_images, showing_files
from texstore.store.schema import digest_of, image_digest
from texstore.store.snapshot import Snapshot

LARGEST_VALUE = 1e12  # far above any feature, and low enough that squares stay finite


def resolve_query(snapshot: Snapshot, space: Space, query: Query) -> int | np.ndarray:
    """Give the id of the stored region that a query means, or else its point in the space."""
    if query.region is not None:
        return int(query.region)
    if query.like is None:
        return _place_vector(snapshot, space, query.vector)
    box = None if query.box is None else read_box(query.box)
    if isinstance(query.like, bytes | bytearray | memoryview):
        return _resolve_photo(snapshot, space, bytes(query.like), "the example", box)
    if not isinstance(query.like, str | os.PathLike):
        raise UsageError(f"like is of type {type(query.like).__name__}; give a photo's path, URL or bytes.")
    if os.fspath(query.like).lower().startswith(("http://", "https://")):
        raise UsageError("texstore fetches nothing from the web. Save the photo, and give its path.")
    if box is None and is_elsewhere(query.like):
        return largest_region(snapshot, require_photo(snapshot, query.like)["image"])
    data = read_named_photo(snapshot, query.like)
    return _resolve_photo(snapshot, space, data, os.fspath(query.like), box)


def _resolve_photo(
    snapshot: Snapshot, space: Space, data: bytes, name: str, box: Box | None
) -> int | np.ndarray:
    if box is None:
        rows = find_digest(snapshot, "files", "content", digest_of(data))
        rows = rows[np.isin(rows, snapshot.derive(showing_files))]
        if len(rows):
            return largest_region(snapshot, snapshot.column("files", "image")[rows[0]])
    from texstore.photos.decode import decode

    photo = decode(data, name, size=snapshot.manifest.recipe["size"])
    if box is None:  # a copy with other metadata
        digest = image_digest(photo.width, photo.height, photo.pixels)
        for image in find_shown_images(snapshot, digest):
            return largest_region(snapshot, image)
    sets = [_find_code(snapshot, name) for name in space.sets]
    picture = Picture(photo.pixels)
    window = None if box is None else _fit_box(box, photo.width, photo.height, photo.pixels.shape)
    if window is not None and space.of_images:
        picture, window = Picture(np.ascontiguousarray(photo.pixels[window])), None
    regions, row = _outline_example(snapshot, space, picture, window)
    return space.embed(describe_regions(picture, regions, sets))[row]


def largest_region(snapshot: Snapshot, image: int) -> int:
    return int(largest_regions(snapshot, snapshot.layouts_of_images([image]))[0])


def largest_regions(snapshot: Snapshot, layouts: np.ndarray, marked: np.ndarray | None = None) -> np.ndarray:
    """Give each layout's largest region, or the largest of its marked ones."""
    regions, counts = snapshot.row_ids(layouts), snapshot.count_rows(layouts)
    areas = snapshot.read("regions", "area", regions) + (0 if marked is None else marked[regions])
    return regions[np.lexsort((-areas, np.arange(len(counts)).repeat(counts)))[np.cumsum(counts) - counts]]


def _fit_box(box: Box, width: int, height: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """The working pixels that a box covers: at least one."""
    x, y, across, down = box
    if min(x, y) < 0 or round(x + across) > width or round(y + down) > height:
        raise UsageError(
            f"The box {','.join(f'{side:g}' for side in box)} does not lie within the photo, which is "
            f"{width}×{height} upright. Give X,Y,WIDTH,HEIGHT in those pixels."
        )

    def cut(start: float, length: float, original: int, working: int) -> slice:
        first = min(math.floor(start * working / original + 0.5), working - 1)
        return slice(first, max(first + 1, math.floor((start + length) * working / original + 0.5)))

    return cut(y, down, height, shape[0]), cut(x, across, width, shape[1])


def _outline_example(
    snapshot: Snapshot, space: Space, picture: Picture, window: tuple[slice, slice] | None
) -> tuple[RegionMap, int]:
    """Give a region map, and the example's row in it. A box lies over the regions that a model consults."""
    if space.of_images or (window is not None and not space.is_model):
        numbers = np.zeros(picture.pixels.shape[:2], np.uint16)
        numbers[window or ...] = 1
        return RegionMap(numbers, 1), 0
    from texstore.regions.segment import find_regions  # a stored example needs no Numba

    regions = find_regions(picture, snapshot.manifest.recipe["segmenter"])
    if window is None:
        return regions, int(np.bincount(regions.numbers.ravel())[1:].argmax())
    numbers = regions.numbers.copy()
    numbers[window] = regions.count + 1
    renumbered = np.cumsum(np.bincount(numbers.ravel()) > 0).astype(np.uint16)  # the box may hide regions
    return RegionMap(renumbered[numbers], int(renumbered[-1])), int(renumbered[-1]) - 1


def _find_code(snapshot: Snapshot, name: str) -> FeatureSet:
    one = recall_set(name, snapshot.manifest.sets[name])
    if one.compute is None:
        raise NotReadyError(
            f"A new photo cannot get the store's {name!r} features: the code of version {one.version} is not "
            "installed. Install it, run `texstore backfill` for a later one, or search by a stored region."
        )
    return one


def _place_vector(snapshot: Snapshot, space: Space, given: Any) -> np.ndarray:
    name = space.sets[0]
    entry = snapshot.manifest.sets[name]
    if len(space.sets) > 1 or (space.is_model and entry["grid"] > 0):
        raise UsageError(
            f"This model compares regions by {' and '.join(space.sets)}, which one vector cannot give. "
            "Search by a region or a photo."
        )
    try:
        vector = np.array(given, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"The vector must be {entry['width']} numbers: a row of `{name}`.") from None
    if vector.shape not in ((entry["width"],), (1, entry["width"])):
        raise UsageError(
            f"The vector has shape {vector.shape}; give the {entry['width']} values of one row of `{name}`."
        )
    vector = vector.reshape(1, -1)
    if len(wrong := np.flatnonzero(~(np.abs(vector) < LARGEST_VALUE))):
        raise UsageError(f"Value {wrong[0]} of the vector is {vector[0, wrong[0]]}, which no region has.")
    with np.errstate(all="ignore"):
        point = space.embed(Regions({name: vector.astype(np.float32)}, np.array([0, 1])))[0]
    if not np.isfinite(point).all():
        raise UsageError(
            f"This is no `{name}` vector as the store has them: some value is out of range, such as a "
            "negative deviation or energy."
        )
    return point
