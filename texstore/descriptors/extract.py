"""How each feature set is computed from a picture. What several sets need is derived once."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.bands import energy_regions, quantised_bands
from texstore.descriptors.colour import planes
from texstore.descriptors.cooccurrence import describe_patches, describe_runs
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.runs import list_runs
from texstore.descriptors.squares import describe_squares
from texstore.descriptors.wsd import wsd, wsd_runs
from texstore.regions.grid import patch_regions


def patch_wsd(picture: Picture, space: str, grid: int, levels: int) -> np.ndarray:
    return picture.derive(_patch_wsd, space, grid, levels)


def patch_wlc(picture: Picture, quantiser: str, grid: int) -> np.ndarray:
    return picture.derive(_patch_wlc, quantiser, grid)


def region_texture(picture: Picture, regions: RegionMap, grid: int) -> np.ndarray:
    """The mean WSD and WLC of the patches that each region holds, or else those of its own pixels."""
    runs = list_runs(regions, picture.pixels.shape[:2])
    patches = np.hstack([patch_wsd(picture, "ycbcr", grid, 3), patch_wlc(picture, "signed", grid)])
    owners = patch_regions(regions.numbers, grid).ravel()
    order = np.argsort(owners, kind="stable")
    held, starts, counts = np.unique(owners[order], return_index=True, return_counts=True)
    out = np.empty((regions.count + 1, patches.shape[1]), np.float32)  # row 0 takes the patches of no region
    out[held] = np.add.reduceat(patches[order], starts, dtype=np.float64) / counts[:, None]
    small = np.setdiff1d(np.arange(1, regions.count + 1), held)
    if small.size:
        runs = runs.select(small - 1)
        own = [wsd_runs(plane, runs) for plane in planes(picture, "ycbcr")]
        out[small] = np.hstack([*own, describe_runs(picture.derive(_luma_levels, "signed"), runs)])
    return out[1:]


def region_wlc(picture: Picture, regions: RegionMap, quantiser: str) -> np.ndarray:
    return describe_runs(
        picture.derive(_luma_levels, quantiser), list_runs(regions, picture.pixels.shape[:2])
    )


def region_energy(picture: Picture, regions: RegionMap) -> np.ndarray:
    return energy_regions(planes(picture, "grey")[0], regions)


def region_square(picture: Picture, regions: RegionMap, space: str) -> np.ndarray:
    return describe_squares(planes(picture, space), regions)


def _patch_wsd(picture: Picture, space: str, grid: int, levels: int) -> np.ndarray:
    return np.hstack(
        [wsd(plane, grid, levels).reshape(-1, 3 * levels + 2) for plane in planes(picture, space)]
    )


def _patch_wlc(picture: Picture, quantiser: str, grid: int) -> np.ndarray:
    grid_values = describe_patches(picture.derive(_luma_levels, quantiser), grid)
    return grid_values.reshape(-1, grid_values.shape[2])


def _luma_levels(picture: Picture, quantiser: str) -> np.ndarray:
    return quantised_bands(planes(picture, "grey")[0], quantiser)
