"""Tell a retouched, resized or turned form of a photo from another picture.

Pictures are compared by the steps in brightness between neighbouring cells of a small grey reduction. Large
steps are capped, so a horizon, which many photos share, counts no more than the fine detail, which none do.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from texstore.store.lookups import find_rows
from texstore.store.schema import FINGERPRINT, NO_TIME, THUMBNAIL
from texstore.store.tables import Tables

MIN_LIKENESS = 0.8  # of two fingerprints
MIN_THUMBNAIL_LIKENESS = 0.9  # where a picture has no fingerprint, as in format 1
MIN_THUMBNAIL_LIKENESS_ELSEWHERE = 0.97  # the same, for a search among all photos
MIN_CANDIDATE_LIKENESS = 0.65  # of two thumbnails, for the fingerprints to be read
MAX_STRETCH = 0.02  # by which the proportions may differ
HALF_STEP = 4  # grey levels of a step that counts half as much as the largest
BLOCK = 2048


class Look(NamedTuple):
    """What a picture is recognised by: its size, its 8×8 and 32×32 grey reductions, and its EXIF time."""

    width: int
    height: int
    thumbnail: bytes
    fingerprint: bytes = b""
    taken: int = NO_TIME


def read_looks(tables: Tables, images: Sequence[int]) -> dict[int, Look]:
    rows = find_rows(tables, "fingerprints", "image", images)
    cells = zip(*(tables.read("fingerprints", name, rows) for name in ("image", "cells")), strict=True)
    fingerprints = {int(image): values.tobytes() for image, values in cells if values.any()}
    rows = find_rows(tables, "files", "image", images)
    taken = {row["image"]: row["taken"] for row in tables.records("files", rows, ("image", "taken"))}
    return {
        row["id"]: Look(
            row["width"],
            row["height"],
            bytes(row["glimpse"]),
            fingerprints.get(row["id"], b""),
            taken.get(row["id"], NO_TIME),
        )
        for row in tables.records("images", images, ("width", "height", "glimpse"))
    }


def _measure_steps(cells: np.ndarray, side: int, turns: int = 0) -> np.ndarray:
    """Give a unit vector for each reduction, so that a dot product is a likeness. A flat one gives zeros."""
    grey = np.rot90(cells.reshape(-1, side, side), turns, (1, 2)).astype(np.float32)
    steps = np.hstack([np.diff(grey, axis=axis).reshape(len(grey), -1) for axis in (1, 2)])
    steps /= np.abs(steps) + HALF_STEP
    return steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-6)


def score_turns(earlier: Look, later: Look) -> dict[int, float]:
    """Give the likeness, from -1 to 1, for each quarter turn that gives `earlier` the other's proportions."""
    fine = bool(earlier.fingerprint and later.fingerprint)
    side = FINGERPRINT if fine else THUMBNAIL
    old, new = (
        np.frombuffer(one.fingerprint if fine else one.thumbnail, np.uint8) for one in (earlier, later)
    )
    steps, aspect = _measure_steps(new, side)[0], earlier.width / earlier.height
    return {
        turns: float(_measure_steps(old, side, turns)[0] @ steps)
        for turns in range(4)
        if abs(aspect ** (-1) ** turns * later.height / later.width - 1) <= MAX_STRETCH
    }


def find_turn(earlier: Look, later: Look, *, elsewhere: bool = False) -> int | None:
    """Give the anticlockwise quarter turns from a picture to its edited form, or None for another picture.

    `elsewhere` says that the two have different paths. The test is then stricter, as the later picture may
    be the next frame of a series.
    """
    if elsewhere and NO_TIME != earlier.taken != later.taken != NO_TIME:
        return None
    least = MIN_THUMBNAIL_LIKENESS_ELSEWHERE if elsewhere else MIN_THUMBNAIL_LIKENESS
    least = MIN_LIKENESS if earlier.fingerprint and later.fingerprint else least
    scores = score_turns(earlier, later)
    best = _choose_turn(scores)
    return best if best is not None and scores[best] >= least else None


def find_decoded_turn(earlier: Look, later: Look) -> int | None:
    """Give the turns between two decodings of one file, whose values may differ in range and even in sign."""
    scores = {turns: abs(score) for turns, score in score_turns(earlier, later).items()}
    best = _choose_turn(scores)
    return best if best is None or scores[best] >= MIN_LIKENESS else min(scores)


def _choose_turn(scores: dict[int, float]) -> int | None:
    """Choose the best turn. A picture that looks the same both ways up was most likely not turned."""
    return max(scores, key=lambda turns: scores[turns] + 0.02 * (turns == 0), default=None)


def find_candidates(sought: np.ndarray, thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    """Give, block by block, the pairs of positions in two arrays of thumbnails that may show one picture."""
    for first in range(0, len(sought), BLOCK):
        turned = [_measure_steps(sought[first : first + BLOCK], THUMBNAIL, turns) for turns in range(4)]
        for start in range(0, len(thumbnails), BLOCK):
            steps = _measure_steps(thumbnails[start : start + BLOCK], THUMBNAIL).T
            near = np.logical_or.reduce([one @ steps >= MIN_CANDIDATE_LIKENESS for one in turned])
            if near.any():
                yield np.argwhere(near) + np.array([first, start])
