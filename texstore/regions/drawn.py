"""Turn what people drew, at any resolution, into a region map at the working size.

Masks are handled as runs of equal values along their rows, so that pieces are cut at full resolution in
memory that grows with the outlines rather than with the area.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from texstore.descriptors.picture import RegionMap, find_runs, sample_positions
from texstore.errors import TexstoreError
from texstore.regions.maps import expand_runs

MAX_REGIONS = 4096
MAX_RUNS = 8_000_000


@dataclass(frozen=True, eq=False)
class Drawing:
    """Regions, and for each its concept ("" for none) and its class as written ("" if it has no label)."""

    regions: RegionMap
    concepts: tuple[str, ...]
    classes: tuple[str, ...]


class DrawingError(TexstoreError):
    """A drawing cannot be used. The caller knows, and adds, which photo it belongs to."""


class RunLengths(NamedTuple):
    """A plane as runs, none of which passes the end of a row."""

    starts: np.ndarray  # flat positions, ascending from 0
    values: np.ndarray
    shape: tuple[int, int]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=self.shape[0] * self.shape[1])


class Stencil(NamedTuple):
    """The pixels of one shape, within a box of the working size. At least one is set."""

    top: int
    left: int
    inside: np.ndarray


def read_runs(strips: Iterable[np.ndarray], shape: tuple[int, int]) -> RunLengths:
    """Take a plane as strips of whole rows."""
    starts, values = [], []
    offset = count = 0
    for strip in strips:
        found, _, held = find_runs(strip)
        if (count := count + len(found)) > MAX_RUNS:
            raise make_speckle_error(f"changes value more than {MAX_RUNS:,} times")
        starts.append(found + offset)
        values.append(held)
        offset += strip.size
    return RunLengths(np.concatenate(starts), np.concatenate(values), shape)


def clear_missing(regions: RegionMap, missing: np.ndarray | None) -> tuple[RegionMap, np.ndarray]:
    """Take the pixels that have no data out of their regions. Give too the positions of those that remain."""
    if missing is None:
        return regions, np.arange(regions.count)
    numbers = np.where(missing, 0, regions.numbers)
    remain = np.bincount(numbers.ravel(), minlength=regions.count + 1)[1:] > 0
    renumbered = np.r_[0, remain.cumsum()].astype(np.uint16)[numbers]
    return RegionMap(renumbered, int(remain.sum())), np.flatnonzero(remain)


def make_speckle_error(symptom: str) -> DrawingError:
    return DrawingError(
        f"the mask {symptom}. Was it saved as JPEG, or resized with smoothing? Export it again as PNG."
    )


def number_pieces(runs: RunLengths) -> tuple[np.ndarray, int]:
    """Number the 8-connected pieces of each non-zero value from 1, in reading order. One number a run."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts, values, (_, width) = runs
    drawn = np.flatnonzero(values)
    lower = drawn[starts[drawn] >= width]
    first, after = starts[lower], starts[lower] + runs.lengths[lower]
    # The runs of the row above that touch each run, corners included.
    low = np.searchsorted(starts, first - width - (first % width > 0), "right") - 1
    high = np.searchsorted(starts, after - width - (after % width == 0), "right")
    beside = drawn[starts[drawn] % width > 0]
    one = np.concatenate([np.repeat(lower, high - low), beside])
    other = np.concatenate([expand_runs(low, high - low), beside - 1])
    same = values[one] == values[other]
    graph = coo_array((np.ones(same.sum(), bool), (one[same], other[same])), shape=(len(starts),) * 2)
    pieces, inverse = np.unique(connected_components(graph, directed=False)[1][drawn], return_inverse=True)
    numbers = np.zeros(len(starts), np.int64)
    numbers[drawn] = inverse + 1
    return numbers, len(pieces)


def reduce_runs(runs: RunLengths, count: int, shape: tuple[int, int]) -> np.ndarray:
    """Bring runs of region numbers to the working size. Each of 1…`count` keeps some pixels."""
    (height, width), (rows, columns) = runs.shape, shape
    if runs.shape == shape:
        return np.repeat(runs.values.astype(np.uint16), runs.lengths).reshape(shape)
    centres = sample_positions(height, rows)[:, None] * width + sample_positions(width, columns)
    numbers = runs.values.astype(np.uint16)[np.searchsorted(runs.starts, centres, "right") - 1]
    y, x = np.divmod(runs.starts, width)
    first = y * rows // height * columns + x * columns // width
    # A region that slips between the samples, as a wire does, takes every pixel that it passes through.
    areas = np.bincount(runs.values, runs.lengths, count + 1) * (rows * columns / (height * width))
    slipped = 2 * np.bincount(numbers.ravel(), minlength=count + 1) < areas
    thin = np.flatnonzero(slipped[runs.values] & (runs.values > 0))
    spans = (x[thin] + runs.lengths[thin] - 1) * columns // width - x[thin] * columns // width + 1
    numbers.ravel()[expand_runs(first[thin], spans)] = np.repeat(runs.values[thin], spans)
    spots = np.zeros(count + 1, np.int64)
    spots[runs.values] = first
    return _keep_every_region(numbers, spots)


def overlay(stencils: Iterable[tuple[Stencil, bool]], shape: tuple[int, int]) -> np.ndarray:
    """Lay shapes over each other, the smaller on top and, of equals, the later.

    Each comes with whether it is a region; one that is not cuts a hole. Regions are numbered in their order.
    """
    numbers = np.zeros(shape, np.uint16)
    smallest = np.full(shape, numbers.size, np.int32)
    spots = [0]
    for (top, left, inside), is_region in stencils:
        box = np.s_[top : top + inside.shape[0], left : left + inside.shape[1]]
        area = np.count_nonzero(inside)
        wins = inside & (smallest[box] >= area)
        smallest[box][wins] = area
        numbers[box][wins] = len(spots) if is_region else 0
        if is_region:
            y, x = divmod(int(inside.argmax()), inside.shape[1])
            spots.append((top + y) * shape[1] + left + x)
    return _keep_every_region(numbers, np.array(spots))


def _keep_every_region(numbers: np.ndarray, spots: np.ndarray) -> np.ndarray:
    """Give each region that has no pixel the one nearest to its spot that another can spare."""
    if len(spots) - 1 > numbers.size:
        raise DrawingError(f"its {len(spots) - 1} regions do not fit in {numbers.size} pixels. Draw fewer.")
    areas = np.bincount(numbers.ravel(), minlength=len(spots))
    areas[0] = 2 * numbers.size
    for region in np.flatnonzero(areas == 0):
        y, x = divmod(int(spots[region]), numbers.shape[1])
        reach = 0
        while True:
            top, left = max(0, y - reach), max(0, x - reach)
            spare = np.argwhere(areas[numbers[top : y + reach + 1, left : x + reach + 1]] > 1) + np.array(
                [top, left]
            )
            if len(spare):
                break
            reach = 2 * reach + 1
        pixel = tuple(spare[np.square(spare - (y, x)).sum(axis=1).argmin()])
        areas[numbers[pixel]] -= 1
        numbers[pixel], areas[region] = region, 1
    return numbers
