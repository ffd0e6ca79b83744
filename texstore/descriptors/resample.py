"""Resize a picture to the very pixels that Pillow gives, several times sooner.

As in Pillow, each axis is filtered in turn, with weights of 22 bits, and rounded to 8 bits.
"""

# Numba types the kernels' numbers and calls by its own rules, which mypy does not know.
# mypy: disable-error-code="arg-type, assignment, call-arg, operator, return-value"

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import int32, uint8, uint64
from PIL.Image import Resampling

from texstore.descriptors.colour import planes
from texstore.descriptors.compiled import kernel, step
from texstore.descriptors.lanes import LANES, aligned_zeros, convert, load, store, zeros
from texstore.descriptors.picture import Picture, halve, read_only
from texstore.photos import shrink
from texstore.photos.shrink import Extent, Size

BITS = 22
WORD = 4  # bytes that hold a pixel of any number of channels
STRIP = LANES // WORD  # rows, whose pixels in one column fill a vector


class Scene(NamedTuple):
    """A picture at a small size. Its float32 planes repeat their edges up to sides that 4 divides."""

    pixels: np.ndarray
    luma: np.ndarray
    ycbcr_blocks: np.ndarray  # the means of 2×2 pixels
    rgb_blocks: np.ndarray


def make_scene(picture: Picture, side: int) -> Scene:
    """Give what both segmenting and the `scene` set start from."""
    pixels = resize_picture(picture, side)
    padding = [(0, -pixels.shape[0] % 4), (0, -pixels.shape[1] % 4), (0, 0)]
    padded = Picture(np.pad(pixels, padding, mode="edge") if np.any(padding) else pixels)
    ycbcr, rgb = (planes(padded, space).astype(np.float32) for space in ("ycbcr", "rgb"))
    return Scene(pixels, ycbcr[0], halve(ycbcr), halve(rgb))


def resize_picture(picture: Picture, side: int) -> np.ndarray:
    """Reduce or enlarge the pixels so that their long side is `side`."""
    height, width, _ = picture.pixels.shape
    scale = side / max(height, width)
    if scale == 1:
        return picture.pixels
    size = max(1, round(width * scale)), max(1, round(height * scale))
    if scale > 1:
        return shrink.as_pixels(shrink.as_image(picture.pixels).resize(size, Resampling.BICUBIC))
    # Hamming keeps nearly as much fine detail as Lanczos, at less than half the cost.
    return resize(picture.pixels, size, (width, height), Resampling.HAMMING)


def resize(pixels: np.ndarray, size: Size, extent: Extent, method: Resampling) -> np.ndarray:
    """Do `shrink.resize`, with the bilinear or the Hamming filter."""
    height, width, channels = pixels.shape
    if min(width, size[0]) * channels < LANES:
        return shrink.resize(pixels, size, extent, method)
    across, down = _weigh(width, extent[0], size[0], method), _weigh(height, extent[1], size[1], method)
    if shrink.is_height_first(pixels, size):
        return _resize_width(_resize_height(pixels, *down), *across)
    return _resize_height(_resize_width(pixels, *across), *down)


@lru_cache(maxsize=64)
def _weigh(length: int, extent: float, count: int, method: Resampling) -> tuple[np.ndarray, np.ndarray]:
    """For each of `count` new pixels, give the first old one that it takes, and the weights from there on."""
    scale = float(np.float32(extent)) / count
    reach, centres = max(scale, 1), (np.arange(count)[:, None] + 0.5) * scale
    starts, stops = ((centres + end + 0.5).astype(int).clip(0, length) for end in (-reach, reach))
    taps = (stops - starts).max()
    places = np.minimum(starts, length - taps) + np.arange(taps)
    distances = np.abs((places - centres + 0.5) * (1 / reach))
    weights = 1 - distances
    if method == Resampling.HAMMING:
        weights = np.sinc(distances) * (np.float32(0.54) + np.float32(0.46) * np.cos(np.pi * distances))
    weights *= (distances < 1) & (starts <= places) & (places < stops)
    weights /= weights.cumsum(axis=1)[:, -1:]
    return places[:, 0].astype(np.uint64), (weights * 2**BITS + 0.5).astype(np.int32)


def _resize_height(pixels: np.ndarray, firsts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.empty((len(firsts), *pixels.shape[1:]), np.uint8)
    _filter_rows(read_only(pixels).ravel(), firsts, weights, out.reshape(len(out), -1))
    return out


def _resize_width(pixels: np.ndarray, firsts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    height, width, channels = pixels.shape
    out = np.empty(height * len(firsts) * channels + WORD, np.uint8)
    before, after = read_only(aligned_zeros(width * LANES, np.uint8)), np.empty(len(firsts) * LANES, np.uint8)
    _filter_columns(read_only(pixels), firsts, weights, before, after, out)
    return out[:-WORD].reshape(height, -1, channels)


@step
def _mix(source: np.ndarray, start: int, stride: int, weights: np.ndarray) -> Any:
    """The weighted sum of vectors that lie `stride` apart. No weight is negative, so it fits a byte."""
    mixed = zeros(int32, LANES) + (1 << BITS - 1)
    for tap in range(uint64(weights.size)):
        mixed += convert(load(source, start + tap * uint64(stride), LANES), int32) * weights[tap]
    return convert(mixed >> BITS, uint8)


@kernel
def _filter_rows(pixels: np.ndarray, firsts: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    height, length = out.shape
    for y in range(height):
        for x in range(0, length, LANES):
            x = min(x, length - LANES)
            store(
                out, y * length + x, _mix(pixels, firsts[y] * uint64(length) + uint64(x), length, weights[y])
            )


@kernel
def _filter_columns(
    pixels: np.ndarray, firsts: np.ndarray, weights: np.ndarray,
    before: np.ndarray, after: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Turn a strip of rows on its side, filter it, and turn it back. A pixel moves as a whole word."""
    height, width, channels = pixels.shape
    for top in range(0, height, STRIP):
        rows = min(STRIP, height - top)
        for row in range(rows):
            start = (top + row) * width * channels
            for x in range(width - WORD):
                store(before, x * LANES + row * WORD, load(pixels, start + x * channels, WORD))
            for x in range(width - WORD, width):  # a word from here might pass the end of the array
                for k in range(channels):
                    store(before, x * LANES + row * WORD + k, load(pixels, start + x * channels + k, 1))
        for x in range(firsts.size):
            store(after, x * LANES, _mix(before, firsts[x] * uint64(LANES), LANES, weights[x]))
        for row in range(rows):
            start = (top + row) * firsts.size * channels
            for x in range(firsts.size):  # the next pixel overwrites any excess
                store(out, start + x * channels, load(after, x * LANES + row * WORD, WORD))
