"""Decide what a model learns from: regions or patches, which photos, and whether it extends a starter."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from texstore.catalogs import FORMER_NAMES
from texstore.concepts.methods import MethodChoice, NetworkSettings, Settings
from texstore.concepts.model import Model
from texstore.concepts.network import MAP_SET, Network
from texstore.concepts.patch_classifier import PatchSettings
from texstore.descriptors.sets import DEFAULT_GRID, feature_set
from texstore.errors import NotReadyError, TexstoreError, UsageError
from texstore.models import (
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
    LabelledImages,
    find_labelled,
    live_labels,
    name_concepts,
    store_catalog,
)
from texstore.pipeline.patches import supply_sets
from texstore.pipeline.runner import Runner
from texstore.sources import locate, open_source
from texstore.store.snapshot import Snapshot

NO_LABELS = (
    "The store has no labels of any concept. First ingest photos with their labels "
    "(`texstore ingest PHOTOS --masks DIR --classes FILE`, --annotations or --folders), "
    "or label regions on the page of `texstore serve`."
)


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
    base = _choose_base(snapshot, labels, settings, extend, current)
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
        or are_samples(snapshot, labels)
    )


def are_samples(snapshot: Snapshot, labels: np.ndarray) -> bool:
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
    if extend is False or not isinstance(settings, NetworkSettings):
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
