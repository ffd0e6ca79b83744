"""The `scene` feature set: what a region looks like, where it lies and what lies around it."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.bands import quantised_bands
from texstore.descriptors.colour import planes
from texstore.descriptors.cooccurrence import describe_runs
from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.runs import Runs, find_runs, run_moments
from texstore.descriptors.scene_size import SCENE_SIDE, resize_picture
from texstore.descriptors.texture_space import spread_wlc


def describe_scene(picture: Picture, regions: RegionMap) -> np.ndarray:
    """Describe each region at the scene size: float32, (count, WIDTH)."""
    colour = planes(Picture(picture.derive(resize_picture, SCENE_SIDE)), "ycbcr")
    full = find_runs(regions, picture.pixels.shape[:2])
    spans = full.spans * max(colour.shape[1:]) // max(picture.pixels.shape[:2])
    spans = np.minimum(spans, np.array(colour.shape)[[1, 2, 2]] - 1)
    spans[:, 2] = np.maximum(spans[:, 2], spans[:, 1] + 1)
    runs = Runs(spans, full.limits)
    mean, variance = run_moments(np.concatenate([colour, np.indices(colour.shape[1:])]), runs)
    strips = [colour[:, row * colour.shape[1] // 4].mean(axis=1) for row in range(4)]
    wlc = spread_wlc(describe_runs(quantised_bands(colour[0]), runs))
    context = np.tile(np.concatenate(strips), (regions.count, 1))
    deviation = np.sqrt(variance)
    columns = [wlc, mean[:, :3], deviation[:, :3], mean[:, 3:], deviation[:, 3:], context]
    return np.hstack(columns).astype(np.float32)
