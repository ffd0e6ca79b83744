"""The stores that trials start from, what users do to them, and what a store holds afterwards."""

import contextlib
import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numcodecs import Zstd

import texstore
from tests.archives import make_archive, make_beach, save
from tests.store.miniature import count_plainly
from texstore.backends import open_storage
from texstore.errors import NotFoundError
from texstore.photos.planes import LARGE_PIXELS
from texstore.store.cleanup import DAY
from texstore.store.labels import list_labels
from texstore.store.manifest import keep_spare, manifest_key, walk_back
from texstore.store.parts import read_spare

SIZE = {"width": 96, "height": 64}
FORGOTTEN, RETOUCHED = "beach-2.jpg", "beach-3.jpg"


class Target(NamedTuple):
    """A store, the folder of its inputs, and the cluster to use."""

    store: str
    folder: Path
    scheduler: str

    def call(self, function: Callable[..., Any], **options: Any) -> Any:
        return function(store=self.store, scheduler=self.scheduler, **options)


def ingest(target: Target) -> None:
    folder = target.folder
    options = {"photos": folder / "photos", "masks": folder / "masks", "classes": folder / "classes.txt"}
    report = target.call(texstore.ingest, **options)
    if report.problems and all("pruned during the run" in one.reason for one in report.problems):
        report = target.call(texstore.ingest, **options)
    assert not report.problems, report.problems


def ingest_tiled(target: Target) -> None:
    report = target.call(texstore.ingest, photos=target.folder / "large")
    assert not report.problems, report.problems


def backfill(target: Target) -> None:
    target.call(texstore.backfill, sets=["wsd-grey-32", "max-square-grey"])


def forget(target: Target) -> None:
    with contextlib.suppress(NotFoundError):  # a killed run may have got that far; `describe` finds out
        target.call(texstore.prune, forget=target.folder / "photos" / FORGOTTEN)


def label(image: int, place: int, concept: str | None, target: Target) -> None:
    """Label a region of the starting store. It is refused if that has left the results."""
    store = texstore.open(target.store)
    store.label(int(store.snapshot.first_rows()[image]) + place, concept)


# The first ingest gives photo N the image N. One label is on the photo to be retouched, one on that to be
# forgotten and one on that to be moved; one is corrected, one overrules a mask, and one is withdrawn.
_LABELS = [(4, 0, "haze"), (3, 0, "sky"), (2, 0, "sky"), (4, 0, "sky"), (0, 1, "reef"), (1, 0, None)]
_LABELS += [(4, 1, "sea"), (1, 1, "reef"), (0, 2, None)]

ACTIONS: dict[str, Callable[[Target], Any]] = {
    "ingest": ingest,
    "tiled": ingest_tiled,
    "backfill": backfill,
    "drop": lambda target: target.call(texstore.backfill, drop=["region-energy"]),
    "classify": lambda target: target.call(texstore.classify),
    "train": lambda target: target.call(texstore.train, method="lda", features=["texture"]),
    "compact": lambda target: target.call(texstore.compact),
    "prune": lambda target: target.call(texstore.prune),
    "forget": forget,
} | {f"label {number}": functools.partial(label, *given) for number, given in enumerate(_LABELS)}

# What one process does. Each action that returns has been acknowledged.
STEPS = {name: (name,) for name in ACTIONS if not name.startswith("label")}
STEPS["label"] = tuple(f"label {number}" for number in range(6))
STEPS["other labels"] = tuple(f"label {number}" for number in range(6, 9))


