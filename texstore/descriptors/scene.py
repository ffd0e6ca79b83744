"""The `scene` feature set: what a region looks like, where it lies and what lies around it.

Everything is measured at the scene size, so a photo's own size hardly matters. The values are scaled to be
fit for a model as they are: logarithms of magnitudes, square roots of shares. `scene_layout` names them.
"""

from __future__ import annotations

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.runs import Runs, run_moments
from texstore.descriptors.scene_kernels import count_codes, sum_cells
from texstore.descriptors.scene_layout import COLUMNS, WIDTH
from texstore.descriptors.scene_shape import describe_geometry, find_neighbours, sample_regions
from texstore.descriptors.scene_view import BINS, COVARYING, PAIRS, SceneView, view_scene

# (dy, dx, slot): above, below and beside at two distances, then far above and far below.
_SHIFTS = np.array(
    [
        *[(-5, 0, 0), (5, 0, 1), (0, -6, 2), (0, 6, 2)],
        *[(-24, 0, 3), (24, 0, 4), (0, -28, 5), (0, 28, 5)],
        *[(-70, 0, 6), (70, 0, 7)],
    ]
)
_UNSHIFTED = np.zeros((1, 3), _SHIFTS.dtype)
_COLOUR_NOISE = np.array([1, 0.3, 0.3, 0.003, 0.003])


def describe_scene(picture: Picture, regions: RegionMap) -> np.ndarray:
    """Describe each region, however small: float32, (count, `WIDTH`), all finite."""
    out = np.empty((regions.count, WIDTH), np.float32)
    if not regions.count:
        return out
    view = picture.derive(view_scene)
    numbers, runs = sample_regions(regions, view.shape)
    position, shape, off_centre = describe_geometry(numbers, runs)
    blocks = {
        "colour": _describe_colour(view, runs),
        "wavelet": _describe_wavelets(view, runs),
        **_describe_histograms(view, runs, off_centre),
        "variation": _describe_variation(view, runs),
        "position": position,
        "shape": shape,
        "around": _describe_surroundings(view, numbers, runs),
        "photo": _describe_photo(view, runs),
        "unassigned": 1 - np.count_nonzero(numbers) / numbers.size,
        "neighbours": find_neighbours(numbers, regions.count),
    }
    for name, columns in COLUMNS.items():
        out[:, columns] = blocks[name]
    return out


def _describe_colour(view: SceneView, runs: Runs) -> np.ndarray:
    mean, variance = run_moments(view.colour, runs, halvings=1)
    luma, deviation = mean[:, 0], np.sqrt(variance[:, :5]) + _COLOUR_NOISE
    skew = (mean[:, 5] - 3 * luma * variance[:, 0] - luma**3) / (deviation[:, 0] + 1) ** 3
    tints = np.arcsinh(mean[:, 1:5] * [1 / 8, 1 / 8, 8, 8])
    return np.column_stack([luma / 50, tints, np.log(deviation), np.arcsinh(skew)])


def _describe_wavelets(view: SceneView, runs: Runs) -> np.ndarray:
    magnitude, variance = run_moments(view.magnitudes, runs, halvings=1)
    details, _ = run_moments(view.details, runs, halvings=1)
    logs, signed, rest = np.split(details, [12, 19], axis=1)
    energy, log_mean = variance + magnitude**2, np.log(magnitude + 0.5)
    skew = signed / (energy[:, [0, 3, 6, 9, 12, 13, 14]] + 0.5)
    # The gaps between the geometric, plain and quadratic means tell a few strong edges from even grain.
    peaks = np.log(np.sqrt(energy[:, :12]) + 0.5) - log_mean[:, :12]
    peaks = peaks.reshape(-1, 2, 2, 3).mean(axis=2).reshape(-1, 6)
    return np.hstack([logs, log_mean[:, :12] - logs, peaks, log_mean[:, 12:], skew, rest])


def _describe_histograms(view: SceneView, runs: Runs, off_centre: np.ndarray) -> dict[str, np.ndarray]:
    count = len(runs.limits)
    bins = np.zeros((count, view.codes.shape[2], BINS), np.float32)
    count_codes(view.codes, view.weights, runs.spans, runs.limits, bins)
    bins /= bins[:, :1].sum(axis=2, keepdims=True)
    bins[:, 3:6] /= bins[:, 3:6].sum(axis=2, keepdims=True) + 1e-3
    roots = np.sqrt(bins)
    # A direction is pooled with its mirror image. What remains of their difference is its size, and
    # whether the lines lean towards the middle of the picture, as they do in perspective.
    directions, mirrored = roots[:, 3:8, :7], roots[:, 3:8, -np.arange(7)]
    lean = directions - mirrored
    folded = [(directions + mirrored) / 2, abs(lean).sum(axis=2), lean.sum(axis=2) * off_centre[:, None]]
    return {
        "tones": np.hstack([roots[:, 0, :8], roots[:, 1, :8], roots[:, 2]]),
        "directions": np.dstack(folded).reshape(count, -1),
        "patterns": np.hstack([roots[:, 8:11].reshape(count, -1), roots[:, 11, :8]]),
    }


def _sum_own_cells(cells: np.ndarray, view: SceneView, runs: Runs) -> np.ndarray:
    sums = np.zeros((len(runs.limits), 1, cells.shape[2]), np.float32)
    sum_cells(cells, np.zeros(view.shape, np.uint16), runs.spans, runs.limits, _UNSHIFTED, sums)
    return sums[:, 0]


def _describe_variation(view: SceneView, runs: Runs) -> np.ndarray:
    sums = _sum_own_cells(view.cells, view, runs)
    values, straightness, size, products = np.split(sums, [COVARYING, COVARYING + 16, COVARYING + 17], axis=1)
    mean = values / size
    covariance = products / size - mean[:, PAIRS[0]] * mean[:, PAIRS[1]]
    return np.hstack([straightness / size, np.arcsinh(10 * covariance), mean[:, 3:]])


def _describe_surroundings(view: SceneView, numbers: np.ndarray, runs: Runs) -> np.ndarray:
    own = _sum_own_cells(view.summary, view, runs)[:, None]
    sums = np.zeros((len(own), _SHIFTS[-1, 2] + 1, own.shape[2]), np.float32)
    sum_cells(view.summary, numbers, runs.spans, runs.limits, _SHIFTS, sums)
    # Where the shifted region leaves the picture, the region's own values stand in.
    around = (sums + own / own[..., -1:] / 2) / (sums[..., -1:] + 0.5)
    around[..., -1] = np.sqrt(sums[..., -1] / own[..., -1])
    return around.reshape(len(own), -1)


def _describe_photo(view: SceneView, runs: Runs) -> np.ndarray:
    cells = view.summary[..., :-1]
    rows = cells.mean(axis=1)
    spread = np.sqrt(np.maximum((cells * cells).mean(axis=1).mean(axis=0) - rows.mean(axis=0) ** 2, 0))
    strips = rows.repeat(4, axis=0).reshape(4, len(rows), -1).mean(axis=1)
    length = np.diff(runs.spans[:, 1:]).astype(np.float32)
    level = np.add.reduceat(rows[runs.spans[:, 0] // 4] * length, runs.limits[:, 0])
    level /= np.add.reduceat(length, runs.limits[:, 0])
    return np.hstack([level, np.tile(np.r_[strips.ravel(), spread], (len(level), 1))])
