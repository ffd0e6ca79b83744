"""Planes and region maps that the descriptor tests share."""

import numpy as np
from skimage import data

from texstore.descriptors.picture import RegionMap

_random = np.random.default_rng(0)
_speck = np.full((64, 64), 90, np.uint8)
_speck[0, 0] = 91

PLANES = {
    "black": np.zeros((32, 64), np.uint8),
    "white": np.full((32, 32), 255, np.uint8),
    "speck": _speck,
    "saturated": np.kron(np.indices((8, 8)).sum(axis=0) % 2 * 255, np.ones((8, 8))).astype(np.uint8),
    "binary noise": _random.integers(0, 2, (33, 40), np.uint8) * 255,
    "ramp": np.tile(np.arange(70, dtype=np.uint8) * 3, (35, 1)),
    "odd random": _random.integers(0, 256, (67, 101), np.uint8),
    "photo": data.camera()[100:170, 200:300],
    "fractions": _random.uniform(0, 255, (40, 70)),
    "overshoot": _random.uniform(-200, 500, (32, 33)),
}


def region_map(numbers):
    """Renumber to 1…count, keeping 0."""
    values, inverse = np.unique(np.append(numbers, 0), return_inverse=True)
    return RegionMap(inverse[:-1].reshape(np.shape(numbers)).astype(np.uint16), len(values) - 1)


def awkward_regions(shape):
    """A disc, lines, single pixels, scattered pieces, unnumbered pixels, and the rest."""
    y, x = np.indices(shape)
    numbers = np.ones(shape, int)
    numbers[(y - 15) ** 2 + (x - 14) ** 2 < 120] = 2
    numbers[(y > 24) & (np.random.default_rng(1).random(shape) < 0.4)] = 3
    numbers[y == x] = 4
    numbers[3], numbers[:, -1], numbers[5:8, 20:] = 5, 6, 0
    numbers[-1, -1], numbers[0, 0], numbers[10, ::4] = 7, 8, 9
    return region_map(numbers)
