"""Rebuild the starter model from the scenes' `train` photos, and altered copies of them.

The scenes are square, distant and uncluttered. Users' photos have other shapes and colours, have people and
things in front, or show no landscape at all. Everything here is cut from the scenes or drawn at random.

    python -m texstore.catalogs.build_starter SCENES [--out FILE]

SCENES is the SIFT Flow folder, with classes.txt, train/ and val/, each of the two with images/ and masks/.
`val` is only scored, for the figures that the model file records.
"""

from __future__ import annotations

import argparse
import functools
import io
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from texstore.annotations.classes import is_void
from texstore.catalogs import Catalog, load_catalog
from texstore.concepts.classifier import Examples, Regions
from texstore.concepts.model import Model
from texstore.concepts.scoring import MIN_PIXELS, tally_examples
from texstore.concepts.training import fit_network
from texstore.descriptors.picture import SCENE_SIDE, Picture, RegionMap
from texstore.descriptors.scene import describe_scene
from texstore.descriptors.scene_layout import VERSION
from texstore.errors import InputError, TexstoreError
from texstore.photos.decode import decode
from texstore.pipeline.examples import measure_shares
from texstore.pipeline.ingest.recipe import Recipe
from texstore.regions.drawn import number_pieces, read_runs, reduce_runs
from texstore.regions.segment import segment
from texstore.store.schema import image_digest

Random = np.random.Generator
Size = tuple[int, int]
T = TypeVar("T")

_ASPECTS = (4 / 3, 4 / 3, 4 / 3, 3 / 2, 3 / 2, 16 / 9, 1, 3 / 4, 2 / 3)
_FINE = 2  # shapes are drawn this much larger, and reduced to smooth their edges
_SKIN = np.array([215, 160, 130])

CONCEPTS = ("building", "foliage", "mountain", "person", "road", "boat", "sand", "sea", "sky")
# A pixel's kind is 0 where nothing is drawn.
KINDS = {name: number for number, name in enumerate((*CONCEPTS, "thing", "ignored"), 1)}
ROUNDS = 2  # of variants of every scene
THRESHOLD = 0.45  # under the default, since caution has lowered the scores
# See `network_context.weigh_setting`: sign of the outdoors, need of such signs, need of a known photo.
CAUTION = {"foliage": (1, 0.5, 1), "sky": (1, 0.5, 1), "sea": (1, 1, 6), "person": (0, 0, 0)}
USUAL_CAUTION = (0, 1, 6)


class Scene(NamedTuple):
    photo: Image.Image
    kinds: Image.Image  # a number for each pixel


