"""The FAISS side of the index: points sorted into k-means cells, of which a search visits the nearest.

Points are kept as float16. That needs no trained range, which later photos could outgrow, and it is exact
enough that nothing has to be ranked again from the store.
"""

import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

faiss: Any = importlib.import_module("faiss")  # its type stubs lack much of what it has

POINTS_PER_CELL = 48  # to learn the cells from
# A search visits cells until it has met enough regions that pass the filters: this many times the square
# root of their number, up to a limit. Those that a concept keeps can all lie far off, where cells tell less.
MATCHES_PER_ROOT, MOST_MATCHES = 88, 160_000
# The bounds of that, each as a share of the cells or as rows in them, whichever is more.
LEAST_CELLS, LEAST_ROWS = 1 / 64, 100_000
MOST_CELLS, MOST_ROWS = 1 / 8, 1_500_000
MATCHES_PER_HIT = 200  # met in any case


def count_cells(points: int) -> int:
    return 2 ** int(math.log2(max(points, 1)) / 2)


def learn_cells(points: np.ndarray, count: int) -> np.ndarray:
    means = faiss.Kmeans(points.shape[1], min(count, len(points)), niter=10, min_points_per_centroid=1)
    means.train(points)
    return means.centroids


def encode_segment(centres: np.ndarray, offsets: np.ndarray, points: np.ndarray) -> dict[str, np.ndarray]:
    """Sort points by cell. `offsets` are their regions' ids, less the segment's start."""
    points = points.reshape(-1, centres.shape[1])
    # What float16 cannot hold stays out of the index, and so is compared exactly.
    largest = np.abs(points).max(axis=1)
    fits = (largest < np.finfo(np.float16).max) & ((largest > 1e-3) | (largest == 0))
    offsets, points = offsets[fits], points[fits]
    cells = faiss.knn(points, centres, 1)[1].ravel()
    order = np.argsort(cells, kind="stable")
    return {
        "sizes": np.bincount(cells, minlength=len(centres)).astype(np.int32),
        "offsets": offsets[order].astype(np.int32),
        "points": points.astype(np.float16)[order],
    }


class Cells:
    """The k-means centres, which all the segments of a build share."""

    def __init__(self, centres: np.ndarray) -> None:
        self.centres = centres
        self.quantiser = faiss.IndexFlatL2(centres.shape[1])
        self.quantiser.add(centres)


class Segment:
    """The points of a run of regions. It never changes, so threads and versions share it."""

    def __init__(self, cells: Cells, run: tuple[int, int], arrays: dict[str, np.ndarray]) -> None:
        self.start, self.stop = run
        count, width = cells.centres.shape
        sizes, offsets = arrays["sizes"], arrays["offsets"].astype(np.int64)
        codes = arrays["points"].view(np.uint8)
        if len(sizes) != count or sizes.min() < 0 or codes.shape != (sizes.sum(), 2 * width):
            raise ValueError("the segment does not fit the cells")
        self.cell_of = np.full(self.stop - self.start, -1, np.int16)  # -1 for a region that it lacks
        self.cell_of[offsets] = np.repeat(np.arange(count, dtype=np.int16), sizes)
        self.index = faiss.IndexIVFScalarQuantizer(
            cells.quantiser, width, count, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2, False
        )
        # Whole lists at once, so that none is given room to grow.
        lists, ends = self.index.invlists, np.cumsum(sizes).tolist()
        for cell, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if end > first:
                lists.add_entries(
                    cell, end - first, faiss.swig_ptr(offsets[first:]), faiss.swig_ptr(codes[first:])
                )
        self.index.ntotal = len(self.cell_of)
        self.index.is_trained = True
        self.index.make_direct_map()

    def read(self, regions: np.ndarray) -> np.ndarray:
        return self.index.reconstruct_batch(regions - self.start)


class Probe:
    """Searches segments among the marked regions. It visits more cells where few of those lie near."""

    def __init__(self, cells: Cells, segments: Sequence[Segment], marked: np.ndarray, count: int) -> None:
        self.cells, self.segments, self.count = cells, segments, count
        self._bits = np.packbits(marked, bitorder="little")
        self._selectors = []
        total = len(cells.centres)
        # A sample of the regions tells well enough how the marked ones are spread.
        step = max(1, count // 50_000) | 1
        sample = []
        for one in segments:
            self._selectors.append(faiss.IDSelectorBitmap(self._bits[one.start // 8 :]))
            sample.append(one.cell_of[::step][np.flatnonzero(marked[one.start : one.stop : step])])
        self._matches = step * np.bincount(np.concatenate(sample) + 1, minlength=total + 1)[1:]
        rows = sum(len(one.cell_of) for one in segments)
        self._least = math.ceil(total * max(LEAST_CELLS, LEAST_ROWS / rows))
        self._most = math.ceil(total * max(MOST_CELLS, MOST_ROWS / rows))

    def find(self, point: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Give at least the `k` nearest regions that it finds, with their squared distances."""
        gaps = np.square(self.cells.centres - point).sum(axis=1)
        order = np.argsort(gaps)
        enough = min(MATCHES_PER_ROOT * math.sqrt(self.count), MOST_MATCHES)
        wanted, needed = np.searchsorted(np.cumsum(self._matches[order]), [enough, MATCHES_PER_HIT * k]) + 1
        visits = max(self._least, needed, min(wanted, self._most))
        regions, squares = self._visit(point, k, order[:visits], gaps)
        return (regions, squares) if len(regions) >= k else self._visit(point, k, order, gaps)

    def _visit(
        self, point: np.ndarray, k: int, cells: np.ndarray, gaps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        found = np.empty((len(self.segments), k), np.int64)
        squares = np.empty(found.shape, np.float32)
        inputs = (
            np.ascontiguousarray(point, np.float32),
            cells.astype(np.int64),
            gaps[cells].astype(np.float32),
        )
        query, visited, visited_gaps = map(faiss.swig_ptr, inputs)
        for row, (one, selector) in enumerate(zip(self.segments, self._selectors, strict=True)):
            options = faiss.SearchParametersIVF(nprobe=len(cells), sel=selector)
            outputs = faiss.swig_ptr(squares[row]), faiss.swig_ptr(found[row])
            # The wrapper in Python takes no selector.
            one.index.search_preassigned_c(1, query, k, visited, visited_gaps, *outputs, False, options)
        starts = np.array([one.start for one in self.segments])
        return (found + starts[:, None])[found >= 0], squares[found >= 0]
