"""A store's recipe and feature sets: check what a run asks for against what the store has."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from texstore.descriptors.sets import DEFAULT_SETS, FeatureSet, feature_set, find_set, record_set
from texstore.errors import StoreError, UsageError
from texstore.regions.segment import SEGMENTERS
from texstore.store.commit import Change
from texstore.store.fields import RESERVED_NAMES
from texstore.store.manifest import Manifest
from texstore.store.schema import features_table

SIZES = range(64, 4097)


@dataclass(frozen=True)
class Recipe:
    size: int = 800  # the long side of the working size
    segmenter: str = "graph"

    def __post_init__(self) -> None:
        if self.size not in SIZES:
            raise UsageError(f"size is {self.size}; it must be from {SIZES[0]} to {SIZES[-1]} pixels.")
        if self.segmenter not in SEGMENTERS:
            raise UsageError(
                f"There is no segmenter {self.segmenter!r}. Choose from: {', '.join(SEGMENTERS)}."
            )


def choose_recipe(url: str, stored: Mapping[str, Any] | None, **asked: Any) -> Recipe:
    """Options that were left out follow the store; those that were given must agree with it."""
    recipe = Recipe(
        **{**(stored or {}), **{name: value for name, value in asked.items() if value is not None}}
    )
    for name, value in asdict(recipe).items():
        if stored is not None and stored[name] != value:
            raise StoreError(
                url,
                f"the store's recipe has {name} {stored[name]}, not {value}, and features of two recipes "
                f"cannot be compared. Leave out --{name}, or ingest into another store.",
            )
    return recipe


def resolve_sets(wanted: Iterable[str | FeatureSet]) -> list[FeatureSet]:
    """Look up the sets that are given by name, and check the names of a user's own."""
    sets = {}
    for one in [wanted] if isinstance(wanted, str | FeatureSet) else wanted:
        if isinstance(one, str):
            one = feature_set(one)
        elif find_set(one.name) is None and (one.compute is None or one.prepare or one.metric == "whitened"):
            raise UsageError(
                f"Feature set {one.name!r} needs a `compute`. It can have a `prepare` only if a package "
                "installs it, and its metric is euclidean or cosine."
            )
        if one.name in RESERVED_NAMES or find_set(one.name) not in (None, one):
            raise UsageError(f"The name {one.name!r} is taken. Give your feature set another.")
        sets[one.name] = one
    return list(sets.values())


def computable_sets(manifest: Manifest, given: Iterable[FeatureSet]) -> list[FeatureSet]:
    """The store's sets that are built in or installed, and those given. A store never names code to run."""
    sets = {name: one for name in manifest.sets if (one := find_set(name))}
    return list((sets | {one.name: one for one in given}).values())


def register_sets(change: Change, sets: Iterable[FeatureSet]) -> None:
    """List sets in the manifest. A higher version of one drops its old vectors, so that they never mix."""
    compared = ("version", "width", "grid", "metric")
    for one in sets:
        stored = change.manifest.sets.get(one.name)
        entry = record_set(one)
        if stored is not None and all((entry | stored)[name] == entry[name] for name in compared):
            continue
        if stored is not None and stored["version"] >= one.version:
            raise StoreError(
                change.base.storage.url,
                f"its feature set {one.name!r} has version {stored['version']} and width {stored['width']}, "
                f"but this run's has {one.version} and {one.width}, or another grid or metric. "
                "Use the code that made it, or give the set a higher version.",
            )
        change.manifest.sets[one.name] = entry
        change.manifest.tables.pop(features_table(one.name), None)


def drop_sets(change: Change, names: Iterable[str], needed: Collection[str]) -> None:
    """Take sets out of the store. `needed` are those of the model in use."""
    for name in names:
        if name not in change.manifest.sets:
            raise UsageError(
                f"The store has no feature set {name!r}, only {', '.join(change.manifest.sets)}."
            )
        if name in DEFAULT_SETS and change.manifest.sets[name]["grid"] == feature_set(name).grid:
            raise UsageError(f"{name!r} is a default set, which every ingest computes. It cannot be dropped.")
        if name in needed:
            raise UsageError(
                f"The store's model needs {name!r}. Train one without it, or run `texstore train --reset`."
            )
        index, objects = f"index/{name}-{change.manifest.sets[name]['version']}/", change.manifest.objects
        change.manifest.objects = {role: key for role, key in objects.items() if not role.startswith(index)}
        del change.manifest.sets[name]
        change.manifest.tables.pop(features_table(name), None)