class Painter:
    """Makes variants. `kinds` has the numbers of some concepts, and of "thing" for what is none of them."""

    def __init__(self, scenes: Sequence[Scene], kinds: Mapping[str, int], random: Random) -> None:
        self.scenes, self.random = scenes, random
        self.thing, self.person = kinds["thing"], kinds["person"]
        self.facades = [photo for photo, own in scenes if (np.asarray(own) == kinds["building"]).mean() > 0.6]

    def reframe(self, scene: Scene) -> Scene:
        """Crop a scene to another shape, and stretch it a little."""
        random, size = self.random, self._choose_size()
        aspect = size[0] / size[1] * random.uniform(0.8, 1.1) ** np.sign(size[0] - size[1])
        extent = np.array([min(aspect, 1), min(1 / aspect, 1)]) * (1 - 0.5 * random.random() ** 2)
        corner = random.random(2) * (1 - extent)
        box = tuple(np.r_[corner, corner + extent] * np.tile(scene.photo.size, 2))
        photo = scene.photo.resize(size, Image.Resampling.LANCZOS, box)
        photo = photo.filter(ImageFilter.UnsharpMask(1, int(150 * (1 - extent.max())), 0))
        return Scene(photo, scene.kinds.resize(size, Image.Resampling.NEAREST, box))

    def splice(self, scene: Scene) -> Scene:
        """Give a scene the foreground of another, or a floor, so that no concept is known by its company."""
        random, (width, height) = self.random, scene.photo.size
        scene = Scene(scene.photo.copy(), scene.kinds.copy())
        left, right = height * (random.uniform(0.15, 0.8) + random.normal(0, 0.04, 2))
        outline = np.array([(0, left), (width, right), (width, height), (0, height)])
        if random.random() < 0.35:
            self._paste(scene, outline, self.thing, self._choose_colour(pale=True))
            return scene
        other, stencil = self._pick(self.scenes), Image.new("L", scene.photo.size)
        ImageDraw.Draw(stencil).polygon(outline.ravel().tolist(), 255)
        box = 0, other.photo.height * random.uniform(0, 0.4), *other.photo.size
        scene.photo.paste(other.photo.resize(stencil.size, Image.Resampling.LANCZOS, box), mask=stencil)
        scene.kinds.paste(other.kinds.resize(stencil.size, Image.Resampling.NEAREST, box), mask=stencil)
        return scene

    def crowd(self, scene: Scene) -> Scene:
        """Put people and things in the foreground."""
        scene = Scene(scene.photo.copy(), scene.kinds.copy())
        for _ in range(self.random.integers(1, 4)):
            if self.random.random() < 0.45:
                self._add_person(scene)
            else:
                self._add_thing(
                    scene, self.random.uniform([0.15, 0.4], 0.85), self.random.uniform(0.08, 0.33)
                )
        return scene

    def invent(self) -> Scene:
        """Make a picture of no landscape: a room of boxes, or a close-up of things."""
        random, size = self.random, self._choose_size()
        wall = self._make_fittings(size) if random.random() < 0.35 else self._make_surface(size, pale=True)
        scene = Scene(wall, Image.new("L", size, self.thing))
        boxy = random.choice([0.1, 0.7, 0.95])
        for reach in np.sort(random.uniform(0.2, 0.65, random.integers(2, 12)) ** 2)[::-1]:
            self._add_thing(scene, random.random(2), reach, boxy)
        if random.random() < 0.3:
            self._add_person(scene)
        lamp = np.exp(random.uniform(0, 0.3) * np.array([0.3, -0.3, -1.3]) - random.exponential(0.15))
        return scene._replace(photo=_to_photo(np.asarray(scene.photo) * lamp * self._make_shade(size, 0.2)))

    def estrange(self, scene: Scene) -> Scene:
        """Turn a part of a scene and change its hues, which leaves a real photo's grain but no landscape."""
        size = self._choose_size()
        turned = self._turn(scene.photo)
        photo = self._cut_texture(turned, size, self.random.uniform(1, 2.5))
        return Scene(self._recolour(photo, self._choose_colour(), 1), Image.new("L", size, self.thing))

    def develop(self, scene: Scene) -> Scene:
        """Change exposure, white balance, saturation, sharpness, noise and compression, as cameras differ."""
        random = self.random
        saturation = 0 if random.random() < 0.03 else random.lognormal(-0.05, 0.25)
        photo = ImageEnhance.Color(scene.photo).enhance(saturation)
        photo = ImageEnhance.Sharpness(photo).enhance(random.uniform(0, 1.6))
        gains = random.lognormal(0.03, 0.13) * random.lognormal(0, 0.035 * bool(saturation), 3)
        haze = random.normal(0.01, 0.03)
        curve = (np.linspace(0, 1, 256) ** random.lognormal(0, 0.2) * (1 - haze) + haze) * 255
        photo = photo.point(np.clip(np.outer(gains, curve), 0, 255).round().astype(int).ravel().tolist())
        # The scenes are small JPEGs. A reduced camera photo is cleaner, and one from the web may be worse.
        values, smooth = np.asarray(photo, np.float32), np.asarray(photo.filter(ImageFilter.BoxBlur(1)))
        faint = random.uniform(0, 2.5) * (random.random() < 0.6)
        values += np.clip(smooth - values, -faint, faint)
        values += random.standard_normal((photo.height, photo.width, 1), np.float32) * random.exponential(0.5)
        photo = _to_photo(values)
        if random.random() < 0.35:
            file = io.BytesIO()
            photo.save(file, "JPEG", quality=int(random.integers(70, 96)))
            photo = Image.open(file).convert("RGB")
        return scene._replace(photo=photo)

    def _choose_size(self) -> Size:
        aspect = self.random.choice(_ASPECTS)
        return round(SCENE_SIDE * min(aspect, 1)), round(SCENE_SIDE * min(1 / aspect, 1))

    def _choose_colour(self, *, pale: bool = False) -> np.ndarray:
        """Mostly greys and browns, as indoors, with some colours of any hue."""
        random = self.random
        tint = random.exponential(0.12 if pale else 0.22) * np.array([0.7, -0.1, -1])
        tint += random.normal(0, 0.5 if random.random() < (0.1 if pale else 0.3) else 0.04, 3)
        return np.exp(tint - tint.max()) * random.uniform(110 if pale else 15, 250)

    def _make_shade(self, size: Size, strength: float) -> np.ndarray:
        knots = self.random.lognormal(0, strength, self.random.integers(2, 6, 2)).astype(np.float32)
        return np.asarray(Image.fromarray(knots).resize(size, Image.Resampling.BICUBIC))[..., None]

    def _cut_texture(self, photo: Image.Image, size: Size, zoom: float) -> Image.Image:
        extent = np.array(size) / max(zoom, max(size) / min(photo.size))
        corner = self.random.random(2) * np.maximum(photo.size - extent, 0)
        box = np.r_[corner, np.minimum(corner + extent, photo.size)]
        texture = photo.resize(size, Image.Resampling.BICUBIC, tuple(box))
        return texture.filter(ImageFilter.UnsharpMask(zoom, int(60 * max(zoom - 1, 0)), 0))

    def _recolour(self, texture: Image.Image, colour: np.ndarray, contrast: float) -> Image.Image:
        values = np.asarray(texture, np.float32)[..., self.random.permutation(3)] + 20
        return _to_photo((values / values.mean(axis=0).mean(axis=0)) ** contrast * colour)

    def _make_surface(
        self, size: Size, *, pale: bool = False, colour: np.ndarray | None = None
    ) -> Image.Image:
        random = self.random
        contrast = random.random() ** (4 if pale else 1.5) if colour is None else 0.5 * random.random() ** 2
        colour = self._choose_colour(pale=pale) if colour is None else colour
        turned = self._turn(self._pick(self.scenes).photo)
        texture = self._cut_texture(turned, size, random.uniform(0.7, 2.5))
        return self._recolour(texture, colour * self._make_shade(size, 0.1 if pale else 0.2), contrast)

    def _make_fittings(self, size: Size) -> Image.Image:
        """A piece of a house front. Away from its street and sky it looks like shelves, or a bus."""
        texture = self._cut_texture(self._pick(self.facades), size, self.random.uniform(0.8, 2.5))
        return self._recolour(texture, self._choose_colour(), self.random.uniform(0.6, 1.4))

    def _pick(self, items: Sequence[T]) -> T:
        return items[int(self.random.integers(len(items)))]

    def _turn(self, photo: Image.Image) -> Image.Image:
        return photo.rotate(90 * int(self.random.integers(1, 4)), expand=True)

    def _paste(
        self,
        scene: Scene,
        outline: np.ndarray,
        kind: int,
        colour: np.ndarray | None = None,
        *,
        fitted: bool = False,
    ) -> None:
        corner = np.maximum(outline.min(axis=0), 0).astype(int)
        width, height = (np.minimum(outline.max(axis=0) + 1, scene.photo.size).astype(int) - corner).tolist()
        if min(width, height) < 1:
            return
        fine = Image.new("L", (width * _FINE, height * _FINE))
        ImageDraw.Draw(fine).polygon(((outline - corner) * _FINE).ravel().tolist(), 255)
        stencil, place = fine.reduce(_FINE), tuple(corner.tolist())
        fill = (
            self._make_fittings(stencil.size) if fitted else self._make_surface(stencil.size, colour=colour)
        )
        scene.photo.paste(fill, place, stencil)
        scene.kinds.paste(kind, place, stencil.convert("1", dither=Image.Dither.NONE))

    def _make_blob(self, squareness: float, wobble: float) -> np.ndarray:
        """A closed outline of about unit radius, between a circle (0) and a square (1)."""
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        waves = np.arange(2, 7)[:, None]
        ripples = np.cos(waves * angles + self.random.uniform(0, 7, waves.shape)) / waves
        radius = np.exp(self.random.normal(0, wobble, len(waves)) @ ripples)
        return circle * (radius / abs(circle).max(axis=1) ** squareness)[:, None]

    def _add_thing(self, scene: Scene, place: np.ndarray, reach: float, boxy: float = 0.5) -> None:
        """Add a shape with some smaller ones on it. `place` and `reach` are shares of the picture."""
        random, centre = self.random, place * scene.photo.size
        radii = reach * SCENE_SIDE * random.lognormal(-0.1, 0.35, 2)
        is_box = random.random() < boxy
        skew = np.eye(2) + random.normal(0, [[0, 0.15], [0.04, 0]] if is_box else 0.25, (2, 2))
        for part in range(random.integers(1, 6)):
            blob = self._make_blob(1, 0) if is_box else self._make_blob(0, random.uniform(0, 0.5))
            if part:
                blob = blob * random.uniform(0.03, 0.6, 2) + random.uniform(-0.6, 0.6, 2)
            self._paste(
                scene,
                centre + (blob * radii) @ skew,
                self.thing,
                fitted=random.random() < (0.6 if is_box else 0.25),
            )

    def _add_person(self, scene: Scene) -> None:
        """Add a figure of rounded limbs, from a distant one to a portrait."""
        random, height = self.random, scene.photo.height
        tall = height * np.exp(random.uniform(-1.1, 0.8))
        top = np.array([random.uniform(0.15, 0.85) * scene.photo.width, random.uniform(0.05, 0.3) * height])
        top[1] += max(0, 0.7 * height - tall) * random.uniform(0.5, 1)
        skin = _SKIN * random.uniform(0.4, 1.1) * random.lognormal(0, 0.04, 3)
        shirt, trousers = self._choose_colour()[random.permutation(3)], self._choose_colour()[::-1] * 0.6
        girth = random.uniform(0.9, 1.4)

        def add_limb(
            start: np.ndarray, angle: float, length: float, width: float, colour: np.ndarray
        ) -> np.ndarray:
            along = np.array([np.sin(angle), np.cos(angle)])
            axes = np.stack([along[::-1] * [1, -1] * width * girth, along * length * 1.2]) / 2
            outline = start + along * length / 2 + self._make_blob(0.5, 0.12) @ axes
            self._paste(scene, top + outline * tall, self.person, colour)
            return start + along * length

        for side in (-1, 1):
            knee = add_limb(
                np.array([0.045 * side, 0.5]), random.normal(0.08 * side, 0.15), 0.24, 0.09, trousers
            )
            add_limb(knee, random.normal(0, 0.15), 0.24, 0.065, trousers)
        add_limb(np.array([0, 0.18]), random.normal(0, 0.06), 0.32, 0.19, shirt)
        for side in (-1, 1):
            elbow = add_limb(
                np.array([0.11 * side, 0.19]), random.normal(0.3 * side, 0.3), 0.16, 0.055, shirt
            )
            add_limb(elbow, random.normal(0, 0.9), 0.17, 0.04, skin if random.random() < 0.6 else shirt)
        add_limb(np.zeros(2), 0, 0.1, 0.095, _SKIN * random.uniform(0.1, 0.5))
        add_limb(np.array([random.normal(0, 0.01), 0.04]), 0, 0.1, 0.075, skin)


