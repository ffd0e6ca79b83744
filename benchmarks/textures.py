"""Do the obvious commands map textures rightly? Settings were tuned on every other plate."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from skimage import data as samples

import texstore
from benchmarks.mosaics import PLATE, cut_samples, make_mosaic, read_plates, train_peer
from benchmarks.report import Row, best_time, main
from texstore.models import load_model
from texstore.pipeline.patches import map_photo
from texstore.pipeline.runner import running

TILE = 64


def run_commands(
    folder: Path, examples: Sequence[Sequence[np.ndarray]], new: Sequence[np.ndarray], **method: object
) -> list[np.ndarray]:
    """Ingest the examples of each concept, train, ingest the new pictures, classify, and give their masks."""
    store = folder / "store.zarr"
    named = {f"{concept:02}/{at}": one for concept, own in enumerate(examples) for at, one in enumerate(own)}
    texstore.ingest(save_all(folder / "samples", named), store, folders=True)
    texstore.train(store, **method)
    texstore.ingest(save_all(folder / "new", {str(at): one for at, one in enumerate(new)}), store)
    texstore.classify(store)
    texstore.export(store, format="masks", out=folder / "masks")
    return [np.asarray(Image.open(folder / f"masks/new/{at}.png.png"), int) - 1 for at in range(len(new))]


def save_all(folder: Path, pictures: Mapping[str, np.ndarray]) -> Path:
    for name, pixels in pictures.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{name}.png", compress_level=1)
    return folder


def magnify(plate: np.ndarray, zoom: float) -> np.ndarray:
    low, high = PLATE / 2 * (1 - 1 / zoom), PLATE / 2 * (1 + 1 / zoom)
    view = Image.fromarray(plate).resize((PLATE, PLATE), Image.Resampling.BICUBIC, box=(low, low, high, high))
    return np.asarray(ImageOps.equalize(view))


def cut_tiles(plane: np.ndarray) -> list[np.ndarray]:
    return [
        tile for strip in np.vsplit(plane, len(plane) // TILE) for tile in np.hsplit(strip, PLATE // TILE)
    ]


def measure_mosaics(plates: list[np.ndarray], scratch: Path, quick: bool) -> Iterator[Row]:
    unseen, others = plates[1::2], (samples.brick(), samples.grass(), samples.gravel())
    others = [np.asarray(ImageOps.equalize(Image.fromarray(one))) for one in others]
    suites = {
        "the first 16 plates": (plates[:16], 0.95),
        "the last 16 plates": (plates[8:], 0.95),
        "12 untuned plates, scikit-image's 3 and a magnified one": (
            [*unseen, *others, magnify(unseen[0], 2)],
            0.91,
        ),
    }
    for at, (name, (chosen, target)) in enumerate(list(suites.items())[: 1 if quick else None]):
        pixels, truths = zip(*(make_mosaic(chosen, seed) for seed in range(1 if quick else 3)), strict=True)
        masks = run_commands(scratch / f"mosaics-{at}", [[one] for one in cut_samples(chosen)], pixels)
        right = np.mean(np.equal(masks, truths))
        yield Row(f"Pixels right in mosaics of {name}", f"{right:.1%}", f"{target:.0%}", right >= target)


def measure_speed(plates: list[np.ndarray], folder: Path, quick: bool) -> Iterator[Row]:
    """Time the steps that `show` takes for a new photo, with the model of the first mosaics."""
    (pixels, truth), data = make_mosaic(plates, 0), (folder / "new/0.png").read_bytes()
    model = load_model(texstore.open(folder / "store.zarr").snapshot)

    def segment() -> np.ndarray:
        return map_photo(model, data, "0.png", model.recipe).draw(truth.shape)

    seconds, ours = best_time(segment, 3, time.process_time), np.mean(segment() == truth + 1)
    yield Row("From a megapixel's PNG to its map", f"{ours:.1%} right in {seconds:.2f} s of CPU")
    if not quick:
        peer, started = train_peer(cut_samples(plates)), time.process_time()
        right = np.mean(peer(pixels) == truth)
        ratio = (time.process_time() - started) / seconds
        measured = f"{right:.1%}, {ratio:.0f}× slower"
        yield Row("The same by scikit-image", measured, "worse, 20× slower", ratio >= 20 and right < ours)


def measure_tiles(plates: list[np.ndarray], scratch: Path, quick: bool) -> Iterator[Row]:
    """Learn from the tiles of each plate's top half, and name those of its bottom half."""
    suites = [
        ("the first 8 plates", plates[:8], {}),
        ("8 untuned plates", plates[9::2], {}),
        ("8 untuned plates, by k-NN", plates[9::2], {"method": "knn", "k": 3}),
    ]
    for at, (name, chosen, method) in enumerate(suites[: 1 if quick else None]):
        new = [tile for plate in chosen for tile in cut_tiles(plate[PLATE // 2 :])]
        masks = run_commands(
            scratch / f"tiles-{at}", list(map(cut_tiles, cut_samples(chosen))), new, **method
        )
        named = [np.bincount(mask.ravel() + 1).argmax() - 1 for mask in masks]
        right = np.mean(named == np.arange(len(new)) * len(chosen) // len(new))
        yield Row(f"New 64-pixel tiles of {name}", f"{right:.1%}", "98%", right >= 0.98)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    plates = read_plates(data)
    with running(2):
        yield from measure_mosaics(plates, scratch, quick)
        yield from measure_speed(plates[:16], scratch / "mosaics-0", quick)
        yield from measure_tiles(plates, scratch, quick)


if __name__ == "__main__":
    main(measure)
