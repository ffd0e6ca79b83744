"""The FAISS side of the index: points sorted into k-means cells, of which a search visits the nearest.

Points are kept as float16. That needs no trained range, which later photos could outgrow, and it is exact
enough that nothing has to be ranked again from the store. FAISS scans a segment's lists where they lie in its
mapped file, once they have passed their checksums. Under a narrow filter it scans a copy of the marked codes.
"""

import importlib
import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from texstore.backends import Storage
from texstore.regions.maps import expand_runs
from texstore.search.columns import Span
from texstore.search.exact import Marks
from texstore.search.mapped import Piece

faiss: Any = importlib.import_module("faiss")  # its type stubs lack much of what it has

Nearest = tuple[np.ndarray, np.ndarray]  # ids, and their squared distances

MOST_CELLS = 2**14
POINTS_PER_CELL = 32  # to learn the cells from
GROUPS_TRIED = 3  # a point goes to the nearest cell of so many nearest groups
# A search compares the marked points of the nearest cells: so many, so many for each hit that is wanted,
# or this share of them all, whichever is most.
LEAST_POINTS, POINTS_PER_HIT, LEAST_SHARE = 100_000, 500, 1 / 256
SPARSE = 1 / 3  # with less of a segment marked, picking those points out is quicker than passing the others
ID_BYTES = 8
WIDTH_STEP = 16  # points are padded to a multiple of it, as FAISS is many times slower on other widths


def count_cells(points: int) -> int:
    return min(math.isqrt(4 * points), MOST_CELLS)


def _count_code_bytes(width: int) -> int:
    return 2 * (width + -width % WIDTH_STEP)


