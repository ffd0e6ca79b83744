"""A texture map: the probabilities of a picture's patches, drawn with smooth borders or pooled over regions.

Everything here goes through a grid in bands of rows, so its memory does not grow with the picture's height.
"""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from texstore.catalogs import Catalog
from texstore.descriptors.picture import find_runs
from texstore.errors import InputError

HALO = 1  # the patches that a band needs on each side to be drawn as in the whole picture
LARGEST_SIDE = 64  # of a patch as it is drawn; a larger map repeats pixels
_BLOCK = 2**22  # values held at once


class Grid(Protocol):
    """An array of (rows, columns, values), or anything that gives one a slice of rows at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class TextureMap:
    concepts: Sequence[str]
    scores: Grid  # each concept's probability, then that of none; zeros for a patch that has no data
    grid: int  # the side of a patch
    extent: tuple[int, int]  # the height and width of the picture; what whole patches leave continues the map
    threshold: float = 0.0  # a patch whose best concept is less likely is unknown

    def draw(self, shape: Sequence[int], rows: slice = slice(None)) -> np.ndarray:
        """Draw the map at any height and width, or some rows of that: uint16.

        A pixel has its concept's number, counting from 1, or 0 if it is unknown or has no data.
        """
        height, _, outcomes = self.scores.shape
        side = min(-(-self.grid * max(shape) // max(self.extent)), LARGEST_SIDE)
        ys, xs = self._locate(shape, side)
        ys = ys[rows]
        out = np.zeros((len(ys), len(xs)), np.uint16)
        for band, inside in self._bands(ys // side, max(side**2 // 4, outcomes)):
            low = max(0, band.start - HALO)
            numbers = self._draw_band(self.scores[low : min(height, band.stop + HALO)], side)
            out[inside] = numbers[ys[inside] - low * side].take(xs, axis=1)
        return out

    def have_data(self, shape: Sequence[int]) -> np.ndarray:
        """Mark the pixels, at any height and width, whose patch has data."""
        ys, xs = self._locate(shape, 1)
        return self.scores[:].any(axis=2).take(ys, axis=0, mode="clip").take(xs, axis=1, mode="clip")

    def pool(self, numbers: np.ndarray) -> np.ndarray:
        """Give each region of a map of any size the mean of its patches' probabilities: (regions, concepts).

        Patches count by their overlap with it. A region that has no data gets zeros.
        """
        _, width, outcomes = self.scores.shape
        starts, lengths, regions = find_runs(numbers)
        down, across = np.divide(self.extent, numbers.shape) / self.grid
        ys, xs = np.divmod(starts, numbers.shape[1])
        rows = ((ys + 0.5) * down).astype(np.int64)
        sums = np.zeros((int(numbers.max()) + 1, outcomes))
        for band, inside in self._bands(rows, 4 * outcomes):
            scores = self.scores[band].astype(np.float64)
            before = scores.cumsum(axis=1) - scores
            row = np.minimum(rows[inside], band.stop - 1) - band.start
            # A run's sum is the difference between the row's running sums at its two ends.
            for sign, ends in ((1, (xs + lengths)[inside] * across), (-1, xs[inside] * across)):
                column = np.minimum(ends.astype(np.int64), width - 1)
                running = before[row, column] + (ends - column)[:, None] * scores[row, column]
                np.add.at(sums, regions[inside], sign * running)
        sums = np.where(sums > 1e-6, sums, 0)[1:]
        return (sums[:, :-1] / np.maximum(sums.sum(axis=1, keepdims=True), 1e-6)).astype(np.float32)

    def resample(self, extent: tuple[int, int]) -> np.ndarray:
        """Give the probabilities of the grid that the same picture has at another size."""
        from PIL import Image  # a search needs models, and should not wait for this

        height, width, outcomes = self.scores.shape
        rows, columns = extent[0] // self.grid, extent[1] // self.grid
        if extent == self.extent:
            return self.scores[:]
        out = np.zeros((rows, columns, outcomes), np.float16)
        if rows * columns * height * width:
            box = (0, 0, columns * self.extent[1] / extent[1], rows * self.extent[0] / extent[0])
            scores = np.pad(self.scores[:], [(0, 1), (0, 1), (0, 0)], mode="edge")
            for outcome in range(outcomes):
                plane = Image.fromarray(scores[..., outcome].astype(np.float32))
                out[..., outcome] = np.asarray(plane.resize((columns, rows), Image.Resampling.BILINEAR, box))
        return out

    def _locate(self, shape: Sequence[int], side: int) -> list[np.ndarray]:
        """Give the place of each row and column of `shape` in a drawing with `side` pixels to a patch."""
        return [
            (2 * np.arange(length) + 1) * full * side // (2 * length * self.grid)
            for length, full in zip(shape, self.extent, strict=True)
        ]

    def _bands(self, rows: np.ndarray, cost: int) -> Iterator[tuple[slice, slice]]:
        """Cut ascending rows of the grid into bands. Give each band, and the places of its rows."""
        height, width, _ = self.scores.shape
        if height * width and len(rows):
            rows, step = np.minimum(rows, height - 1), max(8, _BLOCK // (width * cost))
            for top in range(rows[0], rows[-1] + 1, step):
                bottom = min(top + step, int(rows[-1]) + 1)
                yield slice(top, bottom), slice(*np.searchsorted(rows, [top, bottom]))

    def _draw_band(self, scores: np.ndarray, side: int) -> np.ndarray:
        """Draw some rows of patches at `side` pixels each, with one more row and column of them."""
        scores = scores.astype(np.float32)
        known = scores.any(axis=2)
        unsure = known & (scores[..., :-1].max(axis=2) < self.threshold)
        scores[unsure] = np.arange(scores.shape[2]) == len(self.concepts)
        roots = take_roots(scores)
        # A patch before and two after: the cells between their centres cover the pixels left over too.
        cells = enlarge(np.pad(roots, [(1, 2), (1, 2), (0, 0)], mode="edge"), side)
        start, (height, width) = (side + 1) // 2, (np.array(known.shape) + 1) * side
        numbers = cells[start : start + height, start : start + width]
        if not known.all():
            numbers *= np.pad(known, (0, 1), mode="edge").repeat(side, axis=0).repeat(side, axis=1)
        return numbers


def make_palette(concepts: Sequence[str]) -> dict[str, Any] | None:
    """Make a catalog that gives the concepts colours far apart, as any two may border in a map."""
    entries = []
    for at, name in enumerate(concepts):
        lightness = (0.5, 0.32, 0.7)[at % 3 if len(concepts) > 8 else 0]
        channels = colorsys.hls_to_rgb(0.03 + at / len(concepts), lightness, 0.8)
        entries.append({"name": name, "colour": "#" + bytes(round(255 * one) for one in channels).hex()})
    try:
        return Catalog.from_dict({"name": "textures", "concepts": entries}).to_dict()
    except InputError:  # a name that no catalog allows
        return None


def take_roots(chances: np.ndarray) -> np.ndarray:
    """Give the fourth roots of probabilities, scaled to sum to 1.

    Probabilities are nearly all 0 or 1. Their roots keep the grades between, which say where a border runs.
    """
    roots = np.sqrt(np.sqrt(chances))
    return roots / np.maximum(roots.sum(axis=-1, keepdims=True), 1e-6)


def enlarge(scores: np.ndarray, side: int) -> np.ndarray:
    """Give each pixel between the patches' centres its best outcome, interpolated bilinearly.

    Outcomes count from 1, but the last is 0. One that is best at a cell's four corners is best all over it,
    so only borders cost any work.
    """
    codes = np.roll(np.arange(scores.shape[2], dtype=np.uint16), -1)
    best = codes[scores.argmax(axis=2)]
    first = best[:-1, :-1]
    numbers = first.repeat(side, axis=1).repeat(side, axis=0)
    cells = numbers.reshape(first.shape[0], side, first.shape[1], side)
    mixed = np.argwhere((first != best[:-1, 1:]) | (first != best[1:, :-1]) | (first != best[1:, 1:]))
    along = (np.arange(side, dtype=np.float32) + (side + 1) % 2 / 2) / side
    ends = np.stack([1 - along, along], axis=1)
    weights = np.kron(ends, ends)  # (pixels, corners)
    count = max(1, _BLOCK // (side**2 * scores.shape[2]))
    for start in range(0, len(mixed), count):
        rows, columns = mixed[start : start + count].T
        corners = scores[rows[:, None] + [0, 0, 1, 1], columns[:, None] + [0, 1, 0, 1]]
        cells[rows, :, columns] = codes[(weights @ corners).argmax(axis=2)].reshape(-1, side, side)
    return numbers
