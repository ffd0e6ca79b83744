"""Decide what a model learns from, fit it, and score it. Only sums and ids pass through the driver."""

import functools
import json
import operator
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import xxhash

from texstore.catalogs import FORMER_NAMES
from texstore.concepts.classifier import Classifier, Sums
from texstore.concepts.gaussian import GaussianSettings
from texstore.concepts.knn import KnnSettings
from texstore.concepts.lda import LdaSettings
from texstore.concepts.methods import MethodChoice, NetworkSettings, Settings
from texstore.concepts.model import Model
from texstore.concepts.network import DEFAULT_THRESHOLD, MAP_SET, Network
from texstore.concepts.patch_classifier import PatchClassifier, PatchSettings
from texstore.concepts.scoring import MIN_PIXELS, Tally, tally_examples
from texstore.concepts.texture_map import make_palette
from texstore.concepts.training import MOST_EXAMPLES, fit_network
from texstore.descriptors.sets import DEFAULT_GRID, feature_set
from texstore.errors import NotReadyError, TexstoreError, UsageError
from texstore.models import (
    SMALL_JOB,
    STARTER,
    STARTERS,
    best_features,
    check_model,
    have_features,
    load_starter,
    require_sets,
)
from texstore.names import fold_name
from texstore.originals import list_copies
from texstore.pipeline.examples import (
    IGNORED,
    LabelledImages,
    are_visible,
    count_map_pixels,
    find_labelled,
    live_labels,
    name_concepts,
    read_digests,
    read_examples,
    sample_photos,
    store_catalog,
    stream_examples,
)
from texstore.pipeline.patches import (
    NO_SPLIT,
    AreaSplit,
    have_fixed_size,
    measure_region_scales,
    sum_patches,
    supply_sets,
    tally_patches,
)
from texstore.pipeline.runner import Runner
from texstore.sources import locate, open_source
from texstore.store.snapshot import Handle, Snapshot

NO_LABELS = (
    "The store has no labels of any concept. First ingest photos with their labels "
    "(`texstore ingest PHOTOS --masks DIR --classes FILE`, --annotations or --folders), "
    "or label regions on the page of `texstore serve`."
)

R = TypeVar("R")

MOST_NEIGHBOURS = 50_000  # regions that a k-NN model keeps


class TrainingPlan(NamedTuple):
    snapshot: Snapshot  # a later one, if features had to be computed
    settings: Settings
    labelled: LabelledImages
    base: Model | None  # the network to extend, if any
    lacking: int  # labelled photos that are left out, as they await a backfill
    features_given: bool  # if not, `settings` has the store's best


def plan_training(
    snapshot: Snapshot,
    method: MethodChoice | Settings,
    extend: bool | None,
    current: Model | None,
    runner: Runner,
) -> TrainingPlan:
    """Choose the method, the labelled images to learn from, and whether to add to the starter."""
    labels = live_labels(snapshot)
    if not name_concepts(snapshot, labels):
        raise NotReadyError(NO_LABELS)
    settings = _decide(snapshot, labels, method, current) if isinstance(method, MethodChoice) else method
    given = bool(settings.features)
    settings = replace(settings, features=settings.features or best_features(snapshot))
    base = (
        _choose_base(snapshot, labels, settings, extend, current)
        if isinstance(settings, NetworkSettings)
        else None
    )
    labelled = find_labelled(snapshot, labels, name_concepts(snapshot, labels, base.concepts if base else ()))
    if isinstance(settings, PatchSettings):
        snapshot = supply_sets(snapshot, settings.features, labelled.layouts, runner)
    usable = keep_usable(snapshot, labelled, settings.features)
    return TrainingPlan(snapshot, settings, usable, base, len(labelled) - len(usable), given)


def _decide(snapshot: Snapshot, labels: np.ndarray, choice: MethodChoice, current: Model | None) -> Settings:
    """Choose between regions and patches, where the options leave that open."""
    sets = snapshot.manifest.sets
    if choice.level == "regions" or (choice.level is None and not _suit_patches(snapshot, labels, current)):
        return choice.for_regions()

    def grid_of(name: str) -> int:
        return sets[name]["grid"] if name in sets else feature_set(name).grid

    settings = choice.for_patches(grid_of)
    if settings is None and choice.level is None:
        return choice.for_regions()
    if settings is None:
        raise UsageError("A model of patches needs --features that are sets of patches, all of one --grid.")
    if not sets.keys() >= set(settings.features) and not _is_within_reach(snapshot, labels[-1]):
        return choice.for_patches(grid_of, DEFAULT_GRID) or settings  # every store has these patches
    return settings


