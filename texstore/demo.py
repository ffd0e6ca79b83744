"""The demo: ingest, classify and search some photos that come with scikit-learn and scikit-image."""

import importlib.util
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from texstore import api
from texstore.backends import Location
from texstore.concepts.overlay import load_font, single_out
from texstore.errors import NotReadyError, UsageError
from texstore.photos.decode import decode
from texstore.pipeline.runner import running
from texstore.pipeline.show import save_picture, show_photo
from texstore.reader import Store
from texstore.search.queries import Hit

SAMPLES = {
    ("sklearn", "datasets/images"): ("china.jpg", "flower.jpg"),
    ("skimage", "data"): (
        "rocket.jpg",
        "camera.png",
        "grass.png",
        "gravel.png",
        "motorcycle_left.png",
        "motorcycle_right.png",
    ),
}
SHOWN, HITS = "china.jpg", 4
_MARKER = ".texstore-demo"
_GAP = 10


@dataclass
class DemoReport:
    photos: int
    regions: int
    shown: str
    shares: dict[str, float]  # of that photo, by concept
    hits: list[Hit]  # the first is the example itself
    store: str
    picture: str

    def summary(self) -> list[str]:
        shares = ", ".join(
            f"{concept} {share:.0%}" for concept, share in self.shares.items() if share >= 0.01
        )
        return [
            f"Ingested and classified {self.photos} sample photos: {self.regions} regions, in {self.store}.",
            f"{self.shown}: {shares}.",
            "Regions with a texture like that of its largest one, by distance:",
            *map(str, self.hits),
            f"Wrote {self.picture}.",
            "Now with your own photos: `texstore ingest PHOTOS`, `texstore classify`, `texstore serve`.",
        ]


def run_demo(folder: Location) -> DemoReport:
    home = Path(folder).expanduser()
    photos, store, picture = home / "photos", home / "demo.zarr", home / "demo.png"
    _claim(home)
    _copy_samples(photos)
    with running():
        api.ingest(photos, store)
        api.classify(store)
    opened = api.open(store)
    hits = opened.search(like=photos / SHOWN, k=HITS)
    shown = show_photo(photos / SHOWN, store)
    save_picture(_compose(shown.picture, [_draw_hit(opened, photos, hit) for hit in hits], hits), picture)
    status = opened.status()
    return DemoReport(status.images, status.regions, SHOWN, shown.shares, hits, str(store), str(picture))


def _claim(home: Path) -> None:
    """The demo writes into its folder, so that must be no one else's."""
    if home.exists() and not (home / _MARKER).exists() and (home.is_file() or any(home.iterdir())):
        raise UsageError(f"{home} exists and is not the demo's. Name another place with --folder.")
    home.mkdir(parents=True, exist_ok=True)
    (home / _MARKER).touch()


def _copy_samples(photos: Path) -> None:
    photos.mkdir(exist_ok=True)
    for (package, folder), names in SAMPLES.items():
        spec = importlib.util.find_spec(package)  # importing it would take a second
        for name in names:
            if spec and spec.origin and (sample := Path(spec.origin).parent / folder / name).is_file():
                shutil.copy2(sample, photos / name)
    if not (photos / SHOWN).exists():
        raise NotReadyError(
            f"This scikit-learn comes without its sample photo {SHOWN}. Install it from PyPI."
        )


def _draw_hit(store: Store, photos: Path, hit: Hit) -> Image.Image:
    pixels = decode((photos / hit.path).read_bytes(), hit.path).pixels
    return single_out(pixels, np.equal(store.region_map(hit.image), hit.region))


def _compose(overlay: Image.Image, pictures: list[Image.Image], hits: list[Hit]) -> Image.Image:
    """The overlay, and beside it the hits in two columns."""
    font, width, height = load_font(13), 300, overlay.height // 2
    page = Image.new("RGB", (overlay.width + 2 * (width + _GAP), overlay.height), (250, 250, 248))
    page.paste(overlay)
    for place, (picture, hit) in enumerate(zip(pictures, hits, strict=True)):
        x, y = overlay.width + _GAP + place % 2 * (width + _GAP), place // 2 * height
        page.paste(ImageOps.pad(picture, (width, height - 30), color=(38, 40, 44)), (x, y))
        caption = f"{place}. {hit.path}, distance {hit.distance:.1f}" if place else "The example to search by"
        ImageDraw.Draw(page).text((x, y + height - 24), caption, (30, 32, 36), font)
    return page
