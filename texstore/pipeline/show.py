"""Show: one photo with its regions and their concepts, whether or not a store has it."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from texstore.backends import Location
from texstore.concepts.model import Model
from texstore.concepts.overlay import draw_overlay
from texstore.descriptors.picture import Picture
from texstore.descriptors.sets import feature_set
from texstore.errors import NotReadyError, UsageError
from texstore.exports.target import MARK, check_output, write_output
from texstore.models import describe_regions, gather_regions, have_features, load_model
from texstore.originals import read_named_photo
from texstore.photos.decode import Decoded, decode
from texstore.pipeline.classify import check_confidence
from texstore.regions.maps import measure_regions
from texstore.regions.segment import find_regions
from texstore.store.files import find_shown_images
from texstore.store.labels import UNKNOWN
from texstore.store.schema import image_digest
from texstore.store.snapshot import Snapshot

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


@dataclass
class Shown:
    picture: Image.Image
    stored: bool  # whether the regions are the store's
    shares: dict[str, float]  # of the photo, by concept, largest first
    regions: list[dict[str, Any]]  # each one's id (None unless stored), box, area, concept and confidence
    out: str | None = None

    def summary(self) -> list[str]:
        named = ", ".join(
            f"{concept} {share:.0%}" for concept, share in self.shares.items() if share >= 0.005
        )
        return [named, *([f"Wrote {self.out}."] if self.out else [])]

    def _repr_png_(self) -> bytes | None:
        return self.picture._repr_png_()


def show_photo(
    photo: Location,
    store: Location,
    *,
    out: Location | None = None,
    model: Location | None = None,
    min_confidence: float | None = None,
) -> Shown:
    """It uses the model and the threshold that `classify` would."""
    check_confidence(min_confidence)
    if out is not None:
        _check_picture_file(out)
    try:
        snapshot = Snapshot.open(store)
    except NotReadyError:
        snapshot = None
    chosen = load_model(snapshot, model)
    recipe = chosen.recipe if snapshot is None else snapshot.manifest.recipe
    decoded = decode(read_named_photo(snapshot, photo), os.fspath(photo), size=recipe["size"])
    layouts = np.zeros(0, np.int64) if snapshot is None else _find_layout(snapshot, decoded, chosen)
    if snapshot is not None and len(layouts):
        numbers, ids = snapshot.region_map(layouts[0]), snapshot.row_ids(layouts).tolist()
        regions = gather_regions(snapshot, layouts, chosen.sets)
    else:
        picture = Picture(decoded.pixels)
        found = find_regions(picture, recipe["segmenter"])
        numbers, ids, regions = (
            found.numbers,
            [None] * found.count,
            describe_regions(picture, found, map(feature_set, chosen.sets)),
        )

    thresholds = (min_confidence, snapshot and snapshot.manifest.min_confidence, chosen.threshold)
    threshold = next(value for value in thresholds if value is not None)
    best, confidence, _ = chosen.name_regions(regions)
    names = np.where(confidence < threshold, UNKNOWN, np.array(chosen.concepts, object)[best])
    boxes, areas = measure_regions(numbers, len(ids), decoded.width, decoded.height)
    shares = {name: round(float(areas[names == name].sum()), 4) for name in sorted(set(names))}
    columns = ids, boxes.tolist(), areas.tolist(), names.tolist(), confidence.tolist()
    shown = Shown(
        draw_overlay(decoded.pixels, numbers, names.tolist(), catalog=chosen.read_catalog()),
        bool(len(layouts)),
        dict(sorted(shares.items(), key=lambda pair: -pair[1])),
        [
            dict(zip(("region", "box", "area", "concept", "confidence"), row, strict=True))
            for row in zip(*columns, strict=True)
        ],
    )
    if out is not None:
        save_picture(shown.picture, out)
        shown.out = os.fspath(out)
    return shown


def _find_layout(snapshot: Snapshot, decoded: Decoded, model: Model) -> np.ndarray:
    """The layout of these very pixels, if the results have them, with the model's features."""
    images = find_shown_images(snapshot, image_digest(decoded.width, decoded.height, decoded.pixels))
    layouts = snapshot.layouts_of_images(images)
    return layouts[have_features(snapshot, layouts, model.sets)]


def _check_picture_file(file: Location) -> Path:
    path = check_output(file)
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"{file}: the picture's name must end in one of {', '.join(FORMATS)}.")
    return path


def save_picture(picture: Image.Image, file: Location) -> None:
    path, data, exif = _check_picture_file(file), io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Software] = MARK
    picture.save(data, FORMATS[path.suffix.lower()], quality=90, exif=exif)
    write_output(path, data.getvalue())
