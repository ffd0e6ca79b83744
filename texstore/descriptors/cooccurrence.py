"""The co-occurrence of neighbouring quantiser levels in patches or regions, and its eight statistics.

The matrix comes as a triangular table of counts: cell i (i + 1) / 2 + j holds the pairs of levels i ≥ j.
`span` is the number of levels in use, so that the work is in proportion to them.

One kernel serves both, since the patches are one square region in many places. It lists a region's pairs of
neighbours once, as stretches of pixels, and then for each band and place:

1. copies the region's levels into one dense array, which stays in the CPU's first cache;
2. counts the pairs in a triangular table that spans only the levels that occur;
3. sums the statistics over that table.

Indices are unsigned in the inner loops, as Numba's check for negative ones stops vectorisation.
"""

# Numba types the kernels' numbers and calls by its own rules, which mypy does not know.
# mypy: disable-error-code="arg-type, assignment, call-arg, operator, return-value"

from typing import NamedTuple

import numpy as np
from numba import float32, float64, int32, uint16, uint32, uint64

from texstore.descriptors.compiled import kernel, step
from texstore.descriptors.lanes import (
    LANES,
    aligned_zeros,
    convert,
    largest,
    load,
    prefetch,
    store,
    total,
    zeros,
)
from texstore.descriptors.runs import PixelRuns

STATISTICS = 8
ROW = 2 * LANES  # the most levels
CELLS = ROW * (ROW + 1) // 2

_I, _J = np.tril_indices(ROW)
_SUM = (_I + _J).astype(np.float64)
_GAP = ((_I - _J) ** 2).astype(np.float32)
_NEARNESS = 1 / (1 + _GAP)
_IN_ROW = -np.tri(ROW, dtype=np.int32).ravel()  # as masks of bits
_N_LOG_N = np.arange(8192) * np.log(np.arange(8192).clip(1))

BATCH = 8192  # pairs: their cells stay in the CPU's first cache
# Neighbouring pairs often share a cell. Using its copies by turns saves waiting for the last write.
COPIES = 4
_TURNS = np.arange(LANES, dtype=np.uint16) % COPIES * CELLS


