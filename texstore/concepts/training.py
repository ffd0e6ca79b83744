"""Train a network on labelled regions, either alone or as an extension of a base network.

An extension has no access to the base's labels. The base keeps some of its training inputs, the replay
vectors, and its own answers for those stand in for the labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from texstore.concepts.classifier import Examples
from texstore.concepts.network import (
    DEFAULT_THRESHOLD,
    MAP_SET,
    REPLAY_UNIT,
    Network,
    context_width,
    find_kinds,
    locate,
    read_places,
    standardise,
)
from texstore.concepts.perceptron import (
    BATCH,
    Batches,
    Layers,
    Noise,
    draw_batches,
    make_layers,
    run_layers,
    softmax,
    train_layers,
)
from texstore.errors import NotReadyError
from texstore.regions.maps import expand_runs

_EMBEDDING = 32  # values of a point in the space of concepts
_DRAWN_SHARE = 0.35  # of the batches; the rest are fragments
_SMALL = 1e-3  # of the image: a drawn region under this is mostly a slip of the pen

REPLAY = 6000  # vectors that a network keeps
NEVER = -100.0  # the logit of a concept without labels
_FIRST_WIDTHS, _SECOND_WIDTHS = (128,), (256, 128)
_EPOCHS = 12
_MOST_STEPS = 4000  # more gain little on photos like the labelled ones, and lose on others
_FEWEST_TO_CALIBRATE = 20  # photos

_BASE_WORTH = 400  # labels that weigh as much as all that the base knows
_LARGEST_SHARE = 0.8  # of a batch, for the labels
_TOLERATED_LOSS = 0.002  # what a new concept may take of the old ones' fragments, and of their whole regions
_LARGEST_MARGIN = 3.0  # of a new concept's logit
_MARGIN, _SHARPNESS = 0.4, 2  # a plane claims what lies beyond this logit, and so many times as surely


def fit_network(
    batches: Iterable[Examples],
    concepts: Sequence[str],
    features: Sequence[str] = (MAP_SET,),
    *,
    base: Network | None = None,
    seed: int = 0,
) -> Network:
    """Train on examples, all kept in memory, whose `shares` have a column for each of `concepts`.

    With a `base`, the labels add to what it knows. The result has the base's features, and the base's other
    concepts follow `concepts`. A concept with no label, here or in the base, always scores 0.
    """
    sample = gather_sample(batches, features if base is None else base.features, seed)
    if sample is None or (base is None and not sample.shares[:, :-1].any()):
        raise NotReadyError("No region has the label of a concept. Label some regions, then train.")
    noise = Noise(np.random.default_rng(seed))
    # The matrices are too small to gain from threads, and the result must not depend on their number.
    with threadpool_limits(1):
        if base is None:
            network = replace(train_network(sample, tuple(concepts), noise), features=tuple(features))
        else:
            network = extend_network(base, sample, tuple(concepts), noise)
        return add_projection(network)


def add_projection(network: Network) -> Network:
    """Give the network with the axes of its `embed`: the principal ones of its replay vectors."""
    points = locate(network.second, network.replay_inputs())
    centre = points.mean(axis=0)
    offsets = (points - centre).astype(np.float64)
    axes = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1][:, :_EMBEDDING]
    return replace(network, projection=[np.vstack([axes, -centre @ axes]).astype(np.float32)])


class Sample(NamedTuple):
    """The examples that training keeps in memory. Each array but `starts` has a row for each region."""

    features: np.ndarray
    places: np.ndarray
    shares: np.ndarray
    area: np.ndarray
    image: np.ndarray
    drawn: np.ndarray
    starts: np.ndarray

    def select(self, maps: np.ndarray) -> Sample:
        counts = np.diff(self.starts)[maps]
        starts = np.r_[0, np.cumsum(counts)]
        rows = expand_runs(self.starts[maps], counts)
        return Sample._make([*(column[rows] for column in self[:-1]), starts])

    def targets(self) -> np.ndarray:
        """Give each concept's share of each region's labelled pixels."""
        return self.shares / np.maximum(self.shares.sum(axis=1, keepdims=True), 1e-9)

    def weigh(self, *, balance: bool = True) -> np.ndarray:
        """Give each region's chance of being chosen for a batch.

        A drawn region counts once, and rare concepts nearly as much as common ones. A fragment counts by its
        size, and is balanced less, or rare concepts would spread over the pixels of common ones.
        """
        known, targets = self.shares.sum(axis=1, dtype=np.float64), self.targets()
        weights = np.zeros(len(known))
        drawn = self.drawn * known * np.minimum(self.area / _SMALL, 1)
        fragments = ~self.drawn * known**2 * np.sqrt(self.area)
        for own, share, power in ((drawn, _DRAWN_SHARE, 0.75), (fragments, 1 - _DRAWN_SHARE, 0.25)):
            if own.any():
                # A concept that only grazes some regions must not become as heavy as the others.
                totals = own @ targets + own.max()
                even = own * (targets @ totals ** -(power * balance))
                weights += share * even / even.sum()
        return weights / weights.sum()


def gather_sample(batches: Iterable[Examples], sets: Sequence[str], seed: int) -> Sample | None:
    """Keep the maps that have a label, in a random order that batching does not affect. None if none has."""
    pieces = [_take_labelled(examples, sets) for examples in batches if len(examples.regions)]
    if not any(len(piece.area) for piece in pieces):
        return None
    starts = np.cumsum(np.concatenate([[0], *(np.diff(piece.starts) for piece in pieces)]))
    sample = Sample._make([*map(np.concatenate, zip(*(piece[:-1] for piece in pieces), strict=True)), starts])
    pieces.clear()  # or the features would be in memory three times
    firsts = starts[:-1]
    return sample.select(np.lexsort((sample.drawn[firsts], _shuffle_ids(sample.image[firsts], seed))))


def _take_labelled(examples: Examples, sets: Sequence[str]) -> Sample:
    starts = np.unique(examples.regions.starts)
    features, shares = examples.regions.vectors(sets), examples.shares.astype(np.float32)
    if 0.01 < np.abs(features).max() < 1000:  # then half the memory is precise enough
        features = features.astype(np.float16)
    places, drawn = read_places(examples.regions).astype(np.float16), examples.drawn.astype(bool)
    sample = Sample(features, places, shares, examples.area, examples.image, drawn, starts)
    return sample.select(np.flatnonzero(np.add.reduceat(shares.sum(axis=1), starts[:-1]) > 0))


def _shuffle_ids(ids: np.ndarray, seed: int) -> np.ndarray:
    """Give a well-mixed 32-bit number for each id, which depends on nothing but the id and the seed."""
    mixed = ids.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(factor)
    return (mixed >> np.uint64(32)).astype(np.int64)


class Schedule(NamedTuple):
    steps: int
    jitter: float = 0.4  # the noise on the inputs, in standard deviations
    decay: float = 0.2  # of the weights


def train_network(sample: Sample, concepts: tuple[str, ...], noise: Noise) -> Network:
    """Train both stages on the labels alone, and calibrate the confidence."""
    if np.count_nonzero(sample.shares.any(axis=0)) == 1:
        # With one concept and nothing else, all would be that concept. The rest of its photos may not be.
        sample.shares[:, -1] = 0.5 * (sample.shares.sum(axis=1) == 0)
    temperature = _calibrate(sample, concepts, noise)
    network, inputs = train_stages(sample, concepts, noise)
    return replace(network, temperature=temperature, replay=choose_replay(inputs, sample, REPLAY, noise))


def train_stages(
    sample: Sample,
    concepts: tuple[str, ...],
    noise: Noise,
    weights: np.ndarray | None = None,
    schedule: Schedule | None = None,
) -> tuple[Network, np.ndarray]:
    """Give an uncalibrated network, and its second stage's inputs for the sample."""
    weights = sample.weigh() if weights is None else weights
    steps, jitter, decay = schedule or Schedule(120 + count_steps(sample))
    targets, classes = sample.targets(), len(concepts) + 1
    size = min(BATCH, 16 + 2 * int(np.count_nonzero(weights)))
    unlabelled = np.r_[~targets[:, :-1].any(axis=0), False]

    def train(inputs: np.ndarray, widths: tuple[int, ...], steps: int) -> Layers:
        start = make_layers([inputs.shape[1], *widths, classes], noise.random)
        batches = draw_batches(inputs, targets, weights, size, noise, jitter)
        layers = train_layers(start, batches, noise, steps=steps, rate=3e-3, decay=decay, dropout=0.15)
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
        thresholds=np.full(len(concepts), DEFAULT_THRESHOLD, np.float32),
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
    network, _ = train_stages(rest, concepts, noise)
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


