"""The classifiers against plain versions of their definitions, and the scoring against counts by hand."""

import hypothesis
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from texstore.concepts.classifier import Examples, Regions
from texstore.concepts.gaussian import AFFILIATIONS, REPRESENTATIVES, GaussianSettings
from texstore.concepts.knn import KnnSettings
from texstore.concepts.lda import LdaSettings
from texstore.concepts.methods import MethodChoice
from texstore.concepts.model import Model
from texstore.concepts.scoring import tally_examples
from texstore.descriptors.scene_layout import WIDTH
from texstore.errors import UsageError

CONCEPTS = ("a", "b", "c", "d")


def as_examples(targets, features=None, patches=None, drawn=True):
    count = len(targets)
    regions = Regions(features or {}, np.array([0, count]), patches or {})
    shares = np.eye(len(CONCEPTS) + 1, dtype=np.float32)[targets]
    return Examples(regions, shares, np.full(count, 1 / count), np.arange(count), np.full(count, drawn))


def make_patches(seed):
    rng = np.random.default_rng(seed)
    targets = np.arange(41) % 4
    owners = rng.permutation(np.r_[0:40, rng.integers(0, 40, 160)])  # the last region holds none
    values = (rng.normal(size=(4, 5))[targets[owners]] + rng.normal(size=(200, 5))).astype(np.float32)
    return targets, values, owners


@pytest.mark.parametrize("affiliation", AFFILIATIONS)
@pytest.mark.parametrize("selector", [name for name in REPRESENTATIVES if name != "max-square"])
@hypothesis.settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_gaussian_orders_concepts_as_the_paper_does(selector, affiliation, seed):
    targets, values, owners = make_patches(seed)
    held = [values[owners == region].astype(float) for region in range(40)]
    taught = np.array([own[0] if selector == "first" else own.mean(axis=0) for own in held])
    groups = [taught[targets[:40] == concept] for concept in range(4)]

    def affiliate(vector):
        exponents = np.array([-((vector - one.mean(0)) ** 2) / (2 * one.var(0)) for one in groups])
        return np.exp(exponents).sum(1) if affiliation == "sum" else exponents.sum(1)

    settings = GaussianSettings(("p",), selector, affiliation)
    examples = as_examples(targets, patches={"p": (values, owners)})
    scores = settings.fit(CONCEPTS, settings.sum_examples(examples)).predict(examples.regions)
    assert not scores[40].any()
    np.testing.assert_allclose(scores[:40].sum(axis=1), 1, rtol=1e-5)
    for region, own in enumerate(held):
        each = np.array([affiliate(patch) for patch in own])
        expected = {
            "first": each[0],
            "mean": affiliate(own.mean(axis=0)),
            "max-affiliation": each[each.max(1).argmax()],
            "largest-difference": each[np.diff(np.sort(each)[:, -2:]).argmax()],
            "vote": np.bincount(each.argmax(1), minlength=4),
            "rank": each.argsort(1).argsort(1).sum(0),
        }[selector]
        assert (np.diff(expected[np.argsort(-scores[region])]) <= 1e-5).all()


def test_max_square_leaves_out_regions_without_one_and_survives_constant_features():
    values = np.array([[1, 0, 8], [5, 0, 16], [9, 0, 8], [13, 0, 8], [99, 0, 0]], np.float32)
    examples = as_examples([0, 1, 2, 3, 0], {"s": values})
    settings = GaussianSettings(("s",), "max-square", "product")
    gaussian = settings.fit(CONCEPTS, settings.sum_examples(examples))
    assert gaussian.mean[:, 0].tolist() == [1, 5, 9, 13]
    scores = gaussian.predict(examples.regions)
    assert np.argsort(-scores[0]).tolist() == [0, 1, 2, 3]
    assert not scores[4].any()


