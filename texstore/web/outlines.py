"""Regions' borders as polygons, for a page to draw."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

STRIDE = 3  # of a border's points, which lie about a working pixel apart
MOST_RINGS = 64  # a speckled mask can have thousands


class Traced(NamedTuple):
    rings: list[list[float]]  # each as x, y, x, y, …; to be filled by even and odd
    middle: list[float]  # the point farthest from its border, where a name fits best


def trace_outlines(numbers: np.ndarray, count: int, width: int, height: int) -> Iterator[Traced]:
    """Trace each region of a map, in the pixels of an original of that size."""
    scale = np.array([width, height]) / numbers.shape[::-1]

    def place(points: np.ndarray, box: tuple[slice, slice]) -> list[float]:
        # Half a pixel on to a pixel's centre, and one back for the padding.
        return ((points[..., ::-1] + (box[1].start, box[0].start) - 0.5) * scale).round(1).ravel().tolist()

    for number, box in enumerate(ndimage.find_objects(numbers, count), 1):
        if box is None:
            yield Traced([], [0, 0])
            continue
        inside = np.pad(numbers[box] == number, 1)
        rings = []
        for ring in sorted(find_contours(inside, 0.5), key=len, reverse=True)[:MOST_RINGS]:
            rings.append(place(_simplify(ring[:-1]), box))
        depth = ndimage.distance_transform_cdt(inside)
        deepest = np.argwhere(depth == depth.max())
        yield Traced(rings, place(deepest[len(deepest) // 2], box))


def _simplify(ring: np.ndarray) -> np.ndarray:
    """Smooth the pixels' steps away, and keep some of the points where the border turns."""
    if len(ring) < 8 * STRIDE:
        return ring
    points = ndimage.uniform_filter1d(ring, STRIDE, axis=0, mode="wrap")[::STRIDE]
    bends = np.roll(points, 1, axis=0) + np.roll(points, -1, axis=0) - 2 * points
    return points[np.abs(bends).max(axis=1) > 0.01]
