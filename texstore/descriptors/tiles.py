"""Compute sets of patches tile by tile, with the values that the whole plane would give."""

import math
from collections.abc import Sequence

import numpy as np

from texstore.descriptors.picture import Picture
from texstore.descriptors.sets import FeatureSet, compute_rows
from texstore.photos.planes import Plane

# WLC reaches 8 pixels beyond a patch, and what fills a hole in the data comes from 15 further.
LEAST_MARGIN = 32
TILE_ROWS, TILE_COLUMNS = 1024, 2048


def find_margin(sets: Sequence[FeatureSet]) -> int:
    """Give how far a tile sees into its neighbours. Tiles start at its multiples, which suit every grid."""
    return math.lcm(LEAST_MARGIN, *(one.grid for one in sets))


def compute_patches(
    plane: Plane, sets: Sequence[FeatureSet], band: tuple[int, int] | None = None
) -> dict[str, np.ndarray]:
    """Give each set's rows for a plane's patches, in reading order. A patch that lacks data is NaN.

    `band` limits them to the pixel rows from a top to a bottom, which lie on every set's grid.
    """
    (height, width), margin = plane.shape, find_margin(sets)
    first, last = band or (0, height)
    grids = [np.empty(((last - first) // one.grid, width // one.grid, one.width), np.float32) for one in sets]
    for top, bottom, above, below in _cut(first, last, height, TILE_ROWS, margin) if sets else ():
        pixels, missing = plane.read(above, below)
        for left, right, before, after in _cut(0, width, width, TILE_COLUMNS, margin):
            picture = Picture(_make_rgb(pixels[:, before:after]))
            for one, grid in zip(sets, grids, strict=True):
                side = one.grid
                out = grid[(top - first) // side : (bottom - first) // side, left // side : right // side]
                if out.size:
                    (rows,) = compute_rows(one, [(picture, [])])
                    rows = rows.reshape(-1, (after - before) // side, one.width)
                    inside = rows[(top - above) // side :, (left - before) // side :]
                    out[:] = inside[: len(out), : out.shape[1]]
                    if missing is not None:
                        holes = missing[top - above :, left:][: len(out) * side, : out.shape[1] * side]
                        out[holes.reshape(len(out), side, -1, side).max(axis=1).max(axis=2)] = np.nan
    return {one.name: grid.reshape(-1, one.width) for one, grid in zip(sets, grids, strict=True)}


def _cut(first: int, last: int, side: int, step: int, margin: int) -> list[tuple[int, int, int, int]]:
    """Cut a stretch of one side into tiles. Give each one's ends, and its ends with the margins."""
    step = max(1, step // margin) * margin
    ends = [(start, min(start + step, last)) for start in range(first, last, step)]
    # A pixel short of a whole margin at the far end, where no patch is then computed only to be dropped.
    return [(start, stop, max(0, start - margin), min(side, stop + margin - 1)) for start, stop in ends]


def _make_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] == 3:
        return np.ascontiguousarray(pixels)
    rgb = np.empty((*pixels.shape[:2], 3), np.uint8)
    for channel in range(3):  # several times faster than broadcasting
        rgb[..., channel] = pixels[..., 0]
    return rgb
