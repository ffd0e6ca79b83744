"""What readers get for an image, a region or a patch: each field's type, meaning and way of reading.

The xarray views, `Store.features`, the exports and the HTTP service all read through these.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from texstore.descriptors.picture import patch_regions
from texstore.descriptors.sets import IMAGE
from texstore.errors import UsageError
from texstore.store.files import file_of_each_image, oldest_files
from texstore.store.labels import UNKNOWN, region_labels
from texstore.store.manifest import Manifest
from texstore.store.schema import (
    AXES,
    PATCH,
    TABLES,
    features_table,
    patch_predictions_table,
    predictions_table,
)
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids, Tables

UNCLASSIFIED = -2
UNSURE = -1


def predicted_concepts(tables: Tables) -> list[str]:
    """The concepts of the model whose predictions readers get; none before the first `classify`."""
    model = tables.manifest.predicted_by
    return [] if model is None else tables.manifest.models[model]["concepts"]


def threshold(tables: Tables) -> float:
    manifest = tables.manifest
    if manifest.min_confidence is not None or manifest.predicted_by is None:
        return manifest.min_confidence or 0.0
    return manifest.models[manifest.predicted_by]["threshold"]


def read_predictions(
    tables: Tables, regions: Ids, min_confidence: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give each region's place in `predicted_concepts` (or `UNSURE`, `UNCLASSIFIED`), and its confidence."""
    table = predictions_table(tables.manifest.predicted_by or "")
    numbers = tables.read(table, "concept", regions, fill=UNCLASSIFIED)
    confidence = tables.read(table, "confidence", regions, fill=0)
    floor = threshold(tables) if min_confidence is None else min_confidence
    numbers[(numbers >= 0) & (confidence < floor)] = UNSURE
    return numbers, confidence


def name_predictions(tables: Tables, numbers: np.ndarray) -> np.ndarray:
    """Turn positions into concepts: "unknown" under the threshold, "" where not classified yet."""
    return np.array([*predicted_concepts(tables), "", UNKNOWN], object)[numbers]


class Field(NamedTuple):
    dtype: str
    meaning: str
    read: Callable[[Snapshot, np.ndarray], np.ndarray]  # for ids in any order
    axis: str | None = None
    width: int = 0


def _stored(table: str, name: str) -> Field:
    column = TABLES[table].columns[name]
    read = functools.partial(_read_stored, table, name)
    return Field(column.dtype, column.meaning, read, column.axis, AXES.get(column.axis or "", 0))


