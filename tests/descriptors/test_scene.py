import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from texstore.descriptors.picture import Picture, RegionMap, resize_map
from texstore.descriptors.scene import _angle_bin, describe_scene
from texstore.descriptors.scene_layout import BLOCKS, COLUMNS, NEIGHBOURS, ROOT_AREA, WIDTH
from texstore.regions.segment import segment

pytestmark = pytest.mark.filterwarnings("error")


def describe(pixels, numbers):
    pixels, numbers = np.ascontiguousarray(pixels), np.ascontiguousarray(numbers, np.uint16)
    return describe_scene(Picture(pixels), RegionMap(numbers, int(numbers.max())))


@pytest.fixture(scope="module")
def coffee():
    pixels = np.asarray(Image.fromarray(data.coffee()).resize((512, 384)))
    numbers = resize_map(resize_map(segment(Picture(pixels)).numbers, (192, 256)), (384, 512))
    return pixels, numbers, describe(pixels, numbers)


@given(st.integers(1, 500), st.integers(1, 500), st.sampled_from(["noise", "black", "white"]), st.booleans())
@example(1, 1, "black", False)
@example(2, 800, "noise", True)
@example(800, 1, "noise", False)
def test_every_region_gets_finite_values_however_small(height, width, kind, covered):
    rng = np.random.default_rng(width)
    pixels = rng.integers(0, 256, (height, width, 3), np.uint8)
    if kind != "noise":
        pixels[:] = 255 * (kind == "white")
    numbers = np.full(height * width, covered, np.uint16)
    specks = rng.permutation(numbers.size)[:30]
    numbers[specks] = np.arange(1, len(specks) + 1)
    values = describe(pixels, numbers.reshape(height, width))
    assert values.shape == (len(specks), WIDTH)
    assert values.dtype == np.float32
    assert np.abs(values).max() < 1000


def test_a_map_without_regions_has_no_rows():
    assert describe(np.zeros((9, 9, 3), np.uint8), np.zeros((9, 9))).shape == (0, WIDTH)


def test_a_region_that_vanishes_at_the_scene_size_is_described_where_it_lies():
    pixels, numbers = np.zeros((800, 800, 3), np.uint8), np.full((800, 800), 2)
    pixels[500:], numbers[600, 600] = 200, 1
    assert 1 not in resize_map(numbers, (256, 256))
    speck, rest = describe(pixels, numbers)
    assert speck[COLUMNS["colour"]][0] == pytest.approx(200 / 50)
    assert speck[COLUMNS["position"]][1:3] == pytest.approx([0.75, 0.25], abs=0.01)
    assert rest[ROOT_AREA] == pytest.approx(1)


def test_position_and_neighbours_of_three_bands():
    numbers = np.repeat([1, 2, 3, 0], 64)[:, None].repeat(256, axis=1)
    values = describe(np.zeros((256, 256, 3), np.uint8), numbers)
    assert values[:, ROOT_AREA] == pytest.approx(0.5)
    assert values[:, COLUMNS["position"]][:, 1] == pytest.approx([1 / 8, 3 / 8, 5 / 8])
    assert values[:, COLUMNS["unassigned"]] == pytest.approx(0.25)
    links = values[:, COLUMNS["neighbours"]].reshape(3, NEIGHBOURS, 4)
    assert [[link.tolist() for link in own if link.any()] for own in links] == [
        [[1, 0, 1, 0]],
        [[-1, 0.5, 0, 0], [1, 0, 0.5, 0]],
        [[-1, 0.5, 0, 0]],
    ]


def test_directions_tell_level_stripes_from_upright_ones():
    stripes = np.uint8(128 + 100 * np.sin(np.arange(256) / 2))[:, None, None] * np.ones((256, 3), np.uint8)
    level, upright = (
        describe(pixels, np.ones((256, 256)))[0, COLUMNS["directions"]][:7]
        for pixels in (stripes, stripes.transpose(1, 0, 2))
    )
    assert (level.argmax(), upright.argmax()) == (6, 0)


def assert_alike(values, others, tolerance):
    """Each block changes by little, compared with how regions differ within and between photos."""
    astronaut = Picture(data.astronaut())
    both = np.vstack([values, describe_scene(astronaut, segment(astronaut))])
    for name in set(BLOCKS) - {"unassigned", "neighbours"}:
        ours, theirs = values[:, COLUMNS[name]], others[:, COLUMNS[name]]
        assert np.abs(ours - theirs).mean() < tolerance * both[:, COLUMNS[name]].std(axis=0).mean(), name


def test_mirroring_changes_nearly_nothing(coffee):
    pixels, numbers, values = coffee
    assert_alike(values, describe(pixels[:, ::-1], numbers[:, ::-1]), 0.15)


def test_the_photos_size_changes_nearly_nothing(coffee):
    pixels, numbers, values = coffee
    larger = np.asarray(Image.fromarray(pixels).resize((800, 600), Image.Resampling.LANCZOS))
    assert_alike(values, describe(larger, resize_map(numbers, (600, 800))), 0.15)


@pytest.mark.parametrize("turns", [1, 2])
def test_directions_are_binned_as_by_their_angles(turns):
    y, x = np.mgrid[-200:201, -200:201].astype(np.float32) / 4
    expected = (np.arctan2(y, x) * np.float32(turns * 6 / np.pi) + np.float32(12.5)).astype(int) % 12
    assert np.array_equal(_angle_bin(y, x, turns), expected)
