"""Draw a note's regions on its photo. This runs on the workers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from PIL import Image

from texstore.annotations.annotation import Mask, Note, Problem, Size, Sketch
from texstore.annotations.classes import ClassList, is_void
from texstore.annotations.figures import fill_figures
from texstore.catalogs import Catalog
from texstore.descriptors.picture import RegionMap
from texstore.errors import InputError, PassingError
from texstore.names import tidy_name
from texstore.photos.decode import Decoded
from texstore.photos.formats import TURNS, cut_strips, explain_damage, find_format, open_picture
from texstore.regions.drawn import (
    MAX_REGIONS,
    Drawing,
    DrawingError,
    Runs,
    Stencil,
    make_speckle_error,
    number_pieces,
    overlay,
    read_runs,
    reduce_runs,
)
from texstore.sources import read_file

_VOC_BORDER = 0xE0E0C0
_CLEAR = -1  # the value of transparent pixels

Label = tuple[str, str]  # concept, class


def draw_note(note: Note, decoded: Decoded) -> Drawing:
    content = note.content
    if isinstance(content, Problem):
        raise InputError(note.photo, content.reason)
    try:
        if isinstance(content, Mask):
            numbers, labels, turned = _draw_mask(content, decoded, note.catalog)
        else:
            numbers, labels, turned = _draw_sketch(content, decoded, note.catalog)
    # Only the reason is kept with the failed photo, so it names the file at fault.
    except DrawingError as error:
        raise InputError(note.photo, f"{note.source}: {error}") from None
    except (InputError, PassingError) as error:
        raise type(error)(note.photo, f"{note.source}: {error.reason}") from error
    if turned:
        numbers = np.array(Image.fromarray(numbers).transpose(TURNS[decoded.orientation]))
    concepts, classes = zip(*labels, strict=True) if labels else ((), ())
    return Drawing(RegionMap(numbers, len(labels)), concepts, classes)


def _fit(size: Size, decoded: Decoded, what: str) -> tuple[tuple[int, int], bool]:
    """The shape to draw at, and whether the drawing must then be turned as its photo was."""
    rows, columns = decoded.pixels.shape[:2]
    if size == (decoded.width, decoded.height):
        return (rows, columns), False
    if decoded.orientation >= 5 and size == (decoded.height, decoded.width):
        return (columns, rows), True
    raise DrawingError(
        f"the {what} is {size[0]}×{size[1]} but its photo is {decoded.width}×{decoded.height}. "
        "Export it upright, at the photo's size."
    )


def _label(class_name: str, catalog: Catalog | None) -> Label | None:
    """None for a class that marks no region."""
    name = class_name.replace("\0", "").encode(errors="replace").decode()  # JSON can hold lone surrogates
    name = tidy_name(name)
    concept = catalog.concept_of(name) if catalog else None
    if concept is None and is_void(name):
        return None
    return (concept or "") if catalog else name, name


def _check_count(count: int) -> None:
    if count > MAX_REGIONS:
        raise DrawingError(f"it has {count:,} regions, and the limit is {MAX_REGIONS:,} a photo. Draw fewer.")


def _draw_sketch(
    sketch: Sketch, decoded: Decoded, catalog: Catalog | None
) -> tuple[np.ndarray, list[Label], bool]:
    _check_count(len(sketch.instances))
    size = sketch.size or (decoded.width, decoded.height)
    shape, turned = _fit(size, decoded, "annotation")
    labels = []

    def fill_each() -> Iterator[tuple[Stencil, bool]]:
        for class_name, figures in sketch.instances:
            if stencil := fill_figures(figures, (1, 1) if sketch.relative else size, shape):
                if label := _label(class_name, catalog):
                    labels.append(label)
                yield stencil, label is not None

    return overlay(fill_each(), shape), labels, turned


def _draw_mask(mask: Mask, decoded: Decoded, catalog: Catalog | None) -> tuple[np.ndarray, list[Label], bool]:
    data = read_file(mask.folder, mask.path)
    kind = find_format(data, mask.path)
    if kind == "JPEG":
        raise DrawingError("the mask is a JPEG, which blurs its values. Export it again as PNG.")
    with explain_damage(mask.path):
        if kind == "TIFF":
            from texstore.photos.tiff import read_tiff_mask

            image = read_tiff_mask(data, mask.path)
        else:
            image = open_picture(data, mask.path)
    shape, turned = _fit(image.size, decoded, "mask")
    with explain_damage(mask.path):
        image.load()
    runs = read_runs(map(_read_values, cut_strips(image)), (image.height, image.width))
    values, which = np.unique(runs.values, return_inverse=True)
    if len(values) > MAX_REGIONS + 2:
        raise make_speckle_error(
            f"has {len(values):,} values, and the limit is {MAX_REGIONS:,} regions a photo"
        )
    if mask.classes is None:
        labels = [("", "") if drawn else None for drawn in _find_drawn(image, values.tolist())]
    else:
        labels = [_label(name, catalog) for name in _name_values(image, values.tolist(), mask.classes)]

    if mask.classes is None or mask.instances:
        drawn = np.array([label is not None for label in labels])
        numbers, found = (drawn.cumsum() * drawn)[which], [label for label in labels if label]
        _check_count(len(found))
        if mask.classes is None and len(found) > 8 and len(numbers) > MAX_REGIONS:
            pieces = number_pieces(runs._replace(values=numbers))[1]
            if pieces > max(MAX_REGIONS, 16 * len(found)):
                raise make_speckle_error(f"has {len(found)} values in {pieces:,} pieces")
    else:
        numbers, found = _cut_pieces(runs._replace(values=which), labels)
    return reduce_runs(runs._replace(values=numbers), len(found), shape), found, turned


def _cut_pieces(runs: Runs, labels: list[Label | None]) -> tuple[np.ndarray, list[Label]]:
    """Merge the classes of each concept and cut pieces. A piece takes the class that covers most of it."""
    kinds: dict[Label | None, int] = {None: 0}
    keys = [label and (label[0], "" if label[0] else label[1]) for label in labels]
    merged = np.array([kinds.setdefault(key, len(kinds)) for key in keys])
    numbers, count = number_pieces(runs._replace(values=merged[runs.values]))
    if count > MAX_REGIONS:
        raise make_speckle_error(f"has {count:,} pieces, and the limit is {MAX_REGIONS:,} regions a photo")
    pairs, inverse = np.unique(numbers * len(labels) + runs.values, return_inverse=True)
    ascending = pairs[np.argsort(np.bincount(inverse, runs.lengths), kind="stable")]
    largest = dict(divmod(pair, len(labels)) for pair in ascending.tolist())
    return numbers, [label for piece in range(1, count + 1) if (label := labels[largest[piece]])]


def _is_colour(image: Image.Image) -> bool:
    return len(image.getbands()) >= 3


def _read_values(strip: Image.Image) -> np.ndarray:
    """A mask's numbers, palette indices, or colours as 0xRRGGBB."""
    if _is_colour(strip):
        packed = np.asarray(strip.convert("RGBA")).view(">u4")[..., 0]
        return np.where(packed & 255, (packed >> 8).astype(np.int32), _CLEAR)
    values = np.asarray(strip)
    if strip.mode in ("LA", "PA"):
        return np.where(values[..., 1], values[..., 0].astype(np.int16), _CLEAR)
    if strip.mode == "F" and not (np.isfinite(values) & (values == values.round())).all():
        raise DrawingError("the mask holds fractions. Export it with a whole number for each class.")
    return values.astype(np.int64) if strip.mode in ("1", "F") else values


