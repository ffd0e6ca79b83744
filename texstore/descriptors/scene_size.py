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
