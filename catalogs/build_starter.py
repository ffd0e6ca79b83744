"""Rebuild the two starter models.

    python -m texstore.catalogs.build_starter DATA [--out FOLDER] [--hold-out]

DATA holds scenes/ (SIFT Flow) and everyday/, as docs/starter-model.md describes. Two teachers learn from
the labelled photos and label the others. Each starter then learns from all of them. The scenes' `val` photos
are never read, and with --hold-out neither are a quarter of the labelled everyday photos.
"""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from texstore.catalogs import load_catalog
from texstore.catalogs.starter_photos import View, describe_photo, list_photos, read_meanings
from texstore.concepts.classifier import Regions
from texstore.concepts.model import Model
from texstore.concepts.network import DEFAULT_THRESHOLD, Network, read_places
from texstore.concepts.perceptron import Noise
from texstore.concepts.training import REPLAY, Sample, Schedule, add_projection, choose_replay, train_stages
from texstore.descriptors.sets import feature_set
from texstore.errors import TexstoreError
from texstore.pipeline.ingest.recipe import Recipe

CATALOG = load_catalog("everyday")


class Source(NamedTuple):
    folder: str
    classes: str | None  # the folder of its classes.txt; None if it has no labels
    variants: int  # altered copies of each photo
    neural: int  # how many of those get dinov2 too


class Plan(NamedTuple):
    features: tuple[str, ...]
    mixture: Mapping[str, float]  # each source's share of the batches
    schedule: Schedule
    thresholds: Mapping[str, float] = {}  # where they are not the default
    silent: tuple[str, ...] = ()  # concepts that it cannot name reliably, and learns as "none of them"
    separable: bool = False  # see `Network`


SOURCES = {
    "everyday": Source("everyday/labelled/images", "everyday", 3, 3),
    "scenes": Source("scenes/train/images", "scenes", 1, 0),
    "unlabelled": Source("everyday/unlabelled", None, 3, 0),
}
# All of these were chosen by three-fold cross-validation over the photos that --hold-out keeps.
TEACHERS = [
    Plan(features, {"everyday": 0.85, "scenes": 0.15}, Schedule(1000, jitter=1, decay=1))
    for features in (("dinov2",), ("dinov2", "scene"))
]
STARTERS = {
    "starter": Plan(
        ("scene",),
        {"everyday": 0.13, "scenes": 0.42, "unlabelled": 0.45},
        Schedule(8000, jitter=0.25, decay=0.1),
        thresholds={
            **dict.fromkeys(("foliage", "wall", "person", "food"), 0.6),
            **dict.fromkeys(("water", "sand"), 0.7),
            **dict.fromkeys(("sky", "mountain"), 0.75),
            "animal": 0.8,
            "building": 0.85,
            "road": 0.9,
        },
        silent=("snow", "ground", "floor", "vehicle", "boat", "furniture"),
    ),
    "starter-dinov2": Plan(
        ("dinov2", "scene"),
        {"everyday": 0.4, "scenes": 0.15, "unlabelled": 0.45},
        Schedule(2000, jitter=1, decay=1),
        thresholds={"road": 0.8, "building": 0.7, "wall": 0.7, "floor": 0.7, "furniture": 0.6},
        separable=True,
    ),
}

Views = Mapping[str, Sequence[View]]  # by source


