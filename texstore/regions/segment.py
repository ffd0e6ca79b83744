"""Automatic segmentation: superpixels on a small copy, merged, then enlarged along the photo's edges."""

import numpy as np

from texstore.descriptors.compiled import kernel
from texstore.descriptors.picture import SCENE_SIDE, Picture, RegionMap, blur, read_only
from texstore.descriptors.resample import Scene, make_scene

_ROUNDS = 4
_SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))
_SMALLEST_PIECE = 4
_UNSEEN, _SPECK = -1, -2

MOST_REGIONS = 28
_STEP = 7  # between superpixel seeds, on a copy of half the scene size
_COMPACTNESS = 20.0
# Luma, the two chromas and roughness, as superpixels compare them and as merging does.
_CLUSTER_WEIGHTS = np.array([1.0, 3.0, 3.0, 12.0], np.float32)
_MERGE_WEIGHTS = np.array([1.0, 4.0, 4.0, 25.0], np.float32)
# The power of the size, the weight of the border's contrast and the power of the border's share.
_MERGE_SHAPE = np.array([0.6, 1.0, 0.3], np.float32)
_ALIKE = 0.25  # a merge that costs less is made even when the regions are few enough


@kernel
def cluster_pixels(values: np.ndarray, step: int, compactness: float) -> np.ndarray:
    """Give each pixel its SLIC superpixel (Achanta et al. 2012), with seeds `step` apart."""
    height, width, _ = values.shape
    across = (width + step - 1) // step
    count = across * ((height + step - 1) // step)
    clusters = np.empty((height, width), np.int32)
    planes = np.empty((4, height, width), np.float32)
    for y in range(height):
        for x in range(width):
            clusters[y, x] = y // step * across + x // step
            for k in range(4):
                planes[k, y, x] = values[y, x, k]
    pull = np.float32((compactness / step) ** 2)
    nearest = np.empty((height, width), np.float32)
    for _ in range(_ROUNDS):
        sums = np.zeros((count, 7), np.float32)
        for y in range(height):
            for x in range(width):
                c = clusters[y, x]
                for k in range(4):
                    sums[c, k] += values[y, x, k]
                sums[c, 4] += y
                sums[c, 5] += x
                sums[c, 6] += 1
                nearest[y, x] = np.inf
        for c in range(count):
            size = sums[c, 6]
            if size == 0:
                continue
            m0, m1, m2, m3 = sums[c, 0] / size, sums[c, 1] / size, sums[c, 2] / size, sums[c, 3] / size
            cy, cx = sums[c, 4] / size, sums[c, 5] / size
            left, right = max(0, int(cx) - step + 1), min(width, int(cx) + step + 1)
            for y in range(max(0, int(cy) - step + 1), min(height, int(cy) + step + 1)):
                rise = (np.float32(y) - cy) ** 2
                for x in range(np.uint32(left), np.uint32(right)):
                    distance = pull * (rise + (np.float32(x) - cx) ** 2)
                    distance += (planes[0, y, x] - m0) ** 2 + (planes[1, y, x] - m1) ** 2
                    distance += (planes[2, y, x] - m2) ** 2 + (planes[3, y, x] - m3) ** 2
                    nearer = distance < nearest[y, x]
                    nearest[y, x] = distance if nearer else nearest[y, x]
                    clusters[y, x] = c if nearer else clusters[y, x]
    return clusters


@kernel
def split_clusters(clusters: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the connected pieces of the clusters from 0. A speck's pixels join their likest neighbours."""
    height, width = clusters.shape
    pieces = np.empty((height, width), np.int32)
    for y in range(height):
        for x in range(width):
            pieces[y, x] = _UNSEEN
    found = np.empty((height * width, 2), np.int32)
    count = 0
    for top in range(height):
        for left in range(width):
            if pieces[top, left] != _UNSEEN:
                continue
            pieces[top, left] = count
            found[0, 0], found[0, 1] = top, left
            done, size = 0, 1
            while done < size:
                for dy, dx in _SIDES:
                    y, x = found[done, 0] + dy, found[done, 1] + dx
                    inside = 0 <= y < height and 0 <= x < width
                    if inside and pieces[y, x] == _UNSEEN and clusters[y, x] == clusters[top, left]:
                        pieces[y, x] = count
                        found[size, 0], found[size, 1] = y, x
                        size += 1
                done += 1
            if size >= _SMALLEST_PIECE or count == 0:
                count += 1
                continue
            for i in range(size):
                pieces[found[i, 0], found[i, 1]] = _SPECK
    for top in range(height):
        for left in range(width):
            if pieces[top, left] != _SPECK:
                continue
            least = np.inf
            for dy, dx in _SIDES:  # the pixel above or to the left has its piece by now
                y, x = top + dy, left + dx
                if 0 <= y < height and 0 <= x < width and pieces[y, x] != _SPECK:
                    distance = 0.0
                    for k in range(4):
                        distance += (values[y, x, k] - values[top, left, k]) ** 2
                    if distance < least:
                        least, pieces[top, left] = distance, pieces[y, x]
    return pieces, count


@kernel
def measure_borders(
    pieces: np.ndarray, count: int, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each piece's four sums and size, each border's two pieces, and its length and summed contrast."""
    height, width = pieces.shape
    sums = np.zeros((count, 5), np.float32)
    # A planar graph has fewer than three edges a node. A piece's borders are kept as a linked list.
    ends = np.empty((3 * count, 2), np.int32)
    borders = np.zeros((3 * count, 2), np.float32)
    first = np.zeros((count, 1), np.int32)
    following = np.zeros((3 * count + 1, 1), np.int32)
    known = 0
    for y in range(height):
        for x in range(width):
            a = pieces[y, x]
            for k in range(4):
                sums[a, k] += values[y, x, k]
            sums[a, 4] += 1
            for v, u in ((min(y + 1, height - 1), x), (y, min(x + 1, width - 1))):
                b = pieces[v, u]
                if a == b:
                    continue
                low, high = min(a, b), max(a, b)
                link = first[low, 0]
                while link and ends[link - 1, 1] != high:
                    link = following[link, 0]
                if not link:
                    ends[known, 0], ends[known, 1] = low, high
                    known += 1
                    following[known, 0] = first[low, 0]
                    link = first[low, 0] = known
                contrast = np.float32(0)
                for k in range(3):
                    contrast += (values[y, x, k] - values[v, u, k]) ** 2
                borders[link - 1, 0] += 1
                borders[link - 1, 1] += np.sqrt(contrast)
    return sums, ends[:known], borders[:known]


@kernel
def merge_pieces(
    sums: np.ndarray, ends: np.ndarray, borders: np.ndarray, shape: np.ndarray, most: int, alike: float
) -> np.ndarray:
    """Merge the cheapest neighbours until `most` are left and none is `alike`; give each piece's region.

    The cost is Ward's in form: the pieces' difference, which includes the contrast across their border,
    times a power of their harmonic size. A border that is long for that size makes a merge cheaper.
    The arguments are changed.
    """
    count, live = len(sums), len(ends)
    whole = np.float32(0)
    owner = np.empty(count, np.uint16)
    for piece in range(count):
        owner[piece] = piece
        whole += sums[piece, 4]
    costs = np.empty(live, np.float32)
    seen = np.zeros((count, 2), np.int32)  # the round in which a neighbour was last met, and by which border
    kept = gone = -1
    for left in range(count, 1, -1):
        cheapest, lowest, e = 0, np.float32(np.inf), 0
        while e < live:
            a, b = ends[e, 0], ends[e, 1]
            if (kept < 0) | (a == kept) | (b == kept) | (a == gone) | (b == gone):
                a, b = kept if a == gone else a, kept if b == gone else b
                ends[e, 0], ends[e, 1] = a, b
                other, at = a + b - kept, e
                if kept >= 0 and (a == b or seen[other, 0] == left):
                    at = seen[other, 1]
                    live -= 1
                    for k in range(2):
                        if a != b:
                            borders[at, k] += borders[e, k]
                        ends[e, k], borders[e, k] = ends[live, k], borders[live, k]
                    costs[e] = costs[live]
                    if a == b:
                        continue
                elif kept >= 0:
                    seen[other, 0], seen[other, 1] = left, e
                difference = np.float32(0)
                for k in range(4):
                    difference += (sums[a, k] / sums[a, 4] - sums[b, k] / sums[b, 4]) ** 2
                difference = np.sqrt(difference) + shape[1] * borders[at, 1] / borders[at, 0]
                size = sums[a, 4] * sums[b, 4] / (sums[a, 4] + sums[b, 4])
                narrowness = np.sqrt(size) / borders[at, 0]
                costs[at] = difference * (size / whole) ** shape[0] * narrowness ** shape[2]
                if at != e:
                    continue
            e += 1
        for e in range(live):
            if costs[e] < lowest:
                cheapest, lowest = e, costs[e]
        if left <= most and lowest > alike:
            break
        kept, gone = min(ends[cheapest, 0], ends[cheapest, 1]), max(ends[cheapest, 0], ends[cheapest, 1])
        owner[gone] = kept
        for k in range(5):
            sums[kept, k] += sums[gone, k]
    for piece in range(count):  # an owner always comes before its piece
        owner[piece] = owner[owner[piece]]
    return owner


@kernel
def enlarge_numbers(numbers: np.ndarray, small: np.ndarray, large: np.ndarray) -> np.ndarray:
    """Enlarge a map from the RGB picture `small` to `large`, moving its borders onto the larger one's edges.

    The four small pixels around a large one vote for their regions, by nearness in place and in colour.
    """
    rows, columns = numbers.shape
    height, width, _ = large.shape
    out = np.empty((height, width), np.uint16)
    lefts, across = np.empty(width, np.uint32), np.empty(width, np.float32)
    starts = np.zeros((columns + 1, 1), np.int32)  # of the large pixels to the right of each small one
    for x in range(width):
        place = min(max((x + 0.5) * columns / width - 0.5, 0.0), columns - 1.0)
        lefts[x], across[x] = int(place), place - int(place)
        starts[int(place) + 1, 0] = x + 1
    for j in range(columns):
        starts[j + 1, 0] = max(starts[j + 1, 0], starts[j, 0])
    one = np.float32(1)
    plain = np.empty(width, np.uint16)  # a row of the large map, but for its borders
    disputed = np.empty(columns, np.uint32)  # the small pixels to the right of which it has them
    i, count = -1, 0
    for y in range(height):
        place = min(max((y + 0.5) * rows / height - 0.5, 0.0), rows - 1.0)
        below, down = min(int(place) + 1, rows - 1), np.float32(place - int(place))
        if i != int(place):
            i, count = int(place), 0
            for j in range(columns):
                a, beside = numbers[i, j], min(j + 1, columns - 1)
                disputed[count] = j
                count += (a != numbers[i, beside]) | (a != numbers[below, j]) | (a != numbers[below, beside])
            for x in range(width):
                plain[x] = numbers[i, lefts[x]]
        for x in range(width):
            out[y, x] = plain[x]
        for j in disputed[:count]:
            beside = min(j + 1, columns - 1)
            a, b, c, d = numbers[i, j], numbers[i, beside], numbers[below, j], numbers[below, beside]
            for x in range(np.uint32(starts[j, 0]), np.uint32(starts[j + 1, 0])):
                va = vb = vc = vd = np.float32(600)  # differences within noise leave the vote to place
                for k in range(3):
                    value = np.float32(large[y, x, k])
                    va += (value - np.float32(small[i, j, k])) ** 2
                    vb += (value - np.float32(small[i, beside, k])) ** 2
                    vc += (value - np.float32(small[below, j, k])) ** 2
                    vd += (value - np.float32(small[below, beside, k])) ** 2
                va, vb = (one - down) * (one - across[x]) / va, (one - down) * across[x] / vb
                vc, vd = down * (one - across[x]) / vc, down * across[x] / vd
                winner, most = a, np.float32(0)
                for number in (a, b, c, d):
                    votes = va * (number == a) + vb * (number == b) + vc * (number == c) + vd * (number == d)
                    if votes > most:
                        winner, most = number, votes
                out[y, x] = winner
    return out


def segment(picture: Picture) -> RegionMap:
    """Divide a picture into at most `MOST_REGIONS` regions of like colour and roughness.

    Every pixel gets a region. The regions are decided at a fixed size, so that copies of one photo at
    different sizes get nearly the same ones. They are numbered from the top down.
    """
    height, width, _ = picture.pixels.shape
    scene = picture.derive(make_scene, min(max(height, width), SCENE_SIDE))
    small, values = _reduce(scene)
    weighted = values * _CLUSTER_WEIGHTS
    pieces, count = split_clusters(cluster_pixels(weighted, _STEP, _COMPACTNESS), weighted)
    sums, ends, borders = measure_borders(pieces, count, values * _MERGE_WEIGHTS)
    owners = merge_pieces(sums, ends, borders, _MERGE_SHAPE, MOST_REGIONS, _ALIKE)
    numbers, count = _renumber(owners)
    regions = _enlarge(RegionMap(numbers.take(pieces), count), small, scene.pixels)
    is_whole = scene.pixels.shape[:2] == (height, width)
    return regions if is_whole else _enlarge(regions, scene.pixels, picture.pixels)


def _enlarge(regions: RegionMap, small: np.ndarray, large: np.ndarray) -> RegionMap:
    numbers = enlarge_numbers(regions.numbers, read_only(small), read_only(large))
    # Enlarging can swallow a sliver. A sample of the pixels nearly always shows that it did not.
    is_kept = np.count_nonzero(np.bincount(numbers[::4, ::4].ravel())) == regions.count
    return RegionMap(numbers, regions.count) if is_kept else RegionMap(*_renumber(numbers))


def _renumber(numbers: np.ndarray) -> tuple[np.ndarray, int]:
    """Number from 1 with no gaps, and give the count."""
    present = np.bincount(numbers.ravel()) > 0
    return np.cumsum(present).astype(np.uint16).take(numbers), int(present.sum())


def _reduce(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Give the picture at half size, and its luma, two chromas and log roughness."""
    blocks, luma = np.s_[..., : (len(scene.pixels) + 1) // 2, : (scene.pixels.shape[1] + 1) // 2], scene.luma
    diagonals = abs(luma[::2, ::2] - luma[1::2, 1::2]) + abs(luma[::2, 1::2] - luma[1::2, ::2])
    small = np.stack(list(scene.rgb_blocks[blocks].astype(np.uint8)), axis=-1)
    return small, np.stack([*scene.ycbcr_blocks[blocks], blur(np.log(diagonals[blocks] + 2))], axis=-1)


def find_regions(picture: Picture, segmenter: str) -> RegionMap:
    if segmenter == "whole":
        return RegionMap(np.ones(picture.pixels.shape[:2], np.uint16), 1)

    return segment(picture)
