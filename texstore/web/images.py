"""Routes: one image with its regions, one region, and stored features in bulk."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Header, Response
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from scipy import ndimage

from texstore.descriptors.sets import DEFAULT_SETS, feature_set
from texstore.errors import UsageError
from texstore.regions.maps import decode_map
from texstore.store.fields import IMAGE_FIELDS, REGION_FIELDS, read_fields, row_fields
from texstore.store.files import rank_files
from texstore.store.labels import active_labels, are_shown_boxes, name_labels
from texstore.store.schema import PATCH
from texstore.store.snapshot import Snapshot
from texstore.web.service import (
    ARROW_VALUES,
    JSON_VALUES,
    Ids,
    PathId,
    Served,
    Text,
    Version,
    Versioned,
)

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


class LabelledBox(BaseModel):
    image: int
    root: str
    path: str
    box: list[int]
    label: str = Field(description=REGION_FIELDS["label"].meaning)


class IdenticalPhoto(BaseModel):
    root: str
    path: str
    taken: CameraTime | None


class Image(BaseModel):
    image: int
    root: str
    path: str
    width: int = Field(description=IMAGE_FIELDS["width"].meaning)
    height: int
    taken: CameraTime | None = Field(description="EXIF time on the camera's clock")
    regions: list[Region] = Field(description="All its regions")
    boxes: list[LabelledBox] = Field(description="The boxes in it that have a label")
    copies: list[IdenticalPhoto] = Field(description="Every photo that has just these pixels")


def _as_rows(columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def describe_regions(snapshot: Snapshot, regions: np.ndarray) -> list[Region]:
    columns = {"region": regions} | read_fields(snapshot, REGION_FIELDS, regions)
    columns |= read_fields(snapshot, IMAGE_FIELDS, columns["image"], ("root", "path"))
    return [Region(**row) for row in _as_rows(columns)]


def describe_boxes(snapshot: Snapshot, labels: np.ndarray) -> list[LabelledBox]:
    """Describe some labels that were given to boxes."""
    columns = {"image": snapshot.read("labels", "image", labels), "label": name_labels(snapshot, labels)}
    columns |= read_fields(snapshot, IMAGE_FIELDS, columns["image"], ("root", "path", "width", "height"))
    boxes = []
    for row, shape in zip(_as_rows(columns), snapshot.read("labels", "shape", labels), strict=True):
        inside = decode_map(shape)
        ((rows, across),) = ndimage.find_objects(inside)
        scale = np.divide((row["width"], row["height"]), inside.shape[::-1])
        low, high = np.round([[across.start, rows.start], [across.stop, rows.stop]] * scale).astype(int)
        boxes.append(LabelledBox(**row, box=[*low.tolist(), *np.maximum(high - low, 1).tolist()]))
    return boxes


@router.get("/images/{image}")
def get_image(image: PathId, service: Served, version: Version = None) -> Image:
    """A photo's place, size, regions and labelled boxes."""
    snapshot = service.live.at(version).snapshot
    regions = describe_regions(snapshot, snapshot.row_ids(snapshot.layouts_of_images([image])))
    (row,) = _as_rows(read_fields(snapshot, IMAGE_FIELDS, np.array([image])))
    labels = snapshot.derive(active_labels)
    labels = labels[snapshot.column("labels", "image")[labels] == image]
    files = snapshot.derive(rank_files)
    copies = [
        IdenticalPhoto(
            root=snapshot.manifest.roots[file["root"]]["name"],
            path=file["path"],
            taken=np.datetime64(file["taken"], "s").item(),
        )
        for file in snapshot.records(
            "files", files[snapshot.column("files", "image")[files] == image], ("root", "path", "taken")
        )
    ]
    boxes = describe_boxes(snapshot, labels[are_shown_boxes(snapshot, labels)])
    return Image.model_validate(row | {"image": image, "regions": regions, "boxes": boxes, "copies": copies})


@router.get("/regions/{region}")
def get_region(region: PathId, service: Served, version: Version = None) -> Region:
    """A region's photo, box, label and prediction."""
    snapshot = service.live.at(version).snapshot
    snapshot.layouts_of_regions([region])
    return describe_regions(snapshot, np.array([region]))[0]


def _list_fields() -> str:
    sets = [feature_set(name) for name in DEFAULT_SETS]
    vectors = "; ".join(f"`{one.name}`, {one.width} values a {one.level}: {one.meaning}" for one in sets)
    return (
        f"All by default. A region has `{'`, `'.join(REGION_FIELDS)}`, and a patch `image`, `row`, "
        f"`column` and `region`. Each also has its vectors: {vectors}. `/api/search/sets` lists this store's"
    )


class FeatureQuery(Versioned):
    images: Ids | None = Field(None, description="Give one kind of id: images, regions or patches")
    regions: Ids | None = Field(None, description="Region ids")
    patches: Ids | None = Field(None, description="Patch ids")
    of: Literal["regions", "patches"] | None = Field(
        None, description="What a row is: a region, unless this or the kind of id says patches"
    )
    fields: list[Text] | None = Field(None, max_length=100, description=_list_fields())
    format: Literal["json", "arrow"] | None = Field(None, description="By default, what Accept asks for")

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"regions": [0, 1], "fields": ["box", "texture"]}]}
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
    store = service.live.at(query.version)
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