def _suit_patches(snapshot: Snapshot, labels: np.ndarray, current: Model | None) -> bool:
    """Tell whether the labels are of textures, and not of the things in photos."""
    if len(name_concepts(snapshot, labels)) < 2:
        return False
    return (
        bool(current and current.grid)
        or snapshot.manifest.recipe["size"] == "full"
        or (snapshot.column("labels", "source")[labels] == "box").all()
        or _are_samples(snapshot, labels)
    )


def _are_samples(snapshot: Snapshot, labels: np.ndarray) -> bool:
    """Tell whether most labelled images are labelled as a whole, as those in folders of samples are."""
    images, regions = (snapshot.column("labels", name)[labels] for name in ("image", "region"))
    whole = snapshot.read("regions", "area", regions[regions >= 0]) > 0.999
    return 2 * len(np.unique(images[regions >= 0][whole])) > len(np.unique(images))


def _is_within_reach(snapshot: Snapshot, label: int) -> bool:
    copies = list_copies(snapshot, int(snapshot.column("labels", "image")[label]))
    return any(open_source(locate(copy.root, copy.path)).exists() for copy in copies)


def keep_usable(snapshot: Snapshot, labelled: LabelledImages, sets: Iterable[str]) -> LabelledImages:
    """Leave out the photos that lack the features, unless most do."""
    require_sets(snapshot, sets)
    usable = have_features(snapshot, labelled.layouts, sets)
    if 2 * usable.sum() < len(usable):
        raise NotReadyError(
            f"{(~usable).sum():,} of the {len(usable):,} labelled photos lack features: {', '.join(sets)}. "
            f"Run `texstore backfill --store {shlex.quote(snapshot.storage.url)}` first."
        )
    return labelled.select(usable)


def _choose_base(
    snapshot: Snapshot, labels: np.ndarray, settings: Settings, extend: bool | None, current: Model | None
) -> Model | None:
    if extend is False:
        return None
    try:
        names = [name for name, sets in STARTERS.items() if {*settings.features, MAP_SET} == set(sets)]
        if not names:
            raise UsageError(
                "No starter model learned from these features. Leave out --extend or --features."
            )
        starter = load_starter(names[0])
        check_model(starter, snapshot, STARTER)
    except TexstoreError:
        if extend:
            raise
        return None
    return starter if extend or _adds_to(starter, snapshot, labels, current) else None


def _adds_to(starter: Model, snapshot: Snapshot, labels: np.ndarray, current: Model | None) -> bool:
    """Tell whether the labels add to the starter's concepts, or are a vocabulary of their own."""
    if current is not None and current.method == "network":
        if current.training.get("base") or current.id == starter.id:
            return True  # a store that has the starter's concepts keeps them
        if snapshot.manifest.models[current.id]["origin"] == "trained" and len(current.concepts) > 1:
            return False  # and one that was trained without them does not gain them
    layouts = snapshot.image_states(snapshot.column("labels", "image")[labels])[0]
    drawn = set(
        map(fold_name, name_concepts(snapshot, labels[snapshot.read("layouts", "drawing", layouts) != 0]))
    )
    if len(drawn) < 2:
        return True
    # With a catalog that shares most of them, the starter's concepts are not foreign.
    catalog, network = store_catalog(snapshot), cast(Network, starter.classifier)
    known = {*network.concepts, *FORMER_NAMES}
    shared = known & set(map(fold_name, catalog.concepts if catalog else ()))
    adds_one = bool(drawn - (known - set(network.silent)))
    return 2 * len(shared) > len(known) and adds_one and 2 * len(drawn & shared) <= len(shared)


class Fitted(NamedTuple):
    model: Model
    read: int  # photos whose examples were read
    updated: bool  # from an earlier model's sums
    unread: list[str]  # why each photo that had to be read at another scale was not


