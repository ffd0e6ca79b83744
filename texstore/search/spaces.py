"""The spaces in which regions are compared: that of a feature set, or a model's view of its sets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from texstore.concepts.classifier import Regions
from texstore.descriptors.sets import DEFAULT_SETS, IMAGE, FeatureSet, recall_set
from texstore.errors import UsageError
from texstore.models import choose_starter, gather_regions, load_model, load_stored_model, require_sets
from texstore.search.exact import Marks
from texstore.search.whitening import Whitening, load_default, normalise
from texstore.store.snapshot import Snapshot

CONCEPT = "concept"  # what `by` calls the model's space
SIMILAR = "similar photos"  # the space of whole photos by what they show; no set can have this name
LAYOUTS_AT_ONCE = 512


@dataclass(frozen=True)
class Space:
    """A way to turn regions into points, such that Euclidean distance says how unlike they are."""

    sets: tuple[str, ...]  # the feature sets that it needs
    embed: Callable[[Regions], np.ndarray]
    is_model: bool = False  # a model's point for a region also depends on the others in its map
    of_images: bool = False  # then an image has one point, which is kept under its first region's id
    is_pooled: bool = False  # that point is the mean of its regions' points, weighted by their areas
    finds_copies: bool = False  # an example is then also tried mirrored, turned and cropped

    def point_ids(self, snapshot: Snapshot, regions: np.ndarray) -> np.ndarray:
        """Give the id under which each region's point is kept."""
        return snapshot.start_rows(snapshot.layouts_of_rows(regions)) if self.of_images else regions

    def mark_points(self, snapshot: Snapshot, marked: Marks) -> Marks:
        """Mark the ids that keep the points of the marked regions."""
        if not self.of_images:
            return marked
        firsts, rows = snapshot.first_rows(), snapshot.rows("regions")
        return Marks.of_runs(firsts[np.diff(marked.count_below(np.r_[firsts, rows])) > 0], 1, rows)

    def list_points(self, snapshot: Snapshot, layouts: np.ndarray) -> np.ndarray:
        """Give the ids under which the points of some layouts are kept."""
        if self.of_images:
            return snapshot.start_rows(layouts[snapshot.count_rows(layouts) > 0])
        return snapshot.row_ids(layouts)

    def place(self, snapshot: Snapshot, regions: np.ndarray, layouts: np.ndarray | None = None) -> np.ndarray:
        """Give the points of some stored regions, in ascending order of id. A model sees their whole maps.

        `layouts` spares looking up the layouts that they are in.
        """
        layouts = np.unique(snapshot.layouts_of_rows(regions)) if layouts is None else layouts
        points = np.zeros((0, 0), np.float32)
        for start in range(0, len(layouts), LAYOUTS_AT_ONCE):
            some = layouts[start : start + LAYOUTS_AT_ONCE]
            ids = snapshot.row_ids(some)
            placed = self.embed(gather_regions(snapshot, some, self.sets))
            if self.is_pooled:
                counts = snapshot.count_rows(some)
                placed = pool_points(placed, snapshot.read("regions", "area", ids), counts).repeat(counts, 0)
            if not start:
                points = np.empty((len(regions), placed.shape[1]), np.float32)
            rows = slice(*np.searchsorted(regions, [ids[0], ids[-1] + 1]))
            points[rows] = placed[np.searchsorted(ids, regions[rows])]
        return points


def pool_points(points: np.ndarray, areas: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give one point of length 1 for each image, which has `counts` of the regions in turn."""
    sums = np.add.reduceat(points * areas[:, None], np.cumsum(counts) - counts)
    return normalise(sums).astype(np.float32)


def find_semantic_set(snapshot: Snapshot) -> str | None:
    """Name the set that the space of similar photos is made from, if the store has one."""
    return next((name for name, entry in snapshot.manifest.sets.items() if entry.get("semantic")), None)


def choose_space(snapshot: Snapshot, by: str) -> str:
    """Check what a user asked to search by, and give it in the store's spelling."""
    names = [*snapshot.manifest.sets, CONCEPT]
    for name in sorted(names, key=lambda name: name != by):
        if name.lower() == str(by).strip().lower():
            return name
    if by in DEFAULT_SETS:
        require_sets(snapshot, [by])
    raise UsageError(
        f"by is {by!r}; this store can be searched by {', '.join(names)}. `texstore backfill SET` adds a set."
    )


def find_space_model(snapshot: Snapshot) -> str | None:
    """Name the model that last classified, unless its file or the features that it needs are gone."""
    manifest = snapshot.manifest
    if f"model/{manifest.predicted_by}" not in manifest.objects:
        return None
    needed = manifest.models[manifest.predicted_by or ""].get("sets", {})
    has_sets = all(manifest.sets.get(name, {}).get("version") == version for name, version in needed.items())
    return manifest.predicted_by if has_sets else None


def name_space(snapshot: Snapshot, by: str) -> str:
    """Give the name under which a space's index is kept. It changes with whatever would move the points."""
    manifest = snapshot.manifest
    if by == CONCEPT:
        return f"{by}-{find_space_model(snapshot) or manifest.model or choose_starter(snapshot)}"
    if by == SIMILAR:  # under its set's name, so that it is dropped with the set
        return f"{name_space(snapshot, find_semantic_set(snapshot) or '')}/photos"
    return f"{by}-{manifest.sets.get(by, {}).get('version', 0)}"


def searched_set(snapshot: Snapshot, by: str) -> FeatureSet | None:
    name = find_semantic_set(snapshot) if by == SIMILAR else by
    return None if name is None or name == CONCEPT else recall_set(name, snapshot.manifest.sets[name])


def is_whitened(snapshot: Snapshot, by: str) -> bool:
    """Whether the space's metric is learned from the store."""
    return (one := searched_set(snapshot, by)) is not None and one.metric == "whitened"


def open_space(snapshot: Snapshot, by: str, whitening: Whitening | None = None) -> Space:
    """Open a set's space, or by concept that of the model that last classified, else the current one."""
    if (one := searched_set(snapshot, by)) is None:
        predicted_by = find_space_model(snapshot)
        model = load_model(snapshot) if predicted_by is None else load_stored_model(snapshot, predicted_by)
        return Space(tuple(model.sets), model.classifier.embed, is_model=True)

    def embed(regions: Regions) -> np.ndarray:
        vectors = regions.vectors([one.name])
        if one.metric == "whitened":
            return (whitening or load_default()).apply(vectors)
        return normalise(vectors) if one.metric == "cosine" else vectors

    if by == SIMILAR:
        return Space((one.name,), embed, of_images=True, is_pooled=True)
    return Space((by,), embed, of_images=one.grid == IMAGE, finds_copies=one.metric == "copies")
