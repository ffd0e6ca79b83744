"""Per-concept sums, from which the Gaussian and LDA classifiers follow. They add and subtract."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from texstore.concepts.classifier import Examples
from texstore.names import fold_name

MAJORITY = 0.5


def find_targets(examples: Examples) -> np.ndarray:
    """The column of the label that covers most of each region, or -1 if none does."""
    return np.where(examples.shares.max(axis=1) > MAJORITY, examples.shares.argmax(axis=1), -1)


@dataclass(frozen=True)
class Sums:
    """Float64, with a row for each concept and a last one for "none of them"."""

    counts: np.ndarray
    values: np.ndarray
    squares: np.ndarray
    products: np.ndarray  # of each pair of features, over all the rows; empty where it is not needed

    @classmethod
    def of(
        cls,
        vectors: np.ndarray,
        targets: np.ndarray,
        classes: int,
        *,
        weights: Any = 1,
        products: bool = False,
    ) -> Self:
        """Sum the vectors whose target is not -1."""
        kept = targets >= 0
        members = (targets[kept] == np.arange(classes)[:, None]) * (weights * np.ones(len(kept)))[kept]
        vectors = vectors[kept].astype(np.float64)
        pairs = vectors.T * members.sum(axis=0) @ vectors if products else np.zeros((0, 0))
        return cls(members.sum(axis=1), members @ vectors, members @ vectors**2, pairs)

    def __add__(self, other: Sums) -> Sums:
        return Sums(*map(np.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Sums) -> Sums:
        return Sums(*map(np.subtract, vars(self).values(), vars(other).values()))

    def reorder(self, old: Sequence[str], new: Sequence[str]) -> Sums:
        """Give rows for the `new` concepts, with zeros for those that are not among the `old`."""
        places = {fold_name(concept): row for row, concept in enumerate(old)}
        rows = [*(places.get(fold_name(concept), -1) for concept in new), len(old)]
        counts, values, squares = (
            np.concatenate([array, np.zeros_like(array[:1])])[rows]
            for array in (self.counts, self.values, self.squares)
        )
        return Sums(counts, values, squares, self.products)

    @classmethod
    def unpack(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[name] for name in ("counts", "values", "squares", "products")))
