"""The default classifier: two small neural networks, one after the other.

The first guesses each region's concept from its own features. The second sees those features again, with
the guesses for the region's neighbours and for the rest of its photo, and decides.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from texstore.concepts.classifier import Regions, Stream, read_features
from texstore.concepts.network_context import (
    MAP_SET,
    context_width,
    find_kinds,
    gather_context,
    read_places,
    weigh_setting,
)
from texstore.concepts.network_layers import Layers, Noise, run_layers, softmax
from texstore.concepts.network_sample import draw_sample
from texstore.descriptors.scene_layout import WIDTH, map_columns
from texstore.errors import NotReadyError

DEFAULT_THRESHOLD = 0.5
MOST_EXAMPLES = 120_000  # regions that training keeps in memory, at about 2 kB each
REPLAY_UNIT = 16  # steps of a replay vector's values in one standard deviation
_EMBEDDING = 32
_LIMIT = 5  # of a standardised feature
_CHUNK = 1024  # regions whose layers fit in the processor's cache


@dataclass(frozen=True)
class NetworkSettings:
    features: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Network:
    """A trained network. Its last output, after those of the concepts, means none of them."""

    method: ClassVar[str] = "network"

    concepts: tuple[str, ...]
    centre: np.ndarray  # with `scale`, standardises the features
    scale: np.ndarray
    first: Layers
    second: Layers
    temperature: np.ndarray  # divides the logits: for fragments, and for whole regions
    projection: Layers  # from `_locate` to the space of `embed`
    replay: np.ndarray  # int8 inputs of the second stage, which stand for the labels when it is extended
    # A row for each concept, as `network_context.weigh_setting` takes them. Training leaves them at 0.
    caution: np.ndarray
    features: tuple[str, ...]  # the sets that it learned from

    @property
    def settings(self) -> NetworkSettings:
        return NetworkSettings(self.features)

    @property
    def sets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.features, MAP_SET]))

    @classmethod
    def fit(
        cls,
        stream: Stream,
        concepts: Sequence[str],
        features: Sequence[str] = (MAP_SET,),
        *,
        base: Network | None = None,
        seed: int = 0,
        most_examples: int = MOST_EXAMPLES,
    ) -> Network:
        """Train on one pass of a stream, whose `shares` have a column for each of `concepts`.

        With a `base`, the labels add to what it knows, and its other concepts follow `concepts` in the
        result. A concept with no label, here or in the base, always scores 0.
        """
        from threadpoolctl import threadpool_limits

        from texstore.concepts.network_extension import extend_network
        from texstore.concepts.network_training import train_network

        sample = draw_sample(stream, features, most=most_examples, seed=seed)
        if sample is None or (base is None and not sample.shares[:, :-1].any()):
            raise NotReadyError("No region has the label of a concept. Label some regions, then train.")
        noise = Noise(np.random.default_rng(seed))
        # The matrices are too small to gain from threads, and the result must not depend on their number.
        with threadpool_limits(1):
            if base is None:
                network = replace(train_network(sample, tuple(concepts), noise), features=tuple(features))
            else:
                network = extend_network(base, sample, tuple(concepts), noise)
            return replace(network, projection=[_find_axes(_locate(network.second, network.recall()))])

    def predict(self, regions: Regions) -> np.ndarray:
        out = np.empty((len(regions), len(self.concepts)), np.float32)
        places = read_places(regions)
        for rows, inputs in self.prepare(regions.vectors(self.features), places, regions.starts):
            logits, _ = run_layers(self.second, inputs)
            temperature = self.temperature[find_kinds(inputs), None]
            out[rows] = softmax(logits / temperature)[:, :-1]
        if self.caution.any():
            out *= weigh_setting(places, regions.starts, out, self.caution)[:, None]
        return out

    def embed(self, regions: Regions) -> np.ndarray:
        out = np.empty((len(regions), self.projection[0].shape[1]), np.float32)
        for rows, inputs in self.prepare(
            regions.vectors(self.features), read_places(regions), regions.starts
        ):
            out[rows], _ = run_layers(self.projection, _locate(self.second, inputs))
        return out

    def prepare(
        self, features: np.ndarray, places: np.ndarray, starts: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Run the first stage, a few whole maps at a time. Yield their rows and the second stage's inputs."""
        edges = np.unique(np.r_[starts[np.searchsorted(starts, range(0, starts[-1], _CHUNK))], starts[-1]])
        width = len(self.centre) + context_width(self.first[-1].shape[1])
        for begin, end in pairwise(edges):
            inputs = np.empty((end - begin, width), np.float32)
            own = inputs[:, : len(self.centre)] = standardise(features[begin:end], self.centre, self.scale)
            maps = starts[np.searchsorted(starts, begin) : np.searchsorted(starts, end) + 1] - begin
            guesses = softmax(run_layers(self.first, own)[0])
            inputs[:, len(self.centre) :] = gather_context(places[begin:end], maps, guesses)
            yield slice(begin, end), inputs

    def recall(self) -> np.ndarray:
        """The replay vectors, as inputs of the second stage."""
        return self.replay / np.float32(REPLAY_UNIT)

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings: dict[str, Any] = {"concepts": list(self.concepts), "features": self.features, "depths": {}}
        arrays = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray):
                arrays[field.name] = value
            elif isinstance(value, list):
                settings["depths"][field.name] = len(value)
                arrays |= {f"{field.name}_{depth}": layer for depth, layer in enumerate(value)}
        return settings, arrays

    @classmethod
    def unpack(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `pack`. Missing or misshapen parts raise `LookupError` or `ValueError`."""
        layers: dict[str, Any] = {
            name: [arrays[f"{name}_{depth}"] for depth in range(settings["depths"][name])]
            for name in ("first", "second", "projection")
        }
        plain: dict[str, Any] = {
            name: arrays[name] for name in ("centre", "scale", "temperature", "replay", "caution")
        }
        network = cls(tuple(settings["concepts"]), **layers, **plain, features=read_features(settings))
        vector, place = np.zeros((1, len(network.centre))), map_columns(np.zeros((1, WIDTH)))
        ((_, trial),) = network.prepare(vector, place, np.array([0, 1]))
        located = run_layers(network.projection, _locate(network.second, trial))[0]
        if not all(np.isfinite(array).all() for array in (located, *plain.values())):
            raise ValueError("the network's weights are not finite")
        return network


def standardise(features: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    values = np.subtract(features, centre, dtype=np.float32)
    values *= scale
    return np.clip(values, -_LIMIT, _LIMIT, out=values)


def _locate(second: Layers, inputs: np.ndarray) -> np.ndarray:
    """Place regions by their concepts' chances and, to order those of one concept, by their hidden values."""
    logits, hidden = run_layers(second, inputs)
    hidden *= 0.25 / (np.linalg.norm(hidden, axis=1, keepdims=True) + 1e-6)
    return np.hstack([np.sqrt(softmax(logits[:, :-1])), 0.5 * np.sqrt(softmax(logits)[:, -1:]), hidden])


def _find_axes(points: np.ndarray) -> np.ndarray:
    """A layer that projects on the points' principal axes."""
    centre = points.mean(axis=0)
    offsets = (points - centre).astype(np.float64)
    axes = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1][:, :_EMBEDDING]
    return np.vstack([axes, -centre @ axes]).astype(np.float32)
