"""Decide what a training run learns from: which labelled photos, and whether it starts from the starter."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from texstore.concepts.methods import NetworkSettings, Settings
from texstore.concepts.model import Model
from texstore.errors import NotReadyError, TexstoreError, UsageError
from texstore.names import fold_name
from texstore.pipeline.concepts.examples import (
    Labelled,
    find_labelled,
    live_labels,
    name_concepts,
    store_catalog,
)
from texstore.store.gather import have_features
from texstore.store.models import STARTER, check_model, load_starter, require_sets
from texstore.store.snapshot import Snapshot

NO_LABELS = (
    "The store has no labels of any concept. First ingest photos with their labels "
    "(`texstore ingest PHOTOS --masks DIR --classes FILE`, --annotations or --folders), "
    "or label regions on the page of `texstore serve`."
)


class Lesson(NamedTuple):
    labelled: Labelled
    base: Model | None
    lacking: int  # labelled photos that are left out, as they await a backfill


def plan_lesson(snapshot: Snapshot, settings: Settings, extend: bool | None, current: Model | None) -> Lesson:
    labels = live_labels(snapshot)
    if not name_concepts(snapshot, labels):
        raise NotReadyError(NO_LABELS)
    base = (
        _choose_base(snapshot, labels, settings, extend, current)
        if isinstance(settings, NetworkSettings)
        else None
    )
    labelled = find_labelled(snapshot, labels, name_concepts(snapshot, labels, base.concepts if base else ()))
    usable = keep_usable(snapshot, labelled, settings.features)
    return Lesson(usable, base, len(labelled) - len(usable))


def keep_usable(snapshot: Snapshot, labelled: Labelled, sets: Iterable[str]) -> Labelled:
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
    starter = load_starter()
    try:
        if starter.classifier.settings != settings:
            raise UsageError(
                "The starter model learned from other features. Leave out --extend or --features."
            )
        check_model(starter, snapshot, STARTER)
    except TexstoreError:
        if extend:
            raise
        return None
    return starter if extend or _adds_to(starter, snapshot, labels, current) else None


def _adds_to(starter: Model, snapshot: Snapshot, labels: np.ndarray, current: Model | None) -> bool:
    """Tell a few labels that add to the starter from labels that are a vocabulary of their own."""
    if current is not None and current.method == "network":
        if current.training.get("base") or current.id == starter.id:
            return True  # its users must not lose the starter's concepts
        if snapshot.manifest.models[current.id]["origin"] == "trained" and len(current.concepts) > 1:
            return False  # nor others gain them
    layouts = snapshot.image_states(snapshot.column("labels", "image")[labels])[0]
    drawn = set(
        map(fold_name, name_concepts(snapshot, labels[snapshot.read("layouts", "drawing", layouts) != 0]))
    )
    if len(drawn) < 2:
        return True
    # With a catalog that lists them, the starter's concepts are not foreign.
    catalog, known = store_catalog(snapshot), set(map(fold_name, starter.concepts))
    listed = catalog is not None and known <= set(map(fold_name, catalog.concepts))
    return listed and bool(drawn - known) and bool(known - drawn)
