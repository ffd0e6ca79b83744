"""Routes: one image with its regions, and one region."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field, WithJsonSchema

from texstore.store.fields import IMAGE_FIELDS, REGION_FIELDS, read_fields
from texstore.store.snapshot import Snapshot
from texstore.web.arguments import PathId
from texstore.web.outlines import trace_outlines
from texstore.web.service import Served

# OpenAPI's date-time needs a time zone, which a camera's clock lacks.
CameraTime = Annotated[datetime, WithJsonSchema({"type": "string"})]

router = APIRouter(prefix="/api", tags=["Photos and regions"])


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
    traced = trace_outlines(snapshot.region_map(layouts[0]), len(regions), size["width"], size["height"])
    return [Outline(region=region, **one._asdict()) for region, one in zip(regions, traced, strict=True)]


@router.get("/regions/{region}")
def get_region(region: PathId, service: Served) -> Region:
    """A region's photo, box, label and prediction."""
    snapshot = service.live.newest().snapshot
    snapshot.layouts_of_regions([region])
    return describe_regions(snapshot, np.array([region]))[0]
