"""A store's recipe and feature sets: check what a run asks for against what the store has."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from texstore.descriptors.sets import DEFAULT_SETS, FeatureSet, feature_set, find_set, record_set
from texstore.errors import StoreError, UsageError
from texstore.photos.planes import FULL
from texstore.regions import SEGMENTERS
from texstore.store.commit import Change
from texstore.store.fields import RESERVED_NAMES
from texstore.store.manifest import Manifest
from texstore.store.schema import features_table

SIZES = range(64, 4097)


@dataclass(frozen=True)
class Recipe:
    """How a store turns files into pixels and regions. Each value may be given as the command line has it."""

    size: Any = 800  # the long side of the working size, or "full"
    segmenter: str = "graph"
    range: Any = None  # the values of black and white
    bands: Any = None  # one as grey or three as RGB, counted from 1
    page: int = 1

    def __post_init__(self) -> None:
        def read(name: str, kind: type, is_valid: Callable[[list[Any]], bool], wanted: str) -> list[Any]:
            given = getattr(self, name)
            words = given.split(",") if isinstance(given, str) else np.ravel(given).tolist()
            with contextlib.suppress(ValueError):
                if is_valid(numbers := [kind(str(word)) for word in words]):
                    return numbers
            raise UsageError(f"{name} is {given}; it must be {wanted}.")

        values: dict[str, Any] = {}
        if self.size != FULL:
            wanted = f"from {SIZES[0]} to {SIZES[-1]} pixels, or {FULL}"
            (values["size"],) = read("size", int, lambda n: len(n) == 1 and n[0] in SIZES, wanted)
        if self.range is not None:
            wanted = "the values of black and white, the lower first, such as 0,4095"
            values["range"] = read(
                "range", float, lambda n: len(n) == 2 and 0 < n[1] - n[0] < math.inf, wanted
            )
        if self.bands is not None:
            wanted = "one band or three, counted from 1, such as 4,3,2"
            values["bands"] = read("bands", int, lambda n: len(n) in (1, 3) and min(n) > 0, wanted)
        (values["page"],) = read("page", int, lambda n: len(n) == 1 and n[0] > 0, "a number from 1")
        for name, value in values.items():
            object.__setattr__(self, name, value)
        if self.segmenter not in SEGMENTERS:
            raise UsageError(
                f"There is no segmenter {self.segmenter!r}. Choose from: {', '.join(SEGMENTERS)}."
            )

    def to_dict(self) -> dict[str, Any]:
        """Give what a manifest and a model record: the size, the segmenter, and the rest where it is set."""
        defaults = {"range": None, "bands": None, "page": 1}
        return {name: value for name, value in asdict(self).items() if value != defaults.get(name)}


def choose_recipe(url: str, stored: Mapping[str, Any] | None, **asked: Any) -> Recipe:
    """Options that were left out follow the store; those that were given must agree with it."""
    recipe = Recipe(
        **{**(stored or {}), **{name: value for name, value in asked.items() if value is not None}}
    )
    for name, had in asdict(Recipe(**stored) if stored is not None else recipe).items():
        if had != (value := getattr(recipe, name)):
            raise StoreError(
                url,
                f"the store's recipe has {f'no {name}' if had is None else f'{name} {had}'}, not {value}, "
                "and features of two recipes cannot be compared. "
                f"Leave out --{name}, or ingest into another store.",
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
