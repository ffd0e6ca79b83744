import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage import data

from tests.descriptors import oracle
from tests.descriptors.planes import awkward_regions, region_map
from texstore.descriptors.colour import planes
from texstore.descriptors.extract import largest_squares
from texstore.descriptors.picture import Picture, patch_regions
from texstore.descriptors.sets import feature_set
from texstore.descriptors.texture_space import spread, spread_wlc
from texstore.descriptors.wlc import wlc, wlc_regions
from texstore.descriptors.wsd import wsd, wsd_regions
from texstore.errors import UsageError

PIXELS = data.astronaut()[50:150, 150:290]
WIDTHS = {
    "wsd": 33,
    "wlc": 96,
    "texture": 129,
    "wsd-grey-32": 17,
    "wsd-ycbcr-8": 33,
    "wsd-rgb-128-l2": 24,
    "wlc-square-16": 96,
    "max-square-grey": 12,
    "max-square-rgb": 34,
    "region-wlc-uniform": 96,
    "region-energy": 12,
}


def compute(name, pixels, regions=None):
    chosen = pickle.loads(pickle.dumps(feature_set(name)))
    assert chosen == feature_set(name)
    return chosen.compute(Picture(pixels)) if chosen.grid else chosen.compute(Picture(pixels), regions)


@pytest.mark.parametrize("name", WIDTHS)
def test_every_row_is_there_and_finite(name):
    grid = feature_set(name).grid
    assert feature_set(name).width == WIDTHS[name]
    cases = [(PIXELS, awkward_regions(PIXELS.shape[:2])), (PIXELS, region_map(np.zeros(PIXELS.shape[:2])))]
    for shape in (1, 1), (1, 50), (40, 3), (32, 32):
        cases.append((np.full((*shape, 3), 255, np.uint8), region_map(np.ones(shape))))
    for pixels, regions in cases:
        values = compute(name, pixels, regions)
        rows = (pixels.shape[0] // grid) * (pixels.shape[1] // grid) if grid else regions.count
        assert (values.shape, values.dtype) == ((rows, WIDTHS[name]), np.float32)
        assert np.isfinite(values).all()


@pytest.mark.parametrize(
    "name", ["", "WSD", "wsd-lab-32", "wsd-rgb-24", "wsd-rgb-8-l4", "wlc-signed", "wsd\n"]
)
def test_an_unknown_name_lists_the_forms(name):
    with pytest.raises(UsageError, match="wsd-SPACE-GRID"):
        feature_set(name)


def test_colour_planes_are_jpegs():
    corners = np.indices((2, 2, 2)).reshape(3, 1, 8).T * 255
    pixels = np.vstack([corners, np.random.default_rng(0).integers(0, 256, (5000, 1, 3))]).astype(np.uint8)
    matrix = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
    picture = Picture(pixels)
    assert_allclose(
        np.moveaxis(planes(picture, "ycbcr"), 0, 2), pixels @ matrix.T + [0, 128, 128], atol=0.505
    )
    assert_array_equal(planes(picture, "grey")[0], Image.fromarray(pixels).convert("L"))
    assert_array_equal(planes(picture, "rgb")[2], pixels[..., 2])
    with pytest.raises(UsageError, match="lab"):
        planes(picture, "lab")
    with pytest.raises(UsageError, match="uint8 RGB"):
        planes(Picture(pixels[..., 0]), "grey")


def test_patch_sets_are_in_reading_order():
    ycbcr = planes(Picture(PIXELS), "ycbcr")
    assert_array_equal(compute("wsd", PIXELS)[1 * 4 + 2], np.ravel([wsd(plane)[1, 2] for plane in ycbcr]))
    assert_array_equal(compute("wlc", PIXELS)[1 * 4 + 2], wlc(ycbcr[0])[1, 2])


@pytest.mark.parametrize("top", [0, 43, 99])
def test_texture_is_the_mean_of_patches_or_else_of_own_pixels(top):
    numbers = np.full(PIXELS.shape[:2], 2)
    numbers[:70, :40], numbers[:, 60:], numbers[top : top + 20, 41:50] = 3, 0, 1
    regions = region_map(numbers)
    texture = compute("texture", PIXELS, regions)
    patches = np.hstack([compute("wsd", PIXELS), compute("wlc", PIXELS)])
    assert_allclose(texture[2], patches[[0, 4]].mean(axis=0), rtol=1e-6)
    ycbcr = planes(Picture(PIXELS), "ycbcr")
    own = np.hstack([*(wsd_regions(plane, regions) for plane in ycbcr), wlc_regions(ycbcr[0], regions)])
    assert_array_equal(texture[:2], own[:2])


def test_a_tile_as_one_region_has_buschs_features():
    tile = data.brick()[:64, :64]
    pixels, regions = np.dstack([tile] * 3), region_map(np.ones(tile.shape))
    for quantiser in "signed", "magnitude", "square", "uniform":
        assert_array_equal(compute(f"region-wlc-{quantiser}", pixels, regions), wlc(tile, 64, quantiser)[0])
    energy = (oracle.bands(tile) ** 2).mean(axis=(1, 2))
    assert_allclose(compute("region-energy", pixels, regions)[0], energy, rtol=1e-6)


def test_max_square_is_scaled_down_to_a_power_of_two():
    numbers = np.zeros(PIXELS.shape[:2], int)
    numbers[3:19, 5:50], numbers[30:75, 60:105], numbers[90:97] = 1, 2, 3
    values = compute("max-square-rgb", PIXELS, region_map(numbers))
    assert values[:, -1].tolist() == [16, 32, 0]
    assert_array_equal(values[0, 11:22], wsd(PIXELS[3:19, 5:21, 1], 16)[0, 0])
    assert values[1, 10] / 8 == pytest.approx(PIXELS[30:75, 60:105, 0].mean(), abs=1.5)
    assert not values[2].any()


@given(st.integers(0, 999), st.integers(1, 6))
def test_squares_and_patches_lie_wholly_inside_their_regions(seed, patch):
    blocks = np.random.default_rng(seed).integers(0, 3, (5, 6))
    regions = region_map(np.kron(blocks, np.ones((3, 2))))
    numbers = regions.numbers
    for number, (top, left, side) in enumerate(largest_squares(regions, numbers.shape), 1):
        assert (numbers[top : top + side, left : left + side] == number).sum() == side**2
        larger = np.lib.stride_tricks.sliding_window_view(np.pad(numbers, 1), (side + 1, side + 1))
        assert not (larger == number).all(axis=(2, 3)).any()
    tiles = oracle.cut(numbers, patch)
    assert_array_equal(patch_regions(numbers, patch), tiles[..., 0, 0] * (np.ptp(tiles, axis=(2, 3)) == 0))


def test_spread_is_finite_for_flat_regions_and_keeps_order():
    regions = awkward_regions(PIXELS.shape[:2])
    vectors = np.vstack([compute("texture", PIXELS, regions), compute("texture", PIXELS * 0, regions)])
    before = vectors.copy()
    values = spread(vectors)
    assert np.isfinite(values).all()
    assert_array_equal(vectors, before)
    assert (np.diff(np.take_along_axis(values, vectors.argsort(axis=0), 0), axis=0) >= 0).all()
    assert_array_equal(spread(vectors[0])[33:], spread_wlc(vectors[0, 33:]))
    assert_allclose(spread_wlc([1, 2, 0.9, 0.5, 1, -27, 0, -0.5]), [0, 2, 0, 0.5, 0, -3, 0, -0.5], atol=1e-5)
    with pytest.raises(UsageError, match="129"):
        spread(vectors[:, :96])
