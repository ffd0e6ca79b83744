"""How each wavelet feature set is computed from a picture. What several sets need is derived once."""

import numpy as np
from PIL import Image

from texstore.descriptors.bands import energy_regions, quantised_bands
from texstore.descriptors.colour import planes
from texstore.descriptors.compiled import kernel
from texstore.descriptors.picture import Picture, RegionMap, patch_regions
from texstore.descriptors.runs import list_runs
from texstore.descriptors.wlc import describe_patches, describe_runs
from texstore.descriptors.wsd import wsd, wsd_runs

LEVELS = 3  # of the WSD of regions
SMALLEST = 2**LEVELS


def largest_squares(regions: RegionMap, shape: tuple[int, ...]) -> np.ndarray:
    """Each region's largest square as (top, left, side); of equal ones, the first in reading order."""
    list_runs(regions, shape)  # refuses a map whose numbers the kernel could not trust
    squares = np.zeros((regions.count + 1, 3), np.int64)
    _grow_squares(np.array(regions.numbers, np.int32, order="C"), np.zeros((2, shape[1]), np.int64), squares)
    return squares[1:]


def describe_squares(planes: np.ndarray, regions: RegionMap) -> np.ndarray:
    """Float32 (count, 11 × channels + 1): each square's WSD, once scaled to a power of two, and that side.

    The row of a region that holds no 8-pixel square is all 0.
    """
    out = np.zeros((regions.count, (3 * LEVELS + 2) * len(planes) + 1), np.float32)
    for row, (top, left, side) in zip(out, largest_squares(regions, planes.shape[1:]).tolist(), strict=True):
        if side >= SMALLEST:
            scaled = 1 << (side.bit_length() - 1)
            squares = [Image.fromarray(plane[top : top + side, left : left + side]) for plane in planes]
            squares = [square.resize((scaled, scaled), Image.Resampling.BOX) for square in squares]
            stack = np.vstack([np.asarray(square) for square in squares])
            row[:-1], row[-1] = wsd(stack, scaled, LEVELS).ravel(), scaled
    return out


@kernel
def _grow_squares(numbers: np.ndarray, sides: np.ndarray, squares: np.ndarray) -> None:
    """`sides` holds, for two rows by turns, the side of the largest square that ends at each pixel."""
    for y in range(numbers.shape[0]):
        here, above = y & 1, 1 - (y & 1)
        for x in range(numbers.shape[1]):
            number, side = numbers[y, x], 1
            if y and x and number == numbers[y, x - 1] == numbers[y - 1, x] == numbers[y - 1, x - 1]:
                side += min(sides[here, x - 1], sides[above, x], sides[above, x - 1])
            sides[here, x] = side
            if side > squares[number, 2]:
                squares[number, 0], squares[number, 1], squares[number, 2] = y + 1 - side, x + 1 - side, side


def patch_wsd(picture: Picture, space: str, grid: int, levels: int) -> np.ndarray:
    return picture.derive(_patch_wsd, space, grid, levels)


def patch_wlc(picture: Picture, quantiser: str, grid: int) -> np.ndarray:
    return picture.derive(_patch_wlc, quantiser, grid)


def region_texture(picture: Picture, regions: RegionMap, grid: int) -> np.ndarray:
    """The mean WSD and WLC of the patches that each region holds, or else those of its own pixels."""
    runs = list_runs(regions, picture.pixels.shape[:2])
    patches = np.hstack([patch_wsd(picture, "ycbcr", grid, LEVELS), patch_wlc(picture, "signed", grid)])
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
    runs = list_runs(regions, picture.pixels.shape[:2])
    return describe_runs(picture.derive(_luma_levels, quantiser), runs)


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
