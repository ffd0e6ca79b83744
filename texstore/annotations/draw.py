"""Draw an annotation on its photo: shapes and masks become a region map. This runs on the workers."""

import itertools
from collections.abc import Iterator
from typing import IO

import numpy as np
from PIL import Image, ImageDraw

from texstore.annotations.annotation import Annotation, Figure, Mask, Shapes, Size, Unusable
from texstore.annotations.classes import ClassList, is_void
from texstore.catalogs import Catalog
from texstore.descriptors.picture import RegionMap, sample_positions
from texstore.errors import InputError, PassingError
from texstore.names import tidy_name
from texstore.photos.exif import TIFF_STARTS
from texstore.photos.formats import TURNS, cut_strips, explain_damage, find_format, open_picture
from texstore.photos.planes import Decoded, Selection
from texstore.regions.drawn import (
    MAX_REGIONS,
    Drawing,
    DrawingError,
    RunLengths,
    Stencil,
    clear_missing,
    make_speckle_error,
    number_pieces,
    overlay,
    read_runs,
    reduce_runs,
)
from texstore.sources import open_file, read_whole

_VOC_BORDER = 0xE0E0C0
_CLEAR = -1  # the value of transparent pixels

Label = tuple[str, str]  # concept, class

LINE_WIDTH = 10  # of lines and points, in the original's pixels, as LabelMe exports them
MAX_OUTLINE = 2_000_000  # the length of one outline, in working pixels


def draw_annotation(annotation: Annotation, decoded: Decoded) -> Drawing:
    """Make the regions. Raises `InputError`, or `PassingError` if a mask cannot be read just now."""
    content = annotation.content
    if isinstance(content, Unusable):
        raise InputError(annotation.photo, content.reason)
    try:
        if isinstance(content, Mask):
            numbers, labels, turned = _draw_mask(content, decoded, annotation.catalog)
        else:
            numbers, labels, turned = _draw_shapes(content, decoded, annotation.catalog)
    # Only the reason is kept with the failed photo, so it names the file at fault.
    except DrawingError as error:
        raise InputError(annotation.photo, f"{annotation.source}: {error}") from None
    except (InputError, PassingError) as error:
        raise type(error)(annotation.photo, f"{annotation.source}: {error.reason}") from error
    if turned:
        numbers = np.array(Image.fromarray(numbers).transpose(TURNS[decoded.orientation]))
    regions, kept = clear_missing(RegionMap(numbers, len(labels)), decoded.missing)
    return Drawing(regions, tuple(labels[at][0] for at in kept), tuple(labels[at][1] for at in kept))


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


def _draw_shapes(
    shapes: Shapes, decoded: Decoded, catalog: Catalog | None
) -> tuple[np.ndarray, list[Label], bool]:
    _check_count(len(shapes.instances))
    size = shapes.size or (decoded.width, decoded.height)
    shape, turned = _fit(size, decoded, "annotation")
    labels = []

    def fill_each() -> Iterator[tuple[Stencil, bool]]:
        for class_name, figures in shapes.instances:
            if stencil := fill_figures(figures, (1, 1) if shapes.relative else size, shape):
                if label := _label(class_name, catalog):
                    labels.append(label)
                yield stencil, label is not None

    return overlay(fill_each(), shape), labels, turned


def _draw_mask(mask: Mask, decoded: Decoded, catalog: Catalog | None) -> tuple[np.ndarray, list[Label], bool]:
    with open_file(mask.folder, mask.path) as file, explain_damage(mask.path):
        size, strips = _open_mask(file, mask.path)
        shape, turned = _fit(size, decoded, "mask")
        image = next(strips)  # it shows the mode and the palette of all
        runs = read_runs(map(_read_values, itertools.chain([image], strips)), size[::-1])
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


def _open_mask(file: IO[bytes], path: str) -> tuple[Size, Iterator[Image.Image]]:
    """Give a mask's size, and its strips. A large TIFF is never held whole."""
    if file.read(4) in TIFF_STARTS:
        from texstore.photos.tiff import Tiff

        file.seek(0)
        if (tiff := Tiff(file, path, Selection())).is_large:
            return tiff.shape[::-1], tiff.read_mask_strips()
        image = tiff.read_mask(read_whole(file, path))
    elif find_format(data := read_whole(file, path), path) == "JPEG":
        raise DrawingError("the mask is a JPEG, which blurs its values. Export it again as PNG.")
    else:
        image = open_picture(data, path)
    return image.size, cut_strips(image)


def _cut_pieces(runs: RunLengths, labels: list[Label | None]) -> tuple[np.ndarray, list[Label]]:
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


def fill_figures(figures: tuple[Figure, ...], size: Size, shape: tuple[int, int]) -> Stencil | None:
    """Fill figures drawn on a canvas of `size`. None if they lie outside it or are empty."""
    parts = [part for figure in figures if (part := _fill(figure, size, shape)) and part.inside.any()]
    if len(parts) < 2:
        return parts[0] if parts else None
    top, left = min(part.top for part in parts), min(part.left for part in parts)
    bottom = max(part.top + part.inside.shape[0] for part in parts)
    right = max(part.left + part.inside.shape[1] for part in parts)
    inside = np.zeros((bottom - top, right - left), bool)
    for y, x, pixels in parts:
        inside[y - top :, x - left :][: pixels.shape[0], : pixels.shape[1]] |= pixels
    return Stencil(top, left, inside)


