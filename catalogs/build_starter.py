"""Rebuild the starter model from the scenes' `train` photos.

    python -m texstore.catalogs.build_starter SCENES [--out FILE]

SCENES is the SIFT Flow folder, with classes.txt, train/ and val/, each of the two with images/ and masks/.
`val` is only scored, for the figures that the model file records.
"""

from __future__ import annotations

import argparse
import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from texstore.catalogs.variants import Painter, Scene
from texstore.concepts.catalog import Catalog, load_catalog
from texstore.concepts.classifier import Examples, Regions
from texstore.concepts.model import Model
from texstore.concepts.network import Network
from texstore.concepts.scoring import MIN_PIXELS, tally_examples
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.scene import describe_scene
from texstore.descriptors.scene_layout import VERSION
from texstore.errors import InputError, TexstoreError
from texstore.photos.annotations.classes import is_void
from texstore.photos.decode import decode
from texstore.pipeline.concepts.examples import measure_shares
from texstore.pipeline.ingest.recipe import Recipe
from texstore.regions.drawn import number_pieces, read_runs, reduce_runs
from texstore.regions.segment import segment
from texstore.store.digests import image_digest

CONCEPTS = ("building", "foliage", "mountain", "person", "road", "boat", "sand", "sea", "sky")
# A pixel's kind is 0 where nothing is drawn.
KINDS = {name: number for number, name in enumerate((*CONCEPTS, "thing", "ignored"), 1)}
ROUNDS = 2  # of variants of every scene
THRESHOLD = 0.45  # under the default, since caution has lowered the scores
# See `network_context.weigh_setting`: sign of the outdoors, need of such signs, need of a known photo.
CAUTION = {"foliage": (1, 0.5, 1), "sky": (1, 0.5, 1), "sea": (1, 1, 6), "person": (0, 0, 0)}
USUAL_CAUTION = (0, 1, 6)


def build_starter(folder: Path, *, rounds: int = ROUNDS) -> Model:
    catalog = load_catalog("holiday")
    # Fields are grass to a user, and the scenes have few other lawns.
    scenes = read_scenes(folder, "train", catalog, fields="foliage")
    held = read_scenes(folder, "val", catalog)
    network = Network.fit(lambda: _vary_scenes(scenes, rounds), CONCEPTS, most_examples=10**7)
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
