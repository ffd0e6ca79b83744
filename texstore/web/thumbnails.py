"""Draw small pictures of photos and regions."""

from __future__ import annotations

import io
import math

import numpy as np
from PIL import Image, ImageFilter

from texstore.photos.decode import decode
from texstore.web import limits

ASPECT = 4 / 3  # of a region's picture, where the photo allows
MARGIN = 1.2
DIMMED = 0.55


def encode_jpeg(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.convert("RGB").save(file, "JPEG", quality=86)
    return file.getvalue()


def draw_photo(data: bytes, name: str, size: int) -> Image.Image:
    return Image.fromarray(decode(data, name, size=size).pixels)


def draw_region(data: bytes, name: str, size: int, inside: np.ndarray, long_side: int) -> Image.Image:
    """Crop a photo around the true pixels of `inside`, outline them, and dim their surroundings."""
    mask = Image.fromarray(inside).convert("L")
    frame = _frame(mask.getbbox() or (0, 0, *mask.size), mask.size)
    extent = frame[2:] - frame[:2]
    # A JPEG decodes straight to a half, a quarter or an eighth of its `long_side`, with no resizing.
    wanted = min(limits.PICTURE_SIDE, size * max(mask.size) / max(extent))
    photo = draw_photo(data, name, long_side >> max(0, round(math.log2(long_side / wanted))))
    width, height = np.maximum(1, np.round(extent * size / max(extent))).astype(int).tolist()
    in_photo = np.minimum(frame * np.tile(np.divide(photo.size, mask.size), 2), photo.size * 2)
    photo = photo.resize((width, height), Image.Resampling.BICUBIC, tuple(in_photo))
    mask = mask.resize((width, height), Image.Resampling.BILINEAR, tuple(frame))
    border = mask.filter(ImageFilter.MaxFilter(3))
    surroundings = photo.point(lambda value: round(value * DIMMED))
    surroundings.paste("white", mask=border)
    return Image.composite(photo, surroundings, mask)


def _frame(box: tuple[int, int, int, int], within: tuple[int, int]) -> np.ndarray:
    """Widen a box to show some context, and slide it back inside the photo."""
    low, high = np.reshape(box, (2, 2))
    width = max(*((high - low) * (1, ASPECT) * MARGIN), max(within) / 8)
    width = min(width, within[0], within[1] * ASPECT)
    extent = np.minimum(np.maximum((width, width / ASPECT), high - low), within)
    corner = np.clip((low + high - extent) / 2, 0, within - extent)
    return np.r_[corner, np.minimum(corner + extent, within)]
