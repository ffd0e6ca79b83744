"""Mosaics of textures whose true map is known, and scikit-image's trainable segmentation of them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

PLATE = 640


def read_plates(data: Path) -> list[np.ndarray]:
    """The Brodatz plates in the order of their numbers, equalised so that brightness tells nothing."""
    plates = []
    for path in sorted((data / "brodatz").glob("D*"), key=lambda path: int(path.stem[1:])):
        with Image.open(path) as image:
            plates.append(np.asarray(ImageOps.equalize(image.convert("L").crop((0, 0, PLATE, PLATE)))))
    return plates


def cut_samples(plates: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The top half of each plate, which is all that a method may learn from."""
    return [plate[: len(plate) // 2] for plate in plates]


def make_mosaic(
    plates: Sequence[np.ndarray], seed: int, *, side: int = 1024, cells: int = 24
) -> tuple[np.ndarray, np.ndarray]:
    """Fill Voronoi cells that have wavy borders from the plates' bottom halves, mirrored to size.

    Returns the grey pixels and each pixel's plate. Every plate is used if there are cells enough.
    """
    random = np.random.default_rng(seed)
    along = np.arange(side, dtype=np.float32)
    waves = 12 * np.sin(along / 30 + random.uniform(0, 2 * np.pi, (2, 1))).astype(np.float32)
    rows, columns = along[:, None] + waves[0], along + waves[1][:, None]
    nearest, truth = np.full((side, side), np.inf, np.float32), np.zeros((side, side), np.uint8)
    for plate in np.resize(random.permutation(len(plates)), cells):
        row, column = random.uniform(0, side, 2).tolist()
        distance = (rows - row) ** 2 + (columns - column) ** 2
        truth[distance < nearest] = plate
        np.minimum(nearest, distance, out=nearest)
    pixels = np.empty_like(truth)
    for number, plate in enumerate(plates):
        half = plate[len(plate) // 2 :]
        filled = np.pad(half, [(0, max(side - length, 0)) for length in half.shape], mode="symmetric")
        np.copyto(pixels, filled[:side, :side], where=truth == number)
    return pixels, truth


def train_peer(samples: Sequence[np.ndarray], pixels_each: int = 2000) -> Callable[[np.ndarray], np.ndarray]:
    """Train scikit-image's segmentation as its gallery does, and give the function from pixels to a map.

    Its probabilities are smoothed too, which the gallery omits and which makes it more accurate.
    """
    from skimage.feature import multiscale_basic_features
    from sklearn.ensemble import RandomForestClassifier

    def describe(plane: np.ndarray) -> np.ndarray:
        features = multiscale_basic_features(plane, sigma_min=1, sigma_max=16, workers=1)
        return features.reshape(plane.size, -1)

    random = np.random.default_rng(0)
    vectors = [describe(sample)[random.choice(sample.size, pixels_each, replace=False)] for sample in samples]
    forest = RandomForestClassifier(50, max_depth=10, max_samples=0.25, random_state=0)
    forest.fit(np.concatenate(vectors), np.repeat(np.arange(len(samples)), pixels_each))

    def segment(plane: np.ndarray) -> np.ndarray:
        chances = forest.predict_proba(describe(plane)).astype(np.float32).reshape(*plane.shape, -1)
        return ndimage.gaussian_filter(chances, (8, 8, 0)).argmax(axis=2)

    return segment
