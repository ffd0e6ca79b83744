import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from tests.descriptors import oracle
from tests.descriptors.planes import PLANES, awkward_regions, region_map
from texstore.descriptors.bands import QUANTISERS, energy_regions, quantised_bands, wavelet_bands
from texstore.descriptors.picture import RegionMap
from texstore.descriptors.wlc import cooccurrence_regions, wlc, wlc_regions
from texstore.errors import UsageError

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
FLAT = [1, 0, 0, 1, 1, 0, 0, 0] * 12


def assert_regions_agree(plane, regions, quantiser="signed"):
    expected = [oracle.wlc_region(plane, regions.numbers == n + 1, quantiser) for n in range(regions.count)]
    assert_allclose(wlc_regions(plane, regions, quantiser), np.reshape(expected, (-1, 96)), **CLOSE)


@pytest.mark.parametrize("quantiser", QUANTISERS)
@pytest.mark.parametrize("name", PLANES)
def test_patches_agree_with_scikit_image(name, quantiser):
    values = wlc(PLANES[name], 32, quantiser)
    assert values.dtype == np.float32
    assert_allclose(values, oracle.wlc(PLANES[name], 32, quantiser), **CLOSE)


@pytest.mark.parametrize("patch", [2, 8, 13, 33, 46, 64, 128])
def test_other_patch_sizes(patch):
    plane = data.camera()[200 : 201 + 2 * patch, 200 : 200 + 2 * patch]
    assert_allclose(wlc(plane, patch), oracle.wlc(plane, patch), **CLOSE)


def test_a_flat_patch_is_exact():
    assert wlc(PLANES["white"])[0, 0].tolist() == FLAT


@pytest.mark.parametrize("scale", [1, 0.99])
def test_strips_join_without_a_seam(scale):
    plane = np.tile(data.camera()[:150], 4) * scale
    assert_array_equal(quantised_bands(plane) + 31, oracle.quantise(oracle.bands(plane), "signed")[0])
    assert_allclose(wavelet_bands(plane), oracle.bands(plane), atol=1e-4)


@pytest.mark.parametrize("name", PLANES)
def test_regions_of_any_shape_agree_with_scikit_image(name):
    assert_regions_agree(PLANES[name], awkward_regions(PLANES[name].shape))


@given(st.integers(1, 12), st.integers(1, 80), st.integers(1, 5), st.integers(1, 40), st.integers(0, 999))
def test_random_regions(height, width, count, run, seed):
    random = np.random.default_rng(seed)
    numbers = np.repeat(random.integers(0, count + 1, height * width), run)[: height * width]
    assert_regions_agree(random.integers(0, 256, (height, width)), region_map(numbers.reshape(height, width)))


def test_counts_past_16_bits_in_a_nearly_flat_region():
    plane = np.full((300, 300), 7, np.uint8)
    plane[150, 150] = 200
    assert_regions_agree(plane, region_map(np.ones(plane.shape)))


def test_a_region_that_is_a_patch_gets_its_values():
    plane = PLANES["photo"]
    numbers = np.zeros(plane.shape, int)
    numbers[32:64, 64:96], numbers[0, 0] = 1, 2
    assert_array_equal(wlc_regions(plane, region_map(numbers)), [wlc(plane)[1, 2], FLAT])


def test_energy_is_each_bands_mean_square():
    plane = PLANES["photo"]
    regions = awkward_regions(plane.shape)
    squares = oracle.bands(plane) ** 2
    expected = [squares[:, regions.numbers == n + 1].mean(axis=1) for n in range(regions.count)]
    assert_allclose(energy_regions(plane, regions), expected, **CLOSE)


def test_haar_through_pywavelets_gives_the_same():
    plane = PLANES["odd random"]
    assert_allclose(wavelet_bands(plane, wavelet="db1"), wavelet_bands(plane), atol=1e-4)
    assert_allclose(wlc(plane, wavelet="db1"), wlc(plane), **CLOSE)


@pytest.mark.parametrize("wavelet", ["bior2.2", "db4"])
def test_longer_wavelets_see_mirrored_edges_and_no_ramp(wavelet):
    plane = PLANES["photo"]
    wider = wavelet_bands(np.pad(plane, 150, mode="symmetric"), wavelet=wavelet)
    assert_allclose(wavelet_bands(plane, wavelet=wavelet), wider[:, 150:-150, 150:-150], atol=1e-4)
    ramp = np.tile(np.arange(256), (32, 1))
    assert wlc(ramp, wavelet=wavelet)[0, 4].tolist() == FLAT != wlc(ramp)[0, 0].tolist()


@pytest.mark.parametrize("rule", QUANTISERS.values())
def test_a_quantisers_inverse_lies_on_its_levels(rule):
    levels = np.arange(32)
    assert_array_equal(rule.level(rule.magnitude(levels)), levels)
    assert rule.magnitude(levels)[-1] == pytest.approx(255)


def test_bad_options_are_named():
    plane = PLANES["white"]
    with pytest.raises(UsageError, match=r"'log'.*signed, magnitude"):
        wlc(plane, quantiser="log")
    with pytest.raises(UsageError, match="patch is 1"):
        wlc(plane, 1)
    with pytest.raises(UsageError, match="quantised_bands"):
        cooccurrence_regions(np.full((1, 32, 32), 40, np.int8), region_map(plane))


@pytest.mark.parametrize(("shape", "count"), [((32, 31), 1), ((32, 32), 0), ((32, 32), 2), ((32, 32), -1)])
def test_a_wrong_region_map_is_refused(shape, count):
    with pytest.raises(UsageError, match="region map"):
        wlc_regions(PLANES["white"], RegionMap(np.ones(shape, np.uint16), count))


@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_floats_beside_a_levels_end_get_their_own_levels(quantiser):
    ends = QUANTISERS[quantiser].magnitude(np.arange(31) + 0.5)
    steps = np.outer(ends, [1 - 1e-9, 1 + 2e-9, -1 + 4e-9, -1 - 8e-9]).reshape(-1, 1)
    plane = np.hstack([np.zeros_like(steps), steps]).repeat(2, axis=0)
    expected, count = oracle.quantise(oracle.bands(plane), quantiser)
    assert_array_equal(quantised_bands(plane, quantiser) + 31 * (count == 63), expected)
