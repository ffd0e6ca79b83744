"""The `scene` feature set: what a region looks like, where it lies and what lies around it.

Everything is measured at the scene size, so a photo's own size hardly matters. The values are scaled to be
fit for a model as they are: logarithms of magnitudes, square roots of shares. `scene_layout` names them.
"""

from typing import NamedTuple

import numpy as np

from texstore.descriptors.bands import sample_bands
from texstore.descriptors.compiled import kernel
from texstore.descriptors.picture import (
    SCENE_SIDE,
    Picture,
    RegionMap,
    blur,
    find_runs,
    halve,
    resize_map,
)
from texstore.descriptors.resample import make_scene
from texstore.descriptors.runs import PixelRuns, list_runs, run_moments
from texstore.descriptors.scene_layout import COLUMNS, WIDTH, describe_geometry, find_neighbours

BINS = 12
COVARYING = 9  # the first values of a cell, whose products in pairs are its last
PAIRS = np.tril_indices(COVARYING)

_RING = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))
_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
_CHANGES = (np.roll(_BITS, 1, axis=1) != _BITS).sum(axis=1)
# Ojala's rotation-invariant classes, with the ragged patterns told apart by their number of changes.
_PATTERNS = np.where(_CHANGES <= 2, _BITS.sum(axis=1), 7 + _CHANGES // 2).astype(np.uint8)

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


class SceneView(NamedTuple):
    """Planes of blocks (2×2 scene pixels) have their channel first; the others have it last."""

    shape: tuple[int, int]  # in scene pixels
    colour: np.ndarray  # blocks: luma, blue and red chroma, log red/green, log blue/green, luma³
    magnitudes: np.ndarray  # blocks: of the 12 luma bands, then of spots at three scales
    details: np.ndarray  # blocks: the 12 log magnitudes, LH and spots signed and squared, log chroma steps
    codes: np.ndarray  # blocks: the bin in each of 12 histograms: 3 of tone, 5 of direction, 4 of pattern
    weights: np.ndarray  # blocks: what is added to those bins
    cells: np.ndarray  # 4×4 pixels: the covarying values, straightness, 1, the products
    summary: np.ndarray  # 4×4 pixels: the few values that describe a region's surroundings, then 1


def describe_scene(picture: Picture, regions: RegionMap) -> np.ndarray:
    """Describe each region, however small: float32, (count, `WIDTH`), all finite."""
    out = np.empty((regions.count, WIDTH), np.float32)
    if not regions.count:
        return out
    view = picture.derive(view_scene)
    numbers, runs = sample_regions(regions, view.shape)
    position, shape, off_centre = describe_geometry(numbers, *runs)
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


def view_scene(picture: Picture) -> SceneView:
    """Compute the planes that the features are gathered from. They depend on the picture alone."""
    scene = picture.derive(make_scene, SCENE_SIDE)
    fine, (height, width, _) = scene.luma, scene.pixels.shape
    luma, blue, red = scene.ycbcr_blocks - np.array([0, 128, 128], np.float32)[:, None, None]
    r, g, b = np.log(scene.rgb_blocks + 10)
    colour = np.stack([luma, blue, red, r - g, b - g, luma * luma * luma])
    saturation = np.sqrt(blue * blue + red * red)

    # Coefficients lie between pixels, so those of even rows and columns are centred on the blocks.
    bands = sample_bands(fine.astype(np.uint8), 2)
    smooth = blur(luma)
    spots = np.stack([(fine - blur(fine))[::2, ::2], luma - smooth, smooth - blur(blur(smooth))])
    magnitudes = np.abs(np.concatenate([bands, spots]))
    chroma = np.stack([blue, red])
    chroma_steps = [_steps(chroma, 1), _steps(blur(chroma), 2)]
    details = np.concatenate(
        [
            np.log(magnitudes[:12] + 0.5),
            bands[::3] * magnitudes[:12:3],
            spots * magnitudes[12:],
            np.sign(bands[::3]),
            np.log(np.abs(np.concatenate(chroma_steps)) + 0.3),
        ]
    )

    down, across = bands[0:9:3], bands[1:9:3]
    strength = np.sqrt(down * down + across * across)
    straightness, lines = _measure_straightness(down[:2], across[:2], strength[:2])
    histograms = [
        (luma / 32.01, 1),
        (_log_bin(saturation), 1),
        (_angle_bin(blue, red, 1), saturation / (saturation + 8)),
        *zip(_angle_bin(down, across, 2), np.sqrt(strength), strict=True),
        *lines,
        (_find_patterns(fine, 1, 2), 1),
        (_find_patterns(luma, 1, 1), 1),
        (_find_patterns(smooth, 2, 1), 1),
        (_log_bin(magnitudes[0] + magnitudes[1]), 1),
    ]
    codes = np.empty((*luma.shape, len(histograms)), np.uint8)
    weights = np.ones(codes.shape, np.float32)
    for k, (code, weight) in enumerate(histograms):
        codes[..., k] = code
        if isinstance(weight, np.ndarray):
            weights[..., k] = weight

    cells, summary = _describe_cells(halve(colour), halve(saturation), halve(magnitudes[:8]), straightness)
    return SceneView((height, width), colour, magnitudes, details, codes, weights, cells, summary)


def _describe_cells(
    colour: np.ndarray, saturation: np.ndarray, magnitudes: np.ndarray, straightness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    e = np.log(magnitudes + 0.3)
    first, second, third = e[0] + e[1], e[3] + e[4], e[6] + e[7]
    one = np.ones_like(first)
    height = np.linspace(-2, 2, len(one), dtype=np.float32)[:, None] * one
    tone = [colour[0] / 50 - 2.5, 5 * colour[3], 5 * colour[4]]
    texture = [first, e[0] - e[1], second - first, e[3] - e[4]]
    values = np.stack([*tone, *texture, third - second, height])
    cells = np.stack([*values, *straightness, one, *values[PAIRS[0]] * values[PAIRS[1]]], axis=-1)
    summary = np.stack([*tone, *texture, *straightness[[2, 10, 14]], np.log(saturation + 2), one], axis=-1)
    return cells, summary


def _measure_straightness(
    down: np.ndarray, across: np.ndarray, strength: np.ndarray
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """From two levels' structure tensors, over one cell and over nine: 16 planes, and two histograms.

    Walls and horizons have edges of one direction over some distance; leaves and rocks do not.
    """
    damping = 1 / (strength + 2)
    tensor = halve(
        np.stack([across * across - down * down, 2 * across * down, strength * strength]) * damping
    )
    tensor = np.concatenate([tensor, blur(tensor)], axis=1)
    upright, slant = tensor[:2] / (tensor[2] + 0.1)
    square = upright * upright + slant * slant
    coherence = np.sqrt(square)
    lines = np.stack([_angle_bin(slant[2:], upright[2:], 1), (square * coherence)[2:]], axis=1)
    blocks = lines.repeat(2, axis=-1).repeat(2, axis=-2)
    values = np.concatenate([coherence, square * square, upright, upright * upright])
    return values, [(code, weight) for code, weight in blocks]


def _find_patterns(plane: np.ndarray, reach: int, stride: int) -> np.ndarray:
    """The class of the local binary pattern at every `stride`-th pixel."""
    height, width = plane.shape
    padded, floor = np.pad(plane, reach, mode="edge"), plane[::stride, ::stride] + 1
    code = np.zeros(floor.shape, np.uint8)
    for dy, dx in _RING:
        code += code
        code += padded[reach + dy * reach :, reach + dx * reach :][:height:stride, :width:stride] > floor
    return _PATTERNS.take(code)


def _steps(stack: np.ndarray, reach: int) -> np.ndarray:
    """Central differences down and across, which are 0 at the edges."""
    steps = np.zeros((2, *stack.shape), np.float32)
    steps[0, :, reach:-reach] = stack[:, 2 * reach :] - stack[:, : -2 * reach]
    steps[1, :, :, reach:-reach] = stack[:, :, 2 * reach :] - stack[:, :, : -2 * reach]
    return np.concatenate(steps)


def _angle_bin(y: np.ndarray, x: np.ndarray, turns: int) -> np.ndarray:
    """The nearest of 12 directions in a full circle or, with 2 `turns`, in half of one."""
    steps = turns * BINS // 2  # in half a circle
    # Angles are slow to take, so cotangents decide, but for the few that are very near a border.
    borders = np.pi * (np.arange(steps) + 0.5) / steps
    before, after = (1 / np.tan([borders - 1e-5, borders + 1e-5])).astype(np.float32)
    with np.errstate(all="ignore"):
        cotangents = x / y
    place, is_near = np.signbit(y) * np.uint8(steps), np.zeros(y.shape, bool)
    for first, last in zip(before, after, strict=True):
        is_past = cotangents <= first
        place += is_past.view(np.uint8)
        is_near |= is_past & (cotangents > last)
    near = np.flatnonzero(is_near)
    place.flat[near] = np.arctan2(y.flat[near], x.flat[near]) * np.float32(steps / np.pi) + np.float32(
        BINS + 0.5
    )
    return place - place // BINS * BINS


def _log_bin(values: np.ndarray) -> np.ndarray:
    return np.minimum(np.log(values + 1) * 1.9, 7)


@kernel
def count_codes(
    codes: np.ndarray, weights: np.ndarray, spans: np.ndarray, limits: np.ndarray, out: np.ndarray
) -> None:
    """Add weights to the bins that codes name. Both are (2×2-pixel rows, columns, histograms)."""
    for region in range(len(limits)):
        for run in range(limits[region, 0], limits[region, 1]):
            y = spans[run, 0] >> 1
            for x in range(spans[run, 1], spans[run, 2], 2):
                for k in range(codes.shape[2]):
                    out[region, k, codes[y, x >> 1, k]] += weights[y, x >> 1, k]


@kernel
def sum_cells(
    cells: np.ndarray,
    numbers: np.ndarray,
    spans: np.ndarray,
    limits: np.ndarray,
    shifts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the 4×4-pixel cells that a shifted region lies on, leaving out its pixels in `numbers`.

    `shifts` has rows of (dy, dx, slot), and `out` is (regions, slots, a cell's values).
    """
    height, width = numbers.shape
    for region in range(len(limits)):
        for run in range(limits[region, 0], limits[region, 1]):
            for s in range(len(shifts)):
                y, dx, slot = spans[run, 0] + shifts[s, 0], shifts[s, 1], shifts[s, 2]
                left, right = max(spans[run, 1] + dx, 0), min(spans[run, 2] + dx, width)
                if 0 <= y < height and left < right:
                    # Every fourth pixel, centred in the run so that a mirrored run gives the same.
                    for x in range(left + (right - left - 1) % 4 // 2, right, 4):
                        if numbers[y, x] != region + 1:
                            for k in range(cells.shape[2]):
                                out[region, slot, k] += cells[y >> 2, x >> 2, k]


def sample_regions(regions: RegionMap, shape: tuple[int, int]) -> tuple[np.ndarray, PixelRuns]:
    """Give the map at another size, and the runs of its regions alone, one region after another.

    A region that vanishes at that size gets a run of one pixel.
    """
    source = regions.numbers
    numbers = resize_map(source, shape).astype(np.uint16, copy=False)
    present = np.bincount(find_runs(numbers)[2], minlength=regions.count + 1)[1:] > 0
    ranks = np.cumsum(np.r_[False, present])
    kept = list_runs(RegionMap(numbers if present.all() else ranks[numbers], int(ranks[-1])), shape)
    owners = np.repeat(np.flatnonzero(present), np.diff(kept.limits).ravel())
    spans = kept.spans[len(kept.spans) - len(owners) :]  # the runs of no region come first
    if not present.all():
        whole = list_runs(regions, source.shape)
        middles = whole.spans[whole.limits[~present].sum(axis=1) // 2]
        y = middles[:, 0] * shape[0] // source.shape[0]
        x = (middles[:, 1] + middles[:, 2]) // 2 * shape[1] // source.shape[1]
        owners = np.r_[owners, np.flatnonzero(~present)]
        spans = np.concatenate([spans, np.stack([y, x, x + 1], axis=1)])[np.argsort(owners, kind="stable")]
    edges = np.cumsum(np.r_[0, np.bincount(owners)])
    return numbers, PixelRuns(spans, np.stack([edges[:-1], edges[1:]], axis=1))


def _describe_colour(view: SceneView, runs: PixelRuns) -> np.ndarray:
    mean, variance = run_moments(view.colour, runs, halvings=1)
    luma, deviation = mean[:, 0], np.sqrt(variance[:, :5]) + _COLOUR_NOISE
    skew = (mean[:, 5] - 3 * luma * variance[:, 0] - luma**3) / (deviation[:, 0] + 1) ** 3
    tints = np.arcsinh(mean[:, 1:5] * [1 / 8, 1 / 8, 8, 8])
    return np.column_stack([luma / 50, tints, np.log(deviation), np.arcsinh(skew)])


def _describe_wavelets(view: SceneView, runs: PixelRuns) -> np.ndarray:
    magnitude, variance = run_moments(view.magnitudes, runs, halvings=1)
    details, _ = run_moments(view.details, runs, halvings=1)
    logs, signed, rest = np.split(details, [12, 19], axis=1)
    energy, log_mean = variance + magnitude**2, np.log(magnitude + 0.5)
    skew = signed / (energy[:, [0, 3, 6, 9, 12, 13, 14]] + 0.5)
    # The gaps between the geometric, plain and quadratic means tell a few strong edges from even grain.
    peaks = np.log(np.sqrt(energy[:, :12]) + 0.5) - log_mean[:, :12]
    peaks = peaks.reshape(-1, 2, 2, 3).mean(axis=2).reshape(-1, 6)
    return np.hstack([logs, log_mean[:, :12] - logs, peaks, log_mean[:, 12:], skew, rest])


def _describe_histograms(view: SceneView, runs: PixelRuns, off_centre: np.ndarray) -> dict[str, np.ndarray]:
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


def _sum_own_cells(cells: np.ndarray, view: SceneView, runs: PixelRuns) -> np.ndarray:
    sums = np.zeros((len(runs.limits), 1, cells.shape[2]), np.float32)
    sum_cells(cells, np.zeros(view.shape, np.uint16), runs.spans, runs.limits, _UNSHIFTED, sums)
    return sums[:, 0]


def _describe_variation(view: SceneView, runs: PixelRuns) -> np.ndarray:
    sums = _sum_own_cells(view.cells, view, runs)
    values, straightness, size, products = np.split(sums, [COVARYING, COVARYING + 16, COVARYING + 17], axis=1)
    mean = values / size
    covariance = products / size - mean[:, PAIRS[0]] * mean[:, PAIRS[1]]
    return np.hstack([straightness / size, np.arcsinh(10 * covariance), mean[:, 3:]])


def _describe_surroundings(view: SceneView, numbers: np.ndarray, runs: PixelRuns) -> np.ndarray:
    own = _sum_own_cells(view.summary, view, runs)[:, None]
    sums = np.zeros((len(own), _SHIFTS[-1, 2] + 1, own.shape[2]), np.float32)
    sum_cells(view.summary, numbers, runs.spans, runs.limits, _SHIFTS, sums)
    # Where the shifted region leaves the picture, the region's own values stand in.
    around = (sums + own / own[..., -1:] / 2) / (sums[..., -1:] + 0.5)
    around[..., -1] = np.sqrt(sums[..., -1] / own[..., -1])
    return around.reshape(len(own), -1)


def _describe_photo(view: SceneView, runs: PixelRuns) -> np.ndarray:
    cells = view.summary
    rows, squares = (np.einsum("yxk->yk", one)[:, :-1] / cells.shape[1] for one in (cells, cells * cells))
    spread = np.sqrt(np.maximum(squares.mean(axis=0) - rows.mean(axis=0) ** 2, 0))
    strips = rows.repeat(4, axis=0).reshape(4, len(rows), -1).mean(axis=1)
    length = np.diff(runs.spans[:, 1:]).astype(np.float32)
    level = np.add.reduceat(rows[runs.spans[:, 0] // 4] * length, runs.limits[:, 0])
    level /= np.add.reduceat(length, runs.limits[:, 0])
    return np.hstack([level, np.tile(np.r_[strips.ravel(), spread], (len(level), 1))])
