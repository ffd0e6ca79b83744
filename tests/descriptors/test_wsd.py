import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose

from tests.descriptors import oracle
from tests.descriptors.planes import PLANES, awkward_regions, region_map
from texstore.descriptors.wsd import wsd, wsd_regions
from texstore.errors import UsageError

CLOSE = {"rtol": 1e-6, "atol": 1e-4}


@pytest.mark.parametrize("name", PLANES)
def test_patches_agree_with_pywavelets(name):
    for patch, levels in (32, 3), (32, 5), (8, 3), (16, 1), (2, 1):
        values = wsd(PLANES[name], patch, levels)
        assert values.dtype == np.float32
        assert_allclose(values, oracle.wsd(PLANES[name], patch, levels), **CLOSE)


def test_every_level_of_a_large_patch():
    plane = np.random.default_rng(0).integers(200, 256, (256, 300), np.uint8)
    assert_allclose(wsd(plane, 128, 7), oracle.wsd(plane, 128, 7), **CLOSE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_faint_noise_on_a_steep_ramp_keeps_its_deviation(dtype):
    plane = (np.arange(64)[:, None] * 3.9 + np.random.default_rng(0).uniform(0, 0.02, (64, 64))).astype(dtype)
    assert_allclose(wsd(plane, 64), oracle.wsd(plane, 64), **CLOSE)


def test_a_flat_patch_has_no_deviation_at_all():
    assert wsd(PLANES["white"]).tolist() == [[[0] * 10 + [255 * 8]]]


@pytest.mark.parametrize("name", PLANES)
def test_regions_of_any_shape_agree_with_pywavelets(name):
    plane = PLANES[name]
    regions = awkward_regions(plane.shape)
    expected = [oracle.wsd_region(plane, regions.numbers == n + 1) for n in range(regions.count)]
    assert_allclose(wsd_regions(plane, regions), expected, **CLOSE)


def test_a_region_that_is_a_patch_gets_its_values():
    plane = PLANES["photo"]
    numbers = np.zeros(plane.shape, int)
    numbers[32:64, 64:96] = 1
    assert_allclose(wsd_regions(plane, region_map(numbers))[0], wsd(plane)[1, 2], rtol=1e-6)


def test_other_wavelets():
    plane = PLANES["photo"]
    smooth, *details = pywt.wavedec2(plane[32:64, :32].astype(float), "db2", "periodization", level=2)
    expected = [*np.std(details[1], (1, 2)), *np.std(details[0], (1, 2)) / 2, smooth.std() / 2, smooth.mean()]
    assert_allclose(wsd(plane, 32, 2, wavelet="db2")[1, 0], expected, **CLOSE)
    regions = awkward_regions(plane.shape)
    assert_allclose(wsd_regions(plane, regions, wavelet="db1"), wsd_regions(plane, regions), **CLOSE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patch": 24}, "24.*power of two"),
        ({"patch": 0}, "patch is 0"),
        ({"patch": 8.5}, "8.5"),
        ({"patch": 8, "levels": 4}, "is 4.*1 to 3"),
        ({"levels": 0}, "is 0"),
        ({"wavelet": "morl"}, "morl"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        wsd(PLANES["photo"], **options)