@pytest.mark.parametrize("count", [4, 400])
def test_lda_separates_concepts_even_from_one_example_each(count):
    rng = np.random.default_rng(0)
    centres, targets = rng.normal(size=(4, WIDTH)), np.arange(count) % 4

    def draw():
        return as_examples(
            targets, {"scene": (centres[targets] + rng.normal(size=(count, WIDTH))).astype("f4")}
        )

    lda = LdaSettings(("scene",)).fit(CONCEPTS, LdaSettings(("scene",)).sum_examples(draw()))
    assert (lda.predict(draw().regions).argmax(axis=1) == targets).mean() >= 0.75


@pytest.mark.parametrize("k", [1, 3])
def test_knn_leaves_one_out_as_scikit_learn_does(k):
    rng = np.random.default_rng(k)
    targets = np.arange(80) % 2  # two concepts, so that no vote ties
    values = ((rng.normal(size=(80, 6)) + 0.6 * targets[:, None]) * np.logspace(0, 3, 6)).astype(np.float32)
    knn = KnnSettings(("f",), k).fit([as_examples(targets, {"f": values})], CONCEPTS)
    plain = cross_val_predict(
        KNeighborsClassifier(k), StandardScaler().fit_transform(values), targets, cv=LeaveOneOut()
    )
    assert 0 < knn.leave_one_out(k) == np.mean(plain != targets)


class Fixed:
    """A classifier whose features are its scores."""

    concepts = CONCEPTS[:3]

    def predict(self, regions):
        return regions.features["scores"]


def test_rates_are_those_counted_by_hand():
    scores = [
        [0.7, 0.2, 0.1],
        [0.3, 0.4, 0.2],
        [0, 0, 0],
        [0.1, 0.8, 0.1],
        [0.5, 0.3, 0.1],
        [0.9, 0, 0],
        [0.9, 0, 0],
        [1, 0, 0],
    ]
    # Right, second, no representative, right, third, a concept that it failed to learn, no concept, a sliver.
    examples = as_examples([0, 0, 0, 1, 2, 3, 4, 1], {"scores": np.array(scores, np.float32)}, drawn=False)
    model = Model(
        classifier=Fixed(), threshold=0.6, recipe={}, sets={}, training={"regions": {"b": 9, "d": 1}}
    )
    scores = model.classifier.predict(examples.regions)
    tally = tally_examples(model, examples, np.arange(8), np.ones(8, bool), np.arange(8) < 7, 0.6, scores)
    figures = (tally + tally).figures()
    assert [figures[name] for name in ("regions", "represented", "other_regions", "small_regions")] == [
        12,
        10,
        2,
        2,
    ]
    assert figures["task_rate"] == pytest.approx([2 / 6, 3 / 6, 4 / 6], abs=1e-5)
    assert figures["feature_rate"] == pytest.approx([2 / 5, 3 / 5, 4 / 5])
    assert figures["class_mean"] == pytest.approx((1 / 3 + 1) / 4, abs=1e-5)
    assert (figures["pixel_rate"], figures["named_share"]) == pytest.approx((2 / 7, 4 / 7), abs=1e-5)
    assert figures["named_right"] == pytest.approx(2 / 5)
    assert [mistake.region for mistake in tally.worst] == [5, 4, 1]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "wsd"),
        ({"grid": 32}, "wsd-ycbcr-32"),
        ({"space": "Gray", "grid": 8}, "wsd-grey-8"),
        ({"space": "rgb", "levels": 3}, "wsd-rgb-32-l3"),
        ({"space": "grey", "representative": "max-square"}, "max-square-grey"),
    ],
)
def test_options_name_their_feature_set(options, name):
    assert MethodChoice("gaussian", **options).for_regions().features == (name,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "svm"}, "'svm'. Choose from"),
        ({"grid": 8}, "option of --method gaussian"),
        ({"method": "gaussian", "grid": 8, "levels": 4}, "levels is 4"),
        ({"method": "knn", "k": 0}, "k is 0"),
        ({"method": "lda", "extend": True}, "option of --method network"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        MethodChoice(**options)
