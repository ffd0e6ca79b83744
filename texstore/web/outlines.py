"""Routes: the borders of a photo's regions, and of the areas that its concepts cover, as polygons."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from scipy import ndimage
from skimage.measure import find_contours, label

from texstore.concepts.texture_map import TextureMap
from texstore.descriptors.picture import Picture
from texstore.descriptors.sets import feature_set
from texstore.errors import TexstoreError
from texstore.models import check_scale, describe_regions, load_stored_model
from texstore.photos.decode import decode
from texstore.regions.maps import measure_regions
from texstore.regions.segment import find_regions
from texstore.store.fields import REGION_FIELDS, name_predictions, read_fields, threshold
from texstore.store.labels import UNKNOWN
from texstore.store.snapshot import Snapshot
from texstore.texture_maps import read_map
from texstore.web.service import PHOTO_BODY, PathId, Served, Version, read_upload

STRIDE = 3  # of a border's points, which lie about a working pixel apart
MOST_RINGS = 64  # a speckled mask can have thousands
MOST_AREAS = 400  # and so can a texture map
MAP_SIDE = 1024  # at which a texture map is traced

router = APIRouter(prefix="/api", tags=["Photos and regions"])


class Shape(BaseModel):
    rings: list[list[float]] = Field(description="Polygons as x, y, x, y, …, to be filled by even and odd")
    middle: list[float] = Field(description="The point farthest from its border, where a name fits best")
    box: list[int]
    area: float


class Outline(Shape):
    region: int


class Area(Shape):
    concept: str = Field(description="Its label, or else its prediction; empty until it is classified")


class Division(BaseModel):
    width: int
    height: int
    outlines: list[Outline] = Field(description="The regions that ingest would find, numbered from 0")
    areas: list[Area] = Field(description="What the model in use makes of it; empty if there is none")


@router.get("/images/{image}/outlines")
def get_outlines(image: PathId, service: Served, version: Version = None) -> list[Outline]:
    """The borders of a photo's regions, in the upright original's pixels."""
    snapshot = service.live.at(version).snapshot
    layouts = snapshot.layouts_of_images([image])
    regions = snapshot.row_ids(layouts).tolist()
    return trace_outlines(snapshot.region_map(layouts[0]), regions, *_read_size(snapshot, image))


@router.get("/images/{image}/areas")
def get_areas(image: PathId, service: Served, version: Version = None) -> list[Area]:
    """Neighbouring regions of one concept as one area, largest first. A patch model gives its texture map."""
    snapshot = service.live.at(version).snapshot
    layouts, size = snapshot.layouts_of_images([image]), _read_size(snapshot, image)
    if (found := read_map(snapshot, layouts[0])) is not None:
        return _trace_map(found, *size)
    named = read_fields(snapshot, REGION_FIELDS, snapshot.row_ids(layouts), ("label", "concept"))
    names = np.where(named["label"] != "", named["label"], named["concept"])
    return trace_areas(snapshot.region_map(layouts[0]), names, *size)


@router.post("/preview/regions", openapi_extra=PHOTO_BODY)
async def divide_photo(request: Request, service: Served) -> Division:
    """The regions and concepts of an uploaded photo. Nothing is stored."""

    def divide(data: bytes) -> Division:
        snapshot = service.live.newest().snapshot
        recipe, areas = snapshot.manifest.recipe, []
        photo = decode(data, "the upload", recipe)
        picture, size = Picture(photo.pixels), (photo.width, photo.height)
        regions = find_regions(picture, recipe["segmenter"])
        # With no model that can run here, the photo can still be searched by.
        with contextlib.suppress(TexstoreError):
            model = load_stored_model(snapshot, snapshot.manifest.predicted_by or "")
            if model.grid:
                from texstore.pipeline.patches import map_photo

                areas = _trace_map(map_photo(model, data, "the upload", recipe), *size)
            else:
                check_scale(model, photo, "the upload", recipe)
                best, confidence, _ = model.name_regions(
                    describe_regions(picture, regions, map(feature_set, model.sets))
                )
                names = name_predictions(snapshot, np.where(confidence < threshold(snapshot), -1, best))
                areas = trace_areas(regions.numbers, names, *size)
        outlines = trace_outlines(regions.numbers, range(regions.count), *size)
        return Division(width=photo.width, height=photo.height, outlines=outlines, areas=areas)

    return await read_upload(request, service, divide)


def _read_size(snapshot: Snapshot, image: int) -> tuple[int, int]:
    (size,) = snapshot.records("images", [image], ("width", "height"))
    return size["width"], size["height"]


def _trace_map(found: TextureMap, width: int, height: int) -> list[Area]:
    shape = (
        np.maximum(1, np.multiply(found.extent, min(1, MAP_SIDE / max(found.extent)))).astype(int).tolist()
    )
    return trace_areas(found.draw(shape) + 1, [UNKNOWN, *found.concepts], width, height)


def trace_outlines(numbers: np.ndarray, regions: Sequence[int], width: int, height: int) -> list[Outline]:
    """Trace each region of a map, in the pixels of an original of that size."""
    shapes = _trace(numbers, len(regions), width, height)
    return [Outline(region=region, **shape) for region, shape in zip(regions, shapes, strict=True)]


def trace_areas(
    numbers: np.ndarray, names: Sequence[str] | np.ndarray, width: int, height: int
) -> list[Area]:
    """Join the neighbours in a map that have one name, and trace the largest of the results."""
    concepts, places = np.unique(np.asarray(names, object), return_inverse=True)
    named = np.r_[0, places + 1][numbers]
    joined = label(named, connectivity=1)
    sizes = np.bincount(joined.ravel())
    largest = np.argsort(-sizes[1:], kind="stable")[:MOST_AREAS] + 1
    ranks, concept_of = np.zeros(len(sizes), np.uint16), np.zeros(len(sizes), np.int64)
    ranks[largest], concept_of[joined] = np.arange(len(largest)) + 1, named
    shapes = _trace(ranks[joined], len(largest), width, height)
    return [
        Area(concept=concepts[concept_of[one] - 1], **shape)
        for one, shape in zip(largest, shapes, strict=True)
    ]


def _trace(numbers: np.ndarray, count: int, width: int, height: int) -> Iterator[dict[str, Any]]:
    """Give the fields of a `Shape` for each number of a map."""
    scale = np.array([width, height]) / numbers.shape[::-1]

    def place(points: np.ndarray, window: tuple[slice, slice]) -> list[float]:
        # Half a pixel on to a pixel's centre, and one back for the padding.
        corner = window[1].start, window[0].start
        return ((points[..., ::-1] + corner - 0.5) * scale).round(1).ravel().tolist()

    boxes, areas = measure_regions(numbers, count, width, height)
    for at, window in enumerate(ndimage.find_objects(numbers, count) if count else ()):
        if window is None:
            yield {"rings": [], "middle": [0, 0], "box": [0] * 4, "area": 0}
            continue
        inside = np.pad(numbers[window] == at + 1, 1)
        borders = sorted(find_contours(inside, 0.5), key=len, reverse=True)[:MOST_RINGS]
        depth = ndimage.distance_transform_cdt(inside)
        deepest = np.argwhere(depth == depth.max())
        yield {
            "rings": [place(_simplify(ring[:-1]), window) for ring in borders],
            "middle": place(deepest[len(deepest) // 2], window),
            "box": boxes[at].tolist(),
            "area": areas[at],
        }


def _simplify(ring: np.ndarray) -> np.ndarray:
    """Smooth the pixels' steps away, and keep some of the points where the border turns."""
    if len(ring) < 8 * STRIDE:
        return ring
    points = ndimage.uniform_filter1d(ring, STRIDE, axis=0, mode="wrap")[::STRIDE]
    bends = np.roll(points, 1, axis=0) + np.roll(points, -1, axis=0) - 2 * points
    return points[np.abs(bends).max(axis=1) > 0.01]
