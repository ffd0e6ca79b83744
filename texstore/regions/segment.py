"""Automatic segmentation: superpixels on a small copy, merged, then enlarged along the photo's edges."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.colour import planes
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.scene_size import SCENE_SIDE, blur, halve, resize_picture
from texstore.regions.segment_kernels import (
    cluster_pixels,
    enlarge_numbers,
    measure_borders,
    merge_pieces,
    split_clusters,
)

MOST_REGIONS = 28
_STEP = 7  # between superpixel seeds, on a copy of half the scene size
_COMPACTNESS = 20.0
# Luma, the two chromas and roughness, as superpixels compare them and as merging does.
_CLUSTER_WEIGHTS = np.array([1.0, 3.0, 3.0, 12.0], np.float32)
_MERGE_WEIGHTS = np.array([1.0, 4.0, 4.0, 25.0], np.float32)
# The power of the size, the weight of the border's contrast and the power of the border's share.
_MERGE_SHAPE = np.array([0.6, 1.0, 0.3], np.float32)
_ALIKE = 0.25  # a merge that costs less is made even when the regions are few enough


def segment(picture: Picture) -> RegionMap:
    """Divide a picture into at most `MOST_REGIONS` regions of like colour and roughness.

    Every pixel gets a region. The regions are decided at a fixed size, so that copies of one photo at
    different sizes get nearly the same ones. They are numbered from the top down.
    """
    height, width, _ = picture.pixels.shape
    scene = picture.derive(resize_picture, SCENE_SIDE) if max(height, width) > SCENE_SIDE else picture.pixels
    small, values = _reduce(scene)
    weighted = values * _CLUSTER_WEIGHTS
    pieces, count = split_clusters(cluster_pixels(weighted, _STEP, _COMPACTNESS), weighted)
    sums, ends, borders = measure_borders(pieces, count, values * _MERGE_WEIGHTS)
    numbers = merge_pieces(sums, ends, borders, _MERGE_SHAPE, MOST_REGIONS, _ALIKE)[pieces]
    # Copies, because Numba compiles again for read-only and strided arrays.
    scene = np.array(scene, order="C")
    regions = _renumber(enlarge_numbers(numbers, small, scene))
    if scene.shape[:2] == (height, width):
        return regions
    numbers = enlarge_numbers(regions.numbers, scene, np.array(picture.pixels, order="C"))
    # Enlarging can swallow a sliver. A sample of the pixels nearly always shows that it did not.
    whole = np.count_nonzero(np.bincount(numbers[::4, ::4].ravel())) == regions.count
    return RegionMap(numbers, regions.count) if whole else _renumber(numbers)


def _renumber(numbers: np.ndarray) -> RegionMap:
    """Close the gaps that regions without a pixel leave."""
    present = np.bincount(numbers.ravel()) > 0
    return RegionMap(np.cumsum(present).astype(np.uint16)[numbers], int(present.sum()))


def _reduce(scene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the picture at half size, and its luma, two chromas and log roughness."""
    even = Picture(np.pad(scene, [(0, scene.shape[0] % 2), (0, scene.shape[1] % 2), (0, 0)], mode="edge"))
    ycbcr = planes(even, "ycbcr").astype(np.float32)
    luma = ycbcr[0]
    diagonals = abs(luma[::2, ::2] - luma[1::2, 1::2]) + abs(luma[::2, 1::2] - luma[1::2, ::2])
    small = halve(planes(even, "rgb").astype(np.float32)).astype(np.uint8)
    return np.stack(list(small), axis=-1), np.stack([*halve(ycbcr), blur(np.log(diagonals + 2))], axis=-1)
