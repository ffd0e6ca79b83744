"""Eight statistics of the co-occurrence of neighbouring quantiser levels, in patches or regions.

One kernel serves both, since a patch is a region with one run in each row. It lists a region's pairs of
neighbours once, as stretches of pixels, and then for each band:

1. copies the pairs' levels into two dense arrays, so that the arithmetic vectorises whatever the shape;
2. counts them in a triangular table (the matrix is symmetric) that spans only the levels that occur;
3. sums the statistics over that table, with n ln n looked up.

Indices are unsigned in the inner loops, as Numba's check for negative ones stops vectorisation.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from texstore.descriptors.compiled import kernel, step
from texstore.descriptors.runs import Runs

STATISTICS = 8
LOWEST, LEVELS = -31, 63
STRETCH = 32  # pairs: one vector register
BATCH = 8192  # pairs: the arrays stay in the CPU's first cache

_HIGH, _LOW = np.tril_indices(LEVELS + 1)
# For each cell of the table: i + j, (i − j)² and the weight in local homogeneity.
_WEIGHTS = np.stack([_HIGH + _LOW, (_HIGH - _LOW) ** 2, 1 / (1 + (_HIGH - _LOW) ** 2)])
_N_LOG_N = np.arange(BATCH) * np.log(np.arange(BATCH).clip(1))


def describe_patches(levels: np.ndarray, patch: int) -> np.ndarray:
    """Float32 (rows, columns, 8 × bands), from a contiguous stack of `quantised_bands`."""
    rows, columns = levels.shape[1] // patch, levels.shape[2] // patch
    spans = np.empty((rows, columns, patch, 3), np.int64)
    spans[..., 0] = np.arange(rows * patch).reshape(rows, 1, patch)
    spans[..., 1] = np.arange(columns)[:, None] * patch
    spans[..., 2] = spans[..., 1] + patch
    limits = (np.arange(rows * columns)[:, None] + [0, 1]) * patch
    values = describe_runs(levels, Runs(spans.reshape(-1, 3), limits))
    return values.reshape(rows, columns, STATISTICS * len(levels))


def describe_runs(levels: np.ndarray, runs: Runs) -> np.ndarray:
    """Float32 (regions, 8 × bands), from a contiguous stack of `quantised_bands`."""
    bands, height, width = levels.shape
    out = np.empty((len(runs.limits), bands, STATISTICS), np.float32)
    # A run starts one row of pairs and, in each of three directions, at most two overlaps with the next row.
    room = 7 * np.diff(runs.limits).max(initial=0) + 4 * height * width // STRETCH
    _describe(
        levels.ravel(), height * width, width, runs.spans, runs.limits, np.empty((room, 3), np.uint64),
        np.empty(BATCH + STRETCH, np.int8), np.empty(BATCH + STRETCH, np.int8), np.empty(BATCH, np.uint16),
        np.zeros(len(_HIGH), np.uint32), np.zeros(128, np.uint32), _WEIGHTS, _N_LOG_N, out,
    )  # fmt: skip
    return out.reshape(len(out), STATISTICS * bands)


@intrinsic
def _copy_stretch(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """`target[to : to + STRETCH] = source[start : start + STRETCH]` for bytes, as one load and one store."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        places = [
            builder.gep(
                context.make_array(signature.args[i])(context, builder, values[i]).data, [values[i + 1]]
            )
            for i in (0, 2)
        ]
        cgutils.raw_memcpy(builder, *places, cgutils.intp_t(STRETCH), 1)

    return types.void(target, types.intp, source, types.intp), generate


