"""WSD, the wavelet standard deviation descriptor of Greve et al."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from texstore.descriptors.checks import check_plane, check_wavelet, check_whole
from texstore.descriptors.compiled import kernel
from texstore.descriptors.picture import RegionMap
from texstore.descriptors.runs import Runs, find_runs, run_moments
from texstore.errors import UsageError

MOST_LEVELS = 12


def wsd(plane: ArrayLike, patch: int = 32, levels: int = 3, *, wavelet: str = "haar") -> np.ndarray:
    """The WSD of each patch of a plane: float32, (rows, columns, 3 × levels + 2).

    Each patch, a square whose side is a power of two with pixels from 0 to 255, goes through K = `levels`
    levels of the decimated wavelet transform. With σ the population standard deviation, its values are
    σ(LH), σ(HL) and σ(HH) of each level k, divided by 2^(k−1); then σ(A) / 2^(K−1) and the mean of the
    last approximation A. Pixels past the last whole patch belong to none. `wavelet` is any discrete
    wavelet of PyWavelets; one longer than Haar wraps around the patch.

    Source: Greve et al.; docs/descriptors.md has the full reference.

    Here one of four 2×2 blocks has LH = (8 + 8 − 0 − 0) / 2 = 8 and A = 8, and the others have 0:

    >>> plane = np.zeros((4, 4))
    >>> plane[0, :2] = 8
    >>> wsd(plane, patch=4, levels=1)[0, 0].round(2)
    array([3.46, 0.  , 0.  , 3.46, 2.  ], dtype=float32)
    """
    plane, patch = check_plane(plane), check_whole("patch", patch, 2, 2**MOST_LEVELS)
    if patch & (patch - 1):
        raise UsageError(f"patch is {patch}. WSD halves each patch, so give a power of two, such as 8 or 32.")
    levels = check_whole(f"levels, for a patch of {patch},", levels, 1, patch.bit_length() - 1)
    out = np.empty((plane.shape[0] // patch, plane.shape[1] // patch, 3 * levels + 2), np.float32)
    if wavelet != "haar":
        check_wavelet(wavelet)
    if out.size and wavelet == "haar":
        _describe_patches(plane, patch, levels, out)
    elif out.size:
        rows, columns = out.shape[:2]
        smooth = plane[: rows * patch, : columns * patch].reshape(rows, patch, columns, patch).swapaxes(1, 2)
        for level in range(levels):
            bands = _halve(smooth, wavelet)
            smooth = bands[3]
            out[..., 3 * level : 3 * level + 4] = np.moveaxis(bands.std(axis=(3, 4)), 0, -1) / 2**level
        out[..., -1] = smooth.mean(axis=(2, 3))
    return out


def wsd_regions(
    plane: ArrayLike, regions: RegionMap, levels: int = 3, *, wavelet: str = "haar"
) -> np.ndarray:
    """`wsd` over regions of any shape: float32, (count, 3 × levels + 2).

    The whole plane is transformed, with mirrored edges, and each coefficient weighs as many of the region's
    pixels as its block holds. With Haar, a region that is a patch therefore gets that patch's values.
    """
    plane = check_plane(plane)
    if wavelet != "haar":
        check_wavelet(wavelet)
    return wsd_runs(plane, find_runs(regions, plane.shape), check_whole("levels", levels, 1, 8), wavelet)


def wsd_runs(plane: np.ndarray, runs: Runs, levels: int = 3, wavelet: str = "haar") -> np.ndarray:
    """`wsd_regions` of a checked plane, for regions given as its runs."""
    out = np.empty((len(runs.limits), 3 * levels + 2), np.float32)
    if not out.size:
        return out
    padding = [(0, -side % 2**levels) for side in plane.shape]
    smooth = np.pad(plane, padding, mode="symmetric") if np.any(padding) else plane
    for level in range(levels):
        bands = _halve(smooth, wavelet)
        smooth = bands[3]
        mean, variance = run_moments(bands[: 4 if level == levels - 1 else 3], runs, halvings=level + 1)
        out[:, 3 * level : 3 * level + variance.shape[1]] = np.sqrt(variance) / 2**level
    out[:, -1] = mean[:, 3]
    return out


def _halve(planes: np.ndarray, wavelet: str) -> np.ndarray:
    """One level of the decimated transform, stacked as LH, HL, HH, A. Haar takes a single plane."""
    if wavelet == "haar":
        bands = np.empty((4, planes.shape[0] // 2, planes.shape[1] // 2), np.float32)
        _halve_haar(planes, bands)
        return bands
    import pywt

    smooth, details = pywt.dwt2(planes.astype(np.float64), wavelet, mode="periodization")
    return np.stack([*details, smooth])


@kernel
def _halve_haar(plane: np.ndarray, bands: np.ndarray) -> None:
    half = np.float32(0.5)
    for y in range(bands.shape[1]):
        for x in range(bands.shape[2]):
            a, b = np.float32(plane[2 * y, 2 * x]), np.float32(plane[2 * y, 2 * x + 1])
            c, d = np.float32(plane[2 * y + 1, 2 * x]), np.float32(plane[2 * y + 1, 2 * x + 1])
            bands[0, y, x] = ((a + b) - (c + d)) * half
            bands[1, y, x] = ((a - b) + (c - d)) * half
            bands[2, y, x] = ((a - b) - (c - d)) * half
            bands[3, y, x] = ((a + b) + (c + d)) * half


def _describe_patches(plane, patch, levels, out):
    rows, columns = out.shape[:2]
    smooth = np.ascontiguousarray(plane[: rows * patch, : columns * patch])
    for level in range(levels):
        bands = _halve(smooth, "haar")
        smooth = bands[3]
        side = patch >> level + 1
        tiles = bands.reshape(4, rows, side, columns, side).astype(np.float64)
        out[..., 3 * level : 3 * level + 4] = np.moveaxis(tiles.std(axis=(2, 4)), 0, -1) / 2**level
    out[..., -1] = tiles[3].mean(axis=(1, 3))
