"""Are the nearest regions the right ones? Brodatz tiles by texture, and scene regions by concept."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import texstore
from benchmarks.report import Row, main
from texstore.descriptors.texture_space import spread
from texstore.reader import Store
from texstore.search.exact import Block
from texstore.search.queries import MAX_BATCH, MAX_K, Query
from texstore.store.predictions import predicted_concepts

TILE, ACROSS = 128, 4
LEAST_PIXELS = 64  # of a scene region, as the target counts them
# Zoom and angle. Each view counts as a plate of its own, which makes many that are coarse or much alike.
VIEWS = ((1, 0), (1.5, 90), (2.2, 0), (3.2, 90), (4.5, 0), (1.3, 45), (2.6, 45))


def cut_tiles(plates: list[Path], folder: Path, views: tuple[tuple[float, int], ...]) -> Path:
    side = TILE * ACROSS
    for plate in plates:
        with Image.open(plate) as image:
            grey = image.convert("L").crop((0, 0, 640, 640))
        for zoom, angle in views:
            low, high = 320 - side / zoom / 2, 320 + side / zoom / 2
            turned = grey.rotate(angle, Image.Resampling.BICUBIC)
            view = turned.resize((side, side), Image.Resampling.BICUBIC, box=(low, low, high, high))
            home = folder / f"{plate.stem}-{zoom}"
            home.mkdir(parents=True)
            for y, x in np.ndindex(ACROSS, ACROSS):
                tile = view.crop((x * TILE, y * TILE, (x + 1) * TILE, (y + 1) * TILE))
                tile.save(home / f"{y}{x}.png", compress_level=1)
    return folder


def find_neighbours(store: Store, regions: list[int], **options: object) -> Iterator[tuple[int, list]]:
    """Each region's hits, less itself."""
    for start in range(0, len(regions), MAX_BATCH):
        some = regions[start : start + MAX_BATCH]
        found = store.search_many([Query(region=region) for region in some], **options)
        for region, hits in zip(some, found, strict=True):
            yield region, [hit for hit in hits if hit.region != region]


def score_tiles(tiles: Path, location: Path) -> str:
    texstore.ingest(tiles, location, segmenter="whole")
    store = texstore.open(location)
    plates = np.array([path.partition("/")[0] for path in store.images.path.values])[
        store.regions.image.values
    ]
    regions = store.regions.region.values
    found = find_neighbours(store, regions.tolist(), k=16)
    ours = np.mean([plates[hit.region] == plates[region] for region, hits in found for hit in hits[:15]])
    plain = spread(store.regions.texture.values)
    plain = (plain - plain.mean(axis=0, dtype=float)) / (plain.std(axis=0, dtype=float) + 1e-6)
    nearest = [ids[np.argsort(squares)[1:16]] for ids, squares in Block.of(regions, plain).find(plain, 16)]
    return f"{ours:.1%} (standardised distance: {np.mean(plates[nearest] == plates[:, None]):.1%})"


def measure_texture(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    plates = sorted((data / "brodatz").glob("D*"), key=lambda plate: int(plate.stem[1:]))
    what = "Same plate among a tile's 15 nearest"
    score = score_tiles(cut_tiles(plates, scratch / "all", VIEWS[:1]), scratch / "all.zarr")
    yield Row(f"{what}: the 24 plates", score, "82% on 87 other, harder plates")
    # The metric's settings were chosen with the other twelve.
    for name, views in {
        "12 unseen plates": VIEWS[:1],
        "84 views of those 12, each as a plate": VIEWS,
    }.items():
        if not quick or len(views) == 1:
            tiles = cut_tiles(plates[1::2], scratch / str(len(views)), views)
            yield Row(f"{what}: {name}", score_tiles(tiles, scratch / f"{len(views)}.zarr"))


def measure_concepts(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    scenes, model = data / "scenes", scratch / "model.npz"
    labels = {"classes": scenes / "classes.txt", "catalog": "holiday"}
    texstore.ingest(scenes / "val/images", scratch / "val", masks=scenes / "val/masks", **labels)
    if not quick:  # else the starter model
        texstore.ingest(scenes / "train/images", scratch / "train", masks=scenes / "train/masks", **labels)
        texstore.train(scratch / "train", out=model, extend=False)
    texstore.classify(scratch / "val", model=None if quick else model)
    store = texstore.open(scratch / "val")
    regions = store.regions
    known = np.isin(regions.label.values, predicted_concepts(store.snapshot))
    for by, least in (("concept", LEAST_PIXELS), ("concept", 1), ("texture", LEAST_PIXELS)):
        area = (least - 0.5) / 256**2
        chosen = regions.isel(region=known & (regions.area.values >= area))
        label_of = dict(zip(chosen.region.values.tolist(), chosen.label.values, strict=True))
        same = []
        # Regions of classes outside the catalog are neither queries nor neighbours.
        for region, hits in find_neighbours(store, list(label_of), by=by, k=MAX_K // 5, min_area=area):
            same += [label_of[hit.region] == label_of[region] for hit in hits if hit.region in label_of][:10]
        size = "any size" if least == 1 else f"{least} pixels or more"
        what = f"Same concept among the 10 nearest by {by}: {len(label_of):,} `val` regions of {size}"
        target = ("85%", np.mean(same) >= 0.85) if (by, least) == ("concept", LEAST_PIXELS) else ()
        yield Row(what, f"{np.mean(same):.1%}", *target)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    yield from measure_texture(data, scratch, quick)
    yield from measure_concepts(data, scratch, quick)


if __name__ == "__main__":
    main(measure)
