import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from tests.archives import make_beach
from tests.labels.albums import make_photo
from texstore.descriptors.picture import Picture, resize_map
from texstore.regions.segment import MOST_REGIONS, segment


def purity(numbers, truth):
    """The share of pixels that are right when each region takes its commonest true value."""
    table = np.zeros((numbers.max() + 1, truth.max() + 1))
    np.add.at(table, (numbers, truth), 1)
    return table.max(axis=1).sum() / numbers.size


@given(st.integers(1, 330), st.integers(1, 330), st.sampled_from([2, 256]))
@example(1, 1, 256)
@example(1, 800, 256)
@example(800, 2, 256)
def test_every_pixel_has_a_region_and_every_region_a_pixel(height, width, levels):
    pixels = np.random.default_rng(height).integers(0, levels, (height, width, 3)) * (255 // (levels - 1))
    regions = segment(Picture(pixels.astype(np.uint8)))
    assert regions.numbers.shape == (height, width)
    assert regions.numbers.dtype == np.uint16
    assert np.unique(regions.numbers).tolist() == list(range(1, regions.count + 1))
    assert regions.count <= MOST_REGIONS


@pytest.mark.parametrize("value", [0, 130, 255])
def test_a_flat_picture_is_one_region(value):
    assert segment(Picture(np.full((300, 400, 3), value, np.uint8))).count == 1


def test_borders_follow_an_edge_to_the_pixel_at_the_working_size():
    y, x = np.mgrid[:600, :800]
    disc = (np.hypot(y - 290, x - 410) < 170).astype(int)
    regions = segment(Picture(np.uint8([(90, 140, 230), (200, 60, 40)])[disc]))
    wrong = (1 - purity(regions.numbers, disc)) * disc.size
    assert wrong < 0.25 * 2 * np.pi * 170


def test_regions_do_not_mix_concepts():
    pixels, mask = make_beach(1, 640, 480)
    assert purity(segment(Picture(pixels)).numbers, mask) > 0.98


def test_a_photo_gets_the_same_regions_again_and_like_ones_at_another_size():
    photo = Image.fromarray(data.astronaut())
    large, again, small = (segment(Picture(np.asarray(photo.resize((n, n))))) for n in (800, 800, 400))
    assert np.array_equal(large.numbers, again.numbers)
    assert large.count >= 15
    assert purity(small.numbers, resize_map(large.numbers, (400, 400))) > 0.8


def test_a_sliver_that_enlarging_swallows_leaves_no_gap():
    regions = segment(Picture(np.array(make_photo(1, scale=2, gain=1.2))))
    assert np.unique(regions.numbers).tolist() == list(range(1, regions.count + 1))
