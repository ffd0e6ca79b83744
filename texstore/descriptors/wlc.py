"""WLC, the wavelet log co-occurrence signature of Busch, Boles and Sridharan.

The co-occurrence matrix is a triangular table of counts: cell i (i + 1) / 2 + j holds the pairs of levels
i ≥ j. `span` is the number of levels in use, so that the work is in proportion to them.

One kernel serves patches and regions, since the patches are one square region in many places. It lists a
region's pairs of neighbours once, as stretches of pixels, and then for each band and place:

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
from numpy.typing import ArrayLike

from texstore.descriptors.bands import quantised_bands
from texstore.descriptors.compiled import kernel, step
from texstore.descriptors.lanes import (
    FEW,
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
from texstore.descriptors.picture import RegionMap, check_whole
from texstore.descriptors.runs import PixelRuns, list_runs
from texstore.errors import UsageError

STATISTICS = 8
ROW = 2 * LANES  # the most levels
CELLS = ROW * (ROW + 1) // 2

_I, _J = np.tril_indices(ROW)
_SUM = (_I + _J).astype(np.float64)
_GAP = ((_I - _J) ** 2).astype(np.float32)
_NEARNESS = 1 / (1 + _GAP)
_IN_ROW = -np.tri(ROW, dtype=np.int32).ravel()  # as masks of bits
LOG_UNIT = 2**31  # n ln n is kept in fixed point, as the CPU adds whole numbers sooner than floats
_N_LOG_N = np.rint(np.arange(2**16) * np.log(np.arange(2**16).clip(1)) * LOG_UNIT).astype(np.int64)

BATCH = 4096  # pairs: their cells stay in the CPU's first cache
LAG = 8 * LANES  # pairs between listing a cell and counting it, so that counting never waits
# Neighbouring pairs often share a cell. Using its copies by turns saves waiting for the last write.
COPIES = 4


def wlc(plane: ArrayLike, patch: int = 32, quantiser: str = "signed", *, wavelet: str = "haar") -> np.ndarray:
    """Compute the wavelet log co-occurrence signature of each patch of a plane.

    The whole plane goes through four levels of the undecimated wavelet transform, and the 12 bands are
    quantised. In each patch and band, p(i, j) is the share of 8-connected neighbours with levels i and j,
    counted in both orders; μ and H₁ are the mean and entropy of its marginal. The statistics are:

    0. energy, Σ p²
    1. entropy, H = −Σ p ln p
    2. inertia, Σ (i − j)² p
    3. local homogeneity, Σ p / (1 + (i − j)²)
    4. maximum probability, max p
    5. cluster shade, Σ (i + j − 2μ)³ p
    6. cluster prominence, Σ (i + j − 2μ)⁴ p
    7. information measure of correlation, (H − 2H₁) / H₁, or 0 where H₁ = 0

    Parameters
    ----------
    plane : array_like of shape (height, width)
        One channel, on the scale 0 to 255.
    patch : int, default 32
        The side of a patch. Pixels past the last whole patch belong to none.
    quantiser : {"signed", "magnitude", "square", "uniform"}, default "signed"
        The paper's WLC₁, WLC₂, WLC₃, or its baseline.
    wavelet : str, default "haar"
        Any discrete wavelet of PyWavelets.

    Returns
    -------
    numpy.ndarray of float32, shape (rows, columns, 96)
        Ordered by level, band (LH, HL, HH) and statistic.

    References
    ----------
    Busch, Boles and Sridharan, "Logarithmic quantisation of wavelet coefficients for improved texture
    classification performance".

    Examples
    --------
    In this 2×2 patch the first LH band has a row of level −31 over a row of level 0. Of the six pairs of
    neighbours, four join the rows, so the inertia is 31² × 4/6:

    >>> round(float(wlc([[0, 0], [255, 255]], patch=2)[0, 0, 2]), 1)
    640.7
    """
    patch = check_whole("patch", patch, 2, 4096)
    return describe_patches(quantised_bands(plane, quantiser, wavelet=wavelet), patch)


def wlc_regions(
    plane: ArrayLike, regions: RegionMap, quantiser: str = "signed", *, wavelet: str = "haar"
) -> np.ndarray:
    """`wlc` over the pairs of neighbours that lie in one region: float32, (count, 96).

    A region with no such pair, such as one pixel, gets the values of a flat one.
    """
    return cooccurrence_regions(quantised_bands(plane, quantiser, wavelet=wavelet), regions)


def cooccurrence_regions(levels: np.ndarray, regions: RegionMap) -> np.ndarray:
    """The eight statistics of any stack of bands from `quantised_bands`: float32, (count, 8 × bands)."""
    is_stack = levels.dtype == np.int8 and levels.ndim == 3
    if not is_stack or levels.min(initial=0) < -31 or levels.max(initial=0) > 31:
        raise UsageError(
            f"These {levels.dtype} values of shape {levels.shape} are not a stack of int8 levels "
            "from −31 to 31. Pass bands from quantised_bands."
        )
    return describe_runs(np.ascontiguousarray(levels), list_runs(regions, levels.shape[1:]))


class _Scratch(NamedTuple):
    pieces: np.ndarray  # of a region's runs: (first pixel in the band, length)
    stretches: np.ndarray  # of its pairs: (first pixel in `pixels`, its neighbour, length)
    pixels: np.ndarray  # the region's levels in one band, run after run
    cells: np.ndarray  # a batch of pairs: their places in `tallies`
    tallies: np.ndarray  # the table, then its copies; some CPUs add to narrower numbers at half the speed
    row_sums: np.ndarray
    marginal: np.ndarray
    n_log_n: np.ndarray


@step
def _used_cells(span: int) -> int:
    """The cells of that many levels, rounded up to whole vectors. The extra ones hold 0."""
    return (span * (span + 1) // 2 + FEW - 1) & -FEW


@step
def _add_lines(table: np.ndarray, span: int, row_sums: np.ndarray, marginal: np.ndarray) -> None:
    """A level's row and column together are its marginal."""
    left = right = zeros(int32, LANES)
    start = 0
    for i in range(min(span, LANES)):
        row = load(table, start, LANES) & load(_IN_ROW, i * ROW, LANES)
        left, row_sums[uint64(i)], start = left + row, total(row), start + i + 1
    for i in range(LANES, span):
        row = load(table, start, LANES)
        rest = load(table, start + LANES, LANES) & load(_IN_ROW, i * ROW + LANES, LANES)
        left, right, row_sums[uint64(i)], start = left + row, right + rest, total(row + rest), start + i + 1
    store(marginal, 0, left + load(row_sums, 0, LANES))
    store(marginal, LANES, right + load(row_sums, LANES, LANES))


