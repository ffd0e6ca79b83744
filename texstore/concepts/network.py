"""The default classifier: two small neural networks, one after the other.

The first guesses each region's concept from its own features. The second sees those features again, with
the guesses for the region's neighbours and for the rest of its photo, and decides.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from texstore.concepts.classifier import Regions, read_features
from texstore.concepts.perceptron import Layers, run_layers, softmax
from texstore.descriptors.scene_layout import NEIGHBOURS, WIDTH, map_columns

MAP_SET = "scene"  # the feature set that says how regions lie in their map, whatever a network learns from
_FEWEST_FRAGMENTS = 12
_ENOUGH_SIGNS = 0.03  # of the picture

DEFAULT_THRESHOLD = 0.5
REPLAY_UNIT = 16  # steps of a replay vector's values in one standard deviation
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
    projection: Layers  # from `locate` to the space of `embed`
    replay: np.ndarray  # int8 inputs of the second stage, which stand for the labels when it is extended
    # A row for each concept, as `weigh_setting` takes them. Only the starter of format 1
    # and the models that add to it have any but zeros.
    caution: np.ndarray
    # The chance that each concept needs for its score to reach the default threshold.
    thresholds: np.ndarray
    features: tuple[str, ...]  # the sets that it learned from
    # Whether its features are so good that a plane, fitted to a few labels, sets a new concept apart.
    separable: bool = False

    @property
    def settings(self) -> NetworkSettings:
        return NetworkSettings(self.features)

    @property
    def sets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.features, MAP_SET]))

    @property
    def silent(self) -> tuple[str, ...]:
        """The concepts that it lists but had no labels of. They always score 0."""
        weights = self.second[-1][:-1]
        return tuple(name for column, name in enumerate(self.concepts) if not weights[:, column].any())

    def predict(self, regions: Regions) -> np.ndarray:
        out = np.empty((len(regions), len(self.concepts)), np.float32)
        places = read_places(regions)
        for rows, inputs in self.prepare(regions.vectors(self.features), places, regions.starts):
            logits, _ = run_layers(self.second, inputs)
            temperature = self.temperature[find_kinds(inputs), None]
            out[rows] = softmax(logits / temperature)[:, :-1]
        if self.caution.any():
            out *= weigh_setting(places, regions.starts, out, self.caution)[:, None]
        return _apply_thresholds(out, self.thresholds)

    def embed(self, regions: Regions) -> np.ndarray:
        out = np.empty((len(regions), self.projection[0].shape[1]), np.float32)
        for rows, inputs in self.prepare(
            regions.vectors(self.features), read_places(regions), regions.starts
        ):
            out[rows], _ = run_layers(self.projection, locate(self.second, inputs))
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

    def replay_inputs(self) -> np.ndarray:
        """Give the replay vectors as inputs of the second stage."""
        return self.replay / np.float32(REPLAY_UNIT)

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings: dict[str, Any] = {"concepts": list(self.concepts), "features": self.features, "depths": {}}
        settings["separable"] = self.separable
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
        concepts, separable = tuple(settings["concepts"]), bool(settings.get("separable"))
        plain["thresholds"] = arrays.get("thresholds", np.full(len(concepts), DEFAULT_THRESHOLD))
        network = cls(concepts, **layers, **plain, features=read_features(settings), separable=separable)
        vector, place = np.zeros((1, len(network.centre))), map_columns(np.zeros((1, WIDTH)))
        ((_, trial),) = network.prepare(vector, place, np.array([0, 1]))
        located = run_layers(network.projection, locate(network.second, trial))[0]
        if not all(np.isfinite(array).all() for array in (located, *plain.values())):
            raise ValueError("the network's weights are not finite")
        return network


def standardise(features: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Centre and scale the features, and clip the outliers."""
    values = np.subtract(features, centre, dtype=np.float32)
    values *= scale
    return np.clip(values, -_LIMIT, _LIMIT, out=values)


