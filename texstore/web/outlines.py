"""Regions' borders as polygons, for a page to draw."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from skimage.measure import approximate_polygon, find_contours

TOLERANCE = 0.8  # working pixels
MOST_RINGS = 64  # a speckled mask can have thousands


def trace_outlines(numbers: np.ndarray, count: int, width: int, height: int) -> list[list[list[float]]]:
    """Give each region's rings, as x, y, x, y, … in an original of that size. Fill them by even and odd."""
    scale = np.array([width, height]) / numbers.shape[::-1]
    outlines = []
    for number, box in enumerate(ndimage.find_objects(numbers, count), 1):
        rings = [] if box is None else find_contours(np.pad(numbers[box] == number, 1), 0.5)
        outline = []
        for ring in sorted(rings, key=len, reverse=True)[:MOST_RINGS]:
            simple = approximate_polygon(ring, TOLERANCE)
            corners = (simple if len(simple) > 4 else ring)[:-1, ::-1] + (box[1].start, box[0].start)
            outline.append(((corners - 0.5) * scale).round(1).ravel().tolist())
        outlines.append(outline)
    return outlines
