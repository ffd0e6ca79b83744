"""How a few labels extend a trained network, with no access to the labels that it was trained on."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from texstore.concepts.network import Network
from texstore.concepts.network_context import find_kinds
from texstore.concepts.network_layers import (
    BATCH,
    Batches,
    Layers,
    Noise,
    draw_batches,
    run_layers,
    softmax,
    train_layers,
)
from texstore.concepts.network_sample import Sample
from texstore.concepts.network_training import NEVER, REPLAY, choose_replay, count_steps, prepare_sample

_BASE_WORTH = 400  # labels that weigh as much as all that the base knows
_LARGEST_SHARE = 0.8  # of a batch, for the labels
_YIELD = 0.002  # what a new concept may take of the old ones' fragments, and of their whole regions
_LARGEST_RAISE = 3.0  # of a new concept's logit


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
    old = base.recall()
    answers = run_layers(base.second, old)[0].argmax(axis=1)
    alike = old[np.argsort(answers, kind="stable")]
    remembered, chances = _add_bystanders(base, old, inputs[np.flatnonzero(weights == 0)[:REPLAY]])

    def mix_batches() -> Batches:
        lessons = draw_batches(inputs, targets, weights, size, noise)
        memories = draw_batches(remembered, remembered[:, :0], chances, BATCH - size, noise)
        for (values, wanted), (recalled, _) in zip(lessons, memories, strict=True):
            # A few labels do not show how a concept varies. Two regions of an old concept do.
            rows = noise.random.integers(len(alike), size=size)
            values += np.float32(0.6 * (1 - share)) * (alike[rows] - alike[rows - 1])
            kept = widen(softmax(run_layers(base.second, recalled)[0]), base.concepts)
            yield np.vstack([values, recalled]), np.vstack([wanted, kept])

    start, steps = [*base.second[:-1], last], 400 + count_steps(sample)
    second = train_layers(start, mix_batches(), noise, steps=steps, rate=6e-4, decay=0, dropout=0)
    second[-1][:, never] = last[:, never]
    # The more labels there are, the more they alone decide where a new concept ends.
    room = _measure_room(second, old[answers < len(base.concepts)], new, noise)
    second[-1][-1, new] += room * (1 - share / _LARGEST_SHARE)

    # Labels show where a concept really occurs, so the base's doubts about its setting fade with them.
    caution = widen(np.vstack([base.caution, np.zeros(3)]).T, base.concepts).T[:-1]
    caution[:, 1:] *= 20 / (20 + labels * (weights @ targets)[:-1, None])
    fresh = choose_replay(inputs, sample, int(np.ceil(share * REPLAY)), noise)
    replay = noise.random.permutation(np.vstack([fresh, base.replay])[:REPLAY])
    return replace(base, concepts=names, second=second, replay=replay, caution=np.ascontiguousarray(caution))


def _add_bystanders(base: Network, old: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the labelled photos' other regions to the replay vectors, and give each its weight.

    Without them, a new concept would be anything from the user's camera. They weigh little, and by how
    sure the base is, since some are of the new concept.
    """
    others = others.astype(np.float32)
    sure = softmax(run_layers(base.second, others)[0]).max(axis=1) ** 2
    return np.vstack([old, others]), np.r_[np.full(len(old), 1 / len(old)), 0.05 * sure / (len(sure) + 100)]


def _measure_room(second: Layers, old: np.ndarray, new: np.ndarray, noise: Noise) -> float:
    """How far the new concepts' logits can rise, or must fall, for them to take `_YIELD` of the old ones."""
    if not (new.any() and len(old)):
        return 0.0
    # Noise makes the vectors as hard as regions that the base never saw.
    logits = np.vstack([run_layers(second, old + 0.5 * noise.normal(old.shape))[0] for _ in range(3)])
    margins = logits[:, :-1][:, ~new[:-1]].max(axis=1) - logits[:, new].max(axis=1)
    kinds = np.tile(find_kinds(old), 3)
    rooms = [np.quantile(margins[kinds == kind], min(_YIELD * new.sum(), 0.5)) for kind in set(kinds)]
    return float(min(*rooms, _LARGEST_RAISE))
