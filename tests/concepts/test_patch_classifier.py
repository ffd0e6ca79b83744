"""The patch classifier and its maps, on arrays."""

import numpy as np
import pytest
from scipy import ndimage

from tests.weaves import make_border, weave
from texstore.concepts import patch_classifier, texture_map
from texstore.concepts.methods import MethodChoice
from texstore.concepts.texture_map import TextureMap, enlarge
from texstore.descriptors.picture import Picture
from texstore.descriptors.sets import feature_set, prepare_rows
from texstore.errors import UsageError


def choose(method="qda", **options):
    return MethodChoice(method, "patches", **options).for_patches(lambda name: feature_set(name).grid)


def describe(plane, settings):
    picture = Picture(np.dstack([plane] * 3))
    values = np.hstack([prepare_rows(name, feature_set(name).compute(picture)) for name in settings.features])
    return values.reshape(len(plane) // settings.grid, plane.shape[1] // settings.grid, -1)


def train(planes, settings):
    rows = [np.vstack(describe(plane, settings)) for plane in planes]
    targets = np.repeat(np.arange(len(rows)), [len(some) for some in rows])
    return settings.fit("abc"[: len(rows)], settings.sum_patches(np.vstack(rows), targets, len(rows) + 1), 1)


def make_map(classifier, vectors, shape):
    return TextureMap(classifier.concepts, classifier.predict_grid(vectors), classifier.settings.grid, shape)


@pytest.fixture(scope="module", params=[("qda", 16), ("qda", 32), ("lda", 16), ("knn", 16)], ids=str)
def classifier(request):
    method, grid = request.param
    return train([weave(kind, (128, 128)) for kind in range(3)], choose(method, grid=grid))


def test_a_slanted_border_is_mapped_to_the_last_pixel(classifier):
    pixels, truth = make_border((270, 333))
    found = make_map(classifier, describe(pixels, classifier.settings), truth.shape)
    assert np.mean(found.draw(truth.shape) == truth) > 0.97
    assert found.pool(truth).argmax(axis=1).tolist() == [0, 1]


def test_bands_and_tiles_equal_the_whole(classifier, monkeypatch):
    pool = np.vstack(
        [np.vstack(describe(weave(kind, (64, 64), 3), classifier.settings)) for kind in range(3)]
    )
    vectors = pool[np.random.default_rng(0).integers(len(pool), size=(100, 100))]
    whole = make_map(classifier, vectors, (100 * classifier.settings.grid + 5,) * 2)
    regions = np.kron(np.arange(1, 10).reshape(3, 3), np.ones((37, 41), int))
    drawn, pooled = whole.draw((900, 900)), whole.pool(regions)
    for name in ("_BAND", "_TILE", "_READ"):
        monkeypatch.setattr(patch_classifier, name, 700)
    monkeypatch.setattr(texture_map, "_BLOCK", 4096)
    np.testing.assert_allclose(
        classifier.predict_grid(vectors, range(31, 97)), whole.scores[31:97], atol=1e-3
    )
    np.testing.assert_array_equal(whole.draw((900, 900)), drawn)
    np.testing.assert_array_equal(whole.draw((900, 900), slice(333, 700)), drawn[333:700])
    np.testing.assert_allclose(whole.pool(regions), pooled, atol=1e-6)


def test_a_patch_with_no_data_gets_no_concept(classifier):
    patch, vectors = classifier.settings.grid, describe(weave(2, (128, 128), 4), classifier.settings)
    vectors[1, 2, 20] = np.nan
    expected = np.full((128, 128), 3)
    expected[patch : 2 * patch, 2 * patch : 3 * patch] = 0
    found = make_map(classifier, vectors, (128, 128))
    np.testing.assert_array_equal(found.draw((128, 128)), expected)
    np.testing.assert_array_equal(found.have_data((128, 128)), expected > 0)


def test_a_picture_smaller_than_a_patch_has_an_empty_map(classifier):
    found = make_map(classifier, np.zeros((0, 3, 129), np.float32), (9, 100))
    assert not found.draw((9, 100)).any() and not found.pool(np.ones((9, 100), np.uint16)).any()


@pytest.mark.parametrize("side", [1, 2, 3, 16, 100])
def test_borders_lie_on_the_grid_at_every_size(side):
    concepts = np.add.outer(np.zeros(8, int), np.arange(8) >= 3)
    found = TextureMap("ab", np.eye(3)[concepts], 16, (128, 128))
    np.testing.assert_array_equal(
        found.draw((8 * side, 8 * side)), np.kron(concepts + 1, np.ones((side, side)))
    )


def test_a_region_gets_the_mean_of_its_pixels_and_a_threshold_leaves_unknown():
    random = np.random.default_rng(0)
    scores, regions = random.dirichlet([1, 1, 1], (3, 4)), random.integers(1, 4, (50, 70))
    pixels = np.pad(scores.repeat(16, 0).repeat(16, 1), [(0, 2), (0, 6), (0, 0)], mode="edge")
    expected = [pixels[regions == number].mean(axis=0)[:2] for number in (1, 2, 3)]
    np.testing.assert_allclose(TextureMap("ab", scores, 16, (50, 70)).pool(regions), expected, rtol=1e-5)
    assert not TextureMap("ab", scores, 16, (50, 70), threshold=1).draw((50, 70)).any()


def test_the_fast_enlargement_equals_the_plain_one():
    scores = ndimage.gaussian_filter(np.random.default_rng(0).random((9, 12, 4)), (1, 1, 0))
    places = (np.indices((8 * 16, 11 * 16)) + 0.5) / 16
    plain = np.argmax([ndimage.map_coordinates(one, places, order=1) for one in scores.transpose(2, 0, 1)], 0)
    np.testing.assert_array_equal(enlarge(scores, 16), (plain + 1) % 4)


@pytest.mark.parametrize("planes", [[weave(0, (16, 16)), weave(1, (16, 16))], [np.zeros((32, 32), np.uint8)]])
def test_one_patch_or_one_flat_concept_is_enough(planes):
    classifier = train(planes, choose())
    for number, plane in enumerate(planes):
        assert classifier.predict_grid(describe(plane, choose()))[..., number].min() > 0.9


def test_sums_do_not_depend_on_the_batches(monkeypatch):
    monkeypatch.setattr(patch_classifier, "MOST_EXAMPLES", 3)
    settings = choose("knn")
    vectors, targets = np.vstack(describe(weave(0, (64, 64)), settings)), np.arange(16) % 3 - 1
    parts = settings.sum_patches(vectors[5:], targets[5:], 3) + settings.sum_patches(
        vectors[:5], targets[:5], 3
    )
    whole = settings.sum_patches(vectors, targets, 3)
    np.testing.assert_allclose(parts.products, whole.products)
    np.testing.assert_array_equal(np.vstack(parts.examples), np.vstack(whole.examples))


def test_options_name_the_sets_of_patches():
    assert choose(grid=32).features == ("wsd", "wlc")
    assert choose("knn", features="wlc2").features == ("wlc-magnitude-16",)
    assert choose(features=["wlc", "wsd-grey-32"]).grid == 32
    assert choose(features="scene") is choose(features=["wlc", "wsd-grey-8"]) is None
    for method, on, options, message in [
        ("network", "patches", {}, "Choose from: qda, lda, knn"),
        ("qda", "regions", {}, "classifies patches"),
        (None, "pixels", {}, "on is 'pixels'"),
        (None, "patches", {"k": 3}, "option of --method knn"),
        (None, "patches", {"grid": 20}, "grid is 20"),
    ]:
        with pytest.raises(UsageError, match=message):
            MethodChoice(method, on, **options)
