"""The patch grid: squares side by side from the top left corner. Pixels left over belong to no patch."""

import numpy as np


def patch_regions(numbers: np.ndarray, patch: int) -> np.ndarray:
    """The number of the region that wholly holds each patch, or 0: uint16, (rows, columns)."""
    rows, columns = numbers.shape[0] // patch, numbers.shape[1] // patch
    strips = numbers[: rows * patch, : columns * patch].reshape(rows, patch, columns * patch)
    # Reducing down the columns first runs along whole rows, which is several times faster.
    low = strips.min(axis=1).reshape(rows, columns, patch).min(axis=2)
    high = strips.max(axis=1).reshape(rows, columns, patch).max(axis=2)
    return np.where(low == high, low, 0).astype(np.uint16)
