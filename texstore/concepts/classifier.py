"""The interface of every classifier, its inputs, and the sums that Gaussian and LDA are fitted from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from texstore.descriptors.sets import prepare_rows
from texstore.names import fold_name

MAJORITY = 0.5


@dataclass(frozen=True)
class Regions:
    """The features of all the regions of some region maps, map after map.

    `features` has a float32 matrix for each feature set, with a row a region: its own, its image's, or the
    mean of the patches that it overlaps. Map ``m`` owns the rows ``starts[m]:starts[m + 1]``. For a set of
    patches, `patches` also has those that a region wholly holds, and the row of that region.
    """

    features: Mapping[str, np.ndarray]
    starts: np.ndarray
    patches: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def vectors(self, sets: Sequence[str]) -> np.ndarray:
        """The sets' rows side by side, each as its set prepares them for models and searches."""
        blocks = [prepare_rows(name, self.features[name]) for name in sets]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def read_features(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The sets that a packed classifier learned from. Format 1 names one set, or none for `scene`."""
    return tuple(np.atleast_1d(settings.get("features", "scene")).tolist())


@dataclass(frozen=True)
class Examples:
    """Regions with their labels, to train or score on. All arrays have a row for each region.

    `shares` has a column for each concept, then one for "none of them": the share of the region's
    pixels that carry that label. A row sums to less than 1 where pixels have no label.
    """

    regions: Regions
    shares: np.ndarray
    area: np.ndarray  # share of the image
    image: np.ndarray  # the image's id, for splitting by photo
    drawn: np.ndarray  # drawn by a person, not segmented automatically


class Classifier(Protocol):
    """A trained classifier. `pack` and `unpack` are all that a model file knows of it."""

    @property
    def method(self) -> str: ...

    @property
    def concepts(self) -> tuple[str, ...]: ...

    @property
    def sets(self) -> tuple[str, ...]: ...

    @property
    def settings(self) -> Any:
        """The options that it was trained with, including `features`."""

    def predict(self, regions: Regions) -> np.ndarray:
        """Score each concept: float32, (regions, concepts), from 0 to 1.

        The rest of 1 is the chance of no known concept. A region that cannot be scored gets zeros.
        """

    def embed(self, regions: Regions) -> np.ndarray:
        """Place regions in the learned space, where Euclidean distance compares concepts."""

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Give settings that JSON can hold, and numeric arrays."""

    @classmethod
    def unpack(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self: ...


def find_targets(examples: Examples) -> np.ndarray:
    """The column of the label that covers most of each region, or -1 if none does."""
    return np.where(examples.shares.max(axis=1) > MAJORITY, examples.shares.argmax(axis=1), -1)


@dataclass(frozen=True)
class Sums:
    """The count, sum and sum of squares of each concept's examples, then of "none of them": float64.

    Sums add and subtract, so workers can share a training, and a changed label needs no full one.
    """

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
        return Sums(*map(np.add, vars(self).values(), vars(other).values(), strict=True))

    def __sub__(self, other: Sums) -> Sums:
        return Sums(*map(np.subtract, vars(self).values(), vars(other).values(), strict=True))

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