def _pad(points: np.ndarray, dtype: str) -> np.ndarray:
    padded = np.zeros((*points.shape[:-1], _count_code_bytes(points.shape[-1]) // 2), dtype)
    padded[..., : points.shape[-1]] = points
    return padded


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
    with ThreadPoolExecutor(1) as pool:  # once a thread has used OpenMP, its forks hang when they do
        pool.submit(means.train, points).result()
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
        return cls(offsets.astype("<i8"), _pad(points, "<f2"), cells.assign(points))


def encode_segment(cells: Cells, batches: list[Batch], wanted: np.ndarray) -> dict[str, np.ndarray]:
    """Sort points by cell, and use up the batches. `wanted` marks the offsets that should have a point.

    The lists lie as FAISS keeps them on disk: for each cell its codes, and then their offsets.
    """
    count, code_bytes = len(cells.centres), _count_code_bytes(cells.centres.shape[1])
    sizes = sum((np.bincount(batch.cells, minlength=count) for batch in batches), np.zeros(count, np.int64))
    starts = (np.cumsum(sizes) - sizes) * (code_bytes + ID_BYTES)
    lists = np.empty(sizes.sum() * (code_bytes + ID_BYTES), np.uint8)
    places, filled = np.full(len(wanted), -1, np.int32), np.zeros(count, np.int64)
    while batches:
        batch = batches.pop(0)
        order = np.argsort(batch.cells, kind="stable")
        offsets, codes, cell = (column[order] for column in batch)
        added = np.bincount(cell, minlength=count)
        ranks = np.arange(len(cell)) + (filled - np.cumsum(added) + added)[cell]
        filled += added
        places[offsets] = starts[cell] + ranks * code_bytes
        ids_at = starts[cell] + sizes[cell] * code_bytes + ranks * ID_BYTES
        for at, values in ((places[offsets], codes), (ids_at, offsets[:, None])) if len(cell) else ():
            data = values.view(np.uint8)
            sliding_window_view(lists, data.shape[1], writeable=True)[at] = data
    lacking = np.flatnonzero(wanted & (places < 0))
    return {"sizes": sizes.astype(np.int32), "lacking": lacking, "places": places, "lists": lists}


class _Lists:
    """Lets FAISS search bytes that hold lists of float16 codes, without copying them."""

    def __init__(self, code_bytes: int, sizes: np.ndarray, data: np.ndarray) -> None:
        width = code_bytes // 2
        self._lists, self._data = faiss.OnDiskInvertedLists(len(sizes), code_bytes, ""), data
        self._lists.set_all_lists_sizes(faiss.swig_ptr(sizes := sizes.astype(np.uint64)))
        self._lists.ptr, self._lists.prefetch_nthread = faiss.swig_ptr(data), 0
        self._index = faiss.IndexIVFScalarQuantizer(
            faiss.IndexFlatL2(width), width, len(sizes), faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2, False
        )
        self._index.replace_invlists(self._lists, False)
        self._index.is_trained = True

    def __del__(self) -> None:
        self._lists.ptr = None  # FAISS would take the bytes for its own map, and close it

    def search(self, point: np.ndarray, k: int, lists: np.ndarray, bits: np.ndarray | None) -> Nearest:
        """Give the `k` nearest whose ids are set in `bits`. With None, their positions stand for ids."""
        ids, squares, gaps = np.empty(k, np.int64), np.empty(k, np.float32), np.zeros(len(lists), "f4")
        query, *arrays = map(faiss.swig_ptr, (point, lists, gaps, squares, ids))
        selector = None if bits is None else faiss.IDSelectorBitmap(bits)
        options = faiss.SearchParametersIVF(nprobe=len(lists), sel=selector)
        self._index.search_preassigned_c(1, query, k, *arrays, bits is None, options)
        return ids[ids >= 0], squares[ids >= 0]


class Marked(NamedTuple):
    """The marked points of one segment."""

    counts: np.ndarray  # in each cell
    bits: np.ndarray  # by offset
    # If they are sparse: the places of their codes, ascending, and where each cell's start among those.
    places: np.ndarray | None = None
    firsts: np.ndarray | None = None


class Segment(Piece):
    """The points of a run of regions, which it knows by their offsets from the run's start."""

    def __init__(self, width: int, storage: Storage, key: str) -> None:
        super().__init__(storage, key)
        self._width, self._code_bytes = width, _count_code_bytes(width)
        self.lacking = self.read("lacking").copy()  # they had no features then, or do not fit float16
        self._sizes = self.read("sizes").copy()
        self._edges = np.r_[0, np.cumsum(self._sizes, dtype=np.int64)] * (self._code_bytes + ID_BYTES)
        self._is_ready = self._sizes == 0  # by cell
        self._lists = _Lists(self._code_bytes, self._sizes, self.unchecked["lists"])

    def read_points(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tell which of some regions it holds, and give the points of those."""
        places = self.read("places", offsets).astype(np.int64)
        held, points = places >= 0, np.zeros(0, np.float32)
        if len(places := places[held]):
            self.check("lists", places, places + self._code_bytes)
            points = self._pick(places, 2 * self._width).view("<f2").astype(np.float32)
        return held, points.reshape(-1, self._width)

    def locate(self, marked: Marks, run: Span) -> Marked:
        """Find the cells of the marked points. Only the marked or only the others are looked up."""
        marks, bits, points = marked[slice(*run)], marked.bits[run[0] // 8 :], self._sizes.sum()
        count = np.count_nonzero(marks) - np.count_nonzero(marks[self.lacking])
        if count == points:
            return Marked(self._sizes, bits)
        is_sparse, places = count < SPARSE * points, self.read("places")
        places = np.sort(places[(marks == is_sparse) & (places >= 0)])
        firsts = np.searchsorted(places, self._edges.astype(places.dtype)).astype(np.int32)
        counts = np.diff(firsts)
        return Marked(counts, bits, places, firsts) if is_sparse else Marked(self._sizes - counts, bits)

    def scan(self, point: np.ndarray, k: int, cells: np.ndarray, marked: Marked) -> Nearest:
        """Give the offsets of the `k` marked points in some cells that are nearest to a padded point."""
        if len(new := cells[~self._is_ready[cells]]):
            self.check("lists", self._edges[new], self._edges[new + 1])
            self._is_ready[new] = True
        if marked.places is None or marked.firsts is None:
            return self._lists.search(point, k, cells, marked.bits)
        places = marked.places[expand_runs(marked.firsts[cells], marked.counts[cells])].astype(np.int64)
        picked = _Lists(self._code_bytes, np.array([len(places)]), self._pick(places, self._code_bytes))
        positions, squares = picked.search(point, k, np.zeros(1, np.int64), None)
        return self._read_offsets(places[positions]), squares

    def _read_offsets(self, places: np.ndarray) -> np.ndarray:
        """Give the offsets of the points whose codes lie at some places."""
        cells = np.searchsorted(self._edges, places, "right") - 1
        rows_from_end = self._sizes[cells] - (places - self._edges[cells]) // self._code_bytes
        return self._pick(self._edges[cells + 1] - ID_BYTES * rows_from_end, ID_BYTES).view("<i8")

    def _pick(self, places: np.ndarray, size: int) -> np.ndarray:
        """Join the `size` bytes that start at each of some checked places in the lists."""
        lists = self.unchecked["lists"]
        return np.ndarray(len(lists) - size + 1, f"V{size}", lists, strides=(1,))[places].view(np.uint8)


class Probe:
    """Searches segments among the marked regions, from any number of threads."""

    def __init__(self, cells: Cells, segments: Iterable[tuple[Span, Segment]], marked: Marks) -> None:
        self._cells = cells
        self._marked = {run: segment.locate(marked, run) for run, segment in segments}
        self._counts = sum((one.counts for one in self._marked.values()), np.zeros(len(cells.centres), int))

    def find(self, segments: Mapping[Span, Segment], point: np.ndarray, k: int) -> Nearest:
        """Give about the `k` nearest regions; fewer only if no more are marked."""
        products = np.einsum("ij,j->i", self._cells.centres, point)  # BLAS would start threads
        order = np.argsort(self._cells.squares - 2 * products)
        totals = np.cumsum(self._counts[order])
        wanted = max(LEAST_POINTS, POINTS_PER_HIT * k, int(LEAST_SHARE * totals[-1]))
        cells = np.sort(order[: np.searchsorted(totals, wanted) + 1])
        found, padded = [(np.zeros(0, np.int64), np.zeros(0, np.float32))], _pad(point, "f4")
        for run, marked in self._marked.items():
            if len(some := cells[marked.counts[cells] > 0]):
                offsets, squares = segments[run].scan(padded, k, some, marked)
                found.append((run[0] + offsets, squares))
        regions, squares = map(np.concatenate, zip(*found, strict=True))
        return regions, squares