def _find_colours(image: Image.Image, values: list[int]) -> list[int]:
    if _is_colour(image):
        return values
    if image.mode != "P":
        return [value if value == _CLEAR else value * 0x010101 for value in values]
    palette = bytes(image.getpalette() or ())
    return [int.from_bytes(palette[3 * value : 3 * value + 3]) for value in values]


def _find_drawn(image: Image.Image, values: list[int]) -> list[bool]:
    """Without a class list every value but zero is a region, except for the border of a Pascal VOC mask."""
    colours = _find_colours(image, values)
    has_objects = any(0 < value < 255 for value in values)
    return [
        value > 0 and not (has_objects and value == 255 and colour == _VOC_BORDER)
        for value, colour in zip(values, colours, strict=True)
    ]


def _name_values(image: Image.Image, values: list[int], classes: ClassList) -> list[str]:
    colours = _find_colours(image, values)
    by_colour = {_CLEAR: "", 0: "", _VOC_BORDER: ""} | classes.by_colour
    by_value = {_CLEAR: "", 0: "", 255: "", 65535: ""} | classes.by_value
    strange = [colour for colour in colours if colour not in by_colour]
    # A grey palette or a grey RGB file usually carries plain values, so colours count only if all are known.
    if classes.by_colour and not strange and (_is_colour(image) or any(colours)):
        return [by_colour[colour] for colour in colours]
    if _is_colour(image):
        if any(colour > 0 and colour != (colour & 255) * 0x010101 for colour in colours):
            if not classes.by_colour:
                raise DrawingError(
                    "the mask has colours, but the class list gives none. Write its lines as sky:70,130,180"
                )
            red, green, blue = strange[0].to_bytes(3)
            raise DrawingError(
                f"the mask has the colour {red},{green},{blue}, which the label map does not name. "
                "Add it, or export the mask without smoothing."
            )
        values = [value if value == _CLEAR else value & 255 for value in values]
    if unnamed := [value for value in values if value not in by_value]:
        raise DrawingError(
            f"the mask has the value {unnamed[0]}, which the class list does not name "
            f"(its last is {max(classes.by_value)}). Add it, or export the mask without smoothing."
        )
    return [by_value[value] for value in values]
