"""Find feature sets by name: the built-in ones, and those that installed packages add.

Readers of a store use this module, so it loads no kernel.
"""

from __future__ import annotations

import functools
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from texstore.descriptors import scene_layout
from texstore.descriptors.quantisers import QUANTISERS
from texstore.descriptors.sets import FeatureSet
from texstore.descriptors.texture_space import WLC_WIDTH, WSD_WIDTH, spread, spread_wlc
from texstore.errors import NotReadyError, TexstoreError, UsageError

ENTRY_POINTS = "texstore.feature_sets"
DEFAULT_SETS = ("wsd", "wlc", "texture", "scene")
DEFAULT_GRID = 32
CHANNELS = {"grey": 1, "rgb": 3, "ycbcr": 3}
GRIDS = (8, 16, 32, 64, 128)

_SPACE, _GRID, _QUANTISER = (f"({'|'.join(map(str, words))})" for words in (CHANNELS, GRIDS, QUANTISERS))


def feature_set(name: str) -> FeatureSet:
    """Give the set of that name, or say which there are."""
    if one := find_set(name):
        return one
    raise UsageError(
        f"There is no feature set {name!r}. Choose from {', '.join([*DEFAULT_SETS, *_list_installed()])}, "
        "wsd-SPACE-GRID, wsd-SPACE-GRID-lK (K levels, with 2^K at most GRID), wlc-QUANTISER-GRID, "
        f"max-square-SPACE, region-wlc-QUANTISER and region-energy, where SPACE is {_SPACE}, GRID is {_GRID} "
        f"and QUANTISER is {_QUANTISER}."
    )


@functools.lru_cache(maxsize=256)
def find_set(name: str) -> FeatureSet | None:
    """Give the built-in or installed set of that name. No package can replace a built-in one."""
    return _find_built_in(name) or _find_installed(name)


def record_set(one: FeatureSet) -> dict[str, Any]:
    """Give what a store keeps of a set, which is never its code."""
    names = ("version", "width", "grid", "meaning", "metric", "indexed")
    return {name: getattr(one, name) for name in names} | {"prepared": one.prepare is not None}


def recall_set(name: str, entry: Mapping[str, Any]) -> FeatureSet:
    """Give the set that a store recorded. It has no `compute` if that version's code is not installed."""
    one = find_set(name)
    if one is not None and (one.version, one.width) == (entry["version"], entry["width"]):
        return one
    if entry.get("prepared"):
        remedy = "Install its package." if one is None else "Run `texstore backfill`."
        raise NotReadyError(f"Comparing {name!r} needs the code of its version {entry['version']}. {remedy}")
    return FeatureSet(name, **{key: value for key, value in entry.items() if key != "prepared"})


def prepare_rows(name: str, rows: np.ndarray) -> np.ndarray:
    """Turn a set's stored rows into those that searches and models see."""
    one = find_set(name)
    return rows if one is None or one.prepare is None else np.asarray(one.prepare(rows), np.float32)


@functools.cache
def _list_installed() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


def _find_installed(name: str) -> FeatureSet | None:
    if (point := _list_installed().get(name)) is None:
        return None
    try:
        one = point.load()
    except Exception as error:
        raise TexstoreError(
            f"The feature set {name!r} cannot be loaded from {point.value}: {error!r}."
        ) from error
    if not isinstance(one, FeatureSet) or one.name != name:
        raise TexstoreError(f"The entry point {name} = {point.value} must be a FeatureSet named {name!r}.")
    return one


def _find_built_in(name: str) -> FeatureSet | None:
    def make(width: int, meaning: str, *call: Any, version: int = 1, **more: Any) -> FeatureSet:
        compute = _Call(call[0], call[1:])
        return FeatureSet(name, version, width, meaning=meaning, compute=compute, **{"indexed": False} | more)

    full = {"wsd": f"wsd-ycbcr-{DEFAULT_GRID}-l3", "wlc": f"wlc-signed-{DEFAULT_GRID}"}.get(name, name)
    if name == "texture":
        meaning = "mean wsd and wlc of the region's patches, or those of its own pixels where it holds none"
        call = "extract:region_texture", DEFAULT_GRID
        return make(WSD_WIDTH + WLC_WIDTH, meaning, *call, metric="whitened", prepare=spread, indexed=True)
    if name == "scene":
        meaning = "the region's texture, colour, position, shape and context at a fixed scene size"
        more = {"version": scene_layout.VERSION, "prepare": scene_layout.own_columns}
        return make(scene_layout.WIDTH, meaning, "scene:describe_scene", **more)  # type: ignore[arg-type]
    if name == "region-energy":
        return make(12, "mean square of each luma wavelet band in the region", "extract:region_energy")
    if match := re.fullmatch(f"wsd-{_SPACE}-{_GRID}(?:-l([1-7]))?", full):
        space, grid = match[1], int(match[2])
        if (levels := int(match[3] or grid.bit_length() - 1)) < grid.bit_length():
            meaning = f"{levels}-level WSD of each {grid}-pixel patch, for each {space} channel in turn"
            call, prepare = (
                ("extract:patch_wsd", space, grid, levels),
                _Call("texture_space:prepare_wsd", (levels,)),
            )
            return make((3 * levels + 2) * CHANNELS[space], meaning, *call, grid=grid, prepare=prepare)
    if match := re.fullmatch(f"wlc-{_QUANTISER}-{_GRID}", full):
        quantiser, grid = match[1], int(match[2])
        meaning = f"luma WLC of each {grid}-pixel patch, {quantiser} quantiser, by level, band and statistic"
        return make(WLC_WIDTH, meaning, "extract:patch_wlc", quantiser, grid, grid=grid, prepare=spread_wlc)
    if match := re.fullmatch(f"max-square-{_SPACE}", name):
        meaning = f"3-level {match[1]} WSD of the region's largest square, then its scaled side (0 if none)"
        return make(11 * CHANNELS[match[1]] + 1, meaning, "extract:region_square", match[1])
    if match := re.fullmatch(f"region-wlc-{_QUANTISER}", name):
        meaning = f"luma WLC of the region's own pixels, {match[1]} quantiser"
        return make(WLC_WIDTH, meaning, "extract:region_wlc", match[1])
    return None


@dataclass(frozen=True)
class _Call:
    """A function of this package with its last arguments. It is named, so Numba loads only on a call."""

    function: str
    options: tuple[Any, ...]

    def __call__(self, *inputs: Any) -> np.ndarray:
        return pkgutil.resolve_name(f"{__package__}.{self.function}")(*inputs, *self.options)
