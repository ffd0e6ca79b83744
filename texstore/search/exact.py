"""Exact nearest neighbours among points in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SCORES_AT_ONCE = 2**23
POINTS_AT_ONCE = 128  # more make the product no faster, and push its result out of the CPU's cache
SPARE = 16  # candidates beyond k, for the rounding errors of the first pass


class Block(NamedTuple):
    """Points with their regions' ids."""

    regions: np.ndarray  # ascending
    points: np.ndarray
    squares: np.ndarray  # of the points' lengths; infinite for those that a search must pass over

    @classmethod
    def of(cls, regions: np.ndarray, points: np.ndarray) -> Block:
        return cls(regions, points, np.einsum("ij,ij->i", points, points))

    def keeping(self, marked: np.ndarray) -> Block:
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