def choose_held(count: int) -> np.ndarray:
    """The places of the labelled everyday photos that are kept for a test. No setting was chosen on them."""
    return np.sort(np.random.default_rng(0).permutation(count)[: count // 4])


def describe_sources(data: Path, *, hold_out: bool) -> Views:
    views: dict[str, list[View]] = {}
    for name, source in SOURCES.items():
        paths = list_photos(data / source.folder)
        meanings = read_meanings(data / source.classes, CATALOG) if source.classes else None
        held = choose_held(len(paths)) if hold_out and name == "everyday" else ()
        print(f"Describing {len(paths) - len(held):,} photos in {source.folder}.", flush=True)
        views[name] = [
            view
            for number, path in enumerate(paths)
            if number not in held
            for view in describe_photo(path, number, meanings, source.variants, source.neural)
        ]
    return views


def label_by_teachers(views: Views) -> Views:
    """Give the unlabelled photos the teachers' answers, which their variants inherit pixel by pixel."""
    originals = [view for view in views["unlabelled"] if view.original]
    regions = _join_regions(originals, TEACHERS[-1].features)
    chances = sum(_guess(train_network(plan, views), regions) for plan in TEACHERS) ** 1.5
    chances /= chances.sum(axis=1, keepdims=True)
    answers = dict(
        zip([view.photo for view in originals], np.split(chances, regions.starts[1:-1]), strict=True)
    )
    labelled = [
        view._replace(shares=view.shares[:, : len(answers[view.photo])] @ answers[view.photo])
        for view in views["unlabelled"]
    ]
    return {**views, "unlabelled": labelled}


def _guess(network: Network, regions: Regions) -> np.ndarray:
    """The chances of the concepts, and of none of them."""
    scores = network.predict(regions)
    return np.column_stack([scores, np.maximum(1 - scores.sum(axis=1), 0)])


def train_network(plan: Plan, views: Views) -> Network:
    usable = {
        name: [view for view in views[name] if view.features.keys() >= set(plan.features)]
        for name in plan.mixture
    }
    sample = _make_sample([view for some in usable.values() for view in some], plan.features)
    weights = np.concatenate(
        [share * _make_sample(usable[name]).weigh() for name, share in plan.mixture.items()]
    )
    silent = [CATALOG.concepts.index(concept) for concept in plan.silent]
    sample.shares[:, -1] += sample.shares[:, silent].sum(axis=1)
    sample.shares[:, silent] = 0
    noise = Noise(np.random.default_rng(0))
    network, inputs = train_stages(sample, CATALOG.concepts, noise, weights, plan.schedule)
    thresholds = [plan.thresholds.get(concept, DEFAULT_THRESHOLD) for concept in CATALOG.concepts]
    network = replace(
        network,
        features=plan.features,
        separable=plan.separable,
        thresholds=np.array(thresholds, np.float32),
        replay=choose_replay(inputs, sample, REPLAY, noise),
    )
    return add_projection(network)


def _join_regions(views: Sequence[View], sets: Sequence[str]) -> Regions:
    features = {name: np.concatenate([view.features[name] for view in views]) for name in {*sets, "scene"}}
    return Regions(features, np.cumsum([0, *(len(view.area) for view in views)]))


def _make_sample(views: Sequence[View], sets: Sequence[str] = ("scene",)) -> Sample:
    regions = _join_regions(views, sets)
    counts = np.diff(regions.starts)
    return Sample(
        regions.vectors(sets).astype(np.float16),
        read_places(regions),
        np.concatenate([view.shares for view in views], dtype=np.float32),
        np.concatenate([view.area for view in views]),
        np.repeat([view.photo for view in views], counts),
        np.repeat([view.drawn for view in views], counts),
        regions.starts,
    )


def make_model(plan: Plan, views: Views) -> Model:
    network = train_network(plan, views)
    digests = np.unique(
        np.array([view.digest for some in views.values() for view in some], np.uint64), axis=0
    )
    return Model(
        classifier=network,
        threshold=DEFAULT_THRESHOLD,
        recipe=Recipe().to_dict(),
        sets={name: feature_set(name).version for name in network.sets},
        catalog=CATALOG.to_dict(),
        training={"photos": len(digests), "base": None},
        trained_on=digests,
    )


def write_starters(views: Views, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        views = label_by_teachers(views)
        for name, plan in STARTERS.items():
            model, file = make_model(plan, views), folder / f"{name}.npz"
            file.write_bytes(model.encode())
            print(f"Wrote model {model.id} to {file} ({file.stat().st_size / 1e6:.1f} MB).", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, metavar="FOLDER")
    parser.add_argument("--hold-out", action="store_true", help="leave out the photos of the benchmark")
    options = parser.parse_args()
    try:
        write_starters(describe_sources(options.data, hold_out=options.hold_out), options.out)
    except (TexstoreError, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
