"""Bring models and a store together: find, check and keep models, and read the features that they take."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from texstore.backends import Location, open_storage
from texstore.concepts.classifier import Regions
from texstore.concepts.model import MAX_BYTES, Model
from texstore.descriptors.picture import SCENE_SIDE, Picture, RegionMap, patch_regions, pool_patches
from texstore.descriptors.sets import IMAGE, FeatureSet, compute_rows, feature_set, recall_set
from texstore.errors import DamagedError, InputError, NotFoundError, NotReadyError
from texstore.photos.planes import FULL, reduction_of
from texstore.store.commit import Change, read_object, write_object
from texstore.store.parts import round_features
from texstore.store.schema import features_table, patch_predictions_table, predictions_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids

if TYPE_CHECKING:
    from texstore.photos.decode import Decoded

BATCH_BYTES = 48 * 2**20
MOST_PATCHES = 2**18  # of one image that its regions are described by
SMALL_JOB = 8  # batches; starting a cluster takes as long as these

KEPT = 3  # models in a store, with their predictions
STARTER = "the starter model"
# The files of the shipped models, best first, and the feature sets that each one learned from.
STARTERS = {"starter-dinov2": ("dinov2", "scene"), "starter": ("scene",)}
_ENOUGH_IMAGES = 0.9  # the share of a store's images that must have a set for it to be used by default

SCALE_TOLERANCE = 1.05  # scales that differ by less than this factor count as the same
OFF_SCALE = (
    "the scale is not the one that the model learned its textures at. "
    "A model from `texstore train --on patches` maps images of any size."
)


def gather_regions(
    snapshot: Snapshot, layouts: Ids, sets: Iterable[str], *, training: bool = False
) -> Regions:
    """Read the layouts' regions in the order of `row_ids`; with `training`, their training maps too.

    Rows that await a backfill, or were pruned, are zeros: `have_features` tells which layouts are whole.
    """
    counts = [snapshot.read("layouts", name, layouts) for name in ("regions", "training")]
    sizes = np.column_stack(counts).astype(np.int64) * np.array([1, training])
    starts = np.cumsum(np.r_[0, sizes[sizes > 0]])
    features, patches = {}, {}
    for name in sets:
        grid = recall_set(name, snapshot.manifest.sets[name]).grid
        if grid > 0:
            blocks = _read_patches(snapshot, layouts, name, grid)
            features[name], patches[name] = _share_patches(blocks, _read_maps(snapshot, layouts, sizes))
        else:
            ids = snapshot.row_ids(layouts, grid, training=training)
            values = snapshot.read(features_table(name), "values", ids, fill=0)
            features[name] = values.repeat(sizes.sum(axis=1), axis=0) if grid == IMAGE else values
    return Regions(features, starts, patches)


def read_extents(snapshot: Snapshot, layouts: np.ndarray) -> list[tuple[int, int]]:
    """Give each layout's working height and width."""
    heights, widths = (snapshot.read("layouts", side, layouts).tolist() for side in ("height", "width"))
    return list(zip(heights, widths, strict=True))


class _Patches(NamedTuple):
    """The rows of one image's patches."""

    values: np.ndarray
    grid: int
    shape: tuple[int, int]  # of the pixels that the grid divides


