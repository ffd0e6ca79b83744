import json
from dataclasses import replace

import numpy as np
import pytest

from tests.archives import make_beach
from texstore.catalogs.starter_photos import number_drawn_pieces
from texstore.concepts.classifier import Examples, Regions
from texstore.concepts.network import DEFAULT_THRESHOLD, Network
from texstore.concepts.training import fit_network
from texstore.descriptors.picture import Picture
from texstore.descriptors.scene import describe_scene
from texstore.descriptors.scene_layout import WIDTH
from texstore.errors import NotReadyError
from texstore.models import load_starter
from texstore.pipeline.examples import measure_shares
from texstore.regions.segment import segment

CONCEPTS = ("sky", "sea", "sand")


def describe_beach(seed):
    pixels, mask = make_beach(seed)
    picture = Picture(pixels)
    maps = [segment(picture), number_drawn_pieces(mask)]
    counts = [one.count for one in maps]
    return Examples(
        Regions(
            {"scene": np.vstack([describe_scene(picture, one) for one in maps])}, np.cumsum([0, *counts])
        ),
        np.vstack([measure_shares(one.numbers, mask, len(CONCEPTS) + 1) for one in maps]),
        np.concatenate([np.bincount(one.numbers.ravel())[1:] / mask.size for one in maps]),
        np.full(sum(counts), seed),
        np.repeat([False, True], counts),
    )


def join(batches):
    counts = np.concatenate([np.diff(one.regions.starts) for one in batches])
    features = np.vstack([one.regions.features["scene"] for one in batches])
    names = ("shares", "area", "image", "drawn")
    columns = [np.concatenate([getattr(one, name) for one in batches]) for name in names]
    return Examples(Regions({"scene": features}, np.r_[0, np.cumsum(counts)]), *columns)


def fit(batches, concepts=CONCEPTS, **options):
    return fit_network(batches, concepts, **options)


def keep(batches, columns):
    return [replace(one, shares=one.shares[:, [*columns, -1]]) for one in batches]


def recall(network, examples, concept):
    """The share of a concept's area that is named so at the default threshold."""
    named = network.predict(examples.regions)[:, network.concepts.index(concept)] >= DEFAULT_THRESHOLD
    return np.average(named, weights=examples.area * examples.shares[:, CONCEPTS.index(concept)])


@pytest.fixture(scope="module")
def beaches():
    return [describe_beach(seed) for seed in range(22)]


@pytest.fixture(scope="module")
def unseen():
    return join([describe_beach(seed) for seed in range(100, 106)])


@pytest.fixture(scope="module")
def network(beaches):
    return fit(beaches)


def test_one_model_names_drawn_and_automatic_regions(network, unseen):
    scores = network.predict(unseen.regions)
    assert scores.dtype == np.float32
    assert scores.min() >= 0 and scores.sum(axis=1).max() <= 1.0001
    assert (scores.argmax(axis=1) == unseen.shares.argmax(axis=1))[unseen.drawn].all()
    assert min(recall(network, unseen, concept) for concept in CONCEPTS) > 0.95


def test_a_region_is_nearest_to_one_of_its_own_concept(network, unseen):
    pure = unseen.shares.max(axis=1) > 0.9
    points, labels = network.embed(unseen.regions)[pure], unseen.shares.argmax(axis=1)[pure]
    distances = np.linalg.norm(points[:, None] - points, axis=2) + 9 * np.eye(len(points))
    assert points.shape[1] <= 32
    assert (labels[distances.argmin(axis=1)] == labels).mean() > 0.98


def test_a_maps_scores_do_not_depend_on_the_other_maps(network, beaches):
    alone = np.vstack([network.predict(one.regions) for one in beaches])
    together = join(beaches * 3).regions
    with_empty_maps = replace(together, starts=np.repeat(together.starts, 2))
    assert len(together) > 1024
    assert network.predict(with_empty_maps) == pytest.approx(np.tile(alone, (3, 1)), abs=1e-4)
    assert network.predict(Regions({"scene": np.zeros((0, WIDTH), np.float32)}, np.array([0]))).shape == (
        0,
        3,
    )