def count_steps(sample: Sample) -> int:
    """Count the batches that make up `_EPOCHS` passes over the labelled regions, up to a limit."""
    return min(_EPOCHS * int(sample.shares.any(axis=1).sum()) // BATCH, _MOST_STEPS)


def prepare_sample(network: Network, sample: Sample, out: np.ndarray | None = None) -> np.ndarray:
    """Give the second stage's inputs for a sample, as float16."""
    if out is None:
        out = np.empty((len(sample.area), len(network.second[0]) - 1), np.float16)
    for rows, inputs in network.prepare(sample.features, sample.places, sample.starts):
        out[rows] = inputs
    return out


def choose_replay(inputs: np.ndarray, sample: Sample, most: int, noise: Noise) -> np.ndarray:
    """Choose the replay vectors: distinct rows, drawn as training draws them, rounded and shuffled."""
    # A region whose label covers little of it may be of a concept that comes later.
    known = sample.shares.sum(axis=1)
    weights = sample.weigh() * (known >= 0.5 * known.max())
    weights /= weights.sum()
    rows = noise.random.choice(
        len(weights), min(most, int(np.count_nonzero(weights))), replace=False, p=weights
    )
    return np.rint(inputs[noise.random.permutation(rows)] * REPLAY_UNIT).astype(np.int8)


def extend_network(base: Network, sample: Sample, concepts: tuple[str, ...], noise: Noise) -> Network:
    """Go on training the second stage, on the labels and on the base's own answers for its replay vectors."""
    names = tuple(dict.fromkeys(concepts + base.concepts))

    def widen(values: np.ndarray, own: tuple[str, ...]) -> np.ndarray:
        wide = np.zeros((len(values), len(names) + 1), np.float32)
        wide[:, [*map(names.index, own), -1]] = values
        return wide

    inputs, weights, targets = prepare_sample(base, sample), sample.weigh(), widen(sample.targets(), concepts)
    last = widen(base.second[-1], base.concepts)
    untaught, labelled = abs(last[:-1]).sum(axis=0) == 0, targets.sum(axis=0) > 0
    new, never = untaught & labelled, untaught & ~labelled
    last[-1, new], last[-1, never] = -2, NEVER

    labels = 1 / (weights**2).sum()  # their effective number
    share = min(labels / (labels + _BASE_WORTH), _LARGEST_SHARE)
    size = int(np.ceil(share * BATCH))
    old = base.replay_inputs()
    answers = run_layers(base.second, old)[0].argmax(axis=1)
    alike = old[np.argsort(answers, kind="stable")]
    replayed, chances = _add_unlabelled(base, old, inputs[np.flatnonzero(weights == 0)[:REPLAY]])
    planes = None
    if base.separable and new.any():
        planes = _fit_planes(old, inputs, labels * weights, targets[:, new])

    def mix_batches() -> Batches:
        label_batches = draw_batches(inputs, targets, weights, size, noise)
        replay_batches = draw_batches(replayed, replayed[:, :0], chances, BATCH - size, noise)
        for (values, wanted), (old_values, _) in zip(label_batches, replay_batches, strict=True):
            # A few labels do not show how a concept varies. Two regions of an old concept do.
            rows = noise.random.integers(len(alike), size=size)
            values += np.float32(0.6 * (1 - share)) * (alike[rows] - alike[rows - 1])
            kept = widen(softmax(run_layers(base.second, old_values)[0]), base.concepts)
            if planes is not None:
                # The base calls a car a vehicle. Where the labels say car, its answer must give way.
                claims = softmax(run_layers(planes, old_values)[0])
                kept *= claims[:, -1:]
                kept[:, new] = claims[:, :-1]
            yield np.vstack([values, old_values]), np.vstack([wanted, kept])

    start, steps = [*base.second[:-1], last], 400 + count_steps(sample)
    second = train_layers(start, mix_batches(), noise, steps=steps, rate=6e-4, decay=0, dropout=0)
    second[-1][:, never] = last[:, never]
    if planes is None:
        # The more labels there are, the more they alone decide where a new concept ends.
        margin = _measure_margin(second, old[answers < len(base.concepts)], new, noise)
        second[-1][-1, new] += margin * (1 - share / _LARGEST_SHARE)

    # Labels show where a concept really occurs, so the base's doubts about it fade with them.
    caution = widen(np.vstack([base.caution, np.zeros(3)]).T, base.concepts).T[:-1]
    given = labels * (weights @ targets)[:-1]
    caution[:, 1:] *= 20 / (20 + given[:, None])
    excess = widen(np.r_[base.thresholds - DEFAULT_THRESHOLD, 0][None], base.concepts)[0, :-1]
    thresholds = DEFAULT_THRESHOLD + excess * np.minimum(5 / np.maximum(given, 1), 1).astype(np.float32)
    fresh = choose_replay(inputs, sample, int(np.ceil(share * REPLAY)), noise)
    replay = noise.random.permutation(np.vstack([fresh, base.replay])[:REPLAY])
    return replace(
        base,
        concepts=names,
        second=second,
        replay=replay,
        caution=np.ascontiguousarray(caution),
        thresholds=thresholds,
    )


def _add_unlabelled(base: Network, old: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the labelled photos' other regions to the replay vectors, and give each its weight.

    Without them, a new concept would be anything from the user's camera. They weigh little, and by how
    sure the base is, since some are of the new concept.
    """
    others = others.astype(np.float32)
    sure = softmax(run_layers(base.second, others)[0]).max(axis=1) ** 2
    return np.vstack([old, others]), np.r_[np.full(len(old), 1 / len(old)), 0.05 * sure / (len(sure) + 100)]


def _fit_planes(old: np.ndarray, inputs: np.ndarray, counts: np.ndarray, targets: np.ndarray) -> Layers:
    """Set each new concept's labels apart from the replay vectors and the other labels, by a plane.

    `counts` says for how many labels each of `inputs` stands. The layer's last output is for no new concept.
    """
    from sklearn.linear_model import LogisticRegression

    rows = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), REPLAY)]
    layer = np.zeros((old.shape[1] + 1, targets.shape[1] + 1), np.float32)
    for column, target in enumerate(targets.T):
        own = np.argsort(-counts * target, kind="stable")[: min(np.count_nonzero(counts * target), REPLAY)]
        ours = (counts * target)[own]
        others = np.r_[np.full(len(old), _BASE_WORTH / len(old)), (counts * (1 - target))[rows]]
        plane = LogisticRegression(alpha=2 / 3, max_iter=200).fit(
            np.vstack([inputs[own], old, inputs[rows]], dtype=np.float32),
            np.arange(len(ours) + len(others)) < len(ours),
            np.r_[ours / ours.sum(), others / others.sum()],
        )
        layer[:, column] = _SHARPNESS * np.r_[plane.coef_[0], plane.intercept_ - _MARGIN]
    return [layer]


def _measure_margin(second: Layers, old: np.ndarray, new: np.ndarray, noise: Noise) -> float:
    """Find the shift of the new concepts' logits at which they take `_TOLERATED_LOSS` of the old ones."""
    if not (new.any() and len(old)):
        return 0.0
    # Noise makes the vectors as hard as regions that the base never saw.
    logits = np.vstack([run_layers(second, old + 0.5 * noise.normal(old.shape))[0] for _ in range(3)])
    margins = logits[:, :-1][:, ~new[:-1]].max(axis=1) - logits[:, new].max(axis=1)
    kinds = np.tile(find_kinds(old), 3)
    by_kind = [
        np.quantile(margins[kinds == kind], min(_TOLERATED_LOSS * new.sum(), 0.5)) for kind in set(kinds)
    ]
    return float(min(*by_kind, _LARGEST_MARGIN))
