"""WSD, the wavelet standard deviation descriptor of Greve et al."""

# Numba types the kernels' numbers and calls by its own rules, which mypy does not know.
# mypy: disable-error-code="arg-type, assignment, call-arg, operator, return-value"

from typing import Any

import numpy as np
from numba import float32, float64
from numpy.typing import ArrayLike

from texstore.descriptors.compiled import kernel, step
from texstore.descriptors.lanes import FEW, convert, load, store, total, unzip, zeros
from texstore.descriptors.picture import RegionMap, check_plane, check_wavelet, check_whole, read_only
from texstore.descriptors.runs import PixelRuns, list_runs, run_moments
from texstore.errors import UsageError

MOST_LEVELS = 12
TALLEST = 16  # rows that are summed in float32, which stays exact for the first level of 8-bit pixels
PAIRS = 2 * FEW  # pixels of a row that give one vector of coefficients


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
        half = (out.shape[1] * patch // 2 + FEW - 1) & -FEW  # rounded up to whole vectors
        if 2 * half > plane.shape[1]:
            plane = read_only(np.pad(plane, [(0, 0), (0, PAIRS)]))
        smooth = np.zeros((2, patch // 2, half + FEW), np.float32)
        _describe_patches(plane, patch, levels, smooth, np.empty((4, 2, half)), out)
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


@step
def _split(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any, Any]:
    """Twice LH, HL, HH and A, of numbers or of lanes."""
    return (a + b) - (c + d), (a - b) + (c - d), (a - b) - (c - d), (a + b) + (c + d)


@kernel
def _halve_haar(plane: np.ndarray, bands: np.ndarray) -> None:
    half = float32(0.5)
    for y in range(bands.shape[1]):
        upper, lower = plane[2 * y], plane[2 * y + 1]
        for x in range(bands.shape[2]):
            a, b = float32(upper[2 * x]), float32(upper[2 * x + 1])
            lh, hl, hh, smooth = _split(a, b, float32(lower[2 * x]), float32(lower[2 * x + 1]))
            bands[0, y, x], bands[1, y, x] = lh * half, hl * half
            bands[2, y, x], bands[3, y, x] = hh * half, smooth * half


@kernel
def _describe_patches(
    plane: np.ndarray, patch: int, levels: int, smooth: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """Work on a whole row of patches at a time: it stays in the cache, and its long rows vectorise."""
    columns = out.shape[1]
    for row in range(out.shape[0]):
        for level in range(levels):
            side, here = patch >> (level + 1), level % 2
            if level == 0:
                _add_details(plane[row * patch :], side, side * columns, smooth[here], sums)
            else:
                _add_details(smooth[1 - here], side, side * columns, smooth[here], sums)
            if level == levels - 1:
                _add_smooth(smooth[here], side, side * columns, sums[3])
            share, scale = 1 / side**2, 1 / (2 << level)  # as `_split` has not halved them
            weight = float32(scale / (1 << level))
            for band in range(4 if level == levels - 1 else 3):
                for column in range(columns):
                    mean = _add_up(sums[band, 0], column * side, side) * share
                    variance = _add_up(sums[band, 1], column * side, side) * share - mean * mean
                    out[row, column, 3 * level + band] = np.sqrt(float32(max(variance, 0.0))) * weight
                    out[row, column, -1] = mean * scale  # the last band's is kept


@step
def _add_up(values: np.ndarray, start: int, count: int) -> float:
    if count < 4:
        return values[start] + (values[start + 1] if count == 2 else 0)
    some = load(values, start, 4)
    for at in range(start + 4, start + count, 4):
        some += load(values, at, 4)
    return total(some)


@step
def _add_details(rows: np.ndarray, height: int, width: int, smooth: np.ndarray, sums: np.ndarray) -> None:
    """Halve some rows into `smooth`. The details go straight into each column's sum and sum of squares.

    They are measured from the column's first, so that float32 loses nothing of a small deviation.
    """
    for top in range(0, height, TALLEST):
        bottom = min(top + TALLEST, height)
        for x in range(0, width, FEW):
            first = _split_lanes(rows, top, x, smooth)
            lh = hl = hh = zeros(float32, FEW), zeros(float32, FEW)
            for y in range(top + 1, bottom):
                more = _split_lanes(rows, y, x, smooth)
                lh = _add(lh, more[0] - first[0])
                hl = _add(hl, more[1] - first[1])
                hh = _add(hh, more[2] - first[2])
            _keep(sums[0], x, top, bottom, first[0], lh)
            _keep(sums[1], x, top, bottom, first[1], hl)
            _keep(sums[2], x, top, bottom, first[2], hh)


@step
def _add_smooth(smooth: np.ndarray, height: int, width: int, sums: np.ndarray) -> None:
    nothing = zeros(float32, FEW)
    for x in range(0, width, FEW):
        for y in range(height):
            _keep(sums, x, y, y + 1, load(smooth, y * smooth.shape[1] + x, FEW), (nothing, nothing))


@step
def _split_lanes(rows: np.ndarray, y: int, x: int, smooth: np.ndarray) -> Any:
    a, b = unzip(load(rows, 2 * y * rows.shape[1] + 2 * x, PAIRS))
    c, d = unzip(load(rows, (2 * y + 1) * rows.shape[1] + 2 * x, PAIRS))
    bands = _split(a, b, c, d)
    store(smooth, y * smooth.shape[1] + x, convert(bands[3], float32))
    return bands


@step
def _add(sums: Any, values: Any) -> Any:
    floats = convert(values, float32)
    return sums[0] + floats, sums[1] + floats * floats


@step
def _keep(out: np.ndarray, x: int, top: int, bottom: int, first: Any, sums: Any) -> None:
    """Add some rows' sums, which were measured from their `first` values, to those of the rows above."""
    pivot, rest, squares = convert(first, float64), convert(sums[0], float64), convert(sums[1], float64)
    whole = rest + pivot * (bottom - top)
    squares += pivot * (rest + whole)
    if top:
        whole, squares = whole + load(out[0], x, FEW), squares + load(out[1], x, FEW)
    store(out[0], x, whole)
    store(out[1], x, squares)
