"""Compiled sums over regions at the scene size. `spans` and `limits` are those of `runs.Runs`."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.compiled import kernel


@kernel
def count_codes(
    codes: np.ndarray, weights: np.ndarray, spans: np.ndarray, limits: np.ndarray, out: np.ndarray
) -> None:
    """Add weights to the bins that codes name. Both are (2×2-pixel rows, columns, histograms)."""
    for region in range(len(limits)):
        for run in range(limits[region, 0], limits[region, 1]):
            y = spans[run, 0] >> 1
            for x in range(spans[run, 1], spans[run, 2], 2):
                for k in range(codes.shape[2]):
                    out[region, k, codes[y, x >> 1, k]] += weights[y, x >> 1, k]


@kernel
def sum_cells(
    cells: np.ndarray,
    numbers: np.ndarray,
    spans: np.ndarray,
    limits: np.ndarray,
    shifts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the 4×4-pixel cells that a shifted region lies on, leaving out its pixels in `numbers`.

    `shifts` has rows of (dy, dx, slot), and `out` is (regions, slots, a cell's values).
    """
    height, width = numbers.shape
    for region in range(len(limits)):
        for run in range(limits[region, 0], limits[region, 1]):
            for s in range(len(shifts)):
                y, dx, slot = spans[run, 0] + shifts[s, 0], shifts[s, 1], shifts[s, 2]
                left, right = max(spans[run, 1] + dx, 0), min(spans[run, 2] + dx, width)
                if 0 <= y < height and left < right:
                    # Every fourth pixel, centred in the run so that a mirrored run gives the same.
                    for x in range(left + (right - left - 1) % 4 // 2, right, 4):
                        if numbers[y, x] != region + 1:
                            for k in range(cells.shape[2]):
                                out[region, slot, k] += cells[y >> 2, x >> 2, k]
