"""The FAISS side of the index: points sorted into k-means cells, of which a search visits the nearest.

Points are kept as float16. That needs no trained range, which later photos could outgrow, and it is exact
enough that nothing has to be ranked again from the store. FAISS scans a segment's lists where they lie in its
mapped file, once they have passed their checksums.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from texstore.backends import Storage
from texstore.search.mapped import Piece

faiss: Any = importlib.import_module("faiss")  # its type stubs lack much of what it has

MOST_CELLS = 2**14
POINTS_PER_CELL = 32  # to learn the cells from
GROUPS_TRIED = 3  # a point goes to the nearest cell of so many nearest groups
# A search visits the nearest cells that hold `LEAST_ROWS`. It goes on while a cell's squared distance exceeds
# the nearest cell's by less than `REACH` times that of the last hit, so it goes farther where hits are far.
LEAST_ROWS, REACH = 50_000, 0.7
# With its hits found, it stops at this share of the cells or at so many rows, whichever is more.
MOST_SHARE, MOST_ROWS = 1 / 8, 1_500_000
ID_BYTES = 8


def count_cells(points: int) -> int:
    return min(math.isqrt(4 * points), MOST_CELLS)


class Cells(NamedTuple):
    """The centres that all the segments of a build share. Groups of them spare comparing a point with all."""

    centres: np.ndarray
    squares: np.ndarray  # of their lengths
    groups: np.ndarray  # the groups' centres
    edges: np.ndarray  # group n has the cells from edges[n] up to edges[n + 1]

    @classmethod
    def learn(cls, points: np.ndarray, count: int) -> Cells:
        groups = _cluster(points, math.isqrt(count))
        used, owners = np.unique(_measure(points, groups).argmin(axis=1), return_inverse=True)
        members = (points[owners == group] for group in range(len(used)))
        within = [_cluster(some, math.ceil(count * len(some) / len(points))) for some in members]
        centres = np.concatenate(within)
        return cls(centres, np.square(centres).sum(axis=1), groups[used], np.cumsum([0, *map(len, within)]))

    @classmethod
    def read(cls, storage: Storage, key: str) -> Cells:
        piece = Piece(storage, key)
        return cls(*(piece.read(name).copy() for name in cls._fields))

    def assign(self, points: np.ndarray) -> np.ndarray:
        """Give each point's cell."""
        cells, best = np.zeros(len(points), np.int16), np.full(len(points), np.inf, np.float32)
        gaps, everyone = _measure(points, self.groups), np.arange(len(points))
        tried = np.zeros((len(self.groups), len(points)), bool)
        for _ in range(GROUPS_TRIED):
            nearest = gaps.argmin(axis=1)
            tried[nearest, everyone], gaps[everyone, nearest] = True, np.inf
        for group, rows in enumerate(map(np.flatnonzero, tried)):
            first, end = self.edges[group : group + 2]
            gaps = _measure(points[rows], self.centres[first:end])
            nearest = gaps.argmin(axis=1)
            least = gaps[everyone[: len(rows)], nearest]
            wins = least < best[rows]
            cells[rows[wins]], best[rows[wins]] = first + nearest[wins], least[wins]
        return cells


def _cluster(points: np.ndarray, count: int) -> np.ndarray:
    means = faiss.Kmeans(points.shape[1], min(count, len(points)), niter=10, min_points_per_centroid=1)
    means.train(points)
    return means.centroids


