"""The texture metric: a projection that makes little of how one surface varies, learned with no labels.

1. The patches of a region show one surface, so their covariance is noise. Whitening by it is the start.
2. Two views of a surface also differ in light, scale and focus, which patches side by side do not show.
   Regions that are nearest neighbours do, so the covariance of their differences is whitened next.
3. The `WIDTH` directions in which regions then vary most are kept. The rest are mostly noise.
4. Points are scaled to length 1, so distances run from 0 to 2.
"""

import functools
from importlib import resources
from typing import NamedTuple

import numpy as np

from texstore.descriptors.texture_space import spread
from texstore.models import have_features
from texstore.search.exact import Block
from texstore.store.fields import holding_regions
from texstore.store.schema import PATCH, features_table
from texstore.store.snapshot import Snapshot

WIDTH = 48
LEAST_IMAGES, LEAST_PATCHES = 64, 1000  # a smaller store uses the default
MOST_PATCHES, MOST_REGIONS = 100_000, 6000  # in the sample
NEIGHBOURS, ROUNDS = 4, 3
PATCH_RIDGE, NEIGHBOUR_RIDGE = 0.1, 0.1
# The default's share in each covariance. It gives a scale to what the sample lacks: colour, in grey scans.
PRIOR = 0.002


class Whitening(NamedTuple):
    mean: np.ndarray
    matrix: np.ndarray

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Turn spread `texture` vectors into points."""
        return normalise((vectors - self.mean) @ self.matrix)


class Prior(NamedTuple):
    """Covariances of spread vectors: of patches within regions, of neighbours' differences, of regions."""

    within: np.ndarray
    near: np.ndarray
    total: np.ndarray


class Sample(NamedTuple):
    patches: np.ndarray
    owners: np.ndarray  # each patch's region
    regions: np.ndarray  # distinct ones, since copies would be all of each other's neighbours


def normalise(points: np.ndarray) -> np.ndarray:
    """Unusual surfaces vary more than usual ones, and at their full length would be near to nothing."""
    return points / (np.linalg.norm(points, axis=-1, keepdims=True) + np.float32(1e-9))


@functools.cache
def _read_default() -> dict[str, np.ndarray]:
    with (resources.files("texstore.catalogs") / "whitening.npz").open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def load_default() -> Whitening:
    return Whitening(*(_read_default()[name] for name in Whitening._fields))


def load_prior() -> Prior:
    return Prior(*(_read_default()[name] for name in Prior._fields))


def can_learn(snapshot: Snapshot) -> bool:
    return snapshot.rows("images") >= LEAST_IMAGES and snapshot.rows("patches") >= LEAST_PATCHES


def learn_whitening(snapshot: Snapshot, version: int) -> Whitening:
    """Learn from the images that were in the results at a version. That gives the same one every time."""
    layouts, shown = snapshot.image_states(version=version)
    sample = read_sample(snapshot, np.sort(layouts[shown]))
    if min(shown.sum(), len(sample.regions)) < LEAST_IMAGES or len(sample.patches) < LEAST_PATCHES:
        return load_default()
    return fit_whitening(sample, load_prior())[0]


def read_sample(snapshot: Snapshot, layouts: np.ndarray) -> Sample:
    """Take whole images at random, up to `MOST_PATCHES` and `MOST_REGIONS`."""
    layouts = layouts[have_features(snapshot, layouts, ("wsd", "wlc", "texture"))]
    # By content, so that the sample does not depend on the order in which workers finished.
    digests = snapshot.read("images", "digest", snapshot.read("layouts", "image", layouts))
    layouts = layouts[np.argsort(digests[:, 0], kind="stable")]

    def take(grid: int, most: int) -> np.ndarray:
        counts = snapshot.count_rows(layouts, grid)
        return snapshot.row_ids(layouts[np.cumsum(counts) - counts < most], grid)[:most]

    patches = take(PATCH, MOST_PATCHES)
    owners = holding_regions(PATCH, snapshot, patches)
    patches, owners = patches[owners >= 0], owners[owners >= 0]
    vectors = np.hstack([snapshot.read(features_table(name), "values", patches) for name in ("wsd", "wlc")])
    has_data = ~np.isnan(vectors[:, 0])
    regions = snapshot.read(features_table("texture"), "values", take(0, MOST_REGIONS))
    return Sample(vectors[has_data], owners[has_data], np.unique(regions, axis=0))


def fit_whitening(sample: Sample, prior: Prior | None) -> tuple[Whitening, Prior]:
    def estimate(name: str, rows: np.ndarray, count: int) -> np.ndarray:
        covariance = rows.T @ rows / max(count, 1)
        return covariance if prior is None else covariance + PRIOR * getattr(prior, name)

    order = np.argsort(sample.owners, kind="stable")
    patches = spread(sample.patches[order]).astype(np.float64)
    surfaces = np.split(patches, np.flatnonzero(np.diff(sample.owners[order])) + 1)
    for surface in surfaces:
        surface -= surface.mean(axis=0)
    within = estimate("within", patches, len(patches) - len(surfaces))
    matrix = first = _whiten(within, np.diag(np.diag(within) ** -0.5), PATCH_RIDGE)

    regions = spread(sample.regions).astype(np.float64)
    mean = regions.mean(axis=0)
    regions -= mean
    for _ in range(ROUNDS):
        points = normalise((regions @ matrix).astype(np.float32))
        found = Block.of(np.arange(len(points)), points).find(points, NEIGHBOURS)
        nearest = np.array([ids[np.argsort(squares)[1 : NEIGHBOURS + 1]] for ids, squares in found])
        steps = (regions[nearest] - regions[:, None]).reshape(-1, regions.shape[1])
        near = estimate("near", steps / np.sqrt(NEIGHBOURS), len(regions))
        matrix = _whiten(near, first, NEIGHBOUR_RIDGE)
    total = estimate("total", regions, len(regions))
    matrix = matrix @ np.linalg.eigh(matrix.T @ total @ matrix)[1][:, ::-1][:, :WIDTH]
    return Whitening(mean.astype(np.float32), matrix.astype(np.float32)), Prior(within, near, total)


def _whiten(covariance: np.ndarray, first: np.ndarray, ridge: float) -> np.ndarray:
    """Follow the matrix `first` with one that whitens a covariance, shrunk towards the identity."""
    variances, directions = np.linalg.eigh(first.T @ covariance @ first)
    return first @ directions / np.sqrt(variances.clip(min=0) + ridge * np.median(variances))