@kernel
def _describe(
    levels: np.ndarray, area: int, width: int, spans: np.ndarray, limits: np.ndarray, stretches: np.ndarray,
    first: np.ndarray, second: np.ndarray, cells: np.ndarray, table: np.ndarray, marginal: np.ndarray,
    weights: np.ndarray, n_log_n: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for region in range(limits.shape[0]):
        listed, pairs = _list_pairs(spans, limits[region, 0], limits[region, 1], width, stretches)
        for band in range(out.shape[1]):
            done, low, span = 0, LOWEST, LEVELS
            while done < listed:
                done, size = _gather(levels, uint64(band * area), stretches, done, listed, first, second)
                if size == pairs:
                    low, span = _find_range(first, second, size)
                _count(first, second, size, low, cells, table)
            _summarise(table, span, pairs, marginal, weights, n_log_n, out[region, band])


@step
def _list_pairs(
    spans: np.ndarray, start: int, stop: int, width: int, stretches: np.ndarray
) -> tuple[int, int]:
    """Fill `stretches` with (first pixel, its neighbour, length). Returns their number, and that of pairs."""
    listed = pairs = 0
    for down, across in ((0, 1), (1, -1), (1, 0), (1, 1)):
        # Both the runs and their neighbours are in reading order, so one merging pass finds every overlap.
        run = other = start
        while run < stop and other < stop:
            y, other_y = spans[run, 0], spans[other, 0] - down
            end, other_end = spans[run, 2], spans[other, 2] - across
            if y == other_y:
                x, right = max(spans[run, 1], spans[other, 1] - across), min(end, other_end)
                while x < right:
                    length = min(right - x, STRETCH)
                    stretches[listed, 0] = y * width + x
                    stretches[listed, 1] = (y + down) * width + x + across
                    stretches[listed, 2] = length
                    listed, pairs, x = listed + 1, pairs + length, x + length
            if y < other_y or (y == other_y and end < other_end):
                run += 1
            else:
                other += 1
    if pairs == 0:  # pairing a pixel with itself gives the values of a flat region
        stretches[0, 0] = stretches[0, 1] = spans[start, 0] * width + spans[start, 1]
        stretches[0, 2] = listed = pairs = 1
    return listed, pairs


@step
def _gather(
    levels: np.ndarray, offset: int, stretches: np.ndarray, done: int, listed: int,
    first: np.ndarray, second: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """Copy the next batch of pairs. Returns the number of stretches done so far, and the batch's size."""
    size, at = uint64(0), uint64(done)
    while at < uint64(listed) and size <= uint64(BATCH - STRETCH):
        here, there, length = offset + stretches[at, 0], offset + stretches[at, 1], stretches[at, 2]
        if there + uint64(STRETCH) <= uint64(levels.size):  # the next stretch overwrites any excess
            _copy_stretch(first, size, levels, here)
            _copy_stretch(second, size, levels, there)
        else:
            for i in range(length):
                first[size + i], second[size + i] = levels[here + i], levels[there + i]
        size, at = size + length, at + uint64(1)
    return np.int64(at), np.int64(size)


@step
def _find_range(first: np.ndarray, second: np.ndarray, size: int) -> tuple[int, int]:
    """The lowest level, and the number of levels from it to the highest."""
    low = high = first[0]
    for i in range(size):
        low = min(low, min(first[i], second[i]))
        high = max(high, max(first[i], second[i]))
    return np.int64(low), high - low + 1


@step
def _count(
    first: np.ndarray, second: np.ndarray, size: int, low: int, cells: np.ndarray, table: np.ndarray
) -> None:
    for k in range(size):
        i, j = np.uint8(max(first[k], second[k]) - low), np.uint8(min(first[k], second[k]) - low)
        cells[k] = (np.uint16(i * (i + 1)) >> 1) + j
    # Neighbouring pairs often share a cell. Taking distant ones by turns saves waiting for the last write.
    quarter = size // 4
    a, b, c = uint64(quarter), uint64(2 * quarter), uint64(3 * quarter)
    for k in range(a):
        table[cells[k]] += 1
        table[cells[a + k]] += 1
        table[cells[b + k]] += 1
        table[cells[c + k]] += 1
    for k in range(a + c, uint64(size)):
        table[cells[k]] += 1


@step
def _summarise(
    table: np.ndarray, span: int, pairs: int, marginal: np.ndarray, weights: np.ndarray,
    n_log_n: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Write the statistics, and clear the table and the marginal.

    A cell with count n stands for two entries n / 2N of the matrix or, on the diagonal, for one of 2n / 2N.
    """
    used = (span * (span + 1) // 2 + 31) // 32 * 32
    start = uint64(0)
    for i in range(uint64(span)):
        row = np.uint32(0)
        for j in range(uint64(64)):
            n = np.uint32(table[start + j] * (np.int32(j) <= np.int32(i)))
            marginal[j] += n
            row = np.uint32(row + n)
        marginal[uint64(64) + i] = row
        start += i + uint64(1)
    moment = diagonal = tallest = 0
    marginal_logs = squares = 0.0
    start = uint64(0)
    for i in range(uint64(span)):
        m, d = np.int64(marginal[i]) + np.int64(marginal[uint64(64) + i]), np.int64(table[start + i])
        moment += np.int64(i) * m
        marginal_logs += n_log_n[uint64(m)] if m < BATCH else m * np.log(np.float64(m))
        diagonal, squares, tallest = diagonal + d, squares + np.float64(d * d), max(tallest, 2 * d)
        start += i + uint64(1)
    for j in range(64):
        marginal[j] = 0
    peak = np.float64(tallest)
    centre = moment / pairs
    inertia = homogeneity = shade = prominence = logs = 0.0
    top = np.uint32(0)
    for cell in range(used):
        top = max(top, table[cell])
        n, z = np.float64(table[cell]), weights[0, cell] - centre
        squares += n * n
        inertia += n * weights[1, cell]
        homogeneity += n * weights[2, cell]
        cubed = (n * z) * (z * z)
        shade += cubed
        prominence += cubed * z
    if top < BATCH:
        for cell in range(used):
            logs += n_log_n[table[cell]]
    else:
        for cell in range(used):
            m = table[cell]
            logs += n_log_n[m] if m < BATCH else m * np.log(np.float64(m))
    for cell in range(used):
        table[cell] = 0
    total = 2.0 * pairs
    peak = max(peak, np.float64(top))
    flat = peak == total
    log_total = np.log(total)
    entropy = log_total - (logs + np.log(2.0) * diagonal) / pairs
    marginal_entropy = log_total - marginal_logs / total
    out[0] = 2 * squares / (total * total)
    out[1] = 0.0 if flat else entropy
    out[2] = inertia / pairs
    out[3] = homogeneity / pairs
    out[4] = peak / total
    out[5] = shade / pairs
    out[6] = prominence / pairs
    out[7] = 0.0 if flat else entropy / marginal_entropy - 2
