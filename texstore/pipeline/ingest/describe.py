"""On a worker: a picture's regions and feature vectors, as rows for the store's tables."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.sets import FeatureSet, warm_up
from texstore.errors import InputError
from texstore.regions.segment import segment


@functools.cache
def load_kernels() -> None:
    """Compile the kernels or load them, so that this does not count against the first photo's time."""
    warm_up()
    segment(Picture(np.zeros((64, 64, 3), np.uint8)))


def compute_set(one: FeatureSet, picture: Picture, maps: Sequence[RegionMap], path: str) -> np.ndarray:
    """A layout's rows of one feature set: a row a patch, or a row for each region of each map."""
    height, width = picture.pixels.shape[:2]
    if one.grid:
        blocks = [(one.compute(picture), (height // one.grid) * (width // one.grid))]
    else:
        blocks = [(one.compute(picture, regions), regions.count) for regions in maps]
    for block, rows in blocks:
        if np.shape(block) != (rows, one.width) and (rows or np.size(block)):
            raise InputError(
                path, f"feature set {one.name!r} gave shape {np.shape(block)}, not {(rows, one.width)}."
            )
    values = np.concatenate(
        [np.reshape(block, (rows, one.width)) for block, rows in blocks], dtype=np.float32
    )
    # The limit leaves room for rounding up when the values are stored.
    if not (np.abs(values) < 1e38).all():
        raise InputError(path, f"feature set {one.name!r} gave a value that is NaN or infinite.")
    return values