def make_stores(folder: Path, scheduler: str, sizes: dict[str, str | None]) -> None:
    """Make a store of each size under `folder`, and leave it with work for every step."""
    photos, targets = folder / "photos", [Target(str(folder / name), folder, scheduler) for name in sizes]
    make_archive(photos, [0, 1], masks=folder / "masks", **SIZE)
    make_archive(photos, range(2, 7), **SIZE)
    for target, size in zip(targets, sizes.values(), strict=True):
        drawn = {"masks": folder / "masks", "classes": folder / "classes.txt"}
        target.call(texstore.ingest, photos=photos, size=size, sets=["region-energy"], **drawn)
        target.call(texstore.classify)
        store = texstore.open(target.store)
        assert [store.image_of(photos / f"beach-{number}.jpg") for number in range(7)] == list(range(7))
        store.label(store.snapshot.first_rows()[[2, 3, 5, 6]] + 1, "sea")
    away = shutil.move(photos / "beach-5.jpg", folder)
    (photos / "beach-6.jpg").unlink()
    make_archive(photos, range(7, 10), **SIZE)
    for target in targets:
        ingest(target)
        _age(target.store)
    # The next ingest meets new photos, one that is back, and one each that was retouched, moved and deleted.
    make_archive(photos, range(10, 15), **SIZE)
    make_archive(photos, [15], masks=folder / "masks", **SIZE)
    shutil.move(away, photos)
    save(make_beach(3, **SIZE)[0], photos / RETOUCHED, quality=85)
    (photos / "beach-4.jpg").rename(photos / "moved.jpg")
    (photos / FORGOTTEN).unlink()
    (folder / "large").mkdir()
    plane = np.random.default_rng(0).integers(0, 64, (5000, LARGE_PIXELS // 5000 + 1), np.uint8)
    plane[2000:] += 128
    tifffile.imwrite(folder / "large/plane.tif", plane, tile=(256, 256))


def _age(store: str) -> None:
    """Date the versions back, so that a compaction has some to expire."""
    storage = open_storage(store)
    manifests = list(walk_back(storage))
    for manifest in manifests:
        manifest.time -= 9 * DAY
        storage.replace(manifest_key(manifest.version), manifest.encode())
    keep_spare(storage, manifests[0])


class Contents(NamedTuple):
    """All that readers get, without the ids: those depend on the order of commits."""

    photos: dict[str, dict[str, np.ndarray]]
    labels: list[tuple[str, str, bool]]  # each one's photo and concept, and whether a region carries it
    counts: dict[str, Any]

    def differences(self, clean: Contents) -> list[str]:
        found = [f"photo {path}" for path in self.photos.keys() ^ clean.photos.keys()]
        for path in self.photos.keys() & clean.photos.keys():
            ours, theirs = self.photos[path], clean.photos[path]
            found += [f"{name} of {path}" for name in ours | theirs if not are_same(name, ours, theirs)]
        if self.labels != clean.labels:
            found.append(f"labels {set(self.labels) ^ set(clean.labels)}")
        counts = {name: (count, clean.counts[name]) for name, count in self.counts.items()}
        return found + [f"{name} {pair}" for name, pair in counts.items() if pair[0] != pair[1]]


def are_same(name: str, ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> bool:
    if name not in ours or name not in theirs or ours[name].shape != theirs[name].shape:
        return False
    if name == "regions/confidence":  # BLAS rounds a row's sums by its place in the batch
        return np.allclose(ours[name], theirs[name], rtol=0, atol=1e-5)
    return np.array_equal(ours[name], theirs[name], equal_nan=ours[name].dtype.kind in "fM")


def describe(location: str) -> Contents:
    store = texstore.open(location)
    snapshot = store.snapshot
    ids = np.flatnonzero(snapshot.image_states()[1])
    tables = {kind: store.features(images=ids, of=kind) for kind in ("images", "regions", "patches")}
    maps = snapshot.region_maps(snapshot.layouts_of_images(ids))
    photos = {}
    for image, path, numbers in zip(ids, tables["images"]["path"], maps, strict=True):
        photo = photos[path] = {"map": numbers} | {
            f"{kind}/{name}": values[table["image"] == image]
            for kind, table in tables.items()
            for name, values in table.items()
            if name not in ("image", "patch")
        }
        first, holders = photo.pop("regions/region")[0], photo["patches/region"]
        holders[holders >= 0] -= first
    labels = [(one["path"], one["concept"], one["region"] is not None) for one in list_labels(snapshot)]
    counts = vars(store.status()) | {"model": bool(snapshot.manifest.model)}
    del counts["size"], counts["version"]
    assert count_plainly(snapshot).items() <= counts.items(), "the store's totals are wrong"
    return Contents(photos, sorted(labels), counts)


def find_traces(store: str) -> list[str]:
    """List the objects that still hold the forgotten photo's path, whether any version lists them or not."""
    storage, traces = open_storage(store), []
    for key in (entry.key for entry in storage.walk("parts")):
        with contextlib.suppress(FileNotFoundError, RuntimeError):  # a killed writer's chunk may be cut off
            chunk = storage.read(key) if key.endswith("/path/c.0") else None
            if key.endswith(".zip"):
                chunk = read_spare(storage, key.removesuffix(".zip")).get("path/c.0")
            if chunk and FORGOTTEN.encode() in Zstd().decode(chunk[:-4]):
                traces.append(key)
    return traces
