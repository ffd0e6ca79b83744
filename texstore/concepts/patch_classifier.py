"""Classify the patches of a picture by their texture, and by their neighbours'.

With the default method, each concept is a multivariate Student's t distribution whose covariance is shrunk
towards that of all concepts (Friedman's regularised discriminant analysis). The heavy tails matter: a patch
that lies across a border fits no concept, and they keep it from being sure of a wrong one. `lda` gives all
concepts one covariance, and `knn` measures the distance to a concept's nearest examples, not to its mean.
A few mean-field steps of a Potts model then let neighbours agree.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from texstore.concepts.classifier import Regions, read_features
from texstore.concepts.perceptron import softmax
from texstore.concepts.texture_map import Grid, take_roots

PATCH_METHODS = ("qda", "lda", "knn")
OWN_SHARE = 0.7  # of a well-sampled concept's covariance; the rest is that of all concepts
LEAST_SHRINKAGE = 0.1  # towards the diagonal
FREEDOM = 30  # the t distribution's degrees of freedom
MOST_EXAMPLES = 512  # patches of each concept that `knn` keeps
STEPS = 4
LEAST_SUPPORT = 0.01  # that a concept has from neighbours that all show others

_BLOCK = 4096  # patches whose vectors fit in the processor's cache
_READ = 2**16  # patches whose features are held at once
_BAND = 2**23  # scores held at once
_TILE = 2**21  # scores whose context is weighed at once
_ARRAYS = ("used", "means", "whiteners", "pooled", "examples", "starts")


@dataclass(frozen=True)
class Context:
    """How a patch's own evidence is weighed against its neighbours'. Deviations are in patches."""

    weight: float  # of a log-likelihood; the features are correlated and far from their distribution
    limit: float  # on the weighted evidence against a concept, so that neighbours can outvote any one patch
    near: float  # the deviation of the Gaussian that gives the first guess, and the last step's support
    far: float  # that of the Potts model's neighbourhood
    agreement: float  # what unanimous neighbours add to a concept's evidence
    own: float  # the weights of the log-likelihood and of the logarithm of the support in the last step
    support: float
    smoothing: float  # the deviation of the Gaussian that rounds off the borders at the end

    @property
    def halo(self) -> int:
        """How many patches away a patch can affect another's probabilities."""
        return 2 * _radius(self.near) + STEPS * _radius(self.far) + _radius(self.smoothing)


FINE = Context(weight=0.35, limit=6, near=1.25, far=2.5, agreement=7, own=0.6, support=1.6, smoothing=0.7)
COARSE = Context(weight=0.2, limit=4, near=0.7, far=1.2, agreement=5, own=0.1, support=1.6, smoothing=0.45)


@dataclass(frozen=True)
class PatchSums:
    """The count, sum and sum of outer products of each concept's patches, then of "none of them": float64.

    They add up, so training takes one pass, in any order, with memory for one batch.
    """

    counts: np.ndarray
    values: np.ndarray
    products: np.ndarray
    examples: Sequence[np.ndarray]  # a sample of each one's patches, for `knn` alone

    def __add__(self, other: PatchSums) -> PatchSums:
        return PatchSums(
            self.counts + other.counts,
            self.values + other.values,
            self.products + other.products,
            [_sample(np.vstack(pair)) for pair in zip(self.examples, other.examples, strict=True)],
        )


def _sample(vectors: np.ndarray) -> np.ndarray:
    """Choose vectors by a hash of their values, so that the order of the batches makes no difference."""
    keys = vectors.view(np.uint32).sum(axis=1, dtype=np.uint32) * np.uint32(2654435761)
    return vectors[np.argsort(keys, kind="stable")[:MOST_EXAMPLES]]


