"""The spaces in which regions are compared by Euclidean distance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from texstore.concepts.classifier import Regions
from texstore.errors import UsageError
from texstore.search.whitening import Whitening
from texstore.store.gather import gather_regions
from texstore.store.snapshot import Snapshot

KINDS = ("texture", "concept")
LAYOUTS_AT_ONCE = 512


@dataclass(frozen=True)
class Space:
    sets: tuple[str, ...]  # the feature sets that it needs
    embed: Callable[[Regions], np.ndarray]

    def place(self, snapshot: Snapshot, regions: np.ndarray) -> np.ndarray:
        """Give the points of some stored regions, in ascending order of id. A model sees their whole maps."""
        layouts = np.unique(snapshot.layouts_of_rows(regions))
        points = np.zeros((0, 0), np.float32)
        for start in range(0, len(layouts), LAYOUTS_AT_ONCE):
            some = layouts[start : start + LAYOUTS_AT_ONCE]
            ids = snapshot.row_ids(some)
            placed = self.embed(gather_regions(snapshot, some, self.sets))
            if not start:
                points = np.empty((len(regions), placed.shape[1]), np.float32)
            rows = slice(*np.searchsorted(regions, [ids[0], ids[-1] + 1]))
            points[rows] = placed[np.searchsorted(ids, regions[rows])]
        return points


def name_space(snapshot: Snapshot, by: str) -> str:
    """The name under which a space's index is kept. It changes with whatever would move the points."""
    manifest = snapshot.manifest
    if by not in KINDS:
        raise UsageError(f"by is {by!r}; it must be 'texture' or 'concept'.")
    if by == "texture":
        return f"texture-{manifest.sets.get('texture', {}).get('version', 0)}"
    return f"concept-{manifest.predicted_by or manifest.model or 'starter'}"


def open_texture_space(whitening: Whitening) -> Space:
    return Space(("texture",), lambda regions: whitening.apply(regions.features["texture"]))


def open_concept_space(snapshot: Snapshot) -> Space:
    """That of the model whose predictions readers get, else the current one, else the starter."""
    from texstore.store.models import load_model, load_stored_model

    predicted_by = snapshot.manifest.predicted_by
    model = load_model(snapshot) if predicted_by is None else load_stored_model(snapshot, predicted_by)
    return Space(tuple(model.sets), model.classifier.embed)
