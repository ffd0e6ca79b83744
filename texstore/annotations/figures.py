"""Fill polygons, lines, circles, run lengths and bitmaps at the working size."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

from texstore.annotations.annotation import Figure, Size
from texstore.descriptors.picture import sample_positions
from texstore.photos.formats import explain_damage, open_picture
from texstore.regions.drawn import DrawingError, Stencil

LINE_WIDTH = 10  # of lines and points, in the original's pixels, as LabelMe exports them
MAX_OUTLINE = 2_000_000  # the length of one outline, in working pixels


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
