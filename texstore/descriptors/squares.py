"""Greve's `max-square`: a region described by the WSD of its largest inscribed square."""

from __future__ import annotations

import numpy as np
from PIL import Image

from texstore.descriptors.compiled import kernel
from texstore.descriptors.picture import RegionMap
from texstore.descriptors.runs import list_runs
from texstore.descriptors.wsd import wsd

LEVELS = 3
SMALLEST = 2**LEVELS


def largest_squares(regions: RegionMap, shape: tuple[int, ...]) -> np.ndarray:
    """Each region's largest square as (top, left, side); of equal ones, the first in reading order."""
    list_runs(regions, shape)  # refuses a map whose numbers the kernel could not trust
    squares = np.zeros((regions.count + 1, 3), np.int64)
    _grow_squares(np.array(regions.numbers, np.int32, order="C"), np.zeros((2, shape[1]), np.int64), squares)
    return squares[1:]


def describe_squares(planes: np.ndarray, regions: RegionMap) -> np.ndarray:
    """Float32 (count, 11 × channels + 1): each square's WSD, once scaled to a power of two, and that side.

    The row of a region that holds no 8-pixel square is all 0.
    """
    out = np.zeros((regions.count, (3 * LEVELS + 2) * len(planes) + 1), np.float32)
    for row, (top, left, side) in zip(out, largest_squares(regions, planes.shape[1:]).tolist(), strict=True):
        if side >= SMALLEST:
            scaled = 1 << (side.bit_length() - 1)
            squares = [Image.fromarray(plane[top : top + side, left : left + side]) for plane in planes]
            squares = [square.resize((scaled, scaled), Image.Resampling.BOX) for square in squares]
            stack = np.vstack([np.asarray(square) for square in squares])
            row[:-1], row[-1] = wsd(stack, scaled, LEVELS).ravel(), scaled
    return out


@kernel
def _grow_squares(numbers: np.ndarray, sides: np.ndarray, squares: np.ndarray) -> None:
    """`sides` holds, for two rows by turns, the side of the largest square that ends at each pixel."""
    for y in range(numbers.shape[0]):
        here, above = y & 1, 1 - (y & 1)
        for x in range(numbers.shape[1]):
            number, side = numbers[y, x], 1
            if y and x and number == numbers[y, x - 1] == numbers[y - 1, x] == numbers[y - 1, x - 1]:
                side += min(sides[here, x - 1], sides[above, x], sides[above, x - 1])
            sides[here, x] = side
            if side > squares[number, 2]:
                squares[number, 0], squares[number, 1], squares[number, 2] = y + 1 - side, x + 1 - side, side