def _read_stored(table: str, name: str, snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    return snapshot.read(table, name, ids)


def _read_features(name: str, snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    if snapshot.manifest.sets[name]["grid"] == IMAGE:
        ids = snapshot.image_states(ids)[0]
    return snapshot.read(features_table(name), "values", ids, fill=np.nan)


def _name_files(tables: Tables, images: np.ndarray) -> np.ndarray:
    return tables.derive(file_of_each_image)[images]


def _of_photo(
    name: str, snapshot: Snapshot, images: np.ndarray, choose: Callable[..., np.ndarray] = _name_files
) -> np.ndarray:
    values = snapshot.read("files", name, choose(snapshot, images))
    if name == "root":
        return np.array([root["name"] for root in snapshot.manifest.roots], object)[values]
    return values.astype("datetime64[s]") if name == "taken" else values


def _count_regions(snapshot: Snapshot, images: np.ndarray) -> np.ndarray:
    return snapshot.count_rows(snapshot.image_states(images)[0])


def _image_of(grid: int, snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    return snapshot.read("layouts", "image", snapshot.layouts_of_rows(ids, grid))


def _concept(snapshot: Snapshot, regions: np.ndarray) -> np.ndarray:
    return name_predictions(snapshot, read_predictions(snapshot, regions)[0])


def _confidence(snapshot: Snapshot, regions: np.ndarray) -> np.ndarray:
    return read_predictions(snapshot, regions)[1]


def _position(grid: int, axis: int, snapshot: Snapshot, patches: np.ndarray) -> np.ndarray:
    layouts = snapshot.layouts_of_rows(patches, grid)
    within = patches - snapshot.start_rows(layouts, grid)
    return np.divmod(within, snapshot.read("layouts", "width", layouts) // grid)[axis].astype(np.int32)


def holding_regions(grid: int, snapshot: Snapshot, patches: np.ndarray) -> np.ndarray:
    """Give the region that wholly holds each patch of a grid, or -1."""
    layouts = snapshot.layouts_of_rows(patches, grid)
    if grid == PATCH:
        numbers = snapshot.read("patches", "number", patches).astype(np.int64)
    else:
        distinct, which = np.unique(layouts, return_inverse=True)
        shapes = zip(
            *(snapshot.read("layouts", side, distinct).tolist() for side in ("height", "width")), strict=True
        )
        maps = zip(snapshot.region_maps(distinct), shapes, strict=True)
        grids = [patch_regions(numbers, grid, shape).ravel() for numbers, shape in maps]
        offsets = np.cumsum([0, *map(len, grids)])
        numbers = np.concatenate([*grids, np.zeros(0, np.int64)])[
            offsets[which] + patches - snapshot.start_rows(layouts, grid)
        ]
    return np.where(numbers > 0, snapshot.start_rows(layouts) + numbers - 1, -1)


IMAGE_FIELDS = {
    "root": Field("object", "name of the folder that was ingested", functools.partial(_of_photo, "root")),
    "path": Field(
        "object", "its photo's path under the root (the oldest copy's)", functools.partial(_of_photo, "path")
    ),
    "width": _stored("images", "width"),
    "height": _stored("images", "height"),
    "taken": Field(
        "datetime64[s]", "EXIF time on the camera's clock, or NaT", functools.partial(_of_photo, "taken")
    ),
    "regions": Field("int64", "how many regions it has", _count_regions),
}

REGION_FIELDS = {
    "image": Field("int64", "the image that it is in", functools.partial(_image_of, 0)),
    "box": _stored("regions", "box"),
    "area": _stored("regions", "area"),
    "label": Field("object", "what a person called it, or empty", region_labels),
    "concept": Field(
        "object", "what the model calls it: unknown under the threshold, empty until classified", _concept
    ),
    "confidence": Field("float32", "the score of the model's best concept", _confidence),
}


def predicted_grid(manifest: Manifest) -> int:
    """The side of the patches that readers get predictions of, or 0 if the model classifies regions."""
    return manifest.models.get(manifest.predicted_by or "", {}).get("grid", 0)


def _predict_patches(grid: int, snapshot: Snapshot, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `read_predictions`. A patch of any grid gets the mean of the model's patches that it overlaps."""
    own, table = (
        predicted_grid(snapshot.manifest),
        patch_predictions_table(snapshot.manifest.predicted_by or ""),
    )
    numbers, confidence = np.empty(len(patches), np.int16), np.empty(len(patches), np.float32)
    steps = np.arange(0, grid, own)
    for start in range(0, len(patches), 2**16):
        some = slice(start, start + 2**16)
        layouts = snapshot.layouts_of_rows(patches[some], grid)
        rows, columns = (
            snapshot.read("layouts", side, layouts)[:, None] // own for side in ("height", "width")
        )
        top, left = (
            _position(grid, axis, snapshot, patches[some])[:, None] * grid + steps for axis in (0, 1)
        )
        firsts = snapshot.start_rows(layouts, own)[:, None] + np.minimum(top // own, rows - 1) * columns
        ids = firsts[:, :, None] + np.minimum(left // own, columns - 1)[:, None]
        ids[(rows * columns == 0)[:, 0]] = -1
        scores = snapshot.read(table, "scores", ids.ravel(), fill=np.nan).reshape(
            len(ids), len(steps) ** 2, -1
        )
        scores = scores.mean(axis=1, dtype=np.float32)
        best = np.nan_to_num(scores[:, :-1].max(axis=1))
        unsure = (best < threshold(snapshot)) | (best <= scores[:, -1])
        numbers[some] = np.select(
            [np.isnan(scores[:, 0]), unsure], [UNCLASSIFIED, UNSURE], scores.argmax(axis=1)
        )
        confidence[some] = best
    return numbers, confidence


def _predicted_patch_fields(grid: int) -> dict[str, Field]:
    return {
        "concept": REGION_FIELDS["concept"]._replace(read=functools.partial(_patch_concept, grid)),
        "confidence": REGION_FIELDS["confidence"]._replace(read=functools.partial(_patch_confidence, grid)),
    }


def _patch_concept(grid: int, snapshot: Snapshot, patches: np.ndarray) -> np.ndarray:
    return name_predictions(snapshot, _predict_patches(grid, snapshot, patches)[0])


def _patch_confidence(grid: int, snapshot: Snapshot, patches: np.ndarray) -> np.ndarray:
    return _predict_patches(grid, snapshot, patches)[1]


def _patch_fields(grid: int) -> dict[str, Field]:
    return {
        "image": Field("int64", "the image that it is cut from", functools.partial(_image_of, grid)),
        "row": Field("int32", "position in the grid, from the top", functools.partial(_position, grid, 0)),
        "column": Field(
            "int32", "position in the grid, from the left", functools.partial(_position, grid, 1)
        ),
        "region": Field(
            "int64", "the region that wholly holds it, or -1", functools.partial(holding_regions, grid)
        ),
    }


RESERVED_NAMES = frozenset([*IMAGE_FIELDS, *REGION_FIELDS, *_patch_fields(PATCH), "patch", "change", *AXES])


def row_fields(manifest: Manifest, grid: int = 0) -> dict[str, Field]:
    """The fields of images, regions or patches, by `grid`. A set is NaN in rows that await a backfill."""
    sets = {
        name: Field(
            "float32",
            entry["meaning"],
            functools.partial(_read_features, name),
            f"{name}_feature",
            entry["width"],
        )
        for name, entry in manifest.sets.items()
        if entry["grid"] == grid
    }
    predicted = _predicted_patch_fields(grid) if grid > 0 and predicted_grid(manifest) else {}
    return ({IMAGE: IMAGE_FIELDS, 0: REGION_FIELDS}.get(grid) or _patch_fields(grid)) | predicted | sets


def table_fields(manifest: Manifest, grid: int, sets: Sequence[str] | None = None) -> dict[str, Field]:
    """The columns of an exported table: `row_fields` with the photo's place, and with only `sets` if given.

    They depend on the version alone, or no mirror could follow them. So an image is named by its oldest
    copy, whichever drives are mounted.
    """
    own = row_fields(manifest, grid)
    photo = {
        name: IMAGE_FIELDS[name]._replace(read=functools.partial(_of_photo, name, choose=oldest_files))
        for name in ("root", "path", "taken")
    }
    if grid == IMAGE:
        fields = own | photo
    else:
        place = {
            name: photo[name]._replace(read=functools.partial(_through_image, grid, photo[name]))
            for name in ("root", "path")
        }
        fields = {"image": own["image"]} | place | own
    unwanted = () if sets is None else manifest.sets.keys() - set(sets)
    return {name: field for name, field in fields.items() if name not in unwanted}


def _through_image(grid: int, field: Field, snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    images, which = np.unique(_image_of(grid, snapshot, ids), return_inverse=True)
    return field.read(snapshot, images)[which]


def name_dimension(grid: int) -> str:
    return {IMAGE: "image", 0: "region"}.get(grid, "patch")


def read_fields(
    snapshot: Snapshot, fields: dict[str, Field], ids: np.ndarray, names: Sequence[str] | None = None
) -> dict[str, np.ndarray]:
    for name in names or ():
        if name not in fields:
            raise UsageError(f"There is no field {name!r} here. Choose from: {', '.join(fields)}.")
    return {name: fields[name].read(snapshot, ids) for name in (fields if names is None else names)}
