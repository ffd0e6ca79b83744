"""Routes: one image with its regions, one region, and stored features in bulk."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Header, Response
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from scipy import ndimage
from skimage.measure import find_contours

from texstore.errors import UsageError
from texstore.store.fields import IMAGE_FIELDS, REGION_FIELDS, read_fields, row_fields
from texstore.store.schema import PATCH
from texstore.store.snapshot import Snapshot
from texstore.web.service import ARROW_VALUES, JSON_VALUES, Asked, Ids, PathId, Served, Text

STRIDE = 3  # of a border's points, which lie about a working pixel apart
MOST_RINGS = 64  # a speckled mask can have thousands

# OpenAPI's date-time needs a time zone, which a camera's clock lacks.
CameraTime = Annotated[datetime, WithJsonSchema({"type": "string"})]

router = APIRouter(prefix="/api", tags=["Photos and regions"])
features = APIRouter(prefix="/api", tags=["Features"])

ARROW = "application/vnd.apache.arrow.stream"


class Region(BaseModel):
    region: int
    image: int
    root: str = Field(description=IMAGE_FIELDS["root"].meaning)
    path: str = Field(description=IMAGE_FIELDS["path"].meaning)
    box: list[int] = Field(description=REGION_FIELDS["box"].meaning)
    area: float = Field(description=REGION_FIELDS["area"].meaning)
    label: str = Field(description=REGION_FIELDS["label"].meaning)
    concept: str = Field(description=REGION_FIELDS["concept"].meaning)
    confidence: float = Field(description=REGION_FIELDS["confidence"].meaning)


class Image(BaseModel):
    image: int
    root: str
    path: str
    width: int = Field(description=IMAGE_FIELDS["width"].meaning)
    height: int
    taken: CameraTime | None = Field(description="EXIF time on the camera's clock")
    regions: list[Region]


class Outline(BaseModel):
    region: int
    rings: list[list[float]] = Field(description="Polygons as x, y, x, y, …, to be filled by even and odd")
    middle: list[float] = Field(description="The point farthest from its border")


def _as_rows(columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def describe_regions(snapshot: Snapshot, regions: np.ndarray) -> list[Region]:
    columns = {"region": regions} | read_fields(snapshot, REGION_FIELDS, regions)
    columns |= read_fields(snapshot, IMAGE_FIELDS, columns["image"], ("root", "path"))
    return [Region(**row) for row in _as_rows(columns)]


@router.get("/images/{image}")
def get_image(image: PathId, service: Served) -> Image:
    """A photo's place, size and regions."""
    snapshot = service.live.newest().snapshot
    regions = describe_regions(snapshot, snapshot.row_ids(snapshot.layouts_of_images([image])))
    (row,) = _as_rows(read_fields(snapshot, IMAGE_FIELDS, np.array([image])))
    return Image.model_validate(row | {"image": image, "regions": regions})


@router.get("/images/{image}/outlines")
def get_outlines(image: PathId, service: Served) -> list[Outline]:
    """The borders of a photo's regions, in the upright original's pixels."""
    snapshot = service.live.newest().snapshot
    layouts = snapshot.layouts_of_images([image])
    regions = snapshot.row_ids(layouts).tolist()
    (size,) = snapshot.records("images", [image], ("width", "height"))
    return list(trace_outlines(snapshot.region_map(layouts[0]), regions, size["width"], size["height"]))