def fit_model(
    snapshot: Snapshot,
    labelled: LabelledImages,
    settings: Settings,
    runner: Runner,
    *,
    base: Model | None = None,
    former: Model | None = None,
    split: AreaSplit = NO_SPLIT,
) -> Fitted:
    """Train a model on the labelled images.

    `base` is a network to extend. `former` is an earlier model, whose sums may spare reading photos.
    """
    counts = np.bincount(labelled.columns[labelled.columns != IGNORED], minlength=len(labelled.concepts))
    training: dict[str, Any] = {"regions": dict(zip(labelled.concepts, counts.tolist(), strict=False))}
    classifier: Any
    unread: list[str] = []
    if isinstance(settings, PatchSettings):
        classifier, unread = _fit_patches(snapshot, labelled, settings, split, runner)
        read, updated, labels = len(labelled), False, np.zeros(0, np.int64)
    elif isinstance(settings, GaussianSettings | LdaSettings):
        sums, read, updated = _sum_examples(snapshot, labelled, settings, runner, former)
        concepts = [concept for concept, count in zip(labelled.concepts, sums.counts, strict=False) if count]
        if not concepts:
            raise NotReadyError(
                f"No labelled region has a representative in the feature set {settings.features[0]!r}. "
                "Label larger regions, or choose a smaller --grid."
            )
        classifier = settings.fit(concepts, sums.reorder(labelled.concepts, concepts))
        training["fingerprint"], labels = take_fingerprint(snapshot, labelled), np.sort(labelled.labels)
    else:
        is_network = isinstance(settings, NetworkSettings)
        most = MOST_EXAMPLES if is_network else MOST_NEIGHBOURS
        labelled = sample_photos(snapshot, labelled, most, training=True)
        runner.progress("Training", 0, None)
        work = functools.partial(_fit_sample, snapshot.handle, settings, base and base.classifier)
        (classifier,) = runner.map(snapshot, work, [labelled], small=True)
        read, updated, labels = len(labelled), False, np.zeros(0, np.int64)
    # Photos of scenes have no scale of their own. Samples do, and so has what the other sets describe.
    is_scaled = not have_fixed_size(settings.features) or _are_samples(snapshot, labelled.labels)
    if is_scaled and base is None and not isinstance(settings, PatchSettings):
        scales = measure_region_scales(snapshot, labelled.layouts, settings.features)
        training["scales"] = [float(scales.min()), float(scales.max())]
    catalog = snapshot.manifest.catalog or (base.catalog if base else None)
    if catalog is None and isinstance(settings, PatchSettings):
        catalog = make_palette(classifier.concepts)
    digests = read_digests(snapshot, labelled)
    model = Model(
        classifier=classifier,
        threshold=base.threshold if base else getattr(classifier, "threshold", DEFAULT_THRESHOLD),
        recipe=snapshot.manifest.recipe,
        sets={name: snapshot.manifest.sets[name]["version"] for name in classifier.sets},
        catalog=catalog,
        training=training | {"photos": len(labelled) - len(unread), "base": base and base.id},
        trained_on=np.unique(np.concatenate([digests, base.trained_on]) if base else digests, axis=0),
        labels=labels,
    )
    return Fitted(model, read, updated, unread)


def take_fingerprint(snapshot: Snapshot, labelled: LabelledImages) -> str:
    """A hash that changes whenever the examples would: rows never change, so their ids stand for them."""
    manifest = snapshot.manifest
    context = json.dumps([manifest.identity, (manifest.catalog or {}).get("ignore", [])]).encode()
    return xxhash.xxh3_128_hexdigest(context + labelled.labels.tobytes() + labelled.layouts.tobytes())


