"""Turn labels into examples, and choose the photos to hold out, to test on and to sample.

Every choice goes by the images' digests, so it is the same in every run and every store.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from texstore.catalogs import Catalog
from texstore.concepts.classifier import Examples
from texstore.descriptors.picture import resize_map
from texstore.models import cut_layouts, gather_regions, read_extents
from texstore.names import fold_name
from texstore.photos.planes import FULL, reduction_of
from texstore.regions.maps import decode_map, expand_runs
from texstore.store.labels import DRAWN, active_labels
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids

IGNORED = -1  # the column of a class that the catalog ignores
FEWEST_PHOTOS = 30  # no photo is held out from a concept that has fewer


@dataclass(frozen=True)
class LabelledImages:
    """Some images with their labels. It holds only ids, so it is small enough to plan with and to send."""

    concepts: tuple[str, ...]
    images: np.ndarray
    layouts: np.ndarray
    counts: np.ndarray  # of each image's labels
    labels: np.ndarray  # image after image, oldest first
    columns: np.ndarray  # each label's concept; one past the last for "none of them"; or IGNORED

    def __len__(self) -> int:
        return len(self.images)

    @property
    def owners(self) -> np.ndarray:
        """The position of each label's image."""
        return np.repeat(np.arange(len(self)), self.counts)

    def select(self, which: slice | np.ndarray) -> LabelledImages:
        rows = expand_runs((np.cumsum(self.counts) - self.counts)[which], self.counts[which])
        images, layouts, counts = self.images[which], self.layouts[which], self.counts[which]
        return LabelledImages(self.concepts, images, layouts, counts, self.labels[rows], self.columns[rows])

    def pair_concepts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each distinct pair of an image's position and a column that it has a label of."""
        used, width = self.columns != IGNORED, len(self.concepts) + 1
        return np.divmod(np.unique(self.owners[used] * width + self.columns[used]), width)

    def cut(self, snapshot: Snapshot, sets: Iterable[str]) -> list[LabelledImages]:
        """Cut the images into batches of bounded memory."""
        # Painting a pixel takes about as long as reading a byte of features.
        pixels = count_map_pixels(snapshot, self.layouts)
        return [self.select(piece) for piece in cut_layouts(snapshot, self.layouts, sets, extra=pixels)]


def count_map_pixels(snapshot: Snapshot, layouts: np.ndarray) -> np.ndarray:
    """Count the pixels of each layout's region map, which is a reduction for a large image at full size."""
    pixels = snapshot.count_rows(layouts, 1)
    if snapshot.manifest.recipe["size"] != FULL:
        return pixels
    return pixels // np.array([reduction_of(extent) for extent in read_extents(snapshot, layouts)], int) ** 2


def store_catalog(snapshot: Snapshot) -> Catalog | None:
    values = snapshot.manifest.catalog
    return None if values is None else Catalog.from_dict(values)


def live_labels(snapshot: Snapshot) -> np.ndarray:
    """The active labels of the images in the results."""
    labels = active_labels(snapshot)
    return labels[snapshot.image_states(snapshot.column("labels", "image")[labels])[1]]


def name_concepts(snapshot: Snapshot, labels: np.ndarray, first: Sequence[str] = ()) -> tuple[str, ...]:
    """`first`, then the labels' other concepts, in the catalog's order and else by name."""
    catalog = store_catalog(snapshot)
    places = {concept: place for place, concept in enumerate(catalog.concepts if catalog else ())}
    names = set(snapshot.column("labels", "concept")[labels]) - {""}
    spellings: dict[str, str] = {}
    for name in (*first, *sorted(names, key=lambda name: (places.get(name, len(places)), name))):
        spellings.setdefault(fold_name(name), name)
    return tuple(spellings.values())


def find_labelled(
    snapshot: Snapshot, labels: np.ndarray, concepts: Sequence[str], synonyms: Catalog | None = None
) -> LabelledImages:
    """Group labels by image. `synonyms` maps the classes that are none of `concepts` by their own name."""
    images = snapshot.column("labels", "image")[labels]
    # An imported label is older than its id says. A drawing lies under the labels given in other ways.
    later = (
        labels,
        snapshot.column("labels", "time")[labels],
        snapshot.column("labels", "source")[labels] != DRAWN,
    )
    order = np.lexsort((*later, images, snapshot.image_states(images)[0]))
    labels, images = labels[order], images[order]
    firsts = np.flatnonzero(np.diff(images, prepend=-1))
    pairs = list(zip(*(snapshot.column("labels", name)[labels] for name in ("concept", "name")), strict=True))
    column_of = _map_names(concepts, store_catalog(snapshot), synonyms)
    known = {pair: column_of(*pair) for pair in set(pairs)}
    return LabelledImages(
        tuple(concepts),
        images[firsts],
        snapshot.image_states(images[firsts])[0],
        np.diff(firsts, append=len(labels)),
        labels,
        np.array([known[pair] for pair in pairs], np.int64),
    )


def _map_names(
    concepts: Sequence[str], catalog: Catalog | None, synonyms: Catalog | None
) -> Callable[[str, str], int]:
    columns = {fold_name(concept): column for column, concept in enumerate(concepts)}

    def column_of(concept: str, name: str) -> int:
        for candidate in (concept, synonyms and synonyms.concept_of(name)):
            if candidate and fold_name(candidate) in columns:
                return columns[fold_name(candidate)]
        ignored = any(one.ignores(name) for one in (None if concept else catalog, synonyms) if one)
        return IGNORED if ignored else len(concepts)

    return column_of