def trace_outlines(numbers: np.ndarray, regions: list[int], width: int, height: int) -> Iterator[Outline]:
    """Trace each region of a map, in the pixels of an original of that size."""
    scale = np.array([width, height]) / numbers.shape[::-1]

    def place(points: np.ndarray, box: tuple[slice, slice]) -> list[float]:
        # Half a pixel on to a pixel's centre, and one back for the padding.
        return ((points[..., ::-1] + (box[1].start, box[0].start) - 0.5) * scale).round(1).ravel().tolist()

    for number, box in enumerate(ndimage.find_objects(numbers, len(regions)), 1):
        if box is None:
            yield Outline(region=regions[number - 1], rings=[], middle=[0, 0])
            continue
        inside = np.pad(numbers[box] == number, 1)
        borders = sorted(find_contours(inside, 0.5), key=len, reverse=True)[:MOST_RINGS]
        rings = [place(_simplify(ring[:-1]), box) for ring in borders]
        depth = ndimage.distance_transform_cdt(inside)
        deepest = np.argwhere(depth == depth.max())
        yield Outline(region=regions[number - 1], rings=rings, middle=place(deepest[len(deepest) // 2], box))


def _simplify(ring: np.ndarray) -> np.ndarray:
    """Smooth the pixels' steps away, and keep some of the points where the border turns."""
    if len(ring) < 8 * STRIDE:
        return ring
    points = ndimage.uniform_filter1d(ring, STRIDE, axis=0, mode="wrap")[::STRIDE]
    bends = np.roll(points, 1, axis=0) + np.roll(points, -1, axis=0) - 2 * points
    return points[np.abs(bends).max(axis=1) > 0.01]


@router.get("/regions/{region}")
def get_region(region: PathId, service: Served) -> Region:
    """A region's photo, box, label and prediction."""
    snapshot = service.live.newest().snapshot
    snapshot.layouts_of_regions([region])
    return describe_regions(snapshot, np.array([region]))[0]


class FeatureQuery(Asked):
    images: Ids | None = Field(None, description="Give one kind of id: images, regions or patches")
    regions: Ids | None = None
    patches: Ids | None = None
    of: Literal["regions", "patches"] | None = Field(
        None, description="What a row is: a region, unless this or the kind of id says patches"
    )
    fields: list[Text] | None = Field(None, max_length=100, description="All by default")
    format: Literal["json", "arrow"] | None = Field(None, description="By default, what Accept asks for")

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"regions": [0, 1], "fields": ["box", "area"]}]}
    )


@features.post(
    "/features",
    responses={200: {"content": {"application/json": {"schema": {"type": "object"}}, ARROW: {}}}},
    response_class=Response,
)
def fetch_features(
    query: FeatureQuery, service: Served, accept: Annotated[str, Header(include_in_schema=False)] = ""
) -> Response:
    """Columns by name, in the order of the ids. The first, `region` or `patch`, holds the rows' ids.

    In JSON, a feature that awaits a backfill is null. Arrow is an IPC stream.
    """
    store = service.live.newest()
    arrow = query.format == "arrow" or (query.format is None and ARROW in accept)
    choice = query.model_dump(include={"images", "regions", "patches", "of"})
    ((kind, ids),) = store.features(**choice, fields=[]).items()
    known = row_fields(store.snapshot.manifest, PATCH if kind == "patch" else 0)
    names = list(known if query.fields is None else dict.fromkeys(query.fields))
    values = len(ids) * (1 + sum(known[name].width or 1 for name in names if name in known))
    if values > (ARROW_VALUES if arrow else JSON_VALUES):
        raise UsageError(
            f"That is {values:,} values; the limit is {JSON_VALUES:,} as JSON and "
            f"{ARROW_VALUES:,} as Arrow. Ask for fewer ids or fields, or use `texstore export`."
        )
    columns = store.features(**choice, fields=names)
    if arrow:
        return Response(_encode_arrow(columns), media_type=ARROW)
    plain = {name: _as_lists(column) for name, column in columns.items()}
    return Response(json.dumps(plain, separators=(",", ":")), media_type="application/json")


def _as_lists(column: np.ndarray) -> list:
    if column.dtype.kind == "f" and np.isnan(column).any():
        column = np.where(np.isnan(column), np.array(None), column)
    return column.tolist()


def _encode_arrow(columns: dict[str, np.ndarray]) -> bytes:
    import pyarrow as pa

    from texstore.exports.tables import to_arrow

    table = pa.table({name: to_arrow(values) for name, values in columns.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()
