"""The one size at which photos are segmented and described for concepts."""

from __future__ import annotations

import numpy as np
from PIL import Image

from texstore.descriptors.picture import Picture

SCENE_SIDE = 256


def resize_picture(picture: Picture, side: int) -> np.ndarray:
    """Reduce or enlarge the pixels so that their long side is `side`."""
    height, width, _ = picture.pixels.shape
    scale = side / max(height, width)
    if scale == 1:
        return picture.pixels
    size = max(1, round(width * scale)), max(1, round(height * scale))
    # Hamming keeps nearly as much fine detail as Lanczos, at less than half the cost.
    method = Image.Resampling.HAMMING if scale < 1 else Image.Resampling.BICUBIC
    return np.asarray(Image.fromarray(picture.pixels).resize(size, method))


def halve(stack: np.ndarray) -> np.ndarray:
    """The mean of each 2×2 block of float planes whose sides are even."""
    rows = stack[..., ::2, :] + stack[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * 0.25


def blur(stack: np.ndarray) -> np.ndarray:
    """The mean of the 3×3 pixels around each pixel of float planes, with their edges repeated."""
    tall = np.concatenate([stack[..., :1, :], stack, stack[..., -1:, :]], axis=-2)
    rows = tall[..., :-2, :] + stack + tall[..., 2:, :]
    wide = np.concatenate([rows[..., :1], rows, rows[..., -1:]], axis=-1)
    return (wide[..., :-2] + rows + wide[..., 2:]) * (1 / 9)