def _to_photo(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.clip(values + 0.5, 0, 255).astype(np.uint8))


def build_starter(folder: Path, *, rounds: int = ROUNDS) -> Model:
    catalog = load_catalog("holiday")
    # Fields are grass to a user, and the scenes have few other lawns.
    scenes = read_scenes(folder, "train", catalog, fields="foliage")
    held = read_scenes(folder, "val", catalog)
    network = fit_network(lambda: _vary_scenes(scenes, rounds), CONCEPTS, most_examples=10**7)
    caution = np.array([CAUTION.get(concept, USUAL_CAUTION) for concept in CONCEPTS], np.float32)
    digests = [image_digest(photo.width, photo.height, np.asarray(photo)) for photo, _ in scenes]
    model = Model(
        classifier=replace(network, caution=caution),
        threshold=THRESHOLD,
        recipe=asdict(Recipe()),
        sets={"scene": VERSION},
        catalog=catalog.to_dict(),
        training={"photos": len(scenes), "base": None},
        trained_on=np.unique(np.array(digests, np.uint64), axis=0),
    )
    return replace(model, scores=_score(model, held))


def _score(model: Model, scenes: Sequence[Scene]) -> dict[str, Any]:
    tallies = []
    for image, scene in enumerate(scenes):
        examples = describe_examples(scene, image)
        large = np.rint(examples.area * scene.photo.width * scene.photo.height) >= MIN_PIXELS
        ids = np.arange(len(large))
        tallies.append(tally_examples(model, examples, ids, examples.drawn, large, model.threshold))
    return {"photos": len(scenes), **functools.reduce(operator.add, tallies).figures()}