def _fill(figure: Figure, size: Size, shape: tuple[int, int]) -> Stencil | None:
    if figure.kind == "packed runs":
        return _fill_runs(_unpack_runs(figure.data), size, shape)
    numbers = np.frombuffer(figure.data)
    if not (np.abs(numbers) < 1e12).all():
        raise DrawingError("a coordinate is not a finite number. Correct it.")
    if figure.kind == "runs":
        return _fill_runs(numbers.astype(np.int64), size, shape)
    if len(numbers) % 2:
        raise DrawingError(
            f"an outline has {len(numbers)} coordinates, which make no x, y pairs. Correct it."
        )
    points = numbers.reshape(-1, 2)
    scale = np.array(shape[::-1]) / size
    if figure.kind == "bitmap":
        return _fill_bitmap(figure.png, points[0].astype(int), scale, shape)
    if figure.kind == "circle":
        angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
        points = points[0] + np.hypot(*(points[1] - points[0])) * np.c_[np.cos(angles), np.sin(angles)]
    width = max(1, round(LINE_WIDTH * scale[0])) if figure.kind == "line" else 0
    return _fill_outline(points * scale, width, shape)


def _fill_outline(points: np.ndarray, width: int, shape: tuple[int, int]) -> Stencil | None:
    """Fill a polygon or, given a width, a line."""
    limits = np.array(shape[::-1])
    if (points.max(axis=0) < 0).any() or (points.min(axis=0) > limits).any():
        return None
    points = points.clip(-4 * limits, 5 * limits)
    length = np.abs(points - np.roll(points, 1, axis=0)).sum()
    if length > MAX_OUTLINE:
        raise DrawingError(f"an outline is more than {MAX_OUTLINE:,} pixels long. Simplify it.")
    corner = np.floor(points.min(axis=0) - width).astype(int).clip(0, limits - 1)
    extent = np.floor(points.max(axis=0) + width + 1).astype(int).clip(1, limits) - corner
    points = points - corner
    inside = np.zeros(extent[::-1], bool) if width else _fill_polygon(points, *extent)
    # A shape thinner than a pixel would come out dotted or not at all, so trace it.
    if np.count_nonzero(inside) < max(1, extent.max() - 2):
        canvas = Image.fromarray(inside)
        pen = ImageDraw.Draw(canvas)
        path = [(int(x), int(y)) for x, y in np.floor(np.where(points == extent, points - 1, points))]
        pen.line([*path, path[-1 if width else 0]], fill=1, width=max(1, width), joint="curve")
        if width > 2:
            for end in (path[0], path[-1]):
                pen.circle(end, width / 2, fill=1)
        inside = np.asarray(canvas)
    return Stencil(int(corner[1]), int(corner[0]), inside)


def _fill_polygon(points: np.ndarray, width: int, height: int) -> np.ndarray:
    from pycocotools import mask

    if len(points) < 3:
        return np.zeros((height, width), bool)
    packed = mask.frPyObjects([points.ravel().tolist()], int(height), int(width))[0]["counts"]
    lengths = _unpack_runs(packed)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T


def _unpack_runs(packed: bytes) -> np.ndarray:
    """Decode COCO's string of run lengths. The C decoder trusts its input, and fills the full size.

    Each number is five bits a character, lowest first and signed; from the fourth on it is a difference from
    the one before last.
    """
    codes = np.frombuffer(packed, np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(codes & 32 == 0)
    digits = np.diff(last, prepend=-1)
    if not len(last) or last[-1] != len(codes) - 1 or (codes >> 6).any() or digits.max() > 8:
        raise DrawingError("a string of run lengths is damaged. Export the annotations again.")
    first = last - digits + 1
    lengths = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(first, digits)), first)
    lengths -= (codes[last] >> 4 & 1) << 5 * digits
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths


def _fill_runs(lengths: np.ndarray, size: Size, shape: tuple[int, int]) -> Stencil | None:
    """COCO's runs go down the columns, and start with one that is outside."""
    width, height = size
    if lengths.sum() != width * height or (lengths < 0).any():
        raise DrawingError(
            f"run lengths add up to {lengths.sum()}, not to {width}×{height}. Export the annotations again."
        )
    ends = lengths.cumsum()
    drawn = 2 * np.flatnonzero(lengths[1::2]) + 1
    if not len(drawn):
        return None
    left, right = (
        int(end) // height * shape[1] // width for end in (ends[drawn[0] - 1], ends[drawn[-1]] - 1)
    )
    centres = sample_positions(width, shape[1])[left : right + 1, None] * height + sample_positions(
        height, shape[0]
    )
    inside = (np.searchsorted(ends, centres, "right") & 1).astype(bool).T
    if not inside.any():  # it slipped between the samples
        x, y = np.divmod(ends[drawn] - 1, height)
        inside[y * shape[0] // height, x * shape[1] // width - left] = True
    return Stencil(0, left, inside)


def _fill_bitmap(png: bytes, corner: np.ndarray, scale: np.ndarray, shape: tuple[int, int]) -> Stencil:
    with explain_damage("a mask inside its annotation"):
        bitmap = np.asarray(open_picture(png, "a mask inside its annotation").convert("L")) > 0
    x, y = (
        np.floor((np.arange(shape[1 - axis]) + 0.5) / scale[axis]).astype(int) - corner[axis]
        for axis in (0, 1)
    )
    across, down = (x >= 0) & (x < bitmap.shape[1]), (y >= 0) & (y < bitmap.shape[0])
    inside = bitmap[np.ix_(y[down], x[across])]
    if inside.any() or not bitmap.any():
        return Stencil(int(down.argmax()), int(across.argmax()), inside)
    spot = (corner + divmod(int(bitmap.argmax()), bitmap.shape[1])[::-1]) * scale
    left, top = spot.astype(int).clip(0, np.array(shape[::-1]) - 1)
    return Stencil(int(top), int(left), np.ones((1, 1), bool))
