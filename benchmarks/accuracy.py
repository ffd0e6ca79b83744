"""How well concepts are named, through ingest, train, classify and search.

The scenes' `val` photos are scored. COCO's outdoor photos stand in for an unrelated collection. The
starter's recipe was chosen on the COCO photos with even ids, so the odd ones are the fair test.
"""

import contextlib
import io
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pycocotools.coco import COCO

import texstore
from benchmarks.report import Row, main
from benchmarks.similarity import find_neighbours
from texstore.catalogs import load_catalog
from texstore.descriptors.picture import resize_map

CATALOG = load_catalog("holiday")
NINE = [concept for concept in CATALOG.concepts if concept != "snow"]
UNLABELLED, NEAR, OTHER = "unlabelled", "near", "other"  # a pixel's truth, where it is no concept


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    scenes = data / "scenes"
    train, val = (
        _take(scenes / part / "images", scratch / part, 10 if quick else 1) for part in ("train", "val")
    )
    for photos in (train, val):
        masks, classes = scenes / photos.name / "masks", scenes / "classes.txt"
        texstore.ingest(photos, photos.with_suffix(".zarr"), masks=masks, classes=classes, catalog="holiday")
    yield from _measure_trained(scratch)
    yield from _measure_extension(scenes, val, scratch)
    yield from _measure_coco(data / "coco", scratch)
    yield from _measure_sizes(data / "camera", scratch, quick)


def _rate(what: str, value: Any, target: float | None = None) -> Row:
    if target is None:
        return Row(what, f"{value:.1%}")
    return Row(what, f"{value:.1%}", f"{target:.0%}", value >= target)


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


def _measure_trained(scratch: Path) -> Iterator[Row]:
    model, val = scratch / "scenes.npz", scratch / "val.zarr"
    texstore.train(scratch / "train.zarr", out=model)
    for name, scores in (
        ("Trained", texstore.evaluate(val, model=model)),
        ("Starter", texstore.evaluate(val)),
    ):
        targets = (0.88, 0.78, 0.88) if name == "Trained" else (None, None, None)
        yield _rate(f"{name}, {scores.regions} drawn regions: task rate", scores.task_rate[0], targets[0])
        yield _rate(f"{name}, drawn regions: class mean", scores.class_mean, targets[1])
        yield _rate(f"{name}, no masks: labelled pixels right", scores.pixel_rate, targets[2])
        yield _rate(f"{name}: calibration error", scores.calibration_error)
        yield _rate(f"{name}, default threshold: concepts' area named", scores.named_share)
        rates = ", ".join(
            f"{concept} {one['task_rate'] or 0:.0%}" for concept, one in scores.per_concept.items()
        )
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


def _measure_extension(scenes: Path, val: Path, scratch: Path) -> Iterator[Row]:
    """Teach the starter a class that is none of its concepts, by 20 labels on automatic regions."""
    classes = (scenes / "classes.txt").read_text().split()
    masks = {file.stem: np.asarray(Image.open(file)) for file in sorted(scenes.glob("*/masks/*.png"))}
    before, plain = texstore.evaluate(scratch / "val.zarr", model=_starter_file()), scratch / "plain.zarr"
    texstore.ingest(val, plain)
    for concept in ("river", "rock", "car"):
        number, photos, store = classes.index(concept), scratch / concept, scratch / f"{concept}.zarr"
        photos.mkdir()
        pool = sorted((scenes / "train" / "images").iterdir())
        pool = [photo for photo in pool if (masks[photo.stem] == number).mean() > 0.05]
        for index in np.random.default_rng(0).permutation(len(pool))[:20]:
            shutil.copyfile(pool[index], photos / pool[index].name)
        texstore.ingest(photos, store)
        opened, chosen = texstore.open(store), []
        for photo in sorted(photos.iterdir()):
            regions = opened.region_map(opened.image_of(photo)).ravel()
            chosen.append(np.bincount(regions, (masks[photo.stem] == number).ravel() - 0.5).argmax())
        opened.label(chosen, concept)
        model = scratch / f"{concept}.npz"
        texstore.train(store, out=model)
        after = texstore.evaluate(scratch / "val.zarr", model=model)
        painted = _paint(plain, model=model, min_confidence=0)
        found = np.concatenate([names[masks[stem] == number] for stem, names in painted.items()]) == concept
        changes = [
            100 * (new - old)  # type: ignore[operator]
            for new, old in ((after.task_rate[0], before.task_rate[0]), (after.pixel_rate, before.pixel_rate))
        ]
        yield Row(
            f"Starter and {len(chosen)} labels of {concept}: the nine's task rate and pixels, in points",
            f"{changes[0]:+.1f}, {changes[1]:+.1f}; finds {found.mean():.0%} of the {concept} pixels",
            "−1 at worst",
            min(changes) >= -1,
        )


def _starter_file() -> Path:
    from texstore import catalogs

    return Path(catalogs.__file__).with_name("starter.npz")


def _read_coco(folder: Path) -> dict[str, np.ndarray]:
    """Each pixel's truth by the photo's stem. Things lie over stuff."""
    truths: dict[str, np.ndarray] = {}
    for kind in ("stuff", "instances"):
        with contextlib.redirect_stdout(io.StringIO()):
            coco = COCO(folder / f"{kind}_train2017.json")
        for image in coco.imgs.values():
            blank = np.full((image["height"], image["width"]), UNLABELLED, "U12")
            truth = truths.setdefault(Path(image["file_name"]).stem, blank)
            for annotation in coco.imgToAnns[image["id"]]:
                name = coco.cats[annotation["category_id"]]["name"]
                if name != "other":  # COCO's name for what its stuff leaves out
                    concept = CATALOG.concept_of(name) or (NEAR if CATALOG.ignores(name) else OTHER)
                    truth[coco.annToMask(annotation) > 0] = concept
    return truths


def _measure_coco(folder: Path, scratch: Path) -> Iterator[Row]:
    store, truths = scratch / "coco.zarr", _read_coco(folder)
    texstore.ingest(folder / "images", store)
    named, forced = _paint(store), _paint(store, min_confidence=0)
    for half, parities in (("odd ids", (1,)), ("even ids", (0,)), ("all", (0, 1))):
        shares = []
        for stem in (stem for stem in named if int(stem) % 2 in parities):
            truth, sure = resize_map(truths[stem], named[stem].shape), named[stem] != "unknown"
            ours, right = np.isin(truth, NINE), forced[stem] == truth
            scenery, judged = ours & (truth != "person"), sure & (truth != UNLABELLED)
            outdoor = np.array([ours, right, scenery, right & scenery]) & (scenery.mean() >= 0.2)
            parts = [*outdoor, ours, ours & sure, right & sure, judged, judged & (truth != NEAR)]
            shares.append([part.mean() for part in parts])
        outdoor, right, scenery, right_scenery, ours, ours_named, named_right, judged, clear = np.sum(
            shares, 0
        )
        photos = np.count_nonzero(np.array(shares)[:, 0])
        yield _rate(f"Starter, {photos} outdoor COCO photos ({half}): pixels right", right / outdoor, 0.8)
        yield _rate("The same, without people", right_scenery / scenery)
        what = f"Starter, {len(shares)} COCO photos ({half}), default threshold"
        yield _rate(f"{what}: named area that is right", named_right / judged, 0.8)
        yield _rate("The same, without the classes that the catalog ignores", named_right / clear)
        yield _rate(f"{what}: our concepts' area that is named", ours_named / ours, 0.5)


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
