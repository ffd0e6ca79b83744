"""The texture metric: whitening by how patches vary within a region."""

from __future__ import annotations

import functools
from importlib import resources
from typing import NamedTuple

import numpy as np

from texstore.descriptors.texture_space import spread
from texstore.store.snapshot import Snapshot

LEAST_PATCHES = 10**12


class Whitening(NamedTuple):
    mean: np.ndarray
    matrix: np.ndarray

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        return (spread(vectors) - self.mean) @ self.matrix


@functools.cache
def load_default() -> Whitening:
    with (resources.files("texstore.catalogs") / "whitening.npz").open("rb") as file, np.load(file) as arrays:
        return Whitening(arrays["mean"], arrays["matrix"])


def learn_whitening(snapshot: Snapshot, version: int) -> Whitening:
    raise NotImplementedError
