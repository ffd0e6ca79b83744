"""Show: one photo with its regions' concepts or its texture map, whether or not a store has it."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from texstore.backends import Location, absolute
from texstore.concepts.model import Model
from texstore.concepts.overlay import draw_overlay
from texstore.concepts.texture_map import TextureMap
from texstore.descriptors.picture import Picture
from texstore.descriptors.sets import feature_set
from texstore.errors import NotReadyError, UsageError
from texstore.exports.target import MARK, check_output, write_output
from texstore.models import check_scale, describe_regions, gather_regions, have_features, load_model
from texstore.originals import decode_image, has_reduction, is_elsewhere, read_named_photo
from texstore.photos.decode import Decoded, decode
from texstore.photos.planes import FULL
from texstore.pipeline.classify import check_confidence
from texstore.pipeline.patches import map_patches, map_photo, read_patches
from texstore.regions.maps import measure_regions
from texstore.regions.segment import find_regions
from texstore.sources import locate, open_source
from texstore.store.files import find_photo, find_shown_images
from texstore.store.labels import UNKNOWN
from texstore.store.snapshot import Snapshot
from texstore.texture_maps import have_maps, read_maps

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


class _Photo(NamedTuple):
    name: str
    data: bytes  # empty if the store's reduction spared reading it
    recipe: Mapping[str, Any]
    decoded: Decoded
    layouts: np.ndarray  # that of these very pixels, if the store has them with the model's features


def show_photo(
    photo: Location,
    store: Location,
    *,
    out: Location | None = None,
    model: Location | None = None,
    min_confidence: float | None = None,
) -> Shown:
    """Draw a photo with the model and the threshold that `classify` would use."""
    check_confidence(min_confidence)
    if out is not None:
        _check_picture_file(out)
    try:
        snapshot = Snapshot.open(store)
    except NotReadyError:
        snapshot = None
    chosen = _load_model(snapshot, model)
    kept = None if snapshot is None else snapshot.manifest.min_confidence
    threshold = next(value for value in (min_confidence, kept, chosen.threshold) if value is not None)
    subject = _open_photo(snapshot, photo, chosen)
    decoded, layouts = subject.decoded, subject.layouts
    check_scale(chosen, decoded, photo, subject.recipe)
    picture = Picture(decoded.pixels)
    if snapshot is not None and len(layouts):
        numbers, ids = snapshot.region_map(layouts[0]), snapshot.row_ids(layouts).tolist()
    else:
        segmented = find_regions(picture, subject.recipe["segmenter"])
        numbers, ids = segmented.numbers, [None] * segmented.count

    found = replace(_map_textures(snapshot, subject, chosen), threshold=threshold) if chosen.grid else None
    if found is not None:
        best, confidence, _ = chosen.name_scores(found.pool(numbers))
    elif snapshot is not None and len(layouts):
        best, confidence, _ = chosen.name_regions(gather_regions(snapshot, layouts, chosen.sets))
    else:
        best, confidence, _ = chosen.name_regions(
            describe_regions(picture, segmented, map(feature_set, chosen.sets))
        )
    names = np.where(confidence < threshold, UNKNOWN, np.array(chosen.concepts, object)[best]).tolist()
    boxes, areas = measure_regions(numbers, len(ids), decoded.width, decoded.height)
    columns = ids, boxes.tolist(), areas.tolist(), names, confidence.tolist()
    regions = [
        dict(zip(("region", "box", "area", "concept", "confidence"), row, strict=True))
        for row in zip(*columns, strict=True)
    ]

    if found is not None:  # the map's areas take the regions' place in the picture
        numbers, names = found.draw(decoded.pixels.shape[:2]) + 1, [UNKNOWN, *found.concepts]
        areas = np.bincount(numbers.ravel(), minlength=len(names) + 1)[1:] / numbers.size
    shares = {name: round(float(areas[np.array(names) == name].sum()), 4) for name in sorted(set(names))}
    shown = Shown(
        draw_overlay(decoded.pixels, numbers, names, catalog=chosen.read_catalog()),
        bool(len(layouts)),
        {
            name: share
            for name, share in sorted(shares.items(), key=lambda pair: -pair[1])
            if share or not found
        },
        regions,
    )
    if out is not None:
        save_picture(shown.picture, out)
        shown.out = os.fspath(out)
    return shown


def _load_model(snapshot: Snapshot | None, file: Location | None) -> Model:
    """A file's patch model needs none of the store's sets, as it can describe the photo itself."""
    try:
        return load_model(snapshot, file)
    except NotReadyError:
        if file is not None and (model := load_model(None, file)).grid:
            return model
        raise


def _open_photo(snapshot: Snapshot | None, photo: Location, model: Model) -> _Photo:
    recipe = model.recipe if snapshot is None else snapshot.manifest.recipe
    name, layouts = os.fspath(photo), np.zeros(0, np.int64)
    if snapshot is not None and (image := _find_reduced(snapshot, photo)) is not None:
        data, decoded, images = b"", decode_image(snapshot, image), np.array([image])
    else:
        data = read_named_photo(snapshot, photo)
        decoded = decode(data, name, recipe)
        images = layouts if snapshot is None else find_shown_images(snapshot, decoded.digest)
    if snapshot is not None and snapshot.manifest.sets.keys() >= model.sets.keys():
        layouts = snapshot.layouts_of_images(images)
        layouts = layouts[have_features(snapshot, layouts, model.sets)]
    return _Photo(name, data, recipe, decoded, layouts)


def _find_reduced(snapshot: Snapshot, photo: Location) -> int | None:
    """Find the image of a stored photo that is too large to read again, unless its file has changed."""
    file = find_photo(snapshot, photo) if snapshot.manifest.recipe["size"] == FULL else None
    if file is None or not has_reduction(snapshot, file["image"]):
        return None
    (row,) = snapshot.records("files", [file["id"]], ("size", "mtime"))
    location = locate(snapshot.manifest.roots[file["root"]]["location"], file["path"])
    if not is_elsewhere(photo) and os.path.realpath(absolute(photo)) != os.path.realpath(location):
        return None  # another file of the same name
    stamp = open_source(snapshot.manifest.roots[file["root"]]["location"]).stamp(file["path"])
    return (
        file["image"] if stamp is None or (stamp.size, stamp.mtime) == (row["size"], row["mtime"]) else None
    )


def _map_textures(snapshot: Snapshot | None, photo: _Photo, model: Model) -> TextureMap:
    """Give the stored map if there is one. Else make it from the stored features, or from the pixels."""
    if snapshot is not None and len(photo.layouts):
        if model.id in snapshot.manifest.models and have_maps(snapshot, model.id, photo.layouts).all():
            return next(read_maps(snapshot, model.id, photo.layouts))
        classifier = model.patch_classifier
        (patches,) = read_patches(snapshot, photo.layouts, classifier.settings, classifier.scale)
        if not isinstance(patches, str):
            return map_patches(classifier, patches)
    return map_photo(model, photo.data or read_named_photo(snapshot, photo.name), photo.name, photo.recipe)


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
