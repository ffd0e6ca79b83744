"""What the other regions of its map say about a region: the input of the network's second stage."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.scene_layout import COLUMNS, NEIGHBOURS, ROOT_AREA

OWN_WIDTH = COLUMNS["unassigned"].start  # the columns before this describe the region itself
_FEWEST_FRAGMENTS = 12


def context_width(classes: int) -> int:
    return 6 * classes + 4


def find_whole(features: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Tell which regions are whole things, as people draw them, and not the segmenter's fragments.

    A fragment mostly has its neighbours' concept, and a whole thing seldom does. Fragments come in
    numbers and leave no pixel out.
    """
    counts = np.diff(starts)
    return (features[:, OWN_WIDTH] > 0) | np.repeat(counts < _FEWEST_FRAGMENTS, counts)


def gather_context(features: np.ndarray, starts: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Pool the first stage's guesses over each region's map, and over its neighbours on each side.

    The cost is linear in the regions, however many one map has.
    """
    count, counts = len(guesses), np.diff(starts)
    firsts, counts = starts[:-1][counts > 0], counts[counts > 0]
    covered = guesses * np.square(features[:, ROOT_AREA, None], dtype=np.float32)
    others = np.repeat(np.add.reduceat(covered, firsts), counts, axis=0) - covered

    links = features[:, COLUMNS["neighbours"]].astype(np.float32).reshape(count, NEIGHBOURS, 4)
    rows = np.arange(count)[:, None] + links[..., 0].astype(int)
    first = np.repeat(firsts, counts)[:, None]
    inside = (rows >= first) & (rows < first + np.repeat(counts, counts)[:, None])
    borders = links[..., 1:] * inside[..., None]
    sides = borders.transpose(0, 2, 1) @ guesses.take(rows, axis=0, mode="clip")
    around = sides[:, 0] + sides[:, 1] + sides[:, 2]

    whole = find_whole(features, starts)[:, None].astype(np.float32)
    pooled = np.hstack([others, sides.reshape(count, -1), around * whole, around * (1 - whole)])
    # The factor gives these about the spread of the standardised features. The last value comes four
    # times, so that the noise of training cannot hide it.
    return np.hstack([6 * np.sqrt(np.maximum(pooled, 0)), np.tile(2 * whole, 4)]) - 1
