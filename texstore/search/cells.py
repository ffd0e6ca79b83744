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
from texstore.search.columns import Span
from texstore.search.exact import Marks
from texstore.search.mapped import Piece

faiss: Any = importlib.import_module("faiss")  # its type stubs lack much of what it has

MOST_CELLS = 2**14
POINTS_PER_CELL = 32  # to learn the cells from
GROUPS_TRIED = 3  # a point goes to the nearest cell of so many nearest groups
# A search visits the nearest cells that hold `LEAST_ROWS`. It goes on while a cell's squared distance exceeds
# the nearest cell's by less than a reach: `REACH` times the last hit's. Where hits lie far off, cells tell
# less, and the reach is all of the last hit's squared distance, less `SLACK` times the nearest cell's.
LEAST_ROWS, REACH, SLACK = 50_000, 0.6, 0.25
GROWTH = 6  # of the cells visited, from one round to the next, at most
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

    def mark_cells(self, offsets: np.ndarray) -> np.ndarray:
        """Mark the cells that hold any of some regions."""
        places, size = self.read("places")[offsets], 2 * self.width + ID_BYTES
        rows = np.zeros(self.points + 1, bool)
        rows[places // size] = True  # that is some row of the right cell; -1 goes to the spare one
        return np.logical_or.reduceat(rows, self._edges[:-1] // size)

    def scan(
        self, point: np.ndarray, k: int, cells: np.ndarray, options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the offsets of the `k` nearest in some cells that the options select, and their squares."""
        if len(new := cells[~self._is_ready[cells]]):
            self.check("lists", self._edges[new], self._edges[new + 1])
            self._is_ready[new] = True
        offsets, squares, gaps = np.empty(k, np.int64), np.empty(k, np.float32), np.zeros(len(cells), "f4")
        query, *arrays = map(faiss.swig_ptr, (point, cells, gaps, squares, offsets))
        options.nprobe = len(cells)
        self._index.search_preassigned_c(1, query, k, *arrays, False, options)  # the wrapper takes no options
        return offsets[offsets >= 0], squares[offsets >= 0]


class Probe:
    """Searches segments among the marked regions, from any number of threads."""

    def __init__(self, cells: Cells, marked: Marks) -> None:
        self._cells, self._marked = cells, marked
        self._selectors: dict[Span, Any] = {}
        self._occupied: dict[Span, np.ndarray | None] = {}

    def find(
        self, segments: Sequence[tuple[Span, Segment]], point: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give about the `k` nearest regions, and their squared distances; fewer only if no more pass."""
        products = np.einsum("ij,j->i", self._cells.centres, point)  # BLAS would start threads
        gaps = self._cells.squares - 2 * products
        order = np.argsort(gaps)
        nearest, gaps = gaps[order[0]] + point @ point, gaps[order] - gaps[order[0]]
        cells_per_row = len(order) / max(1, sum(segment.points for _, segment in segments))
        most = math.ceil(max(MOST_SHARE * len(order), MOST_ROWS * cells_per_row))
        found, options = [(np.zeros(0, np.int64), np.zeros(0, np.float32))], faiss.SearchParametersIVF()
        visited, planned = 0, math.ceil(LEAST_ROWS * cells_per_row)
        while len(some := order[visited:planned]):
            for run, segment in segments:
                if len(cells := self._drop_empty(run, segment, some) if visited else some):
                    if run not in self._selectors:
                        self._selectors.setdefault(
                            run, faiss.IDSelectorBitmap(self._marked.bits[run[0] // 8 :])
                        )
                    options.sel = self._selectors[run]
                    offsets, squares = segment.scan(point, k, cells, options)
                    found.append((run[0] + offsets, squares))
            visited, planned = planned, GROWTH * planned
            if len(squares := np.concatenate([one for _, one in found])) >= k:
                last = np.partition(squares, k - 1)[k - 1]
                reach = max(REACH * last, last - SLACK * nearest)
                planned = min(planned, most, int(np.searchsorted(gaps, reach)))
        return np.concatenate([one for one, _ in found]), squares

    def _drop_empty(self, run: Span, segment: Segment, cells: np.ndarray) -> np.ndarray:
        """Leave out the cells that hold no marked region, where few enough are marked for that to pay."""
        if run not in self._occupied:
            marks = self._marked[slice(*run)]
            is_sparse = np.count_nonzero(marks) < segment.points // 2
            self._occupied[run] = segment.mark_cells(np.flatnonzero(marks)) if is_sparse else None
        occupied = self._occupied[run]
        return cells if occupied is None else cells[occupied[cells]]