@step
def used_cells(span: int) -> int:
    """The cells of that many levels, rounded up to whole vectors. The extra ones hold 0."""
    return (span * (span + 1) // 2 + 31) & -32


@step
def add_lines(table: np.ndarray, span: int, row_sums: np.ndarray, marginal: np.ndarray) -> None:
    """A level's row and column together are its marginal."""
    left = right = zeros(int32)
    start = 0
    for i in range(min(span, LANES)):
        row = load(table, start) & load(_IN_ROW, i * ROW)
        left, row_sums[uint64(i)], start = left + row, total(row), start + i + 1
    for i in range(LANES, span):
        row, rest = load(table, start), load(table, start + LANES) & load(_IN_ROW, i * ROW + LANES)
        left, right, row_sums[uint64(i)], start = left + row, right + rest, total(row + rest), start + i + 1
    store(marginal, 0, left + load(row_sums, 0))
    store(marginal, LANES, right + load(row_sums, LANES))


@step
def _sum_n_log_n(counts: np.ndarray, size: int, top: int) -> float:
    result = 0.0
    if top < len(_N_LOG_N):
        for i in range(size):
            result += _N_LOG_N[uint32(counts[i])]
    else:
        for i in range(size):
            n = uint32(counts[i])
            result += _N_LOG_N[n] if n < len(_N_LOG_N) else n * np.log(float64(n))
    return result


@step
def summarise(table: np.ndarray, span: int, pairs: int, marginal: np.ndarray, out: np.ndarray) -> None:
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

    used, centre = used_cells(span), moment / pairs
    squares = inertia = homogeneity = zeros(float32)
    tops = zeros(int32)
    for cell in range(0, used, LANES):
        counts = load(table, cell)
        n, tops = convert(counts, float32), max(tops, counts)
        squares += n * n
        inertia += n * load(_GAP, cell)
        homogeneity += n * load(_NEARNESS, cell)
    top = np.int64(largest(tops))
    logs = _sum_n_log_n(table, used, top)

    shade = prominence = zeros(float64)
    for cell in range(0, used, LANES):  # shade's terms cancel, so this takes float64
        z = load(_SUM, cell) - centre
        square = z * z
        weighted = convert(load(table, cell), float64) * square
        shade += weighted * z
        prominence += weighted * square
        store(table, cell, 0)

    both = 2.0 * pairs
    entropy = np.log(both) - (logs + np.log(2.0) * diagonal) / pairs
    flat = diagonal_top == pairs
    out[0] = 1.0 if flat else 2 * (total(squares) + diagonal_squares) / (both * both)
    out[1] = 0.0 if flat else entropy
    out[2] = total(inertia) / pairs
    out[3] = total(homogeneity) / pairs
    out[4] = max(top, 2 * diagonal_top) / both
    out[5] = total(shade) / pairs
    out[6] = total(prominence) / pairs
    out[7] = 0.0 if flat else entropy / (np.log(both) - marginal_logs / both) - 2


class _Scratch(NamedTuple):
    pieces: np.ndarray  # of a region's runs: (first pixel in the band, length)
    stretches: np.ndarray  # of its pairs: (first pixel in `pixels`, its neighbour, length)
    pixels: np.ndarray  # the region's levels in one band, run after run
    cells: np.ndarray  # a batch of pairs: their places in `tallies`
    tallies: np.ndarray  # the table, then its copies; some CPUs add to narrower numbers at half the speed
    row_sums: np.ndarray
    marginal: np.ndarray


def describe_patches(levels: np.ndarray, patch: int) -> np.ndarray:
    """Float32 (rows, columns, 8 × bands), from a contiguous stack of `quantised_bands`."""
    bands, height, width = levels.shape
    rows, columns = height // patch, width // patch
    square = PixelRuns(np.array([(y, 0, patch) for y in range(patch)]), np.array([[0, patch]]))
    corners = patch * (width * np.arange(rows)[:, None] + np.arange(columns))
    values = _describe_at(levels, square, corners.ravel()).reshape(bands, rows, columns, STATISTICS)
    return np.moveaxis(values, 0, 2).reshape(rows, columns, STATISTICS * bands)


def describe_runs(levels: np.ndarray, runs: PixelRuns) -> np.ndarray:
    """Float32 (regions, 8 × bands), from a contiguous stack of `quantised_bands`."""
    return _describe_at(levels, runs, np.zeros(1, int)).reshape(len(runs.limits), STATISTICS * len(levels))


def _describe_at(levels: np.ndarray, runs: PixelRuns, shifts: np.ndarray) -> np.ndarray:
    """Float32 (regions, bands × shifts, 8): each region, moved along the flat band by each shift."""
    bands, height, width = levels.shape
    origins = (height * width * np.arange(bands)[:, None] + shifts).astype(np.uint64).ravel()
    out = np.empty((len(runs.limits), len(origins), STATISTICS), np.float32)
    before = np.concatenate([[0], np.cumsum(runs.spans[:, 2] - runs.spans[:, 1])])
    most_runs, most_pixels = (np.diff(ends).max(initial=0) for ends in (runs.limits, before[runs.limits]))
    scratch = _Scratch(
        pieces=np.empty((most_runs + most_pixels // LANES, 2), np.uint64),
        # A run starts one row of pairs and, in each of three directions, at most two overlaps with the next.
        stretches=np.empty((7 * most_runs + 4 * most_pixels // LANES, 3), np.uint64),
        pixels=aligned_zeros(most_pixels + LANES, np.int8),
        cells=aligned_zeros(BATCH, np.uint16),
        tallies=aligned_zeros(COPIES * CELLS, np.int32),
        row_sums=aligned_zeros(ROW, np.int32),
        marginal=aligned_zeros(ROW, np.int32),
    )
    _describe(levels.ravel(), origins, width, runs.spans, runs.limits, before, scratch, out)
    return out


@kernel
def _describe(
    levels: np.ndarray, origins: np.ndarray, width: int, spans: np.ndarray, limits: np.ndarray,
    before: np.ndarray, scratch: _Scratch, out: np.ndarray,
) -> None:  # fmt: skip
    pieces, stretches, pixels, cells, tallies, row_sums, marginal = scratch
    for region in range(limits.shape[0]):
        start, stop = limits[region, 0], limits[region, 1]
        cut = _list_pieces(spans, start, stop, width, pieces)
        listed, pairs = _list_pairs(spans, start, stop, before, stretches)
        for place in range(origins.size):
            size = _gather(levels, origins[place], pieces, cut, pixels)
            span = _rebase(pixels, size)
            done = np.int64(0)  # typed, as Numba would compile the step again for a literal
            while done < listed:
                done, size = _list_cells(pixels, stretches, done, listed, cells)
                for k in range(size):
                    tallies[cells[k]] += 1
            _collect(tallies, span)
            add_lines(tallies, span, row_sums, marginal)
            summarise(tallies, span, pairs, marginal, out[region, place])


@step
def _list_pieces(spans: np.ndarray, start: int, stop: int, width: int, pieces: np.ndarray) -> int:
    """Cut the runs to the length of a stretch. Returns the number of pieces."""
    cut = 0
    for run in range(start, stop):
        for x in range(spans[run, 1], spans[run, 2], LANES):
            pieces[cut, 0], pieces[cut, 1] = spans[run, 0] * width + x, min(spans[run, 2] - x, LANES)
            cut += 1
    return cut


@step
def _list_pairs(
    spans: np.ndarray, start: int, stop: int, before: np.ndarray, stretches: np.ndarray
) -> tuple[int, int]:
    """Fill `stretches`, given the pixels `before` each run. Returns their number, and that of pairs."""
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
                    length = min(right - x, LANES)
                    stretches[listed, 0] = before[run] - before[start] + x - spans[run, 1]
                    stretches[listed, 1] = before[other] - before[start] + x + across - spans[other, 1]
                    stretches[listed, 2] = length
                    listed, pairs, x = listed + 1, pairs + length, x + length
            if y < other_y or (y == other_y and end < other_end):
                run += 1
            else:
                other += 1
    if pairs == 0:  # pairing a pixel with itself gives the values of a flat region
        stretches[0, 0] = stretches[0, 1] = 0
        stretches[0, 2] = listed = pairs = 1
    return listed, pairs


@step
def _gather(levels: np.ndarray, origin: int, pieces: np.ndarray, cut: int, pixels: np.ndarray) -> int:
    """Copy a region's levels. Returns their number."""
    size = uint64(0)
    for piece in range(uint64(cut)):
        start, length = origin + pieces[piece, 0], pieces[piece, 1]
        if start + uint64(LANES) <= uint64(levels.size):  # the next piece overwrites any excess
            store(pixels, size, load(levels, start))
            prefetch(levels, start + uint64(64))  # a patch's rows are too far apart for the CPU to foresee
        else:
            for i in range(length):
                pixels[size + i] = levels[start + i]
        size += length
    return np.int64(size)


@step
def _rebase(pixels: np.ndarray, size: int) -> int:
    """Number the levels from the lowest that occurs. Returns the number of levels up to the highest."""
    low = high = pixels[0]
    for i in range(size):
        low, high = min(low, pixels[i]), max(high, pixels[i])
    for i in range(size):
        pixels[i] -= low
    return high - low + 1


@step
def _list_cells(
    pixels: np.ndarray, stretches: np.ndarray, done: int, listed: int, cells: np.ndarray
) -> tuple[int, int]:
    """Find the tallies of a batch of pairs. Returns the stretches done so far, and the batch's size."""
    size, at = uint64(0), uint64(done)
    while at < uint64(listed) and size <= uint64(BATCH - LANES):
        a, b = load(pixels, stretches[at, 0]), load(pixels, stretches[at, 1])
        i, j = convert(max(a, b), uint16), convert(min(a, b), uint16)
        store(cells, size, (i * (i + 1) >> 1) + j + load(_TURNS, 0))
        size, at = size + stretches[at, 2], at + uint64(1)
    return np.int64(at), np.int64(size)


@step
def _collect(tallies: np.ndarray, span: int) -> None:
    """Move the copies' counts to the table."""
    for cell in range(0, used_cells(span), LANES):
        counts = load(tallies, cell)
        for copy in range(1, COPIES):
            counts += load(tallies, copy * CELLS + cell)
            store(tallies, copy * CELLS + cell, 0)
        store(tallies, cell, counts)
