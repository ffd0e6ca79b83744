"""WSD, the wavelet standard deviation descriptor of Greve et al."""

from __future__ import annotations

import numpy as np
from numba import float64, uint64
from numpy.typing import ArrayLike

from texstore.descriptors.compiled import kernel, step
from texstore.descriptors.lanes import LANES, aligned_zeros, convert, load, store, zeros
from texstore.descriptors.picture import RegionMap, check_plane, check_wavelet, check_whole, read_only
from texstore.descriptors.runs import PixelRuns, list_runs, run_moments
from texstore.errors import UsageError

MOST_LEVELS = 12


def wsd(plane: ArrayLike, patch: int = 32, levels: int = 3, *, wavelet: str = "haar") -> np.ndarray:
    """Compute the wavelet standard deviation descriptor of each patch of a plane.

    Each patch goes through K = `levels` levels of the decimated wavelet transform. With σ the population
    standard deviation, its values are σ(LH), σ(HL) and σ(HH) of each level k, divided by 2^(k−1); then
    σ(A) / 2^(K−1) and the mean of the last approximation A.

    Parameters
    ----------
    plane : array_like of shape (height, width)
        One channel, on the scale 0 to 255.
    patch : int, default 32
        The side of a patch, a power of two. Pixels past the last whole patch belong to none.
    levels : int, default 3
        From 1 to log₂ `patch`.
    wavelet : str, default "haar"
        Any discrete wavelet of PyWavelets. One longer than Haar wraps around the patch.

    Returns
    -------
    numpy.ndarray of float32, shape (rows, columns, 3 × levels + 2)

    References
    ----------
    Greve, Grzegorzek, Saathoff and Paulus, "Classification of image regions using the wavelet standard
    deviation descriptor".

    Examples
    --------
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
        half = (out.shape[1] * patch // 2 + LANES - 1) & -LANES  # rounded up to whole vectors
        bands = aligned_zeros(4 * patch * half, np.float32).reshape(2, 4, patch // 2, half)
        sums = aligned_zeros(2 * half, np.float64).reshape(2, half)
        _describe_patches(plane, patch, levels, bands, sums, out)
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
    return wsd_runs(plane, list_runs(regions, plane.shape), check_whole("levels", levels, 1, 8), wavelet)


def wsd_runs(plane: np.ndarray, runs: PixelRuns, levels: int = 3, wavelet: str = "haar") -> np.ndarray:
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
        _halve_haar(read_only(planes), bands)
        return bands
    import pywt

    smooth, details = pywt.dwt2(planes.astype(np.float64), wavelet, mode="periodization")
    return np.stack([*details, smooth])


@kernel
def _halve_haar(plane: np.ndarray, bands: np.ndarray) -> None:
    _split(plane, np.int64(0), bands.shape[1], bands.shape[2], bands)


@step
def _split(plane: np.ndarray, top: int, height: int, width: int, bands: np.ndarray) -> None:
    """Fill a corner of `bands` from the plane's rows below `top`. Float32 is exact for 8-bit pixels."""
    half = np.float32(0.5)
    for y in range(height):
        upper, lower = plane[top + 2 * y], plane[top + 2 * y + 1]
        for x in range(width):
            a, b = np.float32(upper[2 * x]), np.float32(upper[2 * x + 1])
            c, d = np.float32(lower[2 * x]), np.float32(lower[2 * x + 1])
            bands[0, y, x] = ((a + b) - (c + d)) * half
            bands[1, y, x] = ((a - b) + (c - d)) * half
            bands[2, y, x] = ((a - b) - (c - d)) * half
            bands[3, y, x] = ((a + b) + (c + d)) * half


@kernel
def _describe_patches(
    plane: np.ndarray, patch: int, levels: int, bands: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """Work on a whole row of patches at a time: it stays in the cache, and its long rows vectorise."""
    columns = out.shape[1]
    for row in range(out.shape[0]):
        for level in range(levels):
            side, here = patch >> (level + 1), level % 2
            if level == 0:
                _split(plane, row * patch, side, side * columns, bands[here])
            else:
                _split(bands[1 - here, 3], np.int64(0), side, side * columns, bands[here])
            for band in range(4 if level == levels - 1 else 3):
                _add_squares(bands[here, band], side, columns, sums[0], sums[1])
                share, weight = 1 / side**2, 1 / (1 << level)
                for column in range(columns):
                    mean = sums[0, column] * share
                    variance = max(sums[1, column] * share - mean * mean, 0.0)
                    out[row, column, 3 * level + band] = np.sqrt(variance) * weight
                    out[row, column, -1] = mean  # the last band's is kept


@step
def _add_squares(band: np.ndarray, side: int, columns: int, totals: np.ndarray, squares: np.ndarray) -> None:
    """Put the sum, and the sum of squares, of each square of the band at the start of the two arrays."""
    for x in range(0, side * columns, LANES):
        plain = squared = zeros(float64, LANES)
        for y in range(side):
            values = convert(load(band[y], x, LANES), float64)
            plain, squared = plain + values, squared + values * values
        store(totals, x, plain)
        store(squares, x, squared)
    for column in range(columns):
        total = square = 0.0
        for x in range(uint64(column * side), uint64((column + 1) * side)):
            total += totals[x]
            square += squares[x]
        totals[column], squares[column] = total, square
