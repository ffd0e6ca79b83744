"""What the starters add to a network: a threshold for each concept, and planes for new concepts."""

from dataclasses import replace

import numpy as np
import pytest

from texstore.concepts.classifier import Examples, Regions
from texstore.concepts.network import Network
from texstore.concepts.training import fit_network
from texstore.descriptors.scene_layout import WIDTH

# Cars and buses are both vehicles to the base.
SKY, CAR, BUS = range(3)
CENTRES = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32)


def make_examples(kinds, shares, seed):
    vectors = CENTRES[kinds] + np.random.default_rng(seed).standard_normal((len(kinds), 200), np.float32)
    features = {"scene": np.zeros((len(kinds), WIDTH), np.float32), "embedding": vectors}
    rows = np.arange(len(kinds))
    regions = Regions(features, np.arange(len(kinds) + 1))
    return Examples(regions, shares, np.ones(len(kinds)), rows, rows < 0)


@pytest.fixture(scope="module")
def base():
    kinds = np.tile([SKY] * 10 + [BUS] * 9 + [CAR], 50)
    examples = make_examples(kinds, np.eye(3, dtype=np.float32)[np.minimum(kinds, 1)], 1)
    return fit_network([examples], ["sky", "vehicle"], ["embedding"])


def test_a_concept_is_named_from_its_own_threshold_on_and_stays_the_best(base):
    regions = make_examples(np.tile([SKY, BUS], 200), None, 2).regions
    chances = base.predict(regions)
    needed = np.median(chances[1::2, 1])
    strict = Network.unpack(*replace(base, thresholds=np.array([0.5, needed])).pack())
    scores = strict.predict(regions)
    assert np.array_equal(scores.argmax(axis=1), chances.argmax(axis=1))
    assert np.array_equal(scores[::2], chances[::2])
    assert np.array_equal(scores[1::2, 1] >= 0.5, chances[1::2, 1] >= needed)


def test_a_few_labels_take_a_part_of_an_old_concept_from_a_separable_network(base):
    labels = make_examples(np.full(20, CAR), np.tile(np.float32([1, 0]), (20, 1)), 3)
    start = Network.unpack(*replace(base, separable=True).pack())
    network = fit_network([labels], ["car"], base.features, base=start)
    kinds = np.tile([SKY, CAR, BUS], 100)
    named = np.array(network.concepts)[network.predict(make_examples(kinds, None, 4).regions).argmax(axis=1)]
    assert np.mean(named == np.array(["sky", "car", "vehicle"])[kinds]) > 0.97
