"""The public photos that the starters learn from, and the altered copies that make more of them."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from texstore.annotations.classes import is_void
from texstore.catalogs import Catalog
from texstore.descriptors.picture import SCENE_SIDE, Picture, RegionMap
from texstore.descriptors.sets import compute_rows, feature_set
from texstore.errors import InputError
from texstore.photos.decode import decode
from texstore.pipeline.examples import measure_shares
from texstore.regions.drawn import number_pieces, read_runs, reduce_runs
from texstore.regions.segment import MOST_REGIONS, segment

_ASPECTS = (4 / 3, 4 / 3, 3 / 2, 3 / 2, 16 / 9, 1, 3 / 4, 2 / 3)
_LEAST_CROP = 200  # pixels on the long side; a smaller crop would be blurred by its enlargement


class Photo(NamedTuple):
    pixels: np.ndarray
    numbers: np.ndarray  # a class or a region for each pixel, or 0


class View(NamedTuple):
    """One region map of a photo or of a variant. The arrays have a row a region."""

    photo: int
    digest: tuple[int, int]  # of the original
    original: bool
    drawn: bool
    features: dict[str, np.ndarray]
    area: np.ndarray
    shares: np.ndarray  # of each concept and "none of them"; with no labels, of the original's regions


def list_photos(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise InputError(folder, "there is no JPEG here. Give the folder that holds scenes/ and everyday/.")
    return paths


def read_meanings(folder: Path, catalog: Catalog) -> np.ndarray:
    """Give each class but 0 a row: a 1 for its concept or "none of them", unless it teaches nothing."""
    names = (folder / "classes.txt").read_text(encoding="utf-8-sig").splitlines()[1:]
    meanings = np.zeros((len(names), len(catalog.concepts) + 1), np.float32)
    for row, name in enumerate(names):
        if not (is_void(name) or catalog.ignores(name)):
            concept = catalog.concept_of(name)
            meanings[row, catalog.concepts.index(concept) if concept else -1] = 1
    return meanings


def describe_photo(
    path: Path, number: int, meanings: np.ndarray | None, variants: int, neural: int
) -> Iterator[View]:
    """Describe a photo and its variants, the first `neural` of them by dinov2 too.

    With `meanings`, the photo lies in images/ and its mask in masks/, and the mask's pieces are a view too.
    """
    decoded = decode(path.read_bytes(), path.name)
    pixels, digest = decoded.pixels, decoded.digest
    if meanings is None:
        original = Photo(pixels, segment(Picture(pixels)).numbers.astype(np.uint8))
        table = np.eye(MOST_REGIONS, dtype=np.float32)
    else:
        with Image.open(path.parents[1] / "masks" / f"{path.stem}.png") as mask:
            original, table = Photo(pixels, np.asarray(mask)), meanings
    for turn in range(variants + 1):
        photo = vary_photo(original, np.random.default_rng([number, turn])) if turn else original
        picture, sets = Picture(photo.pixels), ("scene", "dinov2") if turn <= neural else ("scene",)
        maps = [segment(picture)]
        if meanings is not None and not turn and photo.numbers.any():
            maps.append(number_drawn_pieces(photo.numbers))
        for regions in maps:
            features = {
                name: compute_rows(feature_set(name), [(picture, [regions])])[0].astype(np.float16)
                for name in sets
            }
            area = (np.bincount(regions.numbers.ravel())[1:] / regions.numbers.size).astype(np.float32)
            shares = measure_shares(regions.numbers, photo.numbers, len(table)).astype(np.float16) @ table
            yield View(number, digest, not turn, regions is not maps[0], features, area, shares)


def number_drawn_pieces(classes: np.ndarray) -> RegionMap:
    """Make a region of each connected piece of a mask, as ingest does."""
    runs = read_runs([classes], classes.shape)
    pieces, count = number_pieces(runs)
    return RegionMap(reduce_runs(runs._replace(values=pieces), count, classes.shape), count)


def vary_photo(photo: Photo, random: np.random.Generator) -> Photo:
    """Crop a photo to another shape, perhaps mirror it, and develop it as another camera might."""
    whole, aspect = np.array(photo.numbers.shape[::-1]), random.choice(_ASPECTS)
    shape = np.array([min(aspect, 1), min(1 / aspect, 1)])
    extent = shape * random.lognormal(0, 0.07, 2)
    extent *= (whole / extent).min()
    extent *= random.uniform(np.clip(_LEAST_CROP / extent.max(), 0.5, 0.999), 1)
    corner = random.random(2) * (whole - extent)
    size, box = tuple(np.rint(SCENE_SIDE * shape).astype(int)), (*corner, *(corner + extent))
    pixels = _develop(Image.fromarray(photo.pixels).resize(size, Image.Resampling.LANCZOS, box), random)
    numbers = np.asarray(Image.fromarray(photo.numbers).resize(size, Image.Resampling.NEAREST, box))
    step = random.choice([1, -1])
    return Photo(pixels[:, ::step].copy(), numbers[:, ::step].copy())


def _develop(picture: Image.Image, random: np.random.Generator) -> np.ndarray:
    """Change saturation, sharpness, exposure, white balance and compression."""
    saturation = 0 if random.random() < 0.03 else random.lognormal(-0.03, 0.2)
    picture = ImageEnhance.Color(picture).enhance(saturation)
    picture = ImageEnhance.Sharpness(picture).enhance(random.uniform(0.3, 1.6))
    gains = random.lognormal(0, 0.12) * random.lognormal(0, 0.03 * bool(saturation), 3)
    haze = random.normal(0.005, 0.025)
    curve = (np.linspace(0, 1, 256) ** random.lognormal(0, 0.17) * (1 - haze) + haze) * 255
    picture = picture.point(np.clip(np.outer(gains, curve), 0, 255).round().astype(int).ravel().tolist())
    if random.random() < 0.25:
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=int(random.integers(75, 96)))
        picture = Image.open(file).convert("RGB")
    return np.asarray(picture)