def test_training_is_repeatable_however_the_stream_is_cut(beaches, unseen):
    one, other = fit(beaches[:3]), fit([join(beaches[2::-1])])
    assert np.array_equal(one.predict(unseen.regions), other.predict(unseen.regions))


def test_packing_keeps_everything_and_damage_is_noticed(network, unseen):
    settings, arrays = network.pack()
    again = Network.unpack(json.loads(json.dumps(settings)), arrays)
    assert np.array_equal(again.predict(unseen.regions), network.predict(unseen.regions))
    assert np.array_equal(again.embed(unseen.regions), network.embed(unseen.regions))
    for damaged in (arrays["second_1"][1:], arrays["second_1"] * np.nan):
        with pytest.raises(ValueError):
            Network.unpack(settings, arrays | {"second_1": damaged})


def test_one_photo_is_enough_and_a_concept_without_labels_is_never_named(beaches, unseen):
    first = beaches[0]
    network = fit([replace(first, shares=np.insert(first.shares, 3, 0, axis=1))], (*CONCEPTS, "snow"))
    assert min(recall(network, unseen, concept) for concept in CONCEPTS) > 0.8
    assert network.predict(unseen.regions)[:, 3].max() < 1e-9


def test_a_single_concept_is_not_everything(beaches, unseen):
    network = fit(keep(beaches[:3], [0]), ["sky"])
    assert recall(network, unseen, "sky") > 0.9
    assert network.predict(unseen.regions)[unseen.shares[:, 2] > 0.9].max() < DEFAULT_THRESHOLD


def test_no_labels_is_an_error(beaches):
    for batches in ([], [replace(beaches[0], shares=0 * beaches[0].shares)]):
        with pytest.raises(NotReadyError, match="Label some regions"):
            fit(batches)


def test_confidence_is_calibrated_when_labels_are_noisy():
    def make(seed, count):
        rng = np.random.default_rng(seed)
        truth = rng.integers(2, size=count)
        features = np.zeros((count, WIDTH), np.float32)
        features[:, :200] = rng.normal(size=(count, 200))
        features[:, :10] += 2 * truth[:, None]
        shares = np.eye(3, dtype=np.float32)[truth ^ (rng.random(count) < 0.25)]
        ones = np.ones(count)
        return Examples(
            Regions({"scene": features}, np.arange(count + 1)), shares, ones, np.arange(count), ones > 0
        )

    test = make(1, 2000)
    scores = fit([make(0, 600)], ["a", "b"]).predict(test.regions)
    right = scores.argmax(axis=1) == test.shares.argmax(axis=1)
    assert scores.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.07)


def test_labels_of_a_new_concept_alone_add_it_and_keep_the_others(beaches, unseen):
    base = fit(keep(beaches[:10], [0, 2]), ["sky", "sand"])
    extended = fit(keep(beaches[10:16], [1]), ["sea"], base=base)
    assert extended.concepts == ("sea", "sky", "sand")
    assert recall(extended, unseen, "sea") > 0.9
    for concept in base.concepts:
        assert recall(extended, unseen, concept) >= recall(base, unseen, concept) - 0.01


def test_labels_of_known_concepts_correct_the_starter(beaches, unseen):
    swapped = keep(beaches[:10], [0, 2, 1])  # the user calls sea sand, and sand sea
    refined = fit(swapped, base=load_starter().classifier)
    assert set(refined.concepts) == {*load_starter().concepts, "sea"}
    assert recall(refined, keep([unseen], [0, 2, 1])[0], "sand") > 0.9


def test_a_network_of_format_1_has_one_threshold_and_keeps_its_caution(network, unseen):
    cautious = replace(network, caution=np.tile(np.float32([0, 1, 6]), (3, 1)))
    settings, arrays = cautious.pack()
    del settings["features"], settings["separable"], arrays["thresholds"]
    scores = Network.unpack(settings, arrays).predict(unseen.regions)
    np.testing.assert_array_equal(scores, cautious.predict(unseen.regions))
    assert scores.max() < network.predict(unseen.regions).max()
