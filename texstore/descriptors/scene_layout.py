"""The columns of the `scene` feature set, in named blocks, and the blocks that depend on the layout alone.

Mirroring a photo from left to right changes no column by more than sampling noise, so a model needs no
mirrored copies. The last two blocks describe the region's map, for models that consult its other regions.
"""

from itertools import accumulate

import numpy as np

VERSION = 2
NEIGHBOURS = 4
_GAP = 4  # outlines drawn by hand seldom touch, so regions this near are neighbours
_FARTHEST_ROW = 1024  # the stored precision keeps whole numbers exact up to here

BLOCKS = {
    "colour": 11,  # mean and log deviation of luma, two chromas and two log ratios; luma's skew
    "tones": 28,  # histograms of luma (8), saturation (8) and hue (12)
    "wavelet": 52,  # magnitudes and their peakedness in the 12 luma bands, LH's skew, spots, chroma detail
    "directions": 45,  # five histograms of edge direction, by scale and by straightness
    "patterns": 44,  # three histograms of local binary patterns, one of edge strength
    "variation": 67,  # straightness of edges; covariances of texture, colour and height within the region
    "position": 9,
    "shape": 22,
    "around": 96,  # the picture above, beside and below the region, at two or three distances
    "photo": 66,  # the picture level with the region, its four strips, and its spread
    "unassigned": 1,  # the share of the picture that no region covers
    # For each of the neighbours with the longest borders: its row less this region's, then the shares of
    # this region's border on which it lies above, below and beside. Zeros where there are fewer.
    "neighbours": 4 * NEIGHBOURS,
}
WIDTH = sum(BLOCKS.values())
COLUMNS = {
    name: slice(end - BLOCKS[name], end)
    for name, end in zip(BLOCKS, accumulate(BLOCKS.values()), strict=True)
}
ROOT_AREA = COLUMNS["position"].start  # the square root of the region's share of the picture


def own_columns(rows: np.ndarray) -> np.ndarray:
    """The columns that describe the region itself."""
    return rows[:, : COLUMNS["unassigned"].start]


def map_columns(rows: np.ndarray) -> np.ndarray:
    """The columns that place a region in its map: root area, the unassigned share, and its neighbours."""
    return np.hstack([rows[:, ROOT_AREA, None], rows[:, COLUMNS["unassigned"].start :]])


def describe_geometry(
    numbers: np.ndarray, spans: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the blocks `position` and `shape`, and each centre's distance to the right of the middle.

    `spans` and `limits` are the regions' `PixelRuns`.
    """
    height, width = numbers.shape
    count, firsts, run_counts = len(limits), limits[:, 0], np.diff(limits).ravel()
    owners = np.repeat(np.arange(count), run_counts)
    row, start, stop = spans.T
    length = stop - start
    pixels = np.add.reduceat(length, firsts)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * length, firsts) / pixels

    x, y = (start + stop) / (2 * width) - 0.5, (row + 0.5) / height
    cx, cy = mean(x), mean(y)
    dx, dy = x - cx[owners], y - cy[owners]
    sx, sy = np.sqrt(mean(dx * dx + (length / width) ** 2 / 12)), np.sqrt(mean(dy * dy) + 1 / 12 / height**2)
    slant = mean(dx * dy) / (sx * sy)
    top, bottom = row[firsts] / height, (row[limits[:, 1] - 1] + 1) / height
    left, right = np.minimum.reduceat(start, firsts) / width, 1 - np.maximum.reduceat(stop, firsts) / width
    tall, wide, area = bottom - top, 1 - right - left, pixels / numbers.size

    def tally(found: np.ndarray) -> np.ndarray:
        return np.bincount(found.ravel(), minlength=count + 1)[1:]

    # Drawn outlines often stop a pixel or two short of the frame.
    y_in, x_in = min(2, height - 1), min(2, width - 1)
    frame = [numbers[y_in], numbers[-1 - y_in], numbers[:, [x_in, -1 - x_in]]]
    position = [np.sqrt(area), cy, abs(cx), top, bottom, np.minimum(left, right)]
    position += [np.sqrt(tally(side) / side.size) for side in frame]

    padded = np.pad(numbers, 4)

    def differs(down: int, across: int) -> np.ndarray:
        return padded[4 + down :, 4 + across :][:height, :width] != numbers

    above, below, level = differs(-1, 0), differs(1, 0), ~differs(0, 4)
    # The borders' pixels that are still on the same border four pixels to the right: horizons and kerbs.
    flat = [edge[:, :-4] & edge[:, 4:] & level[:, :-4] for edge in (above, below)]
    roof, upper, sides, rising, falling = (
        tally(numbers[edge]) + 1
        for edge in (above, differs(-2, 0), differs(0, 2), differs(2, 2), differs(2, -2))
    )
    outline = upper + sides
    fifth = np.minimum((5 * (y - top[owners]) / tall[owners]).astype(int), 4)
    profile = np.bincount(5 * owners + fifth, length, 5 * count).reshape(count, 5) / pixels[:, None]
    shape = [
        *np.log([area, sx, sy, tall, wide, area / (sx * sy), outline / np.sqrt(pixels)]),
        *np.log([roof / (wide * width), run_counts / (tall * height)]),
        area / (tall * wide),
        abs(slant),
        slant * cx,
        np.arcsinh(mean(dy**3) / sy**3),
        upper / outline,
        (rising + falling) / outline,
        *(tally(numbers[:, :-4][edge]) / roof for edge in flat),
        *profile.T,
    ]
    return np.stack(position, axis=1), np.stack(shape, axis=1), cx


def find_neighbours(numbers: np.ndarray, count: int) -> np.ndarray:
    """Give the block `neighbours`."""
    keys, tallies = [], []
    for (a, b), sides in (
        ((numbers[_GAP:, ::2], numbers[:-_GAP, ::2]), (0, 1)),
        ((numbers[::2, _GAP:], numbers[::2, :-_GAP]), (2, 2)),
    ):
        differ = a != b
        pairs, tally = np.unique(a[differ].astype(np.uint32) << 16 | b[differ], return_counts=True)
        keys += [pairs, pairs << 16 | pairs >> 16]
        tallies += [np.outer(tally, np.eye(3)[side]) for side in sides]
    pairs, which = np.unique(np.concatenate(keys), return_inverse=True)
    lengths = np.zeros((len(pairs), 3))
    np.add.at(lengths, which, np.concatenate(tallies))
    own, other, total = (pairs >> 16).astype(int), (pairs & 0xFFFF).astype(int), lengths.sum(axis=1)
    shares = lengths / np.bincount(own, total)[own, None]
    order = np.lexsort((-total, own))
    order = order[((own > 0) & (other > 0) & (abs(other - own) <= _FARTHEST_ROW))[order]]
    rank = np.arange(len(order)) - np.searchsorted(own[order], own[order])
    order, rank = order[rank < NEIGHBOURS], rank[rank < NEIGHBOURS]
    out = np.zeros((count, NEIGHBOURS, 4))
    out[own[order] - 1, rank] = np.column_stack([other - own, shares])[order]
    return out.reshape(count, -1)
