"""Turn a query into an example, and an example into points of a space."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from texstore.backends import Location, absolute
from texstore.concepts.classifier import Regions
from texstore.descriptors.photo import describe_views, turn_vectors
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import FeatureSet, recall_set
from texstore.errors import NotReadyError, UsageError
from texstore.models import describe_regions
from texstore.originals import decode_image, has_reduction, is_elsewhere, read_named_photo, require_photo
from texstore.regions.maps import measure_regions
from texstore.search.exact import Marks
from texstore.search.index import Index
from texstore.search.queries import Box, Query, read_box
from texstore.search.spaces import Space, pool_points
from texstore.sources import locate
from texstore.store.files import find_digest, find_photo, find_shown_images, showing_files
from texstore.store.schema import digest_of
from texstore.store.snapshot import Snapshot

if TYPE_CHECKING:
    from texstore.photos.planes import Decoded

LARGEST_VALUE = 1e12  # far above any feature, and low enough that squares stay finite


class Example(NamedTuple):
    """What a query means, in any space. It has a stored region, a picture, both, or a vector."""

    region: int | None = None
    layout: int = -1  # of the stored photo that it is from, if it is from one
    picture: Picture | None = None
    size: tuple[int, int] = (0, 0)  # the width and height of the picture's upright original
    box: Box | None = None
    vector: Any = None


class Target(NamedTuple):
    """What a search of one space is to come near."""

    points: np.ndarray  # a row for each form in which the example is tried
    own: int | None = None  # the id of its stored point, which is the first hit
    layout: int = -1
    box: list[int] | None = None  # the part of the photo that the points describe


def read_example(snapshot: Snapshot, query: Query, *, with_picture: bool = False) -> Example:
    """Find a query's photo in the store. Decode it if it is new, has a box, or `with_picture` asks."""
    if query.region is not None:
        return Example(int(query.region), int(snapshot.layouts_of_rows([query.region])[0]))
    if query.like is None:
        return Example(vector=query.vector)
    box = None if query.box is None else read_box(query.box)
    if isinstance(query.like, bytes | bytearray | memoryview):
        data, name = bytes(query.like), "the example"
    elif not isinstance(query.like, str | os.PathLike):
        raise UsageError(f"like is of type {type(query.like).__name__}; give a photo's path, URL or bytes.")
    elif os.fspath(query.like).lower().startswith(("http://", "https://")):
        raise UsageError("texstore fetches nothing from the web. Save the photo, and give its path.")
    elif box is None and is_elsewhere(query.like):
        return _recall_image(snapshot, require_photo(snapshot, query.like)["image"])
    elif (image := _find_large_image(snapshot, query.like)) is not None:
        stored = _recall_image(snapshot, image)
        is_enough = box is None and not with_picture
        return stored if is_enough else _add_picture(stored, decode_image(snapshot, image), box)
    else:
        data, name = read_named_photo(snapshot, query.like), os.fspath(query.like)
    rows = find_digest(snapshot, "files", "content", digest_of(data))
    images = snapshot.column("files", "image")[rows[np.isin(rows, snapshot.derive(showing_files))]]
    if len(images) and box is None and not with_picture:
        return _recall_image(snapshot, images[0])
    from texstore.photos.decode import decode

    photo = decode(data, name, snapshot.manifest.recipe)
    if not len(images):  # it may be a copy with other metadata
        images = find_shown_images(snapshot, photo.digest)
    stored = _recall_image(snapshot, images[0]) if len(images) else Example()
    return _add_picture(stored, photo, box)


def _add_picture(stored: Example, photo: Decoded, box: Box | None) -> Example:
    region = stored.region if box is None else None
    return Example(region, stored.layout, Picture(photo.pixels), (photo.width, photo.height), box)


