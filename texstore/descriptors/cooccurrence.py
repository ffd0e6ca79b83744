"""Eight statistics of the co-occurrence of neighbouring quantiser levels, in patches or regions.

One kernel serves both, since a patch is a region with one run in each row. It lists a region's pairs of
neighbours once, as stretches of pixels, and then for each band:

1. copies the pairs' levels into two dense arrays, so that the arithmetic vectorises whatever the shape;
2. counts them in a triangular table (the matrix is symmetric) that spans only the levels that occur;
3. sums the statistics over that table.

Indices are unsigned in the inner loops, as Numba's check for negative ones stops vectorisation.
"""

# Numba types the kernels' numbers and calls by its own rules, which mypy does not know.
# mypy: disable-error-code="arg-type, assignment, call-arg, operator, return-value"

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import float32, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from texstore.descriptors.compiled import kernel, step
from texstore.descriptors.runs import Runs

STATISTICS = 8
LOWEST, LEVELS = -31, 63
STRETCH = 32  # pairs: one vector register
BATCH = 8192  # pairs: the arrays stay in the CPU's first cache
COPIES = 4  # of each 16-bit tally, which together fill 64 bits
ROW = 64  # the table is padded to whole vectors

# What each cell of the table stands for. Cell i (i + 1) / 2 + j holds levels i ≥ j.
_I, _J = np.tril_indices(ROW)
_SUM = (_I + _J).astype(np.float32)
_GAP = ((_I - _J) ** 2).astype(np.float32)
_NEARNESS = 1 / (1 + _GAP)
_IN_ROW = np.tri(ROW, dtype=np.uint32) * np.uint32(0xFFFFFFFF)
_N_LOG_N = np.arange(BATCH) * np.log(np.arange(BATCH).clip(1))


class _Scratch(NamedTuple):
    stretches: np.ndarray  # (first pixel, its neighbour, length)
    first: np.ndarray  # a batch of pairs: their levels …
    second: np.ndarray
    cells: np.ndarray  # … and their places in `tallies`
    tallies: np.ndarray
    table: np.ndarray
    row_sums: np.ndarray
    marginal: np.ndarray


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
    scratch = _Scratch(
        stretches=np.empty((room, 3), np.uint64),
        first=_aligned_zeros(BATCH, np.int8),
        second=_aligned_zeros(BATCH, np.int8),
        cells=_aligned_zeros(BATCH, np.uint16),
        tallies=_aligned_zeros(COPIES * len(_SUM), np.uint16),
        table=_aligned_zeros(len(_SUM), np.uint32),
        row_sums=_aligned_zeros(ROW, np.uint32),
        marginal=_aligned_zeros(ROW, np.uint32),
    )
    copies = scratch.tallies.view(np.uint64)
    _describe(levels.ravel(), height * width, width, runs.spans, runs.limits, scratch, copies, out)
    return out.reshape(len(out), STATISTICS * bands)


