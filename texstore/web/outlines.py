"""Regions' borders as polygons, for a page to draw."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import approximate_polygon, find_contours

TOLERANCE = 0.8  # working pixels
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
            simple = approximate_polygon(ring, TOLERANCE)
            rings.append(place((simple if len(simple) > 4 else ring)[:-1], box))
        depth = ndimage.distance_transform_cdt(inside)
        deepest = np.argwhere(depth == depth.max())
        yield Traced(rings, place(deepest[len(deepest) // 2], box))
