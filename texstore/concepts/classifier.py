"""What every classifier takes and gives: arrays in, arrays out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from texstore.descriptors.registry import prepare_rows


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
    """Regions with what is known of them. All arrays have a row a region.

    `shares` has a column for each concept, then one for "none of them": the share of the region's
    pixels that carry that label. A row sums to less than 1 where pixels have no label.
    """

    regions: Regions
    shares: np.ndarray
    area: np.ndarray  # share of the image
    image: np.ndarray  # the image's id, for splitting by photo
    drawn: np.ndarray  # drawn by a person, not segmented automatically


# Each call is one more pass over the same examples, in batches of bounded size.
Stream = Callable[[], Iterator[Examples]]


class Classifier(Protocol):
    """A trained classifier. `pack` and `unpack` are all that a model file knows of it."""

    method: ClassVar[str]

    @property
    def concepts(self) -> tuple[str, ...]: ...

    @property
    def sets(self) -> tuple[str, ...]: ...

    @property
    def settings(self) -> Any:
        """What its method was asked for, its `features` among that."""

    def predict(self, regions: Regions) -> np.ndarray:
        """Score each concept: float32, (regions, concepts), from 0 to 1.

        What a row lacks of 1 is the chance of no known concept. A region that cannot be scored is all 0.
        """

    def embed(self, regions: Regions) -> np.ndarray:
        """Place regions in the learned space, where Euclidean distance compares concepts."""

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Give settings that JSON can hold, and numeric arrays."""

    @classmethod
    def unpack(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self: ...
