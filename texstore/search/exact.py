"""Sets of regions as bits, and exact nearest neighbours among points in memory."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

SCORES_AT_ONCE = 2**23
POINTS_AT_ONCE = 128  # more make the product no faster, and push its result out of the CPU's cache
SPARE = 16  # candidates beyond k, for the rounding errors of the first pass


class Marks:
    """A set of regions, as one bit for each region of the store."""

    def __init__(self, words: np.ndarray) -> None:
        self.words, self.bits = words, words.view(np.uint8)

    @classmethod
    def of_runs(cls, starts: np.ndarray, lengths: np.ndarray | int, rows: int) -> Marks:
        """Mark ascending runs of ids, among so many. Each edge of a run flips all the bits from there on."""
        stops = starts + lengths
        apart = np.flatnonzero(starts[1:] != stops[:-1])  # or else two edges would undo each other
        edges = np.concatenate([starts[:1], starts[apart + 1], stops[apart], stops[-1:]])
        words = np.zeros(rows // 64 + 1, "<u8")
        np.bitwise_xor.at(words, edges >> 6, ~np.uint64(0) << (edges & 63).astype(np.uint64))
        words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> 63)
        return cls(words)

    def __getitem__(self, ids: Any) -> Any:
        """Tell which of some ids, or of a slice of them, are marked."""
        if isinstance(ids, slice):
            marks = np.unpackbits(self.bits[ids.start // 8 : ids.stop // 8 + 1], bitorder="little")
            return marks.view(bool)[ids.start % 8 :][: ids.stop - ids.start]
        return self.bits[ids >> 3] >> (ids & 7) & 1 == 1

    def count(self) -> int:
        return int(np.bitwise_count(self.words).sum())

    def count_below(self, ids: np.ndarray) -> np.ndarray:
        from_id_on = np.bitwise_count(self.words[ids >> 6] >> (ids & 63).astype(np.uint64))
        return np.cumsum(np.bitwise_count(self.words), dtype=np.int64)[ids >> 6] - from_id_on

    def list_ids(self, start: int, stop: int) -> np.ndarray:
        return start + np.flatnonzero(self[start:stop])


class Block(NamedTuple):
    """Points with their regions' ids."""

    regions: np.ndarray  # ascending
    points: np.ndarray
    squares: np.ndarray  # of the points' lengths; infinite for those that a search must pass over

    @classmethod
    def of(cls, regions: np.ndarray, points: np.ndarray) -> Block:
        return cls(regions, points, np.einsum("ij,ij->i", points, points))

    def keeping(self, marked: Marks) -> Block:
        return self._replace(squares=np.where(marked[self.regions], self.squares, np.float32(np.inf)))

    def find(self, points: np.ndarray, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each point, give at least its `k` nearest regions, with their squared distances."""
        step = max(1, min(SCORES_AT_ONCE // len(self.regions), POINTS_AT_ONCE))
        wanted = min(k + SPARE, len(self.regions))
        depth = math.isqrt(len(self.regions) // wanted)
        groups = len(self.regions) // depth
        for start in range(0, len(points), step):
            some = points[start : start + step]
            scores = (-2 * some) @ self.points.T
            scores += self.squares
            # The best of each group are far fewer to rank, and their nth is no better than the nth of all.
            best = scores[:, : depth * groups].reshape(len(some), depth, groups).min(axis=1)
            bounds = np.partition(best, wanted - 1)[:, wanted - 1].clip(max=np.finfo(scores.dtype).max)
            for point, passes in zip(some, scores <= bounds[:, None], strict=True):
                (near,) = passes.nonzero()
                # The product above loses small distances, so they are worked out again.
                yield self.regions[near], np.square(self.points[near] - point).sum(axis=1)
