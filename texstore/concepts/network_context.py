"""What the other regions of its map say about a region: the second stage's input, and grounds for doubt."""

from __future__ import annotations

import numpy as np

from texstore.concepts.classifier import Regions
from texstore.descriptors.scene_layout import NEIGHBOURS, map_columns

MAP_SET = "scene"  # the feature set that says how regions lie in their map, whatever a network learns from
_FEWEST_FRAGMENTS = 12
_ENOUGH_SIGNS = 0.03  # of the picture


def read_places(regions: Regions) -> np.ndarray:
    """Give each region's root area, its map's unassigned share, and its neighbours."""
    return map_columns(regions.features[MAP_SET])


def context_width(classes: int) -> int:
    return 6 * classes + 4


def find_kinds(inputs: np.ndarray) -> np.ndarray:
    """Read from the second stage's inputs which are fragments (0) and which are whole regions (1)."""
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
