"""Are the nearest regions by texture the right ones? It asks that of Brodatz tiles."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import texstore
from benchmarks.report import Row, main
from texstore.descriptors.texture_space import spread
from texstore.reader import Store
from texstore.search.exact import Block
from texstore.search.queries import MAX_BATCH, Query

TILE, ACROSS = 128, 4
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


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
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


if __name__ == "__main__":
    main(measure)
