"""The eight statistics of a symmetric co-occurrence matrix, as steps of a kernel.

The matrix comes as a triangular table of counts: cell i (i + 1) / 2 + j holds the pairs of levels i ≥ j.
`span` is the number of levels in use, so that the work is in proportion to them.
"""

# Numba types the kernels' numbers and calls by its own rules, which mypy does not know.
# mypy: disable-error-code="arg-type, assignment, call-arg, operator, return-value"

from __future__ import annotations

import numpy as np
from numba import float32, float64, int32, uint32, uint64

from texstore.descriptors.compiled import step
from texstore.descriptors.lanes import LANES, convert, largest, load, store, total, zeros

STATISTICS = 8
ROW = 2 * LANES  # the most levels
CELLS = ROW * (ROW + 1) // 2

_I, _J = np.tril_indices(ROW)
_SUM = (_I + _J).astype(np.float64)
_GAP = ((_I - _J) ** 2).astype(np.float32)
_NEARNESS = 1 / (1 + _GAP)
_IN_ROW = -np.tri(ROW, dtype=np.int32).ravel()  # as masks of bits
_N_LOG_N = np.arange(8192) * np.log(np.arange(8192).clip(1))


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
