"""Three grey textures of one brightness and contrast, and pictures of them whose true map is known."""

import numpy as np
from scipy import ndimage

from tests.archives import save

NAMES = ("across", "down", "even")


def weave(kind, shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    smooth = ndimage.gaussian_filter(noise, [(0.5, 2), (2, 0.5), (1, 1)][kind])
    return np.clip(128 + 40 * smooth / smooth.std(), 0, 255).astype(np.uint8)


def make_border(shape, seed=1):
    """Give the first two textures on the sides of a slanted border, and each pixel's number, from 1."""
    rows, columns = np.indices(shape)
    right = columns > 0.3 * shape[1] + 0.4 * rows * shape[1] / shape[0]
    return np.where(right, weave(1, shape, seed), weave(0, shape, seed + 1)), right.astype(np.uint8) + 1


def make_samples(folder, count=1, side=128):
    for kind, name in enumerate(NAMES):
        for seed in range(count):
            save(weave(kind, (side, side), 100 + seed), folder / name / f"{seed}.png")
    return folder
