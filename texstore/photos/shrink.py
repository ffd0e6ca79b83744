"""Shrink 8-bit pixels, with the same result whichever Pillow is installed.

An image is known by the digest of its shrunk pixels. Pillow's releases differ in how `reduce` rounds, and in
which axis `resize` takes first, so both are fixed here to what Pillow 13.0 does.
Pixels are (rows, columns, channels): grey, RGB or CMYK.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image
from PIL.Image import Resampling

Size = tuple[int, int]  # width and height
Extent = tuple[float, float]  # of the picture, whose last column and row may be only partly in it
Resize = Callable[[np.ndarray, Size, Extent, Resampling], np.ndarray]

MODES = {1: "L", 3: "RGB", 4: "CMYK"}


def as_image(pixels: np.ndarray) -> Image.Image:
    mode = MODES[pixels.shape[2]]
    return Image.frombuffer(mode, pixels.shape[1::-1], np.ascontiguousarray(pixels), "raw", mode, 0, 1)


def as_pixels(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def average_blocks(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Give the mean of each square block. Those at the right and the bottom may be smaller."""
    if factor == 1:
        return pixels
    strips = _add_rows(pixels, factor, np.min_scalar_type(255 * factor))
    sides = [
        np.minimum(side - np.arange(0, side, factor, dtype=np.uint32), factor) for side in pixels.shape[:2]
    ]
    areas = np.outer(*sides)
    shares = (np.float32(2**24) / areas.astype(np.float32)).astype(np.uint32)
    sums = (_add_rows(plane, factor, np.uint32).T for plane in strips.T)
    return np.stack([((plane + areas // 2) * shares >> 24).astype(np.uint8) for plane in sums], axis=2)


def _add_rows(rows: np.ndarray, count: int, dtype: DTypeLike) -> np.ndarray:
    sums = rows[::count].astype(dtype)
    for first in range(1, count):
        some = rows[first::count]
        sums[: len(some)] += some
    return sums


def is_height_first(pixels: np.ndarray, size: Size) -> bool:
    """Whether resizing takes the height before the width. Each rounds, so their order shows in the result."""
    return pixels.shape[0] - size[1] > 2 * (pixels.shape[1] - size[0])


def resize(pixels: np.ndarray, size: Size, extent: Extent, method: Resampling) -> np.ndarray:
    """Shrink with one of Pillow's filters, one axis at a time."""
    (height, width, _), image = pixels.shape, as_image(pixels)
    if is_height_first(pixels, size):
        image = image.resize((width, size[1]), method, (0, 0, width, extent[1]))
        return as_pixels(image.resize(size, method, (0, 0, extent[0], size[1])))
    image = image.resize((size[0], height), method, (0, 0, extent[0], height))
    return as_pixels(image.resize(size, method, (0, 0, size[0], extent[1])))