@dataclass(frozen=True)
class PatchSettings:
    features: tuple[str, ...]
    grid: int  # the side of their patches
    method: str = "qda"
    k: int = 1

    def sum_patches(self, vectors: np.ndarray, targets: np.ndarray, classes: int) -> PatchSums:
        """Sum the vectors by their target, leaving out those whose target is -1 or that hold NaN."""
        width = vectors.shape[1]
        counts, values = np.zeros(classes), np.zeros((classes, width))
        products, examples = np.zeros((classes, width, width)), [np.zeros((0, width), np.float32)] * classes
        kept = (targets >= 0) & np.isfinite(vectors).all(axis=1)
        for target in np.unique(targets[kept]):
            own = vectors[kept & (targets == target)]
            if self.method == "knn":
                examples[target] = _sample(own)
            own = own.astype(np.float64)
            counts[target], values[target], products[target] = len(own), own.sum(axis=0), own.T @ own
        return PatchSums(counts, values, products, examples)

    def fit(self, concepts: Sequence[str], sums: PatchSums, scale: float) -> PatchClassifier:
        """Learn the concepts that have a patch. All get the same prior, whatever their samples' sizes."""
        present = np.flatnonzero(sums.counts).tolist()
        counts = sums.counts[present]
        means = sums.values[present] / counts[:, None]
        covariances = sums.products[present] / counts[:, None, None] - means[:, :, None] * means[:, None]
        between = means.var(axis=0)
        used = np.flatnonzero(covariances.mean(axis=0).diagonal() + between > 1e-6)
        covariances = covariances[:, used[:, None], used]
        trust = counts / (counts + len(used) / 2)
        shared = np.average(covariances, axis=0, weights=trust)
        # A share of the variance between concepts keeps a feature that is constant within each in bounds.
        diagonal = np.diag(shared.diagonal() + 0.01 * between[used] + 1e-6)
        floor = max(LEAST_SHRINKAGE, len(used) / (len(used) + counts.sum())) * diagonal
        own = (OWN_SHARE if self.method == "qda" else 0) * trust[:, None, None]
        whiteners, pooled = (
            np.tril(np.linalg.inv(np.linalg.cholesky(covariance + floor))).astype(np.float32)
            for covariance in (own * covariances + (1 - own) * shared, shared)
        )
        examples = [sums.examples[row][:, used] for row in present]
        return PatchClassifier(
            tuple(concepts[row] for row in present if row < len(concepts)),
            self,
            scale,
            used,
            means[:, used].astype(np.float32),
            whiteners,
            pooled,
            np.vstack(examples),
            np.cumsum([0, *map(len, examples)]),
        )


