"""A picture's colour planes."""

import numpy as np

from texstore.descriptors.compiled import kernel
from texstore.descriptors.picture import Picture, read_only
from texstore.errors import UsageError

# JPEG's coefficients and offsets in 16-bit fixed point, whose sums are exact in float32.
# Chroma's halves round down, so that 255.5 fits a byte.
_Y = np.array([19595, 38470, 7471, 32768], np.float32) / 2**16
_CB = np.array([-11059, -21709, 32768, (128 << 16) + 32767], np.float32) / 2**16
_CR = np.array([32768, -27439, -5329, (128 << 16) + 32767], np.float32) / 2**16


def planes(picture: Picture, space: str) -> np.ndarray:
    """Contiguous uint8 (channels, height, width) in `grey`, `rgb` or `ycbcr` (full range, as in JPEG).

    They are computed once for each picture and shared, so do not write to them. Grey is YCbCr's luma.
    """
    if space == "rgb":
        return picture.derive(_rgb_planes)
    if space not in ("grey", "ycbcr"):
        raise UsageError(f"There is no colour space {space!r}. Choose from grey, rgb, ycbcr.")
    return picture.derive(_ycbcr_planes)[: 1 if space == "grey" else 3]


def average_luma(picture: Picture, side: int) -> np.ndarray:
    """Give the mean luma of `side` × `side` equal cells, whose borders may cut through pixels."""
    plane = planes(picture, "grey")[0]
    for _ in range(2):  # down the rows, then down the columns
        strips = np.zeros((side, plane.shape[1]), np.float32)
        _average_rows(read_only(plane), strips)
        plane = strips.T
    return plane


def _check_pixels(picture: Picture) -> np.ndarray:
    pixels = picture.pixels
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise UsageError(
            f"The picture is {pixels.dtype} of shape {pixels.shape}. Give uint8 RGB, (height, width, 3)."
        )
    return pixels


def _rgb_planes(picture: Picture) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(_check_pixels(picture), 2, 0))


def _ycbcr_planes(picture: Picture) -> np.ndarray:
    pixels = _check_pixels(picture)
    out = np.empty((3, *pixels.shape[:2]), np.uint8)
    _convert(read_only(pixels).ravel(), *out.reshape(3, -1))
    return out


@kernel
def _convert(rgb: np.ndarray, luma: np.ndarray, blue: np.ndarray, red: np.ndarray) -> None:
    for i in range(luma.size):
        r, g, b = np.float32(rgb[3 * i]), np.float32(rgb[3 * i + 1]), np.float32(rgb[3 * i + 2])
        luma[i] = np.int32(_Y[0] * r + _Y[1] * g + _Y[2] * b + _Y[3])
        blue[i] = np.int32(_CB[0] * r + _CB[1] * g + _CB[2] * b + _CB[3])
        red[i] = np.int32(_CR[0] * r + _CR[1] * g + _CR[2] * b + _CR[3])


@kernel
def _average_rows(rows: np.ndarray, out: np.ndarray) -> None:
    """Add each row to the strips that it overlaps, so that a photo is cut at the same places at any size."""
    count, strips = rows.shape[0], out.shape[0]
    for strip in range(strips):
        start, stop = strip * count, (strip + 1) * count  # in units of which a row has `strips`
        target = out[strip]
        for row in range(start // strips, (stop + strips - 1) // strips):
            weight = np.float32((min(stop, (row + 1) * strips) - max(start, row * strips)) / count)
            source = rows[row]
            for i in range(source.size):
                target[i] += weight * np.float32(source[i])
