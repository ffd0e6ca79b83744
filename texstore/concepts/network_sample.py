"""A bounded sample of a stream's examples. It keeps maps whole, and rare concepts first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from texstore.concepts.classifier import Examples, Stream
from texstore.concepts.network_context import read_places

_DRAWN_SHARE = 0.35  # of the batches; the rest are fragments
_SMALL = 1e-3  # of the image: a drawn region under this is mostly a slip of the pen


class Sample(NamedTuple):
    """As `Examples`, with a row a region in all but `starts`."""

    features: np.ndarray
    places: np.ndarray
    shares: np.ndarray
    area: np.ndarray
    image: np.ndarray
    drawn: np.ndarray
    starts: np.ndarray

    def select(self, maps: np.ndarray) -> Sample:
        counts = np.diff(self.starts)[maps]
        starts = np.r_[0, np.cumsum(counts)]
        rows = np.repeat(self.starts[maps] - starts[:-1], counts) + np.arange(starts[-1])
        return Sample._make([*(column[rows] for column in self[:-1]), starts])

    def targets(self) -> np.ndarray:
        """The shares of each region's labelled pixels."""
        return self.shares / np.maximum(self.shares.sum(axis=1, keepdims=True), 1e-9)

    def weigh(self, *, balance: bool = True) -> np.ndarray:
        """Each region's chance of being drawn into a batch.

        A drawn region counts once, and rare concepts nearly as much as common ones. A fragment counts by its
        size, and is balanced less, or rare concepts would spread over the pixels of common ones.
        """
        known, targets = self.shares.sum(axis=1, dtype=np.float64), self.targets()
        weights = np.zeros(len(known))
        drawn = self.drawn * known * np.minimum(self.area / _SMALL, 1)
        fragments = ~self.drawn * known**2 * np.sqrt(self.area)
        for own, share, power in ((drawn, _DRAWN_SHARE, 0.75), (fragments, 1 - _DRAWN_SHARE, 0.25)):
            if own.any():
                # A concept that only grazes some regions must not become as heavy as the others.
                totals = own @ targets + own.max()
                even = own * (targets @ totals ** -(power * balance))
                weights += share * even / even.sum()
        return weights / weights.sum()


def _shuffle_ids(ids: np.ndarray, seed: int) -> np.ndarray:
    """A well-mixed 32-bit number for each id, which depends on nothing but the id and the seed."""
    mixed = ids.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(factor)
    return (mixed >> np.uint64(32)).astype(np.int64)


def draw_sample(stream: Stream, sets: Sequence[str], *, most: int, seed: int) -> Sample | None:
    """Keep about `most` regions of the maps that have a label, in one pass. None if no map has one."""
    pieces: list[Sample] = []
    for examples in stream():
        if len(examples.regions):
            pieces.append(_take_labelled(examples, sets))
        if sum(len(piece.area) for piece in pieces) > 1.25 * most:
            pieces = [_thin(_join(pieces), most, seed)]
    if not any(len(piece.area) for piece in pieces):
        return None
    return _thin(_join(pieces), most, seed)


def _take_labelled(examples: Examples, sets: Sequence[str]) -> Sample:
    starts = np.unique(examples.regions.starts)
    features, shares = examples.regions.vectors(sets), examples.shares.astype(np.float32)
    if 0.01 < np.abs(features).max() < 1000:  # then half the memory is precise enough
        features = features.astype(np.float16)
    places, drawn = read_places(examples.regions).astype(np.float16), examples.drawn.astype(bool)
    sample = Sample(features, places, shares, examples.area, examples.image, drawn, starts)
    return sample.select(np.flatnonzero(np.add.reduceat(shares.sum(axis=1), starts[:-1]) > 0))


def _join(pieces: list[Sample]) -> Sample:
    """Join the pieces, and empty the list so that their memory is freed."""
    starts = np.cumsum(np.concatenate([[0], *(np.diff(piece.starts) for piece in pieces)]))
    joined = Sample._make([*map(np.concatenate, zip(*(piece[:-1] for piece in pieces), strict=True)), starts])
    pieces.clear()
    return joined


def _thin(sample: Sample, most: int, seed: int) -> Sample:
    """Queue the maps of each concept in random order, and serve the queues in turn until `most` is reached.

    The order is that of the images' ids, shuffled, so it does not depend on how the stream is batched.
    """
    firsts = sample.starts[:-1]
    order = np.lexsort((sample.drawn[firsts], _shuffle_ids(sample.image[firsts], seed)))
    holds = (np.maximum.reduceat(sample.shares, firsts) > 0)[order]
    turn = np.where(holds, np.cumsum(holds, axis=0), len(order)).min(axis=1)
    served = np.argsort(turn, kind="stable")
    counts = np.diff(sample.starts)[order[served]]
    return sample.select(order[np.sort(served[np.cumsum(counts) - counts < most])])