def _aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    length = size * np.dtype(dtype).itemsize
    raw = np.zeros(length + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:length].view(dtype)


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
    levels: np.ndarray, area: int, width: int, spans: np.ndarray, limits: np.ndarray,
    scratch: _Scratch, copies: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    stretches, first, second, cells, tallies, table, row_sums, marginal = scratch
    for region in range(limits.shape[0]):
        listed, pairs = _list_pairs(spans, limits[region, 0], limits[region, 1], width, stretches)
        for band in range(out.shape[1]):
            # Typed from the start, as Numba would compile each step again for a literal.
            done, low, span = np.int64(0), np.int64(LOWEST), np.int64(LEVELS)
            while done < listed:
                done, size = _gather(levels, uint64(band * area), stretches, done, listed, first, second)
                if size == pairs:
                    low, span = _find_range(first, second, size)
                _count(first, second, size, low, cells, tallies)
                _collect(copies, span, table)
            _add_lines(table, span, row_sums, marginal)
            _summarise(table, span, pairs, marginal, out[region, band])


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
    first: np.ndarray, second: np.ndarray, size: int, low: int, cells: np.ndarray, tallies: np.ndarray
) -> None:
    # Neighbouring pairs often share a cell. Using its copies by turns saves waiting for the last write.
    for k in range(size):
        i, j = np.uint8(max(first[k], second[k]) - low), np.uint8(min(first[k], second[k]) - low)
        cells[k] = i * (i + 1) * (COPIES // 2) + j * COPIES + (np.uint16(k) & (COPIES - 1))
    for k in range(size):
        tallies[cells[k]] += 1


@step
def _used_cells(span: int) -> int:
    """The cells of that many levels, rounded up to whole vectors. The extra ones hold 0."""
    return (span * (span + 1) // 2 + 31) & -32


@step
def _collect(copies: np.ndarray, span: int, table: np.ndarray) -> None:
    """Move the sum of each cell's four tallies to the table."""
    for cell in range(_used_cells(span)):
        halves = np.uint32(np.uint32(copies[cell]) + np.uint32(copies[cell] >> uint64(32)))
        table[cell] += np.uint16(halves + (halves >> uint64(16)))
        copies[cell] = 0


@step
def _add_lines(table: np.ndarray, span: int, row_sums: np.ndarray, marginal: np.ndarray) -> None:
    """A level's row and column together are its marginal. Masked rows of one length beat ragged ones."""
    for j in range(ROW):
        marginal[j] = 0
    start = uint64(0)
    for i in range(uint64(span)):
        row = np.uint32(0)
        for j in range(uint64(ROW)):
            n = np.uint32(table[start + j] & _IN_ROW[i, j])
            marginal[j] += n
            row = np.uint32(row + n)
        row_sums[i] = row
        start += i + uint64(1)
    for j in range(ROW):
        marginal[j] += row_sums[j]


@step
def _sum_n_log_n(counts: np.ndarray, size: int, largest: int) -> float:
    total = 0.0
    if largest < BATCH:
        for i in range(size):
            total += _N_LOG_N[counts[i]]
    else:
        for i in range(size):
            if counts[i] > 1:
                total += counts[i] * np.log(np.float64(counts[i]))
    return total


@step
def _log(x: float) -> float:
    """A logarithm that vectorises and is finite at 0: ln(2^e m) = e ln 2 + 2 atanh((m − 1) / (m + 1))."""
    bits = np.float32(x).view(np.int32)
    e = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # the bits of √½, so that m is from √½ to √2
    m = np.int32(bits - (e << 23)).view(np.float32)
    r = (m - float32(1)) / (m + float32(1))
    series = float32(2) + r * r * (float32(2 / 3) + r * r * (float32(2 / 5) + r * r * float32(2 / 7)))
    return float32(e) * float32(np.log(2)) + r * series


@step
def _summarise(table: np.ndarray, span: int, pairs: int, marginal: np.ndarray, out: np.ndarray) -> None:
    """Write the statistics, and clear the table.

    Of N pairs, a cell's n are two entries n / 2N of the matrix or, on the diagonal, one entry 2n / 2N.
    """
    moment = diagonal = diagonal_top = 0
    diagonal_squares = 0.0
    for i in range(span):
        d = np.int64(table[uint64(i * (i + 3) >> 1)])
        diagonal, diagonal_top = diagonal + d, max(diagonal_top, d)
        diagonal_squares += d * d
        moment += i * marginal[i]
    marginal_logs = _sum_n_log_n(marginal, span, 2 * pairs)

    used = _used_cells(span)
    squares = inertia = homogeneity = rough_logs = float32(0)
    top = np.uint32(0)
    for cell in range(used):
        n, top = float32(table[cell]), max(top, table[cell])
        squares += n * n
        inertia += n * _GAP[cell]
        homogeneity += n * _NEARNESS[cell]
        rough_logs += n * _log(n)
    logs = np.float64(rough_logs)
    if 2 * top > pairs:  # nearly flat: entropy is then a small difference of large terms
        logs = _sum_n_log_n(table, used, np.int64(top))

    centre, shade, prominence = moment / pairs, 0.0, 0.0
    for cell in range(used):  # shade's terms cancel, so this takes float64
        z = _SUM[cell] - centre
        cubed = (np.float64(table[cell]) * z) * (z * z)
        shade, prominence = shade + cubed, prominence + cubed * z
        table[cell] = 0

    total = 2.0 * pairs
    entropy = np.log(total) - (logs + np.log(2.0) * diagonal) / pairs
    flat = diagonal_top == pairs
    out[0] = 1.0 if flat else 2 * (squares + diagonal_squares) / (total * total)
    out[1] = 0.0 if flat else entropy
    out[2] = inertia / pairs
    out[3] = homogeneity / pairs
    out[4] = max(np.int64(top), 2 * diagonal_top) / total
    out[5] = shade / pairs
    out[6] = prominence / pairs
    out[7] = 0.0 if flat else entropy / (np.log(total) - marginal_logs / total) - 2
