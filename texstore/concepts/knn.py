"""The classifier of Busch et al.: a vote of the k nearest examples, on standardised features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from texstore.concepts.classifier import Examples, Regions, find_targets, read_features

# The paper's five signatures, and the feature set that holds each.
SIGNATURES = {
    "energy": "region-energy",
    "uniform": "region-wlc-uniform",
    "wlc1": "region-wlc-signed",
    "wlc2": "region-wlc-magnitude",
    "wlc3": "region-wlc-square",
}
_DISTANCES = 2**22  # held at one time
_ARRAYS = ("centre", "spread", "vectors", "targets", "images")


@dataclass(frozen=True)
class KnnSettings:
    features: tuple[str, ...]
    k: int = 1

    def fit(self, batches: Iterable[Examples], concepts: Sequence[str]) -> Knn:
        """Keep every labelled region."""
        kept = []
        for examples in batches:
            targets = find_targets(examples)
            columns = examples.regions.vectors(self.features), targets, examples.image
            kept.append([column[targets >= 0] for column in columns])
        vectors, targets, images = map(np.concatenate, zip(*kept, strict=True))
        centre = vectors.mean(axis=0, dtype=np.float64) if len(vectors) else np.zeros(vectors.shape[1])
        spread = np.sqrt(np.square(vectors - centre).sum(axis=0) / max(len(vectors), 1))
        spread[spread == 0] = 1
        vectors = ((vectors - centre) / spread).astype(np.float32)
        return Knn(tuple(concepts), self, centre, spread, vectors, targets, images)


@dataclass(frozen=True, eq=False)
class Knn:
    method: ClassVar[str] = "knn"
    threshold: ClassVar[float] = 0.001

    concepts: tuple[str, ...]
    settings: KnnSettings
    centre: np.ndarray
    spread: np.ndarray
    vectors: np.ndarray
    targets: np.ndarray  # one past the last concept for "none of them"
    images: np.ndarray

    @property
    def sets(self) -> tuple[str, ...]:
        return self.settings.features

    def predict(self, regions: Regions) -> np.ndarray:
        return self._vote(self.embed(regions), self.settings.k)

    def leave_one_out(self, k: int) -> float:
        """Give the error rate when each example is classified by those of the other images."""
        known = self.targets < len(self.concepts)
        votes = self._vote(self.vectors[known], k, self.images[known])
        return float(np.mean(votes.argmax(axis=1) != self.targets[known]))

    def _vote(self, vectors: np.ndarray, k: int, images: np.ndarray | None = None) -> np.ndarray:
        """Each concept's share of the votes.

        A small part of one vote goes by how near each concept's nearest example is. It settles ties, and
        orders the concepts that got no vote.
        """
        order = np.argsort(self.targets, kind="stable")
        examples, targets = self.vectors[order], self.targets[order]
        present, firsts = np.unique(targets, return_index=True)
        k, norms = min(k, len(examples)), np.square(examples).sum(axis=1)
        votes = np.zeros((len(vectors), len(self.concepts) + 1), np.float32)
        step = max(1, _DISTANCES // len(examples))
        for start in range(0, len(vectors), step):
            rows = slice(start, start + step)
            distances = norms - 2 * vectors[rows] @ examples.T + np.square(vectors[rows]).sum(axis=1)[:, None]
            if images is not None:
                distances[images[rows, None] == self.images[order]] = np.inf
            nearest = targets[np.argpartition(distances, k - 1, axis=1)[:, :k]]
            np.add.at(votes[rows], (np.arange(len(nearest))[:, None], nearest), 1)
            nearness = 1 / (np.maximum(np.minimum.reduceat(distances, firsts, axis=1), 0) + 1e-6)
            votes[rows, present] += 0.01 * nearness / (nearness.sum(axis=1, keepdims=True) + 1e-30)
        return (votes / votes.sum(axis=1, keepdims=True))[:, :-1]

    def embed(self, regions: Regions) -> np.ndarray:
        return ((regions.vectors(self.sets) - self.centre) / self.spread).astype(np.float32)

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"concepts": self.concepts, **vars(self.settings)}
        return settings, {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def unpack(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        own = KnnSettings(read_features(settings), settings["k"])
        return cls(tuple(settings["concepts"]), own, *(arrays[name] for name in _ARRAYS))