def _find_large_image(snapshot: Snapshot, photo: Location) -> int | None:
    """Find the stored image at a path, if the store's reduction of it spares reading a huge file."""
    if snapshot.manifest.recipe["size"] != "full" or (file := find_photo(snapshot, photo)) is None:
        return None
    location = locate(snapshot.manifest.roots[file["root"]]["location"], file["path"])
    is_meant = location == absolute(photo) or is_elsewhere(photo)
    return file["image"] if is_meant and has_reduction(snapshot, file["image"]) else None


def _recall_image(snapshot: Snapshot, image: int) -> Example:
    return Example(largest_region(snapshot, image), int(snapshot.layouts_of_images([image])[0]))


def place_example(snapshot: Snapshot, index: Index, example: Example) -> Target:
    """Give an example's points in an index's space: its stored ones, where it has them."""
    space, picture, box = index.space, example.picture, None
    own = None if example.region is None else int(space.point_ids(snapshot, np.array([example.region]))[0])
    if picture is not None and (own is None or space.finds_copies):
        points, box = _place_picture(snapshot, space, picture, example)
    else:
        point = _place_vector(snapshot, space, example.vector) if own is None else index.read_point(own)
        points = turn_vectors(point) if space.finds_copies else point[None]
    return Target(points, own, example.layout, box)


def _place_picture(
    snapshot: Snapshot, space: Space, picture: Picture, example: Example
) -> tuple[np.ndarray, list[int]]:
    """Give the points of a picture or its box, and the box that they describe."""
    sets = [_find_code(snapshot, name) for name in space.sets]
    is_reduced = snapshot.manifest.recipe["size"] == "full" and picture.pixels.shape[1::-1] != example.size
    if is_reduced and (names := [one.name for one in sets if one.grid > 0]):
        raise UsageError(
            f"A box or a new photo of this size cannot be compared by the patches of {' and '.join(names)}. "
            "Search by texture, by a stored region, or by a piece cut out of the photo."
        )
    window = None if example.box is None else _fit_box(example.box, *example.size, picture.pixels.shape)
    box = [round(side) for side in example.box or (0, 0, *example.size)]
    if window is not None and space.of_images:
        picture, window = Picture(np.ascontiguousarray(picture.pixels[window])), None
    if space.finds_copies:
        return describe_views(picture), box
    regions, row = _outline_example(snapshot, space, picture, window)
    points = space.embed(describe_regions(picture, regions, sets))
    if window is not None:
        return points[[row]], box
    boxes, areas = measure_regions(regions.numbers, regions.count, *example.size)
    if space.is_pooled:
        return pool_points(points, areas, np.array([regions.count])), box
    return points[[row]], box if space.of_images else boxes[row].tolist()


def find_stored_box(snapshot: Snapshot, space: Space, example: Example) -> list[int]:
    """Give the part of a stored photo that its point describes."""
    if not space.of_images:
        return snapshot.read("regions", "box", [example.region or 0])[0].tolist()
    (image,) = snapshot.records(
        "images", snapshot.read("layouts", "image", [example.layout]), ("width", "height")
    )
    return [0, 0, image["width"], image["height"]]


def largest_region(snapshot: Snapshot, image: int) -> int:
    return int(largest_regions(snapshot, snapshot.layouts_of_images([image]))[0])


def largest_regions(snapshot: Snapshot, layouts: np.ndarray, marked: Marks | None = None) -> np.ndarray:
    """Give each layout's largest region, or the largest of its marked ones."""
    regions, counts = snapshot.row_ids(layouts), snapshot.count_rows(layouts)
    areas = snapshot.read("regions", "area", regions) + (0 if marked is None else marked[regions])
    return regions[np.lexsort((-areas, np.arange(len(counts)).repeat(counts)))[np.cumsum(counts) - counts]]


def _fit_box(box: Box, width: int, height: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Give the working pixels that a box covers, which are at least one."""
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
    if (space.of_images and not space.is_pooled) or (window is not None and not space.is_model):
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
    except TypeError, ValueError, OverflowError:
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
