"""The classifier of Greve et al.: a mean and a deviation for each feature of each concept.

A vector's affiliation to a concept is the sum or the product, over its features f, of
``exp(−(f − μ)² / 2σ²)``. A region is represented by the patches that it holds, or by its largest square.
With any other features than one set of patches, it is represented by its own vector.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from texstore.concepts.classifier import Examples, Regions, Sums, find_targets, read_features
from texstore.errors import UsageError

REPRESENTATIVES = ("first", "mean", "max-affiliation", "largest-difference", "max-square", "vote", "rank")
AFFILIATIONS = ("sum", "product")
# σ is at least this share of the feature's deviation over all concepts, and at least the constant:
# the deepest level of a fully decomposed patch is one pixel, so its deviations are always 0.
RELATIVE_FLOOR, FLOOR = 0.01, 1e-3


@dataclass(frozen=True)
class GaussianSettings:
    features: tuple[str, ...]
    representative: str = "mean"
    affiliation: str = "sum"

    @property
    def summed(self) -> tuple[str, ...]:
        """The options that the sums depend on. Models that agree in these can share their sums."""
        return "gaussian", *self.features, "first" if self.representative == "first" else "mean"

    def represent(self, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
        """Give the regions that have a representative, and their vectors.

        Selectors that compare affiliations cannot work before training, so they train on the mean.
        """
        if self.representative == "max-square":
            values = regions.features[self.features[0]]
            rows = np.flatnonzero(values[:, -1])
            return rows, values[rows, :-1]
        if self.representative == "mean" and (len(self.features) > 1 or not regions.patches):
            return np.arange(len(regions)), regions.vectors(self.features)
        rows, firsts, counts, patches = _group_patches(regions, self.features[0])
        if self.representative == "first" or not len(rows):
            return rows, patches[firsts]
        return rows, np.add.reduceat(patches, firsts, dtype=np.float64) / counts[:, None]

    def sum_examples(self, examples: Examples) -> Sums:
        rows, vectors = self.represent(examples.regions)
        return Sums.of(vectors, find_targets(examples)[rows], examples.shares.shape[1])

    def fit(self, concepts: Sequence[str], sums: Sums) -> Gaussian:
        return Gaussian(concepts, sums, self)


class Gaussian:
    method: ClassVar[str] = "gaussian"
    # Affiliations are no probabilities. This leaves only the regions without a representative unknown.
    threshold = 0.001

    def __init__(self, concepts: Sequence[str], sums: Sums, settings: GaussianSettings) -> None:
        self.concepts, self.sums, self.settings = tuple(concepts), sums, settings
        self.sets: tuple[str, ...] = settings.features
        counts, values, squares = sums.counts[:-1, None], sums.values[:-1], sums.squares[:-1]
        self._centre, spread = _moments(counts.sum(), values.sum(axis=0), squares.sum(axis=0))
        self._spread = np.maximum(spread, FLOOR)
        self.mean, deviation = _moments(counts, values, squares)
        self.deviation = np.maximum(deviation, np.maximum(RELATIVE_FLOOR * spread, FLOOR))

    def affiliate(self, vectors: np.ndarray) -> np.ndarray:
        """Each vector's affiliation to each concept: the sum, or the logarithm of the product."""
        out = np.empty((len(vectors), len(self.concepts)))
        for column, (mean, deviation) in enumerate(zip(self.mean, self.deviation, strict=True)):
            exponents = vectors - mean
            exponents *= exponents
            exponents *= -0.5 / deviation**2
            if self.settings.affiliation == "sum":
                np.exp(exponents, out=exponents)
            out[:, column] = exponents.sum(axis=1)
        return out

    def predict(self, regions: Regions) -> np.ndarray:
        """Give each concept's share of the affiliations (a product's n-th root), votes or rank points."""
        scores = np.zeros((len(regions), len(self.concepts)), np.float32)
        if self.settings.representative in ("first", "mean", "max-square"):
            rows, vectors = self.settings.represent(regions)
            scores[rows] = self._normalise(self.affiliate(vectors))
        else:
            rows, firsts, counts, patches = _group_patches(regions, self.sets[0])
            if len(rows):
                scores[rows] = self._select(self.affiliate(patches), firsts, counts)
        return scores

    def _select(self, affiliations: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Score regions from the affiliations of their patches."""
        selector = self.settings.representative
        if selector in ("vote", "rank"):
            places = np.argsort(np.argsort(-affiliations, axis=1, kind="stable"), axis=1)
            points = places == 0 if selector == "vote" else len(self.concepts) - places
            # Under one point goes by the best patch's affiliation, to order the concepts that tie.
            ties = self._normalise(np.maximum.reduceat(affiliations, firsts)) / 2
            totals = np.add.reduceat(points, firsts, dtype=np.float64) + ties
            return totals / totals.sum(axis=1, keepdims=True)
        best = np.sort(affiliations, axis=1)[:, -2:]
        merit = best[:, -1] if selector == "max-affiliation" else best[:, -1] - best[:, 0]
        order = np.lexsort((-merit, np.repeat(np.arange(len(counts)), counts)))
        return self._normalise(affiliations[order[firsts]])

    def _normalise(self, affiliations: np.ndarray) -> np.ndarray:
        if self.settings.affiliation == "product":
            behind = (affiliations.max(axis=1, keepdims=True) - affiliations) / self.mean.shape[1]
            # Far behind, the n-th root would be 0 in float32. A gentler fall keeps the concepts' order.
            affiliations = np.exp(-np.minimum(behind, 30)) / np.maximum(behind - 29, 1)
        affiliations = affiliations + 1e-300
        return affiliations / affiliations.sum(axis=1, keepdims=True)

    def embed(self, regions: Regions) -> np.ndarray:
        rows, vectors = self.settings.represent(regions)
        out = np.zeros((len(regions), self.mean.shape[1]), np.float32)
        out[rows] = (vectors - self._centre) / self._spread
        return out

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"concepts": self.concepts, **asdict(self.settings)}, vars(self.sums)

    @classmethod
    def unpack(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        own = {**settings, "features": read_features(settings)}
        return cls(own.pop("concepts"), Sums.unpack(arrays), GaussianSettings(**own))


def _moments(counts: Any, values: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = values / counts
    return mean, np.sqrt(np.maximum(squares / counts - mean**2, 0))


def _group_patches(regions: Regions, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give the regions that hold a patch, where theirs start, how many, and the patches region by region."""
    if len(regions.features) > 1 or name not in regions.patches:
        raise UsageError(
            "Only the representative `mean` works with other --features than one set of patches."
        )
    patches, owners = regions.patches[name]
    order = np.argsort(owners, kind="stable")
    rows, firsts, counts = np.unique(owners[order], return_index=True, return_counts=True)
    return rows, firsts, counts, patches[order]
