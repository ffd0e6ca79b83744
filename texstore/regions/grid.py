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


def pool_patches(values: np.ndarray, numbers: np.ndarray, patch: int) -> np.ndarray:
    """Give each region the mean of the patches' rows, weighted by their overlap with it.

    Pixels left over count for the nearest patch. An image that is smaller than a patch gives zeros.
    """
    count, (rows, columns) = int(numbers.max()), np.array(numbers.shape) // patch
    if not len(values):
        return np.zeros((count, values.shape[1]), np.float32)
    for step in (max(patch // 8, 1), 1):  # a sample of the pixels will do, unless it misses a region
        ys, xs = (np.arange(step // 2, side, step) for side in numbers.shape)
        cells = np.minimum(ys // patch, rows - 1)[:, None] * columns + np.minimum(xs // patch, columns - 1)
        pairs = numbers[step // 2 :: step, step // 2 :: step].astype(np.int64) * len(values) + cells
        pairs, weights = np.unique(pairs[pairs >= len(values)], return_counts=True)
        firsts = np.flatnonzero(np.diff(pairs // len(values), prepend=0))
        if len(firsts) == count:
            break
    sums = np.add.reduceat(values[pairs % len(values)] * weights[:, None], firsts)
    return (sums / np.add.reduceat(weights, firsts)[:, None]).astype(np.float32)