def read_examples(
    snapshot: Snapshot, batch: LabelledImages, sets: Iterable[str], *, training: bool
) -> Examples:
    """The images' regions in the order of `row_ids`; with `training`, their training maps too."""
    layouts = batch.layouts
    counts = snapshot.count_rows(layouts, training=training)
    visible = snapshot.count_rows(layouts)
    hidden = snapshot.region_maps(layouts[counts > visible], training=True)
    shares = []
    for at, (numbers, painted) in enumerate(paint_labels(snapshot, batch)):
        maps = [numbers, next(hidden)] if counts[at] > visible[at] else [numbers]
        shares += [measure_shares(one, painted, len(batch.concepts) + 1) for one in maps]
    return Examples(
        gather_regions(snapshot, layouts, sets, training=training),
        np.concatenate(shares),
        snapshot.read("regions", "area", snapshot.row_ids(layouts, training=training)),
        np.repeat(batch.images, counts),
        are_visible(snapshot, layouts, training=training)
        & np.repeat(snapshot.read("layouts", "drawing", layouts) != 0, counts),
    )


def are_visible(snapshot: Snapshot, layouts: Ids, *, training: bool) -> np.ndarray:
    """Mark those of the layouts' `row_ids` that are not for training only."""
    return np.isin(snapshot.row_ids(layouts, training=training), snapshot.row_ids(layouts))


def paint_labels(snapshot: Snapshot, batch: LabelledImages) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Give each image's region map, and a map of each pixel's column plus one by its newest label, or 0."""
    edges = np.cumsum(batch.counts)[:-1]
    shapes, columns = (
        np.split(snapshot.read("labels", "shape", batch.labels), edges),
        np.split(batch.columns, edges),
    )
    for at, numbers in enumerate(snapshot.region_maps(batch.layouts)):
        painted = np.zeros(numbers.shape, np.int32)
        for shape, column in zip(shapes[at], columns[at], strict=True):
            np.copyto(painted, column + 1, where=resize_map(decode_map(shape), numbers.shape) != 0)
        yield numbers, painted


def measure_shares(numbers: np.ndarray, painted: np.ndarray, width: int) -> np.ndarray:
    """For each region of a map, the share of its pixels that are painted 1, 2 and so on up to `width`."""
    codes = numbers.astype(np.int64).ravel() * (width + 1) + painted.ravel()
    pixels = np.bincount(codes, minlength=(int(numbers.max()) + 1) * (width + 1)).reshape(-1, width + 1)[1:]
    return (pixels[:, 1:] / np.maximum(pixels.sum(axis=1, keepdims=True), 1)).astype(np.float32)


def read_digests(snapshot: Snapshot, labelled: LabelledImages) -> np.ndarray:
    return snapshot.read("images", "digest", labelled.images)


def _random_keys(snapshot: Snapshot, labelled: LabelledImages) -> np.ndarray:
    """Give each image a number from 0 to 1 that looks random, but follows from its content."""
    return read_digests(snapshot, labelled)[:, 1] / 2.0**64


def hold_out(snapshot: Snapshot, labelled: LabelledImages, share: float) -> np.ndarray:
    """Mark the photos that training leaves out. One that is held out today stays so as labels are added."""
    images, columns = labelled.pair_concepts()
    held = _random_keys(snapshot, labelled) < share
    held[images[np.bincount(columns)[columns] < FEWEST_PHOTOS]] = False
    return held


def split_photos(snapshot: Snapshot, labelled: LabelledImages, share: float) -> np.ndarray:
    """Mark about that share of the photos for a test, evenly over their rarest concepts."""
    images, columns = labelled.pair_concepts()
    width = len(labelled.concepts) + 1
    rarest = np.full(len(labelled), np.iinfo(np.int64).max)
    np.minimum.at(rarest, images, np.bincount(columns)[columns] * width + columns)
    order = np.lexsort((_random_keys(snapshot, labelled), rarest))
    tested = np.zeros(len(labelled), bool)
    tested[order] = np.diff(np.floor(np.arange(len(labelled) + 1) * share + 0.5)) > 0
    if not tested.any() or tested.all():
        tested[order[-1]] ^= True
    return tested


def split_for_patches(
    snapshot: Snapshot, labelled: LabelledImages, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the photos for a test, and those to split by area, so that each concept is on both sides."""
    images, columns = labelled.pair_concepts()
    groups = [images[columns == column] for column in np.unique(columns[columns < len(labelled.concepts)])]
    tested, by_area = split_photos(snapshot, labelled, share), np.zeros(len(labelled), bool)
    for own in groups:
        tested[own[-1]] |= not tested[own].any()
    for own in groups:
        by_area[own[0]] |= tested[own].all() and not by_area[own].any()
    return tested & ~by_area, by_area


def sample_photos(
    snapshot: Snapshot, labelled: LabelledImages, most: int, *, training: bool
) -> LabelledImages:
    """Keep photos with about `most` regions in all, taking one of each concept in turn."""
    regions = snapshot.count_rows(labelled.layouts, training=training)
    if regions.sum() <= most:
        return labelled
    images, columns = labelled.pair_concepts()
    keys = _random_keys(snapshot, labelled)
    queued = np.lexsort((keys[images], columns))
    turns = np.full(len(labelled), len(labelled))
    np.minimum.at(
        turns, images[queued], np.arange(len(queued)) - np.searchsorted(columns[queued], columns[queued])
    )
    served = np.lexsort((keys, turns))
    return labelled.select(np.sort(served[np.cumsum(regions[served]) - regions[served] < most]))
