"""Shrunk linear discriminant analysis. It is fitted from sums, so it updates cheaply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from texstore.concepts.classifier import Examples, Regions, Sums, find_targets, read_features
from texstore.concepts.perceptron import softmax

LEAST_SHRINKAGE = 0.01
# An automatic region's weight against a drawn one's. A power of two, so that counts subtract exactly.
AUTOMATIC_WEIGHT = 1 / 4
TEMPERATURE = 2.0  # the features are far from Gaussian, so the plain posterior is much too sure
_FITTED = ("centre", "projection", "weights", "biases")


@dataclass(frozen=True)
class LdaSettings:
    features: tuple[str, ...]

    @property
    def summed(self) -> tuple[str, ...]:
        """The options that the sums depend on. Models that agree in these can share their sums."""
        return "lda", *self.features

    def sum_examples(self, examples: Examples) -> Sums:
        vectors = examples.regions.vectors(self.features)
        weights = np.where(examples.drawn, 1, AUTOMATIC_WEIGHT)
        return Sums.of(
            vectors, find_targets(examples), examples.shares.shape[1], weights=weights, products=True
        )

    def fit(self, concepts: Sequence[str], sums: Sums) -> Lda:
        present = np.flatnonzero(sums.counts)  # "none of them" may have no examples
        counts = sums.counts[present]
        total, means = counts.sum(), sums.values[present] / counts[:, None]
        centre = counts @ means / total
        within = (sums.products - means.T * counts @ means) / total
        # A share of the whole variance keeps a feature that is constant within every concept in bounds.
        whole = np.maximum(np.diag(sums.products) / total - centre**2, 0)
        variance = np.maximum(np.diag(within), 0) + 0.01 * whole + min(1e-6, 1e-3 * whole.mean() or 1)
        shrinkage = max(LEAST_SHRINKAGE, len(centre) / (len(centre) + total))
        covariance = (1 - shrinkage) * within + shrinkage * np.diag(variance)

        factor = np.linalg.cholesky(covariance)
        whitened = np.linalg.solve(factor, (means - centre).T)
        # The last mean follows from the others, so these axes span them all.
        axes = np.linalg.qr(whitened[:, : max(len(present) - 1, 1)])[0]
        places = whitened.T @ axes
        # The square root of the counts stands halfway between the labels' frequencies and equal chances.
        biases = np.log(counts) / 2 - np.square(places).sum(axis=1) / (2 * TEMPERATURE)
        fitted = [centre, np.linalg.solve(factor.T, axes), places / TEMPERATURE, biases]
        return Lda(tuple(concepts), self, sums, *(array.astype(np.float32) for array in fitted))


@dataclass(frozen=True, eq=False)
class Lda:
    method: ClassVar[str] = "lda"
    threshold: ClassVar[float] = 0.5

    concepts: tuple[str, ...]
    settings: LdaSettings
    sums: Sums
    centre: np.ndarray
    projection: np.ndarray
    weights: np.ndarray
    biases: np.ndarray

    @property
    def sets(self) -> tuple[str, ...]:
        return self.settings.features

    def predict(self, regions: Regions) -> np.ndarray:
        return softmax(self.embed(regions) @ self.weights.T + self.biases)[:, : len(self.concepts)]

    def embed(self, regions: Regions) -> np.ndarray:
        return (regions.vectors(self.sets) - self.centre) @ self.projection

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"concepts": self.concepts, **vars(self.settings)}
        return settings, vars(self.sums) | {name: getattr(self, name) for name in _FITTED}

    @classmethod
    def unpack(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        own = LdaSettings(read_features(settings))
        return cls(tuple(settings["concepts"]), own, Sums.unpack(arrays), *(arrays[name] for name in _FITTED))
