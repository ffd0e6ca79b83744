"""The named, versioned feature sets. Readers of a store use this module, so it loads no kernel."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.quantisers import QUANTISERS
from texstore.descriptors.texture_space import WLC_WIDTH, WSD_WIDTH
from texstore.errors import UsageError

DEFAULT_SETS = ("wsd", "wlc", "texture", "scene")
DEFAULT_GRID = 32
CHANNELS = {"grey": 1, "rgb": 3, "ycbcr": 3}
GRIDS = (8, 16, 32, 64, 128)

_SPACE, _GRID, _QUANTISER = (f"({'|'.join(map(str, words))})" for words in (CHANNELS, GRIDS, QUANTISERS))


@dataclass(frozen=True)
class FeatureSet:
    """Vectors of one kind. `version` rises whenever the same picture would get other values.

    A patch set has `grid` > 0, and `compute(picture)` gives a row for each patch in reading order.
    A region set has `grid` 0, and `compute(picture, regions)` gives a row for each region.
    Rows are `width` float32 values. They may be shared with other sets, so do not write to them.
    """

    name: str
    version: int
    width: int
    grid: int
    meaning: str
    compute: Callable[..., np.ndarray]


@dataclass(frozen=True)
class _Extract:
    """A function of `extract` with its options, by name: it pickles, and loads Numba only when called."""

    function: str
    options: tuple[Any, ...] = ()

    def __call__(self, *inputs: Picture | RegionMap) -> np.ndarray:
        from texstore.descriptors import extract

        return getattr(extract, self.function)(*inputs, *self.options)


def feature_set(name: str) -> FeatureSet:
    """The feature set of that name."""
    if name == "wsd":
        return _wsd_set(name, "ycbcr", DEFAULT_GRID, 3)
    if name == "wlc":
        return _wlc_set(name, "signed", DEFAULT_GRID)
    if name == "texture":
        meaning = "mean wsd and wlc of the region's patches, or those of its own pixels where it holds none"
        return _region_set(name, WSD_WIDTH + WLC_WIDTH, meaning, "region_texture", DEFAULT_GRID)
    if name == "scene":
        from texstore.descriptors.scene_layout import VERSION, WIDTH

        meaning = "the region's texture, colour, position, shape and context at a fixed scene size"
        return FeatureSet(name, VERSION, WIDTH, 0, meaning, _Extract("region_scene"))
    if name == "region-energy":
        return _region_set(name, 12, "mean square of each luma wavelet band in the region", "region_energy")
    if match := re.fullmatch(f"wsd-{_SPACE}-{_GRID}(?:-l([1-7]))?", name):
        most = int(match[2]).bit_length() - 1
        if (levels := int(match[3] or most)) <= most:
            return _wsd_set(name, match[1], int(match[2]), levels)
    if match := re.fullmatch(f"wlc-{_QUANTISER}-{_GRID}", name):
        return _wlc_set(name, match[1], int(match[2]))
    if match := re.fullmatch(f"max-square-{_SPACE}", name):
        meaning = f"3-level {match[1]} WSD of the region's largest square, then its scaled side (0 if none)"
        return _region_set(name, 11 * CHANNELS[match[1]] + 1, meaning, "region_square", match[1])
    if match := re.fullmatch(f"region-wlc-{_QUANTISER}", name):
        meaning = f"luma WLC of the region's own pixels, {match[1]} quantiser"
        return _region_set(name, WLC_WIDTH, meaning, "region_wlc", match[1])
    raise UsageError(
        f"There is no feature set {name!r}. Choose from {', '.join(DEFAULT_SETS)}, wsd-SPACE-GRID, "
        "wsd-SPACE-GRID-lK (K levels, with 2^K at most GRID), wlc-QUANTISER-GRID, max-square-SPACE, "
        f"region-wlc-QUANTISER and region-energy, where SPACE is {_SPACE}, GRID is {_GRID} "
        f"and QUANTISER is {_QUANTISER}."
    )


def warm_up(names: tuple[str, ...] = DEFAULT_SETS) -> None:
    """Compile, or load, the kernels of these sets."""
    pixels = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    numbers = np.ones(pixels.shape[:2], np.uint16)
    numbers[:, 40:] = 2  # one region that holds a patch, and one that holds none
    picture, regions = Picture(pixels), RegionMap(numbers, 2)
    for chosen in map(feature_set, names):
        chosen.compute(*([picture] if chosen.grid else [picture, regions]))


def _wsd_set(name: str, space: str, grid: int, levels: int) -> FeatureSet:
    meaning = f"{levels}-level WSD of each {grid}-pixel patch, for each {space} channel in turn"
    width = (3 * levels + 2) * CHANNELS[space]
    return FeatureSet(name, 1, width, grid, meaning, _Extract("patch_wsd", (space, grid, levels)))


def _wlc_set(name: str, quantiser: str, grid: int) -> FeatureSet:
    meaning = f"luma WLC of each {grid}-pixel patch, {quantiser} quantiser, by level, band and statistic"
    return FeatureSet(name, 1, WLC_WIDTH, grid, meaning, _Extract("patch_wlc", (quantiser, grid)))


def _region_set(name: str, width: int, meaning: str, function: str, *options: Any) -> FeatureSet:
    return FeatureSet(name, 1, width, 0, meaning, _Extract(function, options))
