"""How well the starters tag everyday photos, through ingest and classify.

The shipped starters learned from all the labelled everyday photos, so here they meet photos that they know.
For a fair test, build them with `--hold-out` into a folder, and name that in TEXSTORE_HELD_STARTERS.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import texstore
from benchmarks.report import Row, main
from texstore.catalogs import load_catalog
from texstore.catalogs.build_starter import choose_held
from texstore.catalogs.starter_photos import list_photos, read_meanings
from texstore.descriptors.picture import resize_map

CATALOG = load_catalog("everyday")
KEYWORD, PRESENT, PROMINENT = 0.05, 0.01, 0.1  # shares of a photo
FIGURES = ("keyword precision", "keyword recall", "named area right", "concepts' area found")
# The extra feature sets of each starter, and its target for each figure.
STARTERS = {"starter": ([], (0.9, 0.4, 0.8, None)), "starter-dinov2": (["dinov2"], (0.94, 0.85, 0.85, 0.7))}


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    paths = list_photos(data / "everyday/labelled/images")
    paths = [paths[index] for index in choose_held(len(paths))][:: 5 if quick else 1]
    (photos := scratch / "everyday").mkdir()
    for path in paths:
        shutil.copyfile(path, photos / path.name)
    meanings = read_meanings(data / "everyday", CATALOG)
    columns = np.r_[-1, np.where(meanings.any(axis=1), meanings.argmax(axis=1), -1)]
    truths = [
        columns[np.asarray(Image.open(path.parents[1] / "masks" / f"{path.stem}.png"))] for path in paths
    ]
    held = os.environ.get("TEXSTORE_HELD_STARTERS")
    for name, (sets, targets) in STARTERS.items():
        store = scratch / f"{name}.zarr"
        texstore.ingest(photos, store, sets=sets)
        texstore.classify(store, model=Path(held, f"{name}.npz") if held else None)
        opened = texstore.open(store)
        pairs = [
            (_paint(opened, photos / path.name), truth) for path, truth in zip(paths, truths, strict=True)
        ]
        what = f"{name}, {len(paths)} photos that it {'never saw' if held else 'LEARNED FROM'}"
        for figure, value, target in zip(FIGURES, score_photos(pairs), targets, strict=True):
            goal = () if target is None else (f"{target:.0%}", value >= target)
            yield Row(f"{what}: {figure}", f"{value:.1%}", *goal)


def _paint(store: texstore.Store, photo: Path) -> np.ndarray:
    """Each pixel's concept as its place in the catalog; one past the last where it is unknown."""
    regions, inverse = np.unique(store.region_map(store.image_of(photo)), return_inverse=True)
    names = store.regions.concept.sel(region=regions).values
    return np.array([[*CATALOG.concepts, "unknown"].index(name) for name in names])[inverse]


def score_photos(pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float, float, float]:
    """Give the `FIGURES` for pairs of predicted and true maps. A true pixel of -1 is not scored."""
    width = len(CATALOG.concepts) + 1
    shares = np.array(
        [
            np.bincount(
                (width * (resize_map(truth, named.shape) + 1) + named).ravel(), None, width * (width + 1)
            )
            / named.size
            for named, truth in pairs
        ]
    ).reshape(len(pairs), width + 1, width)  # by photo, truth (void first) and prediction
    keywords, covered = shares.sum(axis=1)[:, :-1] >= KEYWORD, shares.sum(axis=2)[:, 1:-1]
    scored = shares.sum(axis=0)[1:]
    right = np.trace(scored[:-1, :-1])
    return (
        (covered >= PRESENT)[keywords].mean(),
        keywords[covered >= PROMINENT].mean(),
        right / scored[:, :-1].sum(),
        right / scored[:-1].sum(),
    )


if __name__ == "__main__":
    main(measure)
