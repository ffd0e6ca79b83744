"""How well the scenes' concepts are named, through ingest, train, classify and search.

The `val` photos are scored, with the wavelet features and with dinov2.
"""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import texstore
from benchmarks.report import Row, main
from benchmarks.similarity import find_neighbours
from texstore import catalogs
from texstore.catalogs import FORMER_NAMES, load_catalog
from texstore.concepts.network import DEFAULT_THRESHOLD
from texstore.descriptors.picture import resize_map
from texstore.models import STARTERS

CATALOG = load_catalog("holiday")
NINE = [concept for concept in CATALOG.concepts if concept != "snow"]
# For models trained on the features of each starter: task rate, class mean and pixels right.
TARGETS = {"starter": (0.88, 0.78, 0.88), "starter-dinov2": (0.94, 0.89, None)}


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    scenes, plain = data / "scenes", scratch / "plain.zarr"
    train, val = (
        _take(scenes / part / "images", scratch / part, 10 if quick else 1) for part in ("train", "val")
    )
    for photos in (train, val):
        labels = {"masks": scenes / photos.name / "masks", "classes": scenes / "classes.txt"}
        texstore.ingest(photos, photos.with_suffix(".zarr"), catalog="holiday", sets=["dinov2"], **labels)
    texstore.ingest(val, plain, sets=["dinov2"])
    for starter in TARGETS:
        yield from _measure_trained(scratch, starter)
        yield from _measure_starter(scenes, plain, scratch, starter)
    yield from _measure_sizes(data / "camera", scratch, quick)


def _rate(what: str, value: Any, target: float | None = None) -> Row:
    if target is None:
        return Row(what, f"{value:.1%}")
    return Row(what, f"{value:.1%}", f"{100 * target:g}%", value >= target)


def _take(folder: Path, into: Path, every: int) -> Path:
    into.mkdir()
    for photo in sorted(folder.iterdir())[::every]:
        shutil.copyfile(photo, into / photo.name)
    return into


def _paint(store: Path, **options: Any) -> dict[str, np.ndarray]:
    """Classify, and give each pixel's concept by the photo's stem."""
    texstore.classify(store, **options)
    opened = texstore.open(store)
    names = np.zeros(opened.regions.region.values.max() + 1, "U12")
    names[opened.regions.region.values] = opened.regions.concept.values
    images = opened.images
    return {
        Path(path).stem: names[opened.region_map(image)]
        for image, path in zip(images.image.values, images.path.values, strict=True)
    }


def _measure_trained(scratch: Path, starter: str) -> Iterator[Row]:
    model, val, targets = scratch / f"scenes-{starter}.npz", scratch / "val.zarr", TARGETS[starter]
    texstore.train(scratch / "train.zarr", features=STARTERS[starter], extend=False, out=model)
    name, scores = f"Trained on {' and '.join(STARTERS[starter])}", texstore.evaluate(val, model=model)
    yield _rate(f"{name}, {scores.regions} drawn regions: task rate", scores.task_rate[0], targets[0])
    yield _rate(f"{name}, drawn regions: class mean", scores.class_mean, targets[1])
    yield _rate(f"{name}, no masks: labelled pixels right", scores.pixel_rate, targets[2])
    yield _rate(f"{name}: calibration error", scores.calibration_error)
    yield _rate(f"{name}, default threshold: concepts' area named", scores.named_share)
    rates = ", ".join(f"{concept} {one['task_rate'] or 0:.0%}" for concept, one in scores.per_concept.items())
    yield Row(f"{name}: task rate by concept", rates)

    texstore.classify(val, model=model)
    store, smallest = texstore.open(val), 63.5 / 256**2
    regions = store.regions
    chosen = np.isin(regions.label.values, NINE) & (regions.area.values >= smallest)
    labels = dict(zip(regions.region.values[chosen].tolist(), regions.label.values[chosen], strict=True))
    among_concepts, among_all = [], []
    for region, hits in find_neighbours(store, list(labels), by="concept", k=200, min_area=smallest):
        others = [hit.region for hit in hits]
        for shares, found in (among_concepts, [one for one in others if one in labels]), (among_all, others):
            shares.append(sum(labels.get(one) == labels[region] for one in found[:10]) / 10)
    yield _rate(
        "Same concept among the 10 nearest regions of the nine concepts", np.mean(among_concepts), 0.85
    )
    yield _rate("The same, among the regions of all 33 classes", np.mean(among_all))