@step
def _add_large_logs(counts: np.ndarray, size: int, n_log_n: np.ndarray) -> float:
    """What Σ n ln n lacks if the table is read at each count's low 16 bits, which needs no check."""
    lacking = 0.0
    for i in range(size):
        n = uint32(counts[i])
        if n >= len(n_log_n):
            lacking += n * np.log(float64(n)) - n_log_n[uint16(n)] / LOG_UNIT
    return lacking


@step
def _summarise(scratch: _Scratch, span: int, pairs: int, out: np.ndarray) -> None:
    """Write the statistics, and clear the table and its copies.

    Of N pairs, a cell's n are two entries n / 2N of the matrix or, on the diagonal, one entry 2n / 2N.
    Each pass over the cells mixes work for several of the CPU's units, which then run at once.
    """
    table, marginal, n_log_n = scratch.tallies, scratch.marginal, scratch.n_log_n
    used, nothing = _used_cells(span), zeros(int32, FEW)
    squares = inertia = homogeneity = zeros(float32, FEW)
    tops = nothing
    for cell in range(0, used, FEW):
        counts = load(table, cell, FEW)
        for copy in range(1, COPIES):
            counts += load(table, copy * CELLS + cell, FEW)
            store(table, copy * CELLS + cell, nothing)
        store(table, cell, counts)
        n, tops = convert(counts, float32), max(tops, counts)
        squares += n * n
        inertia += n * load(_GAP, cell, FEW)
        homogeneity += n * load(_NEARNESS, cell, FEW)
    top = np.int64(largest(tops))

    _add_lines(table, span, scratch.row_sums, marginal)
    moment = diagonal = diagonal_top = diagonal_squares = 0
    marginal_logs = logs = 0.0
    if 2 * pairs >= len(n_log_n):
        marginal_logs, logs = _add_large_logs(marginal, span, n_log_n), _add_large_logs(table, used, n_log_n)
    marginal_units = units = 0
    for i in range(span):
        d = np.int64(table[uint64(i * (i + 3) >> 1)])
        diagonal, diagonal_top, diagonal_squares = (
            diagonal + d,
            max(diagonal_top, d),
            diagonal_squares + d * d,
        )
        moment += i * marginal[i]
        marginal_units += n_log_n[uint16(marginal[i])]

    centre = moment / pairs
    shade = prominence = zeros(float64, FEW)  # shade's terms cancel, so this takes float64
    for cell in range(0, used, FEW):
        z = load(_SUM, cell, FEW) - centre
        square = z * z
        weighted = convert(load(table, cell, FEW), float64) * square
        shade += weighted * z
        prominence += weighted * square
        for i in range(FEW):
            units += n_log_n[uint16(table[uint64(cell + i)])]
        store(table, cell, nothing)

    both = 2.0 * pairs
    marginal_logs, logs = marginal_logs + marginal_units / LOG_UNIT, logs + units / LOG_UNIT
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
        n_log_n=_N_LOG_N,
    )
    _describe(levels.ravel(), origins, width, runs.spans, runs.limits, before, scratch, out)
    return out