def _measure(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give the squared distance from each point to each centre, less the square of the point's length."""
    gaps = points @ (-2 * centres.T)
    gaps += np.square(centres).sum(axis=1)
    return gaps


class Batch(NamedTuple):
    """Some points on their way into a segment."""

    offsets: np.ndarray  # their regions' ids, less the segment's start
    codes: np.ndarray
    cells: np.ndarray

    @classmethod
    def of(cls, cells: Cells, offsets: np.ndarray, points: np.ndarray) -> Batch:
        """What float16 cannot hold stays out of the index, and so is compared exactly."""
        largest = np.abs(points).max(axis=1)
        fits = (largest < np.finfo(np.float16).max) & ((largest > 1e-3) | (largest == 0))
        offsets, points = offsets[fits], points[fits]
        return cls(offsets.astype("<i8"), points.astype("<f2"), cells.assign(points))


def encode_segment(cells: Cells, batches: list[Batch], wanted: np.ndarray) -> dict[str, np.ndarray]:
    """Sort points by cell, and use up the batches. `wanted` marks the offsets that should have a point.

    The lists lie as FAISS keeps them on disk: for each cell its codes, and then their offsets.
    """
    count, width = cells.centres.shape
    sizes = sum((np.bincount(batch.cells, minlength=count) for batch in batches), np.zeros(count, np.int64))
    starts = (np.cumsum(sizes) - sizes) * (2 * width + ID_BYTES)
    lists = np.empty(sizes.sum() * (2 * width + ID_BYTES), np.uint8)
    places, filled = np.full(len(wanted), -1, np.int32), np.zeros(count, np.int64)
    while batches:
        batch = batches.pop(0)
        order = np.argsort(batch.cells, kind="stable")
        offsets, codes, cell = (column[order] for column in batch)
        added = np.bincount(cell, minlength=count)
        ranks = np.arange(len(cell)) + (filled - np.cumsum(added) + added)[cell]
        filled += added
        places[offsets] = starts[cell] + ranks * 2 * width
        ids_at = starts[cell] + sizes[cell] * 2 * width + ranks * ID_BYTES
        for at, values in ((places[offsets], codes), (ids_at, offsets[:, None])) if len(cell) else ():
            data = values.view(np.uint8)
            sliding_window_view(lists, data.shape[1], writeable=True)[at] = data
    lacking = np.flatnonzero(wanted & (places < 0))
    return {"sizes": sizes.astype(np.int32), "lacking": lacking, "places": places, "lists": lists}


class Segment(Piece):
    """The points of a run of regions, which it knows by their offsets from the run's start."""

    _lists: Any = None

    def __init__(self, width: int, storage: Storage, key: str) -> None:
        super().__init__(storage, key)
        self.width = width
        self.lacking = self.read("lacking").copy()  # they had no features then, or do not fit float16
        sizes = self.read("sizes").astype(np.uint64)
        self.points = int(sizes.sum())
        self._edges = np.r_[0, np.cumsum(sizes, dtype=np.int64)] * (2 * width + ID_BYTES)
        self._is_ready = sizes == 0  # by cell
        self._lists = faiss.OnDiskInvertedLists(len(sizes), 2 * width, "")
        self._lists.set_all_lists_sizes(faiss.swig_ptr(sizes))
        self._lists.ptr, self._lists.prefetch_nthread = faiss.swig_ptr(self.unchecked["lists"]), 0
        self._index = faiss.IndexIVFScalarQuantizer(
            faiss.IndexFlatL2(width), width, len(sizes), faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2, False
        )
        self._index.replace_invlists(self._lists, False)
        self._index.is_trained = True

    def __del__(self) -> None:
        if self._lists is not None:
            self._lists.ptr = None  # FAISS would take the map for its own, and close it

    def read_points(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tell which of some regions it holds, and give the points of those."""
        places = self.read("places", offsets).astype(np.int64)
        held, points = places >= 0, np.zeros((0, self.width), np.float32)
        if len(places := places[held]):
            self.check("lists", places, places + 2 * self.width)
            codes = sliding_window_view(self.unchecked["lists"], 2 * self.width)[places]
            points = self._index.sq.decode(codes)
        return held, points

    def scan(
        self, point: np.ndarray, k: int, cells: np.ndarray, bits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the `k` nearest in some cells whose offsets are set in `bits`, or -1, and their squares."""
        if len(new := cells[~self._is_ready[cells]]):
            self.check("lists", self._edges[new], self._edges[new + 1])
            self._is_ready[new] = True
        offsets, squares, gaps = np.empty(k, np.int64), np.empty(k, np.float32), np.zeros(len(cells), "f4")
        selector = faiss.IDSelectorBitmap(bits)
        options = faiss.SearchParametersIVF(nprobe=len(cells), sel=selector)
        query, *arrays = map(faiss.swig_ptr, (point, cells, gaps, squares, offsets))
        self._index.search_preassigned_c(
            1, query, k, *arrays, False, options
        )  # the wrapper takes no selector
        return offsets, squares


def probe(
    cells: Cells, segments: Sequence[tuple[int, Segment]], bits: np.ndarray, point: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give about the `k` nearest regions that are set in `bits`, with their squared distances.

    Each segment comes with the id of its first region. There are fewer hits only if no more are set.
    """
    gaps = cells.squares - 2 * (cells.centres @ point)
    order = np.argsort(gaps)
    gaps = gaps[order] - gaps[order[0]]
    cells_per_row = len(order) / max(1, sum(segment.points for _, segment in segments))
    most = math.ceil(max(MOST_SHARE * len(order), MOST_ROWS * cells_per_row))
    regions, squares = np.zeros(0, np.int64), np.zeros(0, np.float32)
    visited, planned = 0, math.ceil(LEAST_ROWS * cells_per_row)
    while segments and len(some := order[visited:planned]):
        found = [segment.scan(point, k, some, bits[start // 8 :]) for start, segment in segments]
        offsets, more = map(np.array, zip(*found, strict=True))
        starts = np.array([start for start, _ in segments])
        regions = np.concatenate([regions, (offsets + starts[:, None])[offsets >= 0]])
        squares = np.concatenate([squares, more[offsets >= 0]])
        visited, planned = planned, 4 * planned
        if len(squares) >= k:
            reach = REACH * np.partition(squares, k - 1)[k - 1]
            planned = min(planned, most, int(np.searchsorted(gaps, reach)))
    return regions, squares