def _measure_starter(scenes: Path, plain: Path, scratch: Path, starter: str) -> Iterator[Row]:
    """Score a starter on the nine concepts' pixels, then teach it a narrower class by 20 labels."""
    classes = np.array((scenes / "classes.txt").read_text().split())
    masks = {file.stem: np.asarray(Image.open(file)) for file in sorted(scenes.glob("*/masks/*.png"))}
    concepts = [CATALOG.concept_of(name) or "" for name in classes]
    truths = np.array([FORMER_NAMES.get(concept, concept) for concept in concepts])

    def name_pixels(model: Path, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Give the concept and the true class of every labelled pixel."""
        painted = _paint(plain, model=model, min_confidence=threshold)
        named, true = (
            np.concatenate([one[stem][::2, ::2].ravel() for stem in painted]) for one in (painted, masks)
        )
        return named[true > 0], true[true > 0]

    def rate_pixels(model: Path) -> float:
        named, true = name_pixels(model, 0)
        return (named == truths[true])[truths[true] != ""].mean()

    file = Path(catalogs.__file__).with_name(f"{starter}.npz")
    before, (named, true) = rate_pixels(file), name_pixels(file, DEFAULT_THRESHOLD)
    yield _rate(f"{starter}, no masks: the nine concepts' pixels right", before, 0.898)
    yield _rate(
        f"{starter}, default threshold: their area named", (named != "unknown")[truths[true] != ""].mean()
    )
    for concept in ("river", "rock", "car"):
        number, store = classes.tolist().index(concept), scratch / f"{concept}.zarr"
        if not store.exists():
            _label_twenty(scenes, {stem: mask == number for stem, mask in masks.items()}, concept, store)
        model = scratch / f"{starter}-{concept}.npz"
        texstore.train(store, features=STARTERS[starter], out=model)
        named, true = name_pixels(model, DEFAULT_THRESHOLD)
        right = ((named == concept) & (true == number)).sum()
        yield Row(
            f"{starter} and 20 labels of {concept}: found, right, and the nine's pixels in points",
            f"{right / (true == number).sum():.0%}, {right / max((named == concept).sum(), 1):.0%}, "
            f"{100 * (rate_pixels(model) - before):+.1f}",
        )


def _label_twenty(scenes: Path, masks: dict[str, np.ndarray], concept: str, store: Path) -> None:
    """Make a store of 20 photos, and in each label the automatic region that best fits its mask."""
    (photos := store.with_suffix("")).mkdir()
    pool = [
        photo for photo in sorted((scenes / "train" / "images").iterdir()) if masks[photo.stem].mean() > 0.05
    ]
    for index in np.random.default_rng(0).permutation(len(pool))[:20]:
        shutil.copyfile(pool[index], photos / pool[index].name)
    texstore.ingest(photos, store, sets=["dinov2"])
    opened, chosen = texstore.open(store), []
    for photo in sorted(photos.iterdir()):
        regions = opened.region_map(opened.image_of(photo)).ravel()
        chosen.append(np.bincount(regions, masks[photo.stem].ravel() - 0.5).argmax())
    opened.label(chosen, concept)


def _measure_sizes(folder: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    copies, store, sides = scratch / "sizes", scratch / "sizes.zarr", (400, 800, 4000)
    copies.mkdir()
    photos = sorted(folder.iterdir())[: 2 if quick else None]
    for photo, side in itertools.product(photos, sides):
        with Image.open(photo) as image:
            copy = ImageOps.contain(ImageOps.exif_transpose(image), (side, side), Image.Resampling.LANCZOS)
        copy.save(copies / f"{photo.stem} {side}.jpg", quality=90)
    texstore.ingest(copies, store)
    for what, painted in (
        ("default threshold", _paint(store)),
        ("threshold 0", _paint(store, min_confidence=0)),
    ):
        rates = []
        for photo in photos:
            maps = [painted[f"{photo.stem} {side}"] for side in sides]
            small, medium, large = (resize_map(names, maps[0].shape) for names in maps)
            rates.append(((small == medium) & (medium == large)).mean())
        row = _rate(
            f"Starter, camera photos at three sizes, {what}: pixels the same in all", np.mean(rates), 0.9
        )
        yield row._replace(measured=f"{row.measured} (worst photo {min(rates):.0%})")


if __name__ == "__main__":
    main(measure)