@kernel
def _describe(
    levels: np.ndarray, origins: np.ndarray, width: int, spans: np.ndarray, limits: np.ndarray,
    before: np.ndarray, scratch: _Scratch, out: np.ndarray,
) -> None:  # fmt: skip
    pieces, stretches, pixels, cells, tallies = scratch[:5]
    for region in range(limits.shape[0]):
        start, stop = limits[region, 0], limits[region, 1]
        cut = _list_pieces(spans, start, stop, width, pieces)
        listed, pairs = _list_pairs(spans, start, stop, before, stretches)
        for place in range(origins.size):
            size = _gather(levels, origins[place], pieces, cut, pixels)
            span = _rebase(pixels, size)
            _count_pairs(pixels, stretches, listed, cells, tallies)
            _summarise(scratch, span, pairs, out[region, place])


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
            store(pixels, size, load(levels, start, LANES))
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
def _count_pairs(
    pixels: np.ndarray, stretches: np.ndarray, listed: int, cells: np.ndarray, tallies: np.ndarray
) -> None:
    """Find the cells of a stretch while counting earlier ones: the CPU has separate units for the two."""
    at = uint64(0)
    while at < uint64(listed):
        size = counted = uint64(0)
        while at < uint64(listed) and size <= uint64(BATCH - LANES):
            a, b = load(pixels, stretches[at, 0], LANES), load(pixels, stretches[at, 1], LANES)
            i, j = convert(max(a, b), uint16), convert(min(a, b), uint16)
            store(cells, size, (i * (i + 1) >> 1) + j)
            size, at = size + stretches[at, 2], at + uint64(1)
            if counted + uint64(LAG) <= size:
                counted = _count_cells(cells, counted, tallies)
        while counted + uint64(LANES) <= size:
            counted = _count_cells(cells, counted, tallies)
        for k in range(counted, size):
            tallies[cells[k]] += 1


@step
def _count_cells(cells: np.ndarray, start: int, tallies: np.ndarray) -> int:
    """Count the next `LANES` cells. Returns their end."""
    for k in range(LANES):
        tallies[cells[start + uint64(k)] + uint64(k % COPIES * CELLS)] += 1
    return start + uint64(LANES)
