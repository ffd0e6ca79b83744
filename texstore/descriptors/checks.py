"""Checks of what callers pass to descriptors. The kernels check nothing, not even bounds."""

from __future__ import annotations

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from texstore.errors import UsageError

# Resampling and colour conversion overshoot 0…255 a little. Values far outside are on another scale.
LOWEST, HIGHEST = -255, 510
MOST_PIXELS = 2**28  # keeps every count of neighbours within 32 bits


def check_plane(plane: ArrayLike) -> np.ndarray:
    """A contiguous, read-only plane: uint8 if that holds its values exactly, else float64."""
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
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(low + high):
        raise UsageError("The plane holds NaN or infinite values. Replace them with values from 0 to 255.")
    if low < LOWEST or high > HIGHEST:
        raise UsageError(f"The plane's values run from {low:g} to {high:g}. Scale them to 0…255.")
    if low >= 0 and high <= 255 and low.is_integer() and high.is_integer():
        whole = values.astype(np.uint8, order="C")
        if np.array_equal(whole, values):
            return whole
    return np.ascontiguousarray(values, np.float64)


def check_whole(name: str, value: object, low: int, high: int) -> int:
    """An option that must be a whole number in a range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{name} is {value!r}. Give a whole number from {low} to {high}.")
    return int(value)


def check_wavelet(wavelet: str) -> None:
    import pywt

    if wavelet not in pywt.wavelist(kind="discrete"):
        raise UsageError(
            f"There is no wavelet {wavelet!r}. Give a name from pywt.wavelist(kind='discrete'), "
            "such as 'haar', 'db2' or 'bior2.2'."
        )
