"""Choose among labelled photos: which to hold out, which to test on, and which to keep in a sample.

Every choice goes by the images' digests, so it is the same in every run and every store.
"""

from __future__ import annotations

import numpy as np

from texstore.pipeline.concepts.examples import Labelled
from texstore.store.snapshot import Snapshot

FEWEST_PHOTOS = 30  # a concept that has fewer cannot spare one


def read_digests(snapshot: Snapshot, labelled: Labelled) -> np.ndarray:
    return snapshot.read("images", "digest", labelled.images)


def _draw_lots(snapshot: Snapshot, labelled: Labelled) -> np.ndarray:
    return read_digests(snapshot, labelled)[:, 1] / 2.0**64


def hold_out(snapshot: Snapshot, labelled: Labelled, share: float) -> np.ndarray:
    """Mark the photos that training leaves out. One that is held out today stays so as labels are added."""
    images, columns = labelled.pair_concepts()
    held = _draw_lots(snapshot, labelled) < share
    held[images[np.bincount(columns)[columns] < FEWEST_PHOTOS]] = False
    return held


def split_photos(snapshot: Snapshot, labelled: Labelled, share: float) -> np.ndarray:
    """Mark about that share of the photos for a test, evenly over their rarest concepts."""
    images, columns = labelled.pair_concepts()
    width = len(labelled.concepts) + 1
    rarest = np.full(len(labelled), np.iinfo(np.int64).max)
    np.minimum.at(rarest, images, np.bincount(columns)[columns] * width + columns)
    order = np.lexsort((_draw_lots(snapshot, labelled), rarest))
    tested = np.zeros(len(labelled), bool)
    tested[order] = np.diff(np.floor(np.arange(len(labelled) + 1) * share + 0.5)) > 0
    if not tested.any() or tested.all():
        tested[order[-1]] ^= True
    return tested


def sample_photos(snapshot: Snapshot, labelled: Labelled, most: int, *, training: bool) -> Labelled:
    """Keep photos with about `most` regions in all, taking one of each concept in turn."""
    regions = snapshot.count_rows(labelled.layouts, training=training)
    if regions.sum() <= most:
        return labelled
    images, columns = labelled.pair_concepts()
    lots = _draw_lots(snapshot, labelled)
    queued = np.lexsort((lots[images], columns))
    turns = np.full(len(labelled), len(labelled))
    np.minimum.at(
        turns, images[queued], np.arange(len(queued)) - np.searchsorted(columns[queued], columns[queued])
    )
    served = np.lexsort((lots, turns))
    return labelled.select(np.sort(served[np.cumsum(regions[served]) - regions[served] < most]))