def _read_patches(snapshot: Snapshot, layouts: Ids, name: str, grid: int) -> list[_Patches]:
    """Read each layout's patches. For a very large one, a patch in each square of several stands for all."""
    layouts, ids, sides = np.r_[layouts], [np.zeros(0, np.int64)], []
    extents = read_extents(snapshot, layouts)
    for first, (height, width) in zip(snapshot.start_rows(layouts, grid), extents, strict=True):
        step = 1 + int(((height // grid) * (width // grid) // MOST_PATCHES) ** 0.5)
        rows, columns = (np.arange(side // (grid * step)) * step + step // 2 for side in (height, width))
        ids.append((first + rows[:, None] * (width // grid) + columns).ravel())
        sides.append(grid * step)
    values = snapshot.read(features_table(name), "values", np.concatenate(ids), fill=0)
    blocks = np.split(values, np.cumsum([len(some) for some in ids])[1:-1])
    return list(map(_Patches, blocks, sides or [grid], extents or [(0, 0)], strict=True))


def _read_maps(snapshot: Snapshot, layouts: Ids, sizes: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Give each layout's map, and its map for training if `sizes` counts regions in that."""
    hidden = snapshot.region_maps(np.r_[layouts][sizes[:, 1] > 0], training=True)
    for numbers, count in zip(snapshot.region_maps(layouts), sizes[:, 1], strict=True):
        yield [numbers, next(hidden)] if count else [numbers]


def _share_patches(
    blocks: Sequence[_Patches], maps: Iterable[list[np.ndarray]]
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Give images' patches to their regions, in the two forms that `Regions` has them."""
    pooled, held, owners, first = [blocks[0].values[:0]], [blocks[0].values[:0]], [np.zeros(0, np.int64)], 0
    for (values, grid, shape), own in zip(blocks, maps, strict=False):
        for numbers in own:
            holders = patch_regions(numbers, grid, shape).ravel().astype(np.int64) * ~np.isnan(values[:, 0])
            pooled.append(pool_patches(values, numbers, grid, shape))
            held.append(values[holders > 0])
            owners.append(first + holders[holders > 0] - 1)
            first += len(pooled[-1])
    return np.concatenate(pooled), (np.concatenate(held), np.concatenate(owners))


def have_features(snapshot: Snapshot, layouts: np.ndarray, sets: Iterable[str]) -> np.ndarray:
    """Tell which layouts have their rows of all these sets."""
    whole = np.ones(len(layouts), bool)
    for name in sets:
        whole &= snapshot.have_rows(features_table(name), layouts, snapshot.manifest.sets[name]["grid"])
    return whole


def cut_layouts(
    snapshot: Snapshot, layouts: np.ndarray, sets: Iterable[str], *, extra: Any = 0
) -> list[slice]:
    """Cut a list of layouts into batches of bounded memory. Each layout counts for `extra` bytes more."""
    sizes = np.zeros(len(layouts), np.int64) + extra
    for name in sets:
        entry = snapshot.manifest.sets[name]
        sizes += 4 * entry["width"] * snapshot.count_rows(layouts, entry["grid"], training=True)
    firsts = np.unique((np.cumsum(sizes) - sizes) // BATCH_BYTES, return_index=True)[1]
    return [slice(start, stop) for start, stop in pairwise([*firsts.tolist(), len(layouts)])]


def describe_regions(picture: Picture, regions: RegionMap, sets: Iterable[FeatureSet]) -> Regions:
    """Compute what `gather_regions` would give for one map, had its photo been ingested."""
    features, patches = {}, {}
    for one in sets:
        values = round_features(compute_rows(one, [(picture, [regions])])[0])
        if one.grid > 0:
            block = _Patches(values, one.grid, regions.numbers.shape)
            features[one.name], patches[one.name] = _share_patches([block], [[regions.numbers]])
        else:
            features[one.name] = values.repeat(regions.count, axis=0) if one.grid == IMAGE else values
    return Regions(features, np.array([0, regions.count]), patches)


def have_fixed_size(sets: Iterable[str]) -> bool:
    """Tell whether the sets see every image at one size, as the starters' do."""
    return set(sets) <= set().union(*STARTERS.values())


def region_scale(scale: float, extent: tuple[int, int], sets: Iterable[str]) -> float:
    """Give the scale at which some sets see the regions of an image of that working scale and size."""
    return scale * SCENE_SIDE / max(extent) if have_fixed_size(sets) else scale / reduction_of(extent)


def measure_region_scales(snapshot: Snapshot, layouts: np.ndarray, sets: Iterable[str]) -> np.ndarray:
    pairs = zip(snapshot.scales(layouts), read_extents(snapshot, layouts), strict=True)
    return np.array([region_scale(scale, extent, sets) for scale, extent in pairs])


def are_off_scale(scales: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    return (scales * SCALE_TOLERANCE < lowest) | (scales > highest * SCALE_TOLERANCE)


def find_off_scale(snapshot: Snapshot, model: Model, layouts: np.ndarray) -> np.ndarray:
    """Mark the layouts that a model of regions would see at another scale than it learned its textures at."""
    if "scales" not in model.training:
        return np.zeros(len(layouts), bool)
    return are_off_scale(measure_region_scales(snapshot, layouts, model.sets), *model.training["scales"])


def check_scale(model: Model, photo: Decoded, name: Location, recipe: Mapping[str, Any]) -> None:
    """Refuse a photo that a model of regions would see at another scale than it learned its textures at."""
    extent = (photo.height, photo.width) if recipe["size"] == FULL else photo.shape
    scale = region_scale(max(extent) / max(photo.width, photo.height), extent, model.sets)
    if "scales" in model.training and are_off_scale(np.array(scale), *model.training["scales"]):
        raise InputError(name, OFF_SCALE)


def score_regions(
    snapshot: Snapshot, model: Model, layouts: np.ndarray, regions: Regions, *, training: bool = False
) -> np.ndarray:
    """Score the regions that `gather_regions` gave. Those at another scale get zeros, and so no concept."""
    scores, counts = model.classifier.predict(regions), snapshot.count_rows(layouts, training=training)
    scores[find_off_scale(snapshot, model, layouts).repeat(counts)] = 0
    return scores


def load_model(snapshot: Snapshot | None, file: Location | None = None) -> Model:
    """Load the file's model, else the store's current one, else its best starter, and check that it fits."""
    if file is not None:
        model, source = read_model(file), os.fspath(file)
    elif snapshot is not None and snapshot.manifest.model is not None:
        return load_stored_model(snapshot, snapshot.manifest.model)
    else:
        model, source = load_starter(choose_starter(snapshot)), STARTER
    check_model(model, snapshot, source)
    return model


def load_stored_model(snapshot: Snapshot, model_id: str) -> Model:
    """Load one of `manifest.models`, such as `manifest.predicted_by`. Each process reads it once."""
    key = snapshot.manifest.objects.get(f"model/{model_id}")
    if key is None:
        raise NotFoundError(f"{snapshot.storage.url} has no model {model_id}. Run `texstore classify`.")
    try:
        model = _read_object(snapshot.storage.url, key)
    except DamagedError:
        snapshot.check_unexpired()
        raise
    check_model(model, snapshot, f"model {model_id}")
    return model


@functools.lru_cache(maxsize=KEPT)
def _read_object(url: str, key: str) -> Model:
    return Model.decode(read_object(open_storage(url), key), f"{url}/{key}")


def choose_starter(snapshot: Snapshot | None) -> str:
    """Name the best of `STARTERS` whose features the store has. A backfill under way does not count yet."""
    *better, plain = STARTERS
    for name in better:
        if snapshot is not None and _has_sets(snapshot, STARTERS[name]):
            return name
    return plain


def best_features(snapshot: Snapshot) -> tuple[str, ...]:
    """Give the sets that a model learns from by default: those of the store's best starter."""
    return STARTERS[choose_starter(snapshot)]


def _has_sets(snapshot: Snapshot, sets: Sequence[str]) -> bool:
    if not snapshot.manifest.sets.keys() >= set(sets):
        return False
    if not any(snapshot.gaps(features_table(name), snapshot.rows("regions")) for name in sets):
        return True
    whole = have_features(snapshot, snapshot.live_layouts, sets)
    return bool(whole.sum() >= _ENOUGH_IMAGES * len(whole))


@functools.cache
def load_starter(name: str = "starter") -> Model:
    """Load one of `STARTERS`."""
    return Model.decode((resources.files("texstore.catalogs") / f"{name}.npz").read_bytes(), STARTER)


def suggest_better_model(snapshot: Snapshot, model: Model) -> str | None:
    """Say in one line how the store could get better tags than this model's, if it could."""
    origin = snapshot.manifest.models.get(model.id, {}).get("origin")
    if "dinov2" in model.sets or not (origin == "starter" or model.training.get("base")):
        return None
    if "dinov2" in best_features(snapshot):
        return "The store has dinov2 features, which give far better tags: `texstore train` will use them."
    return "For far better tags on everyday photos, run `texstore backfill dinov2` (an 88 MB download, once)."


def read_model(file: Location) -> Model:
    path = Path(file).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(file, f"a model has {MAX_BYTES >> 20:,} MiB at most. Is this another file?")
        return Model.decode(path.read_bytes(), file)
    except OSError as error:
        raise InputError(
            file, f"cannot read the model ({error.strerror}). `texstore train --out FILE` writes one."
        ) from error


def check_model(model: Model, snapshot: Snapshot | None, source: str) -> None:
    """Refuse a model that would get other features than those it learned from."""
    if snapshot is None:
        versions = {name: feature_set(name).version for name in model.sets}
    else:
        recipe = snapshot.manifest.recipe
        # The starter looks at every photo at the scene size, so the working size makes no difference to it.
        is_starter = (
            source == STARTER or snapshot.manifest.models.get(model.id, {}).get("origin") == "starter"
        )
        # Patch models, and those of textures, compare each image's scale instead of the working size.
        is_full = FULL in (recipe["size"], model.recipe.get("size"))
        by_scale = (
            is_starter
            or model.grid
            or (is_full and (have_fixed_size(model.sets) or "scales" in model.training))
        )
        ignored = {"size"} if by_scale else set()
        ignored |= (
            {"segmenter"} if model.grid else recipe.keys() - model.recipe.keys() if is_starter else set()
        )
        for name in sorted((recipe.keys() | model.recipe.keys()) - ignored):
            if recipe.get(name) != (value := model.recipe.get(name)):
                raise InputError(
                    source,
                    f"it was trained with {name} {value}, but the store's recipe has {recipe.get(name)}. "
                    "Train a model on this store, or ingest into another "
                    + (f"without --{name}." if value is None else f"with --{name} {value}."),
                )
        require_sets(snapshot, model.sets)
        versions = {name: snapshot.manifest.sets[name]["version"] for name in model.sets}
    for name, version in model.sets.items():
        if versions[name] != version:
            remedy = "Run `texstore backfill`." if versions[name] < version else "Run `texstore train` again."
            raise InputError(
                source,
                f"it needs version {version} of the feature set {name!r}, not {versions[name]}. {remedy}",
            )


def require_sets(snapshot: Snapshot, names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in snapshot.manifest.sets]:
        raise NotReadyError(
            f"The store lacks the feature set {', '.join(missing)}. "
            f"Run `texstore backfill {' '.join(missing)} --store {shlex.quote(snapshot.storage.url)}` first."
        )


def write_model(snapshot: Snapshot, model: Model) -> str:
    """Put a model's file in the store, for `list_model`."""
    return write_object(snapshot, model.encode(), ".npz")


def list_model(change: Change, model: Model, key: str, origin: str, **notes: str) -> None:
    """List a model as the newest, and drop the oldest. `origin` is "trained", "file" or "starter"."""
    manifest = change.manifest
    entry = {"concepts": list(model.concepts), "threshold": model.threshold, "method": model.method}
    manifest.models.pop(model.id, None)
    manifest.models[model.id] = entry | {"origin": origin, "grid": model.grid, "sets": {**model.sets}} | notes
    change.add_object(f"model/{model.id}", key)
    for old in list(manifest.models)[:-KEPT]:
        if old not in (manifest.model, manifest.predicted_by):
            del manifest.models[old]
            manifest.objects.pop(f"model/{old}", None)  # a repair may have dropped it
            manifest.tables.pop(predictions_table(old), None)
            manifest.tables.pop(patch_predictions_table(old), None)
