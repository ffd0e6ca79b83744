"""The default classifier: two small neural networks on the `scene` features, one after the other.

The first guesses each region's concept from its own features. The second sees those features again, with
the guesses for the region's neighbours and for the rest of its photo, and decides.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from texstore.concepts.classifier import Regions, Stream
from texstore.concepts.network_context import OWN_WIDTH, context_width, gather_context
from texstore.concepts.network_layers import Layers, run_layers, softmax
from texstore.descriptors.scene_layout import WIDTH

DEFAULT_THRESHOLD = 0.5
MOST_EXAMPLES = 120_000  # regions that training keeps in memory, at about 2 kB each
LIMIT = 5  # of a standardised feature
_CHUNK = 1024  # regions whose layers fit in the processor's cache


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
    projection: Layers  # from `locate` to the space of `embed`
    replay: np.ndarray  # int8 inputs of the second stage, which stand for the labels when it is extended
    sets: tuple[str, ...] = ("scene",)

    @classmethod
    def fit(
        cls,
        stream: Stream,
        concepts: Sequence[str],
        *,
        base: Network | None = None,
        seed: int = 0,
        most_examples: int = MOST_EXAMPLES,
    ) -> Network:
        """Train on one pass of a stream, whose `shares` have a column for each of `concepts`.

        With a `base`, the labels add to what it knows, and its other concepts follow `concepts` in the
        result. A concept with no label, here or in the base, always scores 0.
        """
        from texstore.concepts.network_training import fit_network

        return fit_network(stream, tuple(concepts), base, seed, most_examples)

    def predict(self, regions: Regions) -> np.ndarray:
        out = np.empty((len(regions), len(self.concepts)), np.float32)
        for rows, inputs in self.prepare(regions.features["scene"], regions.starts):
            logits, _ = run_layers(self.second, inputs)
            temperature = np.where(inputs[:, -1:] > 0, self.temperature[1], self.temperature[0])
            out[rows] = softmax(logits / temperature)[:, :-1]
        return out

    def embed(self, regions: Regions) -> np.ndarray:
        out = np.empty((len(regions), self.projection[0].shape[1]), np.float32)
        for rows, inputs in self.prepare(regions.features["scene"], regions.starts):
            out[rows], _ = run_layers(self.projection, locate(self.second, inputs))
        return out

    def prepare(self, features: np.ndarray, starts: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Run the first stage, a few whole maps at a time. Yield their rows and the second stage's inputs."""
        edges = np.unique(np.r_[starts[np.searchsorted(starts, range(0, starts[-1], _CHUNK))], starts[-1]])
        width = OWN_WIDTH + context_width(self.first[-1].shape[1])
        for begin, end in zip(edges[:-1], edges[1:], strict=True):
            inputs = np.empty((end - begin, width), np.float32)
            own = inputs[:, :OWN_WIDTH] = standardise(features[begin:end], self.centre, self.scale)
            maps = starts[np.searchsorted(starts, begin) : np.searchsorted(starts, end) + 1] - begin
            guesses = softmax(run_layers(self.first, own)[0])
            inputs[:, OWN_WIDTH:] = gather_context(features[begin:end], maps, guesses)
            yield slice(begin, end), inputs

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings: dict[str, Any] = {"concepts": list(self.concepts), "depths": {}}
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
        """The inverse of `pack`. Missing or misshapen parts raise `KeyError` or `ValueError`."""
        layers: dict[str, Any] = {
            name: [arrays[f"{name}_{depth}"] for depth in range(settings["depths"][name])]
            for name in ("first", "second", "projection")
        }
        plain: dict[str, Any] = {name: arrays[name] for name in ("centre", "scale", "temperature", "replay")}
        network = cls(tuple(settings["concepts"]), **layers, **plain)
        trial = Regions({"scene": np.zeros((1, WIDTH), np.float32)}, np.array([0, 1]))
        if not (np.isfinite(network.predict(trial)).all() and np.isfinite(network.embed(trial)).all()):
            raise ValueError("the network's weights are not finite")
        return network


def standardise(features: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    values = np.subtract(features[:, :OWN_WIDTH], centre, dtype=np.float32)
    values *= scale
    return np.clip(values, -LIMIT, LIMIT, out=values)


def locate(second: Layers, inputs: np.ndarray) -> np.ndarray:
    """Place regions by their concepts' chances and, to order those of one concept, by their hidden values."""
    logits, hidden = run_layers(second, inputs)
    hidden *= 0.25 / (np.linalg.norm(hidden, axis=1, keepdims=True) + 1e-6)
    return np.hstack([np.sqrt(softmax(logits[:, :-1])), 0.5 * np.sqrt(softmax(logits)[:, -1:]), hidden])
