"""How a network is trained from labels, and how labels extend one that is trained."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from texstore.concepts.classifier import Stream
from texstore.concepts.network import Network, locate, standardise
from texstore.concepts.network_context import OWN_WIDTH, context_width
from texstore.concepts.network_layers import Layers, Noise, make_layers, run_layers, softmax, train_layers
from texstore.concepts.network_sample import Sample, draw_sample, shuffle_ids
from texstore.errors import NotReadyError

_FIRST_WIDTHS, _SECOND_WIDTHS = (128,), (256, 128)
_BATCH = 256
_EPOCHS = 12
_DRAWN_SHARE = 0.35  # of the batches; the rest are fragments
_SMALL = 1e-3  # of the image: a drawn region under this is mostly a slip of the pen
_REPLAY, _REPLAY_UNIT = 6000, 16
_EMBEDDING = 32
_NEVER = -100.0  # the logit of a concept without labels

Batches = Iterator[tuple[np.ndarray, np.ndarray]]


def fit_network(
    stream: Stream, concepts: tuple[str, ...], base: Network | None, seed: int, most: int
) -> Network:
    sample = draw_sample(stream, most=most, seed=seed)
    if sample is None or (base is None and not sample.shares[:, :-1].any()):
        raise NotReadyError("No region has the label of a concept. Label some regions, then train.")
    noise = Noise(np.random.default_rng(seed))
    if base is None:
        temperature = _calibrate(sample, concepts, noise, seed)
        network, inputs = _train(sample, concepts, noise)
        replay = _quantise(inputs[_choose(_weigh(sample), _REPLAY, noise)])
        network = replace(network, temperature=temperature, replay=replay)
    else:
        network = _extend(base, sample, concepts, noise)
    return replace(network, projection=[_find_axes(locate(network.second, _restore(network.replay)))])


def _weigh(sample: Sample, *, balance: bool = True) -> np.ndarray:
    """Each region's chance of being drawn into a batch.

    A drawn region counts once, and rare concepts nearly as much as common ones. A fragment counts by its
    size, and is balanced less, or rare concepts would spread over the pixels of common ones.
    """
    known, targets = sample.shares.sum(axis=1), _targets(sample)
    weights = np.zeros(len(known))
    drawn = sample.drawn * known * np.minimum(sample.area / _SMALL, 1)
    fragments = ~sample.drawn * known**2 * np.sqrt(sample.area)
    for own, share, power in ((drawn, _DRAWN_SHARE, 0.75), (fragments, 1 - _DRAWN_SHARE, 0.25)):
        if own.any():
            totals = own @ targets
            # A concept that only grazes some regions must not become as heavy as the others.
            even = own * (targets @ (totals + own.max()) ** -(power * balance))
            weights += share * even / even.sum()
    return weights / weights.sum()


def _targets(sample: Sample) -> np.ndarray:
    return sample.shares / np.maximum(sample.shares.sum(axis=1, keepdims=True), 1e-9)


def _draw_batches(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, size: int, noise: Noise
) -> Batches:
    """Endless batches. Blends of pairs (mixup) and noise stand in for the photos that we do not have."""
    ends = np.cumsum(weights)
    while True:
        rows = np.searchsorted(ends, noise.random.random(size) * ends[-1], side="right")
        values, wanted = inputs[rows].astype(np.float32, copy=False), targets[rows]
        blend = noise.random.beta(0.2, 0.2, (size, 1)).astype(np.float32)
        values += blend * (values[::-1] - values)
        values *= noise.dropout(values.shape, 0.2)
        values += 0.4 * noise.normal(values.shape)
        yield values, wanted + blend * (wanted[::-1] - wanted)


def _train(sample: Sample, concepts: tuple[str, ...], noise: Noise) -> tuple[Network, np.ndarray]:
    """Give an uncalibrated network, and its second stage's inputs for the sample."""
    weights, targets = _weigh(sample), _targets(sample)
    labelled, classes = np.count_nonzero(weights), len(concepts) + 1
    size, steps = min(_BATCH, 16 + 2 * labelled), 120 + _EPOCHS * labelled // _BATCH
    unlabelled = np.r_[~targets[:, :-1].any(axis=0), False]

    def train(inputs: np.ndarray, widths: tuple[int, ...], steps: int) -> Layers:
        start = make_layers([inputs.shape[1], *widths, classes], noise.random)
        batches = _draw_batches(inputs, targets, weights, size, noise)
        layers = train_layers(start, batches, noise, steps=steps, rate=3e-3, decay=0.2, dropout=0.15)
        layers[-1][:, unlabelled], layers[-1][-1, unlabelled] = 0, _NEVER
        return layers

    some = sample.features[:: 1 + len(weights) // 20_000, :OWN_WIDTH].astype(np.float32)
    # A few regions say little of a feature's spread, so it starts from a typical one.
    scale = (((len(some) * some.var(axis=0)) + 2 * 0.2**2) / (len(some) + 2)) ** -0.5
    centre = some.mean(axis=0)
    inputs = np.empty((len(weights), OWN_WIDTH + context_width(classes)), np.float16)
    for begin in range(0, len(inputs), 4096):
        rows = slice(begin, begin + 4096)
        inputs[rows, :OWN_WIDTH] = standardise(sample.features[rows], centre, scale)
    first = train(inputs[:, :OWN_WIDTH], _FIRST_WIDTHS, 60 + steps // 2)
    network = Network(concepts, centre, scale, first, [], np.ones(2, np.float32), [], np.empty(0, np.int8))
    _prepare(network, sample, inputs)
    return replace(network, second=train(inputs, _SECOND_WIDTHS, steps)), inputs


def _prepare(network: Network, sample: Sample, out: np.ndarray | None = None) -> np.ndarray:
    if out is None:
        out = np.empty((len(sample.area), len(network.second[0]) - 1), np.float16)
    for rows, inputs in network.prepare(sample.features, sample.starts):
        out[rows] = inputs
    return out


def _calibrate(sample: Sample, concepts: tuple[str, ...], noise: Noise, seed: int) -> np.ndarray:
    """Train without a fifth of the photos, and find the temperatures that suit that fifth best."""
    images = sample.image[sample.starts[:-1]]
    temperature = np.ones(2, np.float32)
    if len(np.unique(images)) < 20:
        return temperature
    held = np.isin(images, _shuffle(np.unique(images), seed + 1)[::5])
    rest, test = sample.select(np.flatnonzero(~held)), sample.select(np.flatnonzero(held))
    network, _ = _train(rest, concepts, noise)
    inputs = _prepare(network, test).astype(np.float32)
    logits, targets = run_layers(network.second, inputs)[0], _targets(test) * rest.shares.any(axis=0)
    trials = np.geomspace(0.5, 3, 40, dtype=np.float32)
    for kind in range(2):
        rows = (inputs[:, -1] > 0) == kind
        weights = _weigh(test, balance=False)[rows]
        if weights.any():
            wanted = targets[rows] * (weights / weights.mean())[:, None]
            losses = [-(wanted * np.log(softmax(logits[rows] / trial))).sum() for trial in trials]
            temperature[kind] = trials[
                np.argmin(losses + 10 * np.log(trials) ** 2)
            ]  # few regions move it little
    return temperature


def _shuffle(ids: np.ndarray, seed: int) -> np.ndarray:
    return ids[np.argsort(shuffle_ids(ids, seed), kind="stable")]


X = dict(n0=400, rate=5e-4, steps=400, anchor=0.15, sure=2)


def _extend(base: Network, sample: Sample, concepts: tuple[str, ...], noise: Noise) -> Network:
    """Go on training the second stage, on the labels and on the base's own answers for its replay vectors."""
    names = tuple(dict.fromkeys(concepts + base.concepts))

    def widen(values: np.ndarray, own: tuple[str, ...]) -> np.ndarray:
        wide = np.zeros((len(values), len(names) + 1), np.float32)
        wide[:, [*map(names.index, own), -1]] = values
        return wide

    inputs, weights, targets = _prepare(base, sample), _weigh(sample), widen(_targets(sample), concepts)
    last = widen(base.second[-1], base.concepts)
    new = ~last[:-1].any(axis=0)
    last[-1, new] = np.where(targets.any(axis=0), -2, _NEVER)[new]

    labels = 1 / (weights**2).sum()
    share = min(labels / (labels + X["n0"]), 0.8)
    taught = int(np.ceil(share * _BATCH))
    old = _restore(base.replay)
    others = inputs[sample.shares.sum(axis=1) == 0][:_REPLAY].astype(np.float32)
    sure = softmax(run_layers(base.second, others)[0]).max(axis=1) ** X["sure"]
    chances = np.r_[np.full(len(old), 1 / len(old)), X["anchor"] * sure / (len(sure) + 100)]
    remembered = np.vstack([old, others])

    def draw() -> Batches:
        lessons = _draw_batches(inputs, targets, weights, taught, noise)
        memories = _draw_batches(remembered, remembered[:, :0], chances, _BATCH - taught, noise)
        for (values, wanted), (recalled, _) in zip(lessons, memories, strict=True):
            answers = widen(softmax(run_layers(base.second, recalled)[0]), base.concepts)
            yield np.vstack([values, recalled]), np.vstack([wanted, answers])

    steps = X["steps"] + _EPOCHS * np.count_nonzero(weights) // _BATCH
    second = train_layers(
        [*base.second[:-1], last], draw(), noise, steps=steps, rate=X["rate"], decay=0, dropout=0
    )
    never = last[-1] == _NEVER
    second[-1][:, never] = last[:, never]
    fresh = _quantise(inputs[_choose(weights, int(np.ceil(share * _REPLAY)), noise)])
    replay = np.vstack([fresh, base.replay])[:_REPLAY]
    return replace(base, concepts=names, second=second, replay=replay)


def _choose(weights: np.ndarray, count: int, noise: Noise) -> np.ndarray:
    """Up to `count` different rows, by their weights and in random order."""
    count = min(count, np.count_nonzero(weights))
    return noise.random.permutation(noise.random.choice(len(weights), count, replace=False, p=weights))


def _quantise(inputs: np.ndarray) -> np.ndarray:
    return np.rint(inputs * _REPLAY_UNIT).astype(np.int8)


def _restore(replay: np.ndarray) -> np.ndarray:
    return replay / np.float32(_REPLAY_UNIT)


def _find_axes(points: np.ndarray) -> np.ndarray:
    """A layer that projects on the points' principal axes."""
    centre = points.mean(axis=0)
    offsets = (points - centre).astype(np.float64)
    axes = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1][:, :_EMBEDDING]
    return np.vstack([axes, -centre @ axes]).astype(np.float32)
