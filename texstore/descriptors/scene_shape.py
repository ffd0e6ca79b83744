"""The geometry of regions at the scene size: where they lie, their shapes and their neighbours."""

from __future__ import annotations

import numpy as np

from texstore.descriptors.picture import RegionMap
from texstore.descriptors.runs import Runs, list_runs
from texstore.descriptors.scene_layout import NEIGHBOURS
from texstore.regions.runs import resize_map

_GAP = 4  # outlines drawn by hand seldom touch, so regions this near are neighbours
_FARTHEST_ROW = 1024  # the stored precision keeps whole numbers exact up to here


def sample_regions(regions: RegionMap, shape: tuple[int, int]) -> tuple[np.ndarray, Runs]:
    """Give the map at another size, and the runs of its regions alone, one region after another.

    A region that vanishes at that size gets a run of one pixel.
    """
    source = regions.numbers
    numbers = resize_map(source, shape).astype(np.uint16, copy=False)
    present = np.bincount(numbers.ravel(), minlength=regions.count + 1)[1:] > 0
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
    return numbers, Runs(spans, np.stack([edges[:-1], edges[1:]], axis=1))


def describe_geometry(numbers: np.ndarray, runs: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the blocks `position` and `shape`, and each centre's distance to the right of the middle."""
    height, width = numbers.shape
    count, firsts, run_counts = len(runs.limits), runs.limits[:, 0], np.diff(runs.limits).ravel()
    owners = np.repeat(np.arange(count), run_counts)
    row, start, stop = runs.spans.T
    length = stop - start
    pixels = np.add.reduceat(length, firsts)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * length, firsts) / pixels

    x, y = (start + stop) / (2 * width) - 0.5, (row + 0.5) / height
    cx, cy = mean(x), mean(y)
    dx, dy = x - cx[owners], y - cy[owners]
    sx, sy = np.sqrt(mean(dx * dx + (length / width) ** 2 / 12)), np.sqrt(mean(dy * dy) + 1 / 12 / height**2)
    slant = mean(dx * dy) / (sx * sy)
    top, bottom = row[firsts] / height, (row[runs.limits[:, 1] - 1] + 1) / height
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