def _fit_patches(
    snapshot: Snapshot, labelled: LabelledImages, settings: PatchSettings, split: AreaSplit, runner: Runner
) -> tuple[PatchClassifier, list[str]]:
    """Learn at the scale that most images have. Also say why any of the others could not be read at it."""
    scale = float(np.sort(snapshot.scales(labelled.layouts))[len(labelled) // 2])
    work = functools.partial(sum_patches, snapshot.handle, settings, scale, split)
    sums, unread = functools.reduce(
        lambda total, more: (total[0] + more[0], total[1] + more[1]),
        _map_batches(snapshot, labelled, settings.features, work, runner, "Reading patches"),
    )
    if np.count_nonzero(sums.counts) < 2:
        have = ", ".join(name for name, count in zip(labelled.concepts, sums.counts, strict=False) if count)
        raise NotReadyError(
            f"A model of patches needs two concepts whose labels hold a whole {settings.grid}-pixel patch, "
            f"and has {f'only {have}' if have else 'none'}. Label more or larger areas, or give --on regions."
        )
    return settings.fit(labelled.concepts, sums, scale), unread


def _fit_sample(
    handle: Handle, settings: NetworkSettings | KnnSettings, base: Any, labelled: LabelledImages
) -> Classifier:
    is_network = isinstance(settings, NetworkSettings)
    sets = list(dict.fromkeys([*settings.features, MAP_SET])) if is_network else settings.features
    # New photos get automatic regions, so those are learned too, unless they only repeat whole samples.
    training = is_network or handle.open().manifest.recipe["segmenter"] != "whole"
    stream = functools.partial(stream_examples, handle.open(), labelled, sets, training=training)
    if isinstance(settings, KnnSettings):
        return settings.fit(stream, labelled.concepts)
    return fit_network(stream, labelled.concepts, settings.features, base=base)


def _sum_examples(
    snapshot: Snapshot,
    labelled: LabelledImages,
    settings: GaussianSettings | LdaSettings,
    runner: Runner,
    former: Any,
) -> tuple[Sums, int, bool]:
    """Sum the examples. From a former model's sums, only the images whose labels differ are read."""

    def total(some: LabelledImages) -> Iterator[Sums]:
        work = functools.partial(_sum_batch, snapshot.handle, settings)
        return _map_batches(snapshot, some, settings.features, work, runner, "Reading examples")

    if former is not None and len(former.labels) and former.classifier.settings.summed == settings.summed:
        before = _find_former_examples(snapshot, former, labelled.concepts)
        if before is not None:
            changed = snapshot.column("labels", "image")[np.setxor1d(before.labels, labelled.labels)]
            gone, new = (some.select(np.isin(some.images, changed)) for some in (before, labelled))
            if len(gone) + len(new) < len(labelled):
                sums = former.classifier.sums.reorder(former.concepts, before.concepts)
                sums = functools.reduce(operator.sub, total(gone), sums)
                sums = functools.reduce(operator.add, total(new), sums.reorder(before.concepts, new.concepts))
                return sums, len(np.unique(changed)), True
    return functools.reduce(operator.add, total(labelled)), len(labelled), False


def _find_former_examples(snapshot: Snapshot, model: Model, concepts: Sequence[str]) -> LabelledImages | None:
    """Give the images that a model learned from, if this store still has the very same examples."""
    if model.labels.max() >= snapshot.rows("labels"):
        return None
    before = find_labelled(snapshot, model.labels, name_concepts(snapshot, model.labels, concepts))
    same = take_fingerprint(snapshot, before) == model.training.get("fingerprint")
    return before if same and have_features(snapshot, before.layouts, model.sets).all() else None


def _sum_batch(handle: Handle, settings: GaussianSettings | LdaSettings, batch: LabelledImages) -> Sums:
    # Greve's concepts are of the labelled regions alone.
    training = isinstance(settings, LdaSettings)
    return settings.sum_examples(read_examples(handle.open(), batch, settings.features, training=training))


def score_model(
    snapshot: Snapshot,
    model: Model,
    labelled: LabelledImages,
    runner: Runner,
    *,
    threshold: float | None = None,
    min_pixels: int = MIN_PIXELS,
    split: AreaSplit = NO_SPLIT,
) -> Tally:
    """Score a model on some labelled photos, whatever concepts they were grouped by."""
    labelled = find_labelled(snapshot, labelled.labels, model.scored_concepts, model.read_catalog())
    threshold = model.threshold if threshold is None else threshold
    work = functools.partial(_tally_batch, snapshot.handle, model, threshold, min_pixels)
    if model.grid:
        work = functools.partial(tally_patches, snapshot.handle, model, threshold, min_pixels, split)
    tallies = _map_batches(snapshot, labelled, list(model.sets), work, runner, "Scoring")
    return functools.reduce(operator.add, tallies)


def _tally_batch(
    handle: Handle, model: Model, threshold: float, min_pixels: int, batch: LabelledImages
) -> Tally:
    snapshot, layouts = handle.open(), batch.layouts
    examples = read_examples(snapshot, batch, model.sets, training=True)
    ids, visible = snapshot.row_ids(layouts, training=True), are_visible(snapshot, layouts, training=True)
    pixels = examples.area * np.repeat(
        count_map_pixels(snapshot, layouts), snapshot.count_rows(layouts, training=True)
    )
    return tally_examples(model, examples, ids, visible, np.rint(pixels) >= min_pixels, threshold)


def _map_batches(
    snapshot: Snapshot,
    labelled: LabelledImages,
    sets: Sequence[str],
    work: Callable[[LabelledImages], R],
    runner: Runner,
    what: str,
) -> Iterator[R]:
    batches, done = labelled.cut(snapshot, sets), 0
    if batches:
        results = runner.map(snapshot, work, batches, small=len(batches) <= SMALL_JOB)
        for batch, result in zip(batches, results, strict=True):
            done += len(batch)
            runner.progress(what, done, len(labelled))
            yield result
