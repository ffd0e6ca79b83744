"""What descriptors are computed from: an image's pixels, a map of its regions, and the grid of patches."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Concatenate

import numpy as np
from numpy.typing import ArrayLike

from texstore.errors import UsageError

SCENE_SIDE = 256

# Resampling and colour conversion overshoot 0…255 a little. Values far outside are on another scale.
LOWEST, HIGHEST = -255, 510
MOST_PIXELS = 2**28  # keeps every count of neighbours within 32 bits


@dataclass(eq=False)
class Picture:
    """An upright sRGB image at its working size: `pixels` is uint8, (height, width, 3)."""

    pixels: np.ndarray
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def derive[**P, T](
        self, function: Callable[Concatenate[Picture, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call ``function(picture, ...)`` once, so that feature sets share planes and transforms."""
        key = (function, args, tuple(kwargs.items()))
        if key not in self._derived:
            self._derived[key] = function(self, *args, **kwargs)
        return self._derived[key]


@dataclass(frozen=True, eq=False)
class RegionMap:
    """Region numbers by pixel: uint16, the picture's size, 0 for none. Each of 1…`count` occurs."""

    numbers: np.ndarray
    count: int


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


def check_plane(plane: ArrayLike) -> np.ndarray:
    """A contiguous, read-only plane: uint8 if that holds its values exactly, else float32 or float64."""
    try:
        values = np.asarray(plane)
    except ValueError as error:
        raise UsageError(f"A plane must be a 2-D array with rows of one length: {error}") from None
    if values.ndim != 2:
        raise UsageError(
            f"A plane must be a 2-D array, but this one has shape {values.shape}. Pass one channel at a time."
        )
    if values.dtype.kind not in "buif":
        raise UsageError(f"A plane must hold real numbers from 0 to 255, not {values.dtype}. Convert it.")
    if values.size > MOST_PIXELS:
        raise UsageError(f"The plane has {values.size:,} pixels, past the limit of {MOST_PIXELS:,}. Tile it.")
    return read_only(_narrow(values))


def read_only(values: np.ndarray) -> np.ndarray:
    """A contiguous view that cannot be written. Numba would compile again for the other kind."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _narrow(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8 or values.size == 0:
        return values.astype(np.uint8, copy=False)
    if values.dtype in (np.float32, np.float64):
        # One pass settles the usual case: by their bits, negative numbers and NaN are the greatest floats.
        top = float(values.view(f"u{values.itemsize}").max().view(values.dtype))
        if 0 < top <= HIGHEST and not top.is_integer():
            return values
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(low + high):
        raise UsageError("The plane holds NaN or infinite values. Replace them with values from 0 to 255.")
    if low < LOWEST or high > HIGHEST:
        raise UsageError(f"The plane's values run from {low:g} to {high:g}. Scale them to 0…255.")
    if low >= 0 and high <= 255 and low.is_integer() and high.is_integer():
        whole = values.astype(np.uint8, order="C")
        if np.array_equal(whole, values):
            return whole
    return values if values.dtype == np.float32 else np.asarray(values, np.float64)


def check_whole(name: str, value: object, low: int, high: float = np.inf) -> int:
    """An option that must be a whole number in a range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == np.inf else f"from {low} to {high}"
        raise UsageError(f"{name} is {value!r}. Give a whole number {limits}.")
    return int(value)


def check_wavelet(wavelet: str) -> None:
    import pywt

    if wavelet not in pywt.wavelist(kind="discrete"):
        raise UsageError(
            f"There is no wavelet {wavelet!r}. Give a name from pywt.wavelist(kind='discrete'), "
            "such as 'haar', 'db2' or 'bior2.2'."
        )


def patch_regions(numbers: np.ndarray, patch: int, shape: tuple[int, int] | None = None) -> np.ndarray:
    """The number of the region that wholly holds each patch, or 0: uint16, (rows, columns).

    `shape` is that of the pixels that the patches divide, if the map is a reduction of them.
    """
    rows, columns = (side // patch for side in shape or numbers.shape)
    if shape in (None, numbers.shape) or not rows * columns:
        strips = numbers[: rows * patch, : columns * patch].reshape(rows, patch, columns * patch)
        # Reducing down the columns first runs along whole rows, which is several times faster.
        low = strips.min(axis=1).reshape(rows, columns, patch).min(axis=2)
        high = strips.max(axis=1).reshape(rows, columns, patch).max(axis=2)
    else:
        low = high = numbers
        for reduced, full in zip(numbers.shape, shape or (), strict=True):
            edges = np.arange(full // patch + 1) * patch * reduced
            first, last = edges[:-1] // full, (edges[1:] - 1) // full
            low, high = (
                extreme(extreme.reduceat(values[: last[-1] + 1], first), values[last]).T
                for extreme, values in ((np.minimum, low), (np.maximum, high))
            )
    return np.where(low == high, low, 0).astype(np.uint16)


def pool_patches(
    values: np.ndarray, numbers: np.ndarray, patch: int, shape: tuple[int, int] | None = None
) -> np.ndarray:
    """Give each region the mean of the patches' rows, weighted by their overlap with it.

    Pixels left over count for the nearest patch. Rows of NaN count for nothing, and a region that overlaps no
    others gets zeros. `shape` is as for `patch_regions`.
    """
    full = np.array(shape or numbers.shape)
    count, (rows, columns) = int(numbers.max()), full // patch
    pooled = np.zeros((count, values.shape[1]), np.float32)
    if not len(values):
        return pooled
    # A sample of the pixels will do, unless it misses a region.
    for step in (max(patch * len(numbers) // full[0] // 8, 1), 1):
        ys, xs = (
            sample_positions(side, reduced)[step // 2 :: step]
            for side, reduced in zip(full, numbers.shape, strict=True)
        )
        cells = np.minimum(ys // patch, rows - 1)[:, None] * columns + np.minimum(xs // patch, columns - 1)
        pairs = numbers[step // 2 :: step, step // 2 :: step].astype(np.int64) * len(values) + cells
        pairs, weights = np.unique(pairs[pairs >= len(values)], return_counts=True)
        if np.count_nonzero(np.diff(pairs // len(values), prepend=0)) == count:
            break
    owners, cells = np.divmod(pairs, len(values))
    totals, valid = np.zeros((count + 1, values.shape[1])), ~np.isnan(values[cells, 0])
    owners, cells, weights = owners[valid], cells[valid], weights[valid]
    for start in range(0, len(cells), 2**16):
        some = np.s_[start : start + 2**16]
        held, firsts = np.unique(owners[some], return_index=True)
        totals[held] += np.add.reduceat(values[cells[some]] * weights[some, None], firsts)
    pooled[:] = totals[1:] / np.bincount(owners, weights, count + 1)[1:, None].clip(min=1)
    return pooled


def find_runs(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the start, length and value of each run of equal pixels. No run spans two rows."""
    flat, begins = numbers.ravel(), np.ones(numbers.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
    begins[:: numbers.shape[1]] = True
    edges = np.flatnonzero(begins)
    return edges[:-1], edges[1:] - edges[:-1], flat[edges[:-1]]


def resize_map(numbers: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Give each pixel of another size the number under its centre."""
    if numbers.shape == tuple(shape):
        return numbers
    rows, columns = map(sample_positions, numbers.shape, shape, strict=True)
    return numbers.take(columns, axis=1).take(rows, axis=0)


def sample_positions(full: int, reduced: int) -> np.ndarray:
    """The pixel of a side of `full` under the centre of each of `reduced`."""
    return (2 * np.arange(reduced) + 1) * full // (2 * reduced)
