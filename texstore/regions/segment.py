"""Automatic segmentation: superpixels on a small copy, merged, then enlarged along the photo's edges."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.scene_size import SCENE_SIDE, resize_picture
from texstore.regions.segment_kernels import (
    cluster_pixels,
    enlarge_numbers,
    measure_borders,
    merge_pieces,
    number_pieces,
)

MOST_REGIONS = 28
_STEP = 7  # between superpixel seeds, on a copy of half the scene size
_COMPACTNESS = 20.0
# Luma, the two chromas and roughness, as superpixels compare them and as merging does.
_CLUSTER_WEIGHTS = np.float32([1.0, 3.0, 3.0, 12.0])
_MERGE_WEIGHTS = np.float32([1.0, 4.0, 4.0, 25.0])
# The power of the size, the weight of the border's contrast and the power of the border's share.
_MERGE_SHAPE = np.float32([0.6, 1.0, 0.3])
_ALIKE = 0.25  # a merge that costs less is made even when the regions are few enough
_OPPONENTS = np.float32([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def segment(picture: Picture) -> RegionMap:
    """Divide a picture into at most `MOST_REGIONS` regions of like colour and roughness.

    Every pixel gets a region. The regions are decided at a fixed size, so that copies of one photo at
    different sizes get nearly the same ones. They are numbered from the top down.
    """
    height, width, _ = picture.pixels.shape
    scene = picture.derive(resize_picture, SCENE_SIDE) if max(height, width) > SCENE_SIDE else picture.pixels
    small, values = _halve(scene)
    pieces, count = number_pieces(cluster_pixels(values * _CLUSTER_WEIGHTS, _STEP, _COMPACTNESS))
    sums, ends, borders = measure_borders(pieces, count, values * _MERGE_WEIGHTS)
    numbers = merge_pieces(sums, ends, borders, _MERGE_SHAPE, MOST_REGIONS, _ALIKE)[pieces]
    # Copies, because Numba compiles again for read-only and strided arrays.
    scene = np.array(scene, order="C")
    numbers = enlarge_numbers(numbers, small, scene)
    present = np.bincount(numbers.ravel()) > 0
    numbers = np.cumsum(present).astype(np.uint16)[numbers]
    if numbers.shape != (height, width):
        numbers = enlarge_numbers(numbers, scene, np.array(picture.pixels, order="C"))
    return RegionMap(numbers, int(present.sum()))


def _halve(scene: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the picture at half size, and its luma, two chromas and log roughness."""
    padded = np.pad(scene, [(0, scene.shape[0] % 2), (0, scene.shape[1] % 2), (0, 0)], mode="edge")
    planes = np.ascontiguousarray(padded.transpose(2, 0, 1)).astype(np.float32)
    a, b, c, d = planes[:, ::2, ::2], planes[:, ::2, 1::2], planes[:, 1::2, ::2], planes[:, 1::2, 1::2]
    mean = (a + b + c + d) / 4
    detail = np.pad(np.log(abs(a[1] - d[1]) + abs(b[1] - c[1]) + 2), 1, mode="edge")
    detail = detail[:-2] + detail[1:-1] + detail[2:]
    roughness = (detail[:, :-2] + detail[:, 1:-1] + detail[:, 2:]) / 9
    opponents = [row[0] * mean[0] + row[1] * mean[1] + row[2] * mean[2] for row in _OPPONENTS]
    return np.stack(list(mean.astype(np.uint8)), axis=-1), np.stack([*opponents, roughness], axis=-1)
