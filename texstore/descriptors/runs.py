"""Regions as runs of pixels, so that a region costs its area whatever its shape."""

from typing import NamedTuple

import numpy as np

from texstore.descriptors.compiled import kernel
from texstore.descriptors.picture import RegionMap, find_runs
from texstore.errors import UsageError


class PixelRuns(NamedTuple):
    """`spans` has a row (y, first x, x past the end) for each run; region i's are `limits[i]` (from, to)."""

    spans: np.ndarray
    limits: np.ndarray

    def select(self, which: np.ndarray) -> PixelRuns:
        return PixelRuns(self.spans, np.ascontiguousarray(self.limits[which]))


def list_runs(regions: RegionMap, shape: tuple[int, ...]) -> PixelRuns:
    """The runs of each region, in reading order. The map must have the planes' `shape`."""
    numbers = np.asarray(regions.numbers)
    if numbers.shape != shape or numbers.dtype.kind not in "bui":
        raise UsageError(
            f"The region map is {numbers.dtype} of shape {numbers.shape}, but the plane has shape {shape}. "
            "Give one whole region number for each pixel."
        )
    if numbers.size == 0:
        starts = lengths = owners = np.zeros(0, np.int64)
    else:
        starts, lengths, owners = find_runs(numbers)
    order = np.argsort(owners, kind="stable")
    rows, columns = np.divmod(starts, shape[1])
    spans = np.stack([rows, columns, columns + lengths], axis=1)[order]
    edges = np.searchsorted(owners[order], np.arange(regions.count + 1), side="right")
    if (
        regions.count < 0
        or edges[-1] != len(owners)
        or (np.diff(edges) == 0).any()
        or owners.min(initial=0) < 0
    ):
        raise UsageError(
            f"The region map should number its regions 1…{regions.count}, each at least once, "
            f"but it holds {np.unique(owners)}. Renumber them."
        )
    return PixelRuns(spans, np.stack([edges[:-1], edges[1:]], axis=1))


def run_moments(bands: np.ndarray, runs: PixelRuns, *, halvings: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each band's mean and variance over each region's pixels: two float64 arrays, (regions, bands).

    Where the bands have been halved, each pixel takes the value of the block in which it lies.
    """
    moments = np.empty((2, len(runs.limits), len(bands)))
    _add_up(np.ascontiguousarray(bands, np.float32), runs.spans, runs.limits, halvings, moments)
    return moments[0], moments[1]


@kernel
def _add_up(bands: np.ndarray, spans: np.ndarray, limits: np.ndarray, shift: int, out: np.ndarray) -> None:
    for band in range(bands.shape[0]):
        for region in range(limits.shape[0]):
            first = limits[region, 0]
            # Measuring from one of the region's own values makes a flat region's variance exactly 0.
            pivot = np.float64(bands[band, spans[first, 0] >> shift, spans[first, 1] >> shift])
            area, total, squares = 0, 0.0, 0.0
            for run in range(first, limits[region, 1]):
                y, start, stop = spans[run, 0] >> shift, spans[run, 1], spans[run, 2]
                left, right = start >> shift, (stop - 1) >> shift
                run_total, run_squares = 0.0, 0.0
                for x in range(np.uint64(left), np.uint64(right + 1)):
                    value = bands[band, y, x] - pivot
                    run_total += value
                    run_squares += value * value
                # The run may cover only part of its first and last block.
                head, before = bands[band, y, left] - pivot, start - (left << shift)
                tail, after = bands[band, y, right] - pivot, ((right + 1) << shift) - stop
                total += run_total * (1 << shift) - head * before - tail * after
                squares += run_squares * (1 << shift) - head * head * before - tail * tail * after
                area += stop - start
            mean = total / area
            out[0, region, band] = pivot + mean
            out[1, region, band] = max(squares / area - mean * mean, 0.0)