def _apply_thresholds(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Lower the scores of a region whose best concept needs more than the default. Their order stays."""
    best = scores.argmax(axis=1)
    for concept in np.flatnonzero(thresholds > DEFAULT_THRESHOLD):
        chance = scores[best == concept, concept]
        score = np.interp(chance, [0, thresholds[concept], 1], [0, DEFAULT_THRESHOLD, 1])
        scores[best == concept] *= (score / chance)[:, None]
    return scores


def locate(second: Layers, inputs: np.ndarray) -> np.ndarray:
    """Place regions by their concepts' chances and, to order those of one concept, by their hidden values."""
    logits, hidden = run_layers(second, inputs)
    hidden *= 0.25 / (np.linalg.norm(hidden, axis=1, keepdims=True) + 1e-6)
    return np.hstack([np.sqrt(softmax(logits[:, :-1])), 0.5 * np.sqrt(softmax(logits)[:, -1:]), hidden])


def read_places(regions: Regions) -> np.ndarray:
    """Give each region's root area, its map's unassigned share, and its neighbours."""
    return map_columns(regions.features[MAP_SET])


def context_width(classes: int) -> int:
    """Count the values that `gather_context` gives for each region."""
    return 6 * classes + 4


def find_kinds(inputs: np.ndarray) -> np.ndarray:
    """Read from the second stage's inputs which regions are automatic fragments (0), and which whole (1)."""
    return (inputs[:, -1] > 0).astype(int)


def _find_whole(places: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Tell which regions are whole things, as people draw them, and not the segmenter's fragments.

    A fragment mostly has its neighbours' concept, and a whole thing seldom does. Fragments come in
    numbers and leave no pixel out.
    """
    counts = np.diff(starts)
    return (places[:, 1] > 0) | np.repeat(counts < _FEWEST_FRAGMENTS, counts)


def gather_context(places: np.ndarray, starts: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Pool the first stage's guesses over each region's map, and over its neighbours on each side.

    The cost is linear in the regions, however many one map has.
    """
    count, counts = len(guesses), np.diff(starts)
    covered = guesses * _measure_area(places)
    others = _sum_by_map(covered, starts) - covered

    links = places[:, 2:].astype(np.float32).reshape(count, NEIGHBOURS, 4)
    rows = np.arange(count)[:, None] + links[..., 0].astype(int)
    inside = (rows >= np.repeat(starts[:-1], counts)[:, None]) & (
        rows < np.repeat(starts[1:], counts)[:, None]
    )
    borders = links[..., 1:] * inside[..., None]
    sides = borders.transpose(0, 2, 1) @ guesses.take(rows, axis=0, mode="clip")
    around = sides[:, 0] + sides[:, 1] + sides[:, 2]

    whole = _find_whole(places, starts)[:, None].astype(np.float32)
    pooled = np.hstack([others, sides.reshape(count, -1), around * whole, around * (1 - whole)])
    # The factor gives these about the spread of the standardised features. The last value comes four
    # times, so that the noise of training cannot hide it.
    return np.hstack([6 * np.sqrt(np.maximum(pooled, 0)), np.tile(2 * whole, 4)]) - 1


def weigh_setting(
    places: np.ndarray, starts: np.ndarray, scores: np.ndarray, caution: np.ndarray
) -> np.ndarray:
    """Give the factor, up to 1, by which to trust each region's scores, judging by the rest of its photo.

    A model that has only seen landscapes takes a bookcase for a building. What gives the room away is that
    it has no clear sky or leaves, and much that is of no concept. `caution` has three values a concept:
    how far it is a sign of the right setting, how much it needs such signs, and how much it needs the
    photo to be of known concepts. Pixels outside every region get the benefit of the doubt.
    """
    evidence = np.column_stack([np.square(np.square(scores)) @ caution[:, 0], scores.sum(axis=1)])
    evidence = _sum_by_map(evidence * _measure_area(places), starts) + places[:, 1:2]
    evidence = np.minimum(evidence / np.array([_ENOUGH_SIGNS, 1], np.float32), 1)
    return np.maximum((evidence ** caution[scores.argmax(axis=1), 1:]).prod(axis=1), 1e-3)


def _measure_area(places: np.ndarray) -> np.ndarray:
    return np.square(places[:, :1], dtype=np.float32)


def _sum_by_map(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Give each row the sum of its map's rows."""
    edges = np.unique(starts)
    return np.repeat(np.add.reduceat(values, edges[:-1]), np.diff(edges), axis=0)
