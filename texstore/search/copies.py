"""What counts as a copy by the `photo` set, and the groups of copies in a store.

Groups are found without comparing all pairs, by locality-sensitive hashing with random hyperplanes
(Charikar). Each round gives every photo a key, sorts the keys, and measures the distances only between
neighbours whose keys are equal. Copies share a key in some rounds and other photos almost never do, so the
time grows as that of a sort.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from texstore.descriptors.photo import WIDTH, turn_vectors
from texstore.descriptors.sets import IMAGE
from texstore.regions.maps import expand_runs
from texstore.reports import count_of
from texstore.store.files import showing_files
from texstore.store.schema import features_table
from texstore.store.snapshot import Snapshot

SET = "photo"
TABLE = features_table(SET)
MAX_DISTANCE = 0.35  # between copies in a group; it is a cosine of 0.94
MAX_HIT_DISTANCE = 0.7  # of a hit that counts as a copy; a crop seldom fits a tried one exactly
MAX_BLANKNESS = 0.5  # of a descriptor's last value; a picture above it has too little detail to be known by
ROUNDS = 32
KEY_BITS = 32
NEIGHBOURS = 4  # that follow a photo in the sorted order and are compared with it, at most
BLOCK = 2048
ROWS_AT_ONCE = 2**16  # that are read from the store


@dataclass(frozen=True)
class Duplicate:
    """A photo in a group of copies. Identical ones have the same `image`."""

    image: int
    root: str
    path: str
    width: int
    height: int
    size: int  # the file's bytes
    distance: float  # from the first of its group

    def __str__(self) -> str:
        return (
            f"{self.distance:7.3f}  {self.root}/{self.path}  {self.width}×{self.height}  {self.size:,} bytes"
        )


@dataclass(frozen=True)
class Copies:
    """One page of the `total` groups of copies. In each, the photo with most pixels comes first."""

    total: int
    offset: int
    groups: list[list[Duplicate]]
    blank: int  # images with too little detail to be known by; only identical ones are grouped
    lacking: int  # images without the `photo` set; likewise

    def summary(self) -> list[str]:
        lines = [line for group in self.groups for line in (*map(str, group), "")]
        shown = "" if len(self.groups) == self.total else f"; {len(self.groups):,} shown"
        lines.append(f"{count_of(self.total, 'group')} of copies{shown}.")
        only = "Only identical photos were looked for among"
        if self.blank:
            lines.append(f"{only} {count_of(self.blank, 'image')} with almost no detail.")
        if self.lacking:
            lines.append(f"{only} {count_of(self.lacking, 'image')} without the set {SET}.")
            lines.append(f"Run `texstore backfill {SET}` to find resized and retouched copies too.")
        return lines


class Grouping(NamedTuple):
    """A store's photos that have copies. Group ``n`` is ``files[edges[n]:edges[n + 1]]``."""

    files: np.ndarray
    edges: np.ndarray
    blank: int
    lacking: int