def read_scenes(folder: Path, part: str, catalog: Catalog, *, fields: str = "ignored") -> list[Scene]:
    def kind_of(name: str) -> int:
        other = fields if name == "field" else "ignored" if catalog.ignores(name) else "thing"
        return 0 if is_void(name) else KINDS[catalog.concept_of(name) or other]

    photos = sorted((folder / part / "images").glob("*.jpg"))
    if not photos:
        raise InputError(
            folder, f"there is no {part}/images/*.jpg here. Give the folder of the SIFT Flow scenes."
        )
    names = (folder / "classes.txt").read_text(encoding="utf-8-sig").split()
    kinds = np.array([kind_of(name) for name in names], np.uint8)
    scenes = []
    for photo in photos:
        with Image.open(folder / part / "masks" / f"{photo.stem}.png") as mask:
            pixels = decode(photo.read_bytes(), photo.name).pixels
            scenes.append(Scene(Image.fromarray(pixels), Image.fromarray(kinds[np.asarray(mask)])))
    return scenes


def describe_examples(scene: Scene, image: int, *, drawn: bool = True) -> Examples:
    """A scene's automatic regions and, with `drawn`, the pieces of its kinds, as ingest would give them."""
    picture, kinds = Picture(np.asarray(scene.photo)), np.asarray(scene.kinds)
    maps = [segment(picture)]
    if drawn and kinds.any():
        runs = read_runs([kinds], kinds.shape)
        pieces, count = number_pieces(runs)
        maps.append(RegionMap(reduce_runs(runs._replace(values=pieces), count, kinds.shape), count))
    counts, painted = [one.count for one in maps], np.where(kinds == KINDS["ignored"], 0, kinds)
    features = np.vstack([describe_scene(picture, one) for one in maps])
    return Examples(
        Regions({"scene": features}, np.cumsum([0, *counts])),
        np.vstack([measure_shares(one.numbers, painted, len(CONCEPTS) + 1) for one in maps]),
        np.concatenate([np.bincount(one.numbers.ravel())[1:] / kinds.size for one in maps]),
        np.full(len(features), image),
        np.repeat(np.arange(len(maps)) > 0, counts),
    )


def _vary_scenes(scenes: Sequence[Scene], rounds: int) -> Iterator[Examples]:
    """Variants keep their scene's id, so that calibration holds them out together."""
    painter = Painter(scenes, KINDS, np.random.default_rng(0))
    for image, scene in enumerate(scenes):
        yield describe_examples(scene, image)
        for turn in range(rounds):
            spliced = painter.splice(painter.reframe(scene))
            spliced = painter.crowd(spliced) if painter.random.random() < 0.6 else spliced
            strange = painter.invent() if (image + turn) % 3 else painter.estrange(scene)
            yield describe_examples(painter.develop(painter.crowd(painter.reframe(scene))), image)
            yield describe_examples(painter.develop(spliced), image)
            yield describe_examples(painter.develop(strange), image, drawn=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenes", type=Path, metavar="SCENES")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("starter.npz"), metavar="FILE")
    options = parser.parse_args()
    try:
        model = build_starter(options.scenes)
        options.out.write_bytes(model.encode())
    except (TexstoreError, OSError) as error:
        parser.exit(1, f"{error}\n")
    print(f"Wrote model {model.id} to {options.out} ({options.out.stat().st_size / 1e6:.1f} MB).")


if __name__ == "__main__":
    main()
