"""How a network is trained from labels alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from texstore.concepts.network import REPLAY_UNIT, Network, standardise
from texstore.concepts.network_context import context_width, find_kinds
from texstore.concepts.network_layers import (
    BATCH,
    Layers,
    Noise,
    draw_batches,
    make_layers,
    run_layers,
    softmax,
    train_layers,
)
from texstore.concepts.network_sample import Sample

REPLAY = 6000  # vectors that a network keeps
NEVER = -100.0  # the logit of a concept without labels
_FIRST_WIDTHS, _SECOND_WIDTHS = (128,), (256, 128)
_EPOCHS = 12
_MOST_STEPS = 4000  # more gain little on photos like the labelled ones, and lose on others
_FEWEST_TO_CALIBRATE = 20  # photos


def train_network(sample: Sample, concepts: tuple[str, ...], noise: Noise) -> Network:
    if np.count_nonzero(sample.shares.any(axis=0)) == 1:
        # With one concept and nothing else, all would be that concept. The rest of its photos may not be.
        sample.shares[:, -1] = 0.5 * (sample.shares.sum(axis=1) == 0)
    temperature = _calibrate(sample, concepts, noise)
    network, inputs = _train(sample, concepts, noise)
    return replace(network, temperature=temperature, replay=choose_replay(inputs, sample, REPLAY, noise))


def count_steps(sample: Sample) -> int:
    return min(_EPOCHS * int(sample.shares.any(axis=1).sum()) // BATCH, _MOST_STEPS)


def prepare_sample(network: Network, sample: Sample, out: np.ndarray | None = None) -> np.ndarray:
    """The second stage's inputs, as float16."""
    if out is None:
        out = np.empty((len(sample.area), len(network.second[0]) - 1), np.float16)
    for rows, inputs in network.prepare(sample.features, sample.places, sample.starts):
        out[rows] = inputs
    return out


def choose_replay(inputs: np.ndarray, sample: Sample, most: int, noise: Noise) -> np.ndarray:
    """Choose different rows as training would, and round them. They come in random order."""
    # A region whose label covers little of it may be of a concept that comes later.
    known = sample.shares.sum(axis=1)
    weights = sample.weigh() * (known >= 0.5 * known.max())
    weights /= weights.sum()
    rows = noise.random.choice(
        len(weights), min(most, int(np.count_nonzero(weights))), replace=False, p=weights
    )
    return np.rint(inputs[noise.random.permutation(rows)] * REPLAY_UNIT).astype(np.int8)


def _train(sample: Sample, concepts: tuple[str, ...], noise: Noise) -> tuple[Network, np.ndarray]:
    """Give an uncalibrated network, and its second stage's inputs for the sample."""
    weights, targets, classes = sample.weigh(), sample.targets(), len(concepts) + 1
    size, steps = min(BATCH, 16 + 2 * int(np.count_nonzero(weights))), 120 + count_steps(sample)
    unlabelled = np.r_[~targets[:, :-1].any(axis=0), False]

    def train(inputs: np.ndarray, widths: tuple[int, ...], steps: int) -> Layers:
        start = make_layers([inputs.shape[1], *widths, classes], noise.random)
        batches = draw_batches(inputs, targets, weights, size, noise)
        layers = train_layers(start, batches, noise, steps=steps, rate=3e-3, decay=0.2, dropout=0.15)
        layers[-1][:, unlabelled], layers[-1][-1, unlabelled] = 0, NEVER
        return layers

    some = sample.features[:: 1 + len(weights) // 20_000].astype(np.float32)
    # A few regions say little of a feature's spread, so two imagined ones with a typical spread join them.
    typical = min(0.2, float(some.std(axis=0).max()) or 1)
    centre, scale = (
        some.mean(axis=0),
        ((len(some) * some.var(axis=0) + 2 * typical**2) / (len(some) + 2)) ** -0.5,
    )
    inputs = np.empty((len(weights), len(centre) + context_width(classes)), np.float16)
    for begin in range(0, len(inputs), 4096):
        rows = slice(begin, begin + 4096)
        inputs[rows, : len(centre)] = standardise(sample.features[rows], centre, scale)
    # The first stage's guesses for its own examples are too good, but the noise of training makes up for
    # that: guesses from other folds did no better.
    network = Network(
        concepts,
        centre,
        scale,
        first=train(inputs[:, : len(centre)], _FIRST_WIDTHS, 60 + steps // 2),
        second=[],
        temperature=np.ones(2, np.float32),
        projection=[],
        replay=np.empty(0, np.int8),
        caution=np.zeros((len(concepts), 3), np.float32),
        features=(),
    )
    prepare_sample(network, sample, inputs)
    return replace(network, second=train(inputs, _SECOND_WIDTHS, steps)), inputs


def _calibrate(sample: Sample, concepts: tuple[str, ...], noise: Noise) -> np.ndarray:
    """Train without a fifth of the photos, and find the temperatures that suit that fifth best."""
    images = sample.image[sample.starts[:-1]]
    photos, temperature = np.unique(images), np.ones(2, np.float32)
    if len(photos) < _FEWEST_TO_CALIBRATE:
        return temperature
    held = np.isin(images, noise.random.permutation(photos)[::5])
    rest, test = sample.select(np.flatnonzero(~held)), sample.select(np.flatnonzero(held))
    network, _ = _train(rest, concepts, noise)
    inputs = prepare_sample(network, test).astype(np.float32)
    logits, targets = run_layers(network.second, inputs)[0], test.targets() * rest.shares.any(axis=0)
    trials = np.geomspace(0.5, 3, 40, dtype=np.float32)
    for kind in range(2):
        rows = find_kinds(inputs) == kind
        weights = test.weigh(balance=False)[rows]
        if weights.any():
            wanted = targets[rows] * (weights / weights[weights > 0].mean())[:, None]
            losses = [-(wanted * np.log(softmax(logits[rows] / trial))).sum() for trial in trials]
            # The penalty keeps the temperature near 1 where the regions are few.
            temperature[kind] = trials[np.argmin(losses + 10 * np.log(trials) ** 2)]
    return temperature