def mark_copies(points: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Mark the hits that are copies of an example. All blank pictures lie together, yet none is a copy."""
    return distances <= (MAX_HIT_DISTANCE if points[0, -1] <= MAX_BLANKNESS else 0)


def group_photos(snapshot: Snapshot) -> Grouping:
    """Group the photos in the results, the largest group first."""
    layouts = snapshot.live_layouts[_have_vectors(snapshot, snapshot.live_layouts)]
    vectors = np.empty((len(layouts), WIDTH), np.float16)
    for start in range(0, len(layouts), ROWS_AT_ONCE):
        some = slice(start, start + ROWS_AT_ONCE)
        vectors[some] = snapshot.read(TABLE, "values", layouts[some])
    of_image = len(layouts) + np.arange(snapshot.rows("images"))  # an image with no vector is its own group
    of_image[snapshot.read("layouts", "image", layouts)] = group_vectors(vectors)
    files = snapshot.derive(showing_files)
    images = snapshot.column("files", "image")[files]
    groups = of_image[images]
    sizes = np.bincount(groups)[groups]
    files, images, groups, sizes = (column[sizes > 1] for column in (files, images, groups, sizes))
    width, height = (snapshot.read("images", side, images).astype(np.int64) for side in ("width", "height"))
    order = np.lexsort([-snapshot.read("files", "size", files), -width * height, groups, -sizes])
    edges = np.r_[np.flatnonzero(np.diff(groups[order], prepend=-1)), len(order)]
    blank = int(np.count_nonzero(vectors[:, -1] > MAX_BLANKNESS))
    return Grouping(files[order], edges, blank, len(snapshot.live_layouts) - len(layouts))


def read_copies(snapshot: Snapshot, grouping: Grouping, marked: np.ndarray | None, page: slice) -> Copies:
    """Read a page of the groups, or of those that hold one of the `marked` rows of the files table."""
    starts, counts = grouping.edges[:-1], np.diff(grouping.edges)
    if marked is not None and len(starts):
        passes = np.logical_or.reduceat(marked[grouping.files], starts)
        starts, counts = starts[passes], counts[passes]
    total, starts, counts = len(starts), starts[page], counts[page]
    files = snapshot.records(
        "files", grouping.files[expand_runs(starts, counts)], ("image", "root", "path", "size")
    )
    images = np.array([file["image"] for file in files], np.int64)
    layouts, firsts = snapshot.image_states(images)[0], np.cumsum(counts) - counts
    distances = np.zeros(len(files))
    if (differ := images != images[firsts].repeat(counts)).any():
        vectors = snapshot.read(TABLE, "values", layouts, fill=0)
        distances[differ] = _measure_pairs(vectors, np.flatnonzero(differ), firsts.repeat(counts)[differ])
    sides = snapshot.records("images", images, ("width", "height"))
    roots = [root["name"] for root in snapshot.manifest.roots]
    photos = [
        Duplicate(
            file["image"], roots[file["root"]], file["path"], own["width"], own["height"], file["size"], gap
        )
        for file, own, gap in zip(files, sides, distances.tolist(), strict=True)
    ]
    groups = [photos[first : first + count] for first, count in zip(firsts, counts, strict=True)]
    return Copies(total, page.start, groups, grouping.blank, grouping.lacking)


def _have_vectors(snapshot: Snapshot, layouts: np.ndarray) -> np.ndarray:
    if snapshot.manifest.sets.get(SET, {}).get("grid") != IMAGE:
        return np.zeros(len(layouts), bool)
    return snapshot.have_rows(TABLE, layouts, IMAGE)


def group_vectors(vectors: np.ndarray) -> np.ndarray:
    """Give each `photo` descriptor a number, which it shares with its copies and with their copies.

    Mirrored and turned ones count. A blank picture is alone. The result is the same on every run.
    """
    from scipy.sparse import coo_array  # no search waits for SciPy
    from scipy.sparse.csgraph import connected_components

    rows = np.flatnonzero(vectors[:, -1] <= MAX_BLANKNESS)
    groups = np.arange(len(vectors))
    random = np.random.default_rng(0)
    for _ in range(ROUNDS):
        first, second = _pair_neighbours(_hash_vectors(vectors, rows, random), rows, groups, random)
        near = _measure_pairs(vectors, first, second) <= MAX_DISTANCE
        if near.any():
            links = (np.ones(near.sum(), bool), (groups[first[near]], groups[second[near]]))
            groups = connected_components(coo_array(links, (len(groups),) * 2), directed=False)[1][groups]
    return groups


def _hash_vectors(vectors: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Give each photo the least key of its eight turns, which is the same whichever way up it is."""
    planes = random.standard_normal((KEY_BITS, WIDTH), np.float32)
    planes[:, -1] = 0  # the constant would put most photos on one side
    turned = turn_vectors(planes).swapaxes(0, 1).reshape(-1, WIDTH).T
    keys = np.empty(len(rows), np.uint32)
    for start in range(0, len(rows), BLOCK):
        sides = vectors[rows[start : start + BLOCK]].astype(np.float32, copy=False) @ turned > 0
        keys[start : start + BLOCK] = np.packbits(sides).view(">u4").reshape(-1, 8).min(axis=1)
    return keys


def _pair_neighbours(
    keys: np.ndarray, rows: np.ndarray, groups: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pair the rows that have one key, lie close in the sorted order and are not yet in one group."""
    # Shuffling gives a photo other neighbours in each round, where many have its key.
    order = np.argsort(keys.astype(np.uint64) << 32 | random.integers(0, 2**32, len(keys), np.uint32))
    keys, rows = keys[order], rows[order]
    pairs = []
    for step in range(1, NEIGHBOURS + 1):
        places = np.flatnonzero(keys[step:] == keys[:-step])
        first, second = rows[places], rows[places + step]
        pairs.append(np.array([first, second])[:, groups[first] != groups[second]])
    first, second = np.concatenate(pairs, axis=1)
    return first, second


def _measure_pairs(vectors: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give the distance of each pair, with the first turned to suit the second best."""
    distances = np.empty(len(first), np.float32)
    for start in range(0, len(first), BLOCK):
        one, other = (vectors[rows[start : start + BLOCK]].astype(np.float32) for rows in (first, second))
        differences = turn_vectors(one) - other[:, None]
        squares = np.einsum("ptv,ptv->pt", differences, differences)
        distances[start : start + BLOCK] = np.sqrt(squares.min(axis=1))
    return distances
