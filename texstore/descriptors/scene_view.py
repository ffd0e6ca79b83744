"""The planes that scene features are gathered from. They depend on the picture alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from texstore.descriptors.bands import wavelet_bands
from texstore.descriptors.colour import planes
from texstore.descriptors.picture import SCENE_SIDE, Picture, blur, halve, resize_picture

BINS = 12
COVARYING = 9  # the first values of a cell, whose products in pairs are its last
PAIRS = np.tril_indices(COVARYING)

_RING = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
_CHANGES = (np.roll(_BITS, 1, axis=1) != _BITS).sum(axis=1)
# Ojala's rotation-invariant classes, with the ragged patterns told apart by their number of changes.
_PATTERNS = np.where(_CHANGES <= 2, _BITS.sum(axis=1), 7 + _CHANGES // 2).astype(np.uint8)


class SceneView(NamedTuple):
    """Planes of blocks (2×2 scene pixels) have their channel first; the others have it last."""

    shape: tuple[int, int]  # in scene pixels
    colour: np.ndarray  # blocks: luma, blue and red chroma, log red/green, log blue/green, luma³
    magnitudes: np.ndarray  # blocks: of the 12 luma bands, then of spots at three scales
    details: np.ndarray  # blocks: the 12 log magnitudes, LH and spots signed and squared, log chroma steps
    codes: np.ndarray  # blocks: the bin in each of 12 histograms: 3 of tone, 5 of direction, 4 of pattern
    weights: np.ndarray  # blocks: what is added to those bins
    cells: np.ndarray  # 4×4 pixels: the covarying values, straightness, 1, the products
    summary: np.ndarray  # 4×4 pixels: the few values that describe a region's surroundings, then 1


def view_scene(picture: Picture) -> SceneView:
    pixels = picture.derive(resize_picture, SCENE_SIDE)
    height, width, _ = pixels.shape
    scene = Picture(np.pad(pixels, [(0, -height % 4), (0, -width % 4), (0, 0)], mode="edge"))
    ycbcr = planes(scene, "ycbcr")
    fine = ycbcr[0].astype(np.float32)
    luma, blue, red = halve(ycbcr.astype(np.float32)) - np.array([0, 128, 128], np.float32)[:, None, None]
    r, g, b = np.log(halve(planes(scene, "rgb").astype(np.float32)) + 10)
    colour = np.stack([luma, blue, red, r - g, b - g, luma * luma * luma])
    saturation = np.sqrt(blue * blue + red * red)

    # Coefficients lie between pixels, so those of even rows and columns are centred on the blocks.
    bands = np.ascontiguousarray(wavelet_bands(ycbcr[0])[:, ::2, ::2])
    smooth = blur(luma)
    spots = np.stack([(fine - blur(fine))[::2, ::2], luma - smooth, smooth - blur(blur(smooth))])
    magnitudes = np.abs(np.concatenate([bands, spots]))
    chroma = np.stack([blue, red])
    chroma_steps = [_steps(chroma, 1), _steps(blur(chroma), 2)]
    details = np.concatenate(
        [
            np.log(magnitudes[:12] + 0.5),
            bands[::3] * magnitudes[:12:3],
            spots * magnitudes[12:],
            np.sign(bands[::3]),
            np.log(np.abs(np.concatenate(chroma_steps)) + 0.3),
        ]
    )

    down, across = bands[0:9:3], bands[1:9:3]
    strength = np.sqrt(down * down + across * across)
    straightness, lines = _measure_straightness(down[:2], across[:2], strength[:2])
    histograms = [
        (luma / 32.01, 1),
        (_log_bin(saturation), 1),
        (_angle_bin(blue, red, 1), saturation / (saturation + 8)),
        *zip(_angle_bin(down, across, 2), np.sqrt(strength), strict=True),
        *lines,
        (_find_patterns(fine, 1, 2), 1),
        (_find_patterns(luma, 1, 1), 1),
        (_find_patterns(smooth, 2, 1), 1),
        (_log_bin(magnitudes[0] + magnitudes[1]), 1),
    ]
    codes = np.empty((*luma.shape, len(histograms)), np.uint8)
    weights = np.ones(codes.shape, np.float32)
    for k, (code, weight) in enumerate(histograms):
        codes[..., k] = code
        if isinstance(weight, np.ndarray):
            weights[..., k] = weight

    cells, summary = _describe_cells(halve(colour), halve(saturation), halve(magnitudes[:8]), straightness)
    return SceneView((height, width), colour, magnitudes, details, codes, weights, cells, summary)


def _describe_cells(
    colour: np.ndarray, saturation: np.ndarray, magnitudes: np.ndarray, straightness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    e = np.log(magnitudes + 0.3)
    first, second, third = e[0] + e[1], e[3] + e[4], e[6] + e[7]
    one = np.ones_like(first)
    height = np.linspace(-2, 2, len(one), dtype=np.float32)[:, None] * one
    tone = [colour[0] / 50 - 2.5, 5 * colour[3], 5 * colour[4]]
    texture = [first, e[0] - e[1], second - first, e[3] - e[4]]
    values = np.stack([*tone, *texture, third - second, height])
    cells = np.concatenate([values, straightness, one[None], values[PAIRS[0]] * values[PAIRS[1]]])
    summary = np.stack([*tone, *texture, *straightness[[2, 10, 14]], np.log(saturation + 2), one], axis=-1)
    return np.ascontiguousarray(cells.transpose(1, 2, 0)), summary


def _measure_straightness(
    down: np.ndarray, across: np.ndarray, strength: np.ndarray
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """From two levels' structure tensors, over one cell and over nine: 16 planes, and two histograms.

    Walls and horizons have edges of one direction over some distance; leaves and rocks do not.
    """
    damping = 1 / (strength + 2)
    tensor = halve(
        np.stack([across * across - down * down, 2 * across * down, strength * strength]) * damping
    )
    tensor = np.concatenate([tensor, blur(tensor)], axis=1)
    upright, slant = tensor[:2] / (tensor[2] + 0.1)
    square = upright * upright + slant * slant
    coherence = np.sqrt(square)
    lines = np.stack([_angle_bin(slant[2:], upright[2:], 1), (square * coherence)[2:]], axis=1)
    blocks = lines.repeat(2, axis=-1).repeat(2, axis=-2)
    values = np.concatenate([coherence, square * square, upright, upright * upright])
    return values, [(code, weight) for code, weight in blocks]


def _find_patterns(plane: np.ndarray, reach: int, stride: int) -> np.ndarray:
    """The class of the local binary pattern at every `stride`-th pixel."""
    height, width = plane.shape
    padded, floor = np.pad(plane, reach, mode="edge"), plane[::stride, ::stride] + 1
    code = np.zeros(floor.shape, np.uint8)
    for dy, dx in _RING:
        code += code
        code += padded[reach + dy * reach :, reach + dx * reach :][:height:stride, :width:stride] > floor
    return _PATTERNS.take(code)


def _steps(stack: np.ndarray, reach: int) -> np.ndarray:
    """Central differences down and across, which are 0 at the edges."""
    steps = np.zeros((2, *stack.shape), np.float32)
    steps[0, :, reach:-reach] = stack[:, 2 * reach :] - stack[:, : -2 * reach]
    steps[1, :, :, reach:-reach] = stack[:, :, 2 * reach :] - stack[:, :, : -2 * reach]
    return np.concatenate(steps)


def _angle_bin(y: np.ndarray, x: np.ndarray, turns: int) -> np.ndarray:
    """The nearest of 12 directions in a full circle or, with 2 `turns`, in half of one."""
    place = (np.arctan2(y, x) * np.float32(turns * BINS / 2 / np.pi) + np.float32(BINS + 0.5)).astype(
        np.uint8
    )
    return place - place // BINS * BINS


def _log_bin(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.log(values + 1) * 1.9, 7)