@dataclass(frozen=True, eq=False)
class PatchClassifier:
    """Its classes are its concepts, then "none of them" if the labels taught that."""

    concepts: tuple[str, ...]
    settings: PatchSettings
    scale: float  # of the pictures that it learned from, against their originals
    used: np.ndarray  # the features that varied in training; grey samples leave out the chroma
    means: np.ndarray  # (classes, used)
    whiteners: np.ndarray  # (classes, used, used), lower triangular
    pooled: np.ndarray  # the whitener of the covariance that the classes share
    examples: np.ndarray  # class `c` has the rows ``starts[c]:starts[c + 1]``
    starts: np.ndarray

    @property
    def method(self) -> str:
        return self.settings.method

    @property
    def sets(self) -> tuple[str, ...]:
        return self.settings.features

    @property
    def threshold(self) -> float:
        return 0.5 if len(self.means) > len(self.concepts) else 0.001

    @property
    def context(self) -> Context:
        return FINE if self.settings.grid <= 16 else COARSE

    def band_height(self, columns: int) -> int:
        """How many rows of a grid to predict at once: few enough for memory, and many against the halo."""
        return max(2 * self.context.halo, min(_BAND // len(self.means), 2**19) // max(columns, 1))

    def predict_grid(
        self, vectors: Grid, rows: range | None = None, *, hidden: np.ndarray | None = None
    ) -> np.ndarray:
        """Give the probabilities of a grid, or of some of its rows: (rows, columns, concepts + 1), float16.

        Rows get the values that they have in the whole grid. A patch that holds NaN, or that `hidden` marks,
        has no data: it gets zeros, and does not affect its neighbours.
        """
        height, width, _ = vectors.shape
        rows, halo = range(height) if rows is None else rows, self.context.halo
        out = np.zeros((len(rows), width, len(self.concepts) + 1), np.float16)
        for top in rows[:: self.band_height(width)] if width else ():
            bottom = min(top + self.band_height(width), rows.stop)
            low, high, step = max(0, top - halo), min(height, bottom + halo), max(1, _READ // width)
            scores = np.empty((high - low, width, len(self.means)), np.float32)
            for row in range(low, high, step):
                scores[row - low : row - low + step] = self.score(vectors[row : min(row + step, high)])
            if hidden is not None:
                scores[hidden[low:high]] = np.nan
            band = out[top - rows.start : bottom - rows.start, :, : len(self.means)]
            across = max(2 * halo, _TILE // scores[:, 0].size)
            for left in range(0, width, across):
                first = max(0, left - halo)
                chances = weigh_context(scores[:, first : left + across + halo], self.context)
                band[:, left : left + across] = chances[top - low : bottom - low, left - first :][:, :across]
        return out

    def score(self, vectors: np.ndarray) -> np.ndarray:
        """Give the log-likelihoods (…, classes) of vectors (…, features), up to a constant: float32."""
        rows = vectors.reshape(-1, vectors.shape[-1])
        squares = np.empty((len(rows), len(self.means)), np.float32)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            squares[block] = self._measure(rows[block].take(self.used, axis=1))
        peaks = np.log(self.whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1)
        scores = peaks - (FREEDOM + len(self.used)) / 2 * np.log1p(squares / FREEDOM)
        scores[~np.isfinite(rows).all(axis=1)] = np.nan
        return scores.reshape(*vectors.shape[:-1], len(self.means))

    def _measure(self, vectors: np.ndarray) -> np.ndarray:
        """Give the squared Mahalanobis distances to each class's mean, or to its k nearest examples."""
        squares = np.empty((len(vectors), len(self.means)), np.float32)
        for column, (mean, whitener) in enumerate(zip(self.means, self.whiteners, strict=True)):
            whitened = (vectors - mean) @ whitener.T
            squares[:, column] = np.einsum("ij,ij->i", whitened, whitened)
            if self.method == "knn":
                examples = (self.examples[self.starts[column] : self.starts[column + 1]] - mean) @ whitener.T
                beyond = np.square(examples).sum(axis=1) - 2 * whitened @ examples.T
                k = min(self.settings.k, len(examples))
                squares[:, column] += np.partition(beyond, k - 1, axis=1)[:, :k].mean(axis=1)
        return np.maximum(squares, 0)

    def predict(self, regions: Regions) -> np.ndarray:
        """Score regions by their mean patch. Pooling the patches' own probabilities is more accurate."""
        return softmax(self.score(regions.vectors(self.sets)))[:, : len(self.concepts)]

    def embed(self, regions: Regions) -> np.ndarray:
        vectors = regions.vectors(self.sets)[:, self.used] - self.means.mean(axis=0)
        return np.nan_to_num(vectors) @ self.pooled.T

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"concepts": self.concepts, "scale": self.scale, **asdict(self.settings)}
        return settings, {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def unpack(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        own = PatchSettings(read_features(settings), int(settings["grid"]), settings["method"], settings["k"])
        return cls(
            tuple(settings["concepts"]), own, float(settings["scale"]), *(arrays[name] for name in _ARRAYS)
        )


def weigh_context(scores: np.ndarray, context: Context) -> np.ndarray:
    """Turn a grid of log-likelihoods (rows, columns, classes) into probabilities that neighbours share."""
    known = np.isfinite(scores[..., :1])
    scores = np.where(known, scores - scores.max(axis=2, keepdims=True), 0)
    cover = {
        deviation: np.maximum(_blur(known.astype(np.float32), deviation), 1e-6)
        for deviation in (context.near, context.far, context.smoothing)
    }

    def average(values: np.ndarray, deviation: float) -> np.ndarray:
        return _blur(values * known, deviation) / cover[deviation]

    evidence = np.maximum(context.weight * scores, -context.limit)
    chances = softmax(3 * average(evidence, context.near))
    for _ in range(STEPS):
        chances = softmax(evidence + context.agreement * average(chances, context.far))
    # By now nearly every patch is certain. Asking its own evidence again, with no limit, leaves one that
    # lies across a border between the two concepts, which places the border within the patch.
    support = np.log(average(chances, context.near) + LEAST_SUPPORT)
    chances = softmax(context.own * scores + context.support * support)
    return softmax(4 * np.log(average(take_roots(chances), context.smoothing) + 1e-6)) * known


def _radius(deviation: float) -> int:
    return int(np.ceil(2 * deviation))


def _blur(values: np.ndarray, deviation: float) -> np.ndarray:
    from scipy import ndimage  # slow to import, and most commands that load this module never get here

    return ndimage.gaussian_filter(values, deviation, mode="constant", radius=_radius(deviation), axes=(0, 1))
