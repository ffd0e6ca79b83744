"""What people do to labels: give them, withdraw them, and take a change back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from texstore.errors import NotFoundError, UsageError
from texstore.regions.runs import encode_shapes
from texstore.store.commit import Change, commit
from texstore.store.labels import UNKNOWN, active_labels, add_label, withdraw_label
from texstore.store.snapshot import Snapshot


def restore_labels(snapshot: Snapshot, regions: Sequence[int], version: int, source: str) -> Snapshot:
    """Give regions the labels that they had in `version`, each with its own class name, source and time."""
    snapshot.layouts_of_regions(regions)
    former = _labels_of(Snapshot.open(snapshot.storage.url, version), regions)

    def edit(change: Change) -> None:
        base = change.base
        present = _labels_of(base, regions)
        for label in base.records("labels", np.setdiff1d(present, former)):
            withdraw_label(change, label, source)
        for label in base.records("labels", np.setdiff1d(former, present)):
            add_label(change, **label | {"replaces": -1})

    return commit(snapshot, "label", edit)[0]


def _labels_of(snapshot: Snapshot, regions: Sequence[int]) -> np.ndarray:
    ids = active_labels(snapshot)
    return ids[np.isin(snapshot.column("labels", "region")[ids], regions)]


def withdraw_labels(snapshot: Snapshot, ids: Sequence[int], source: str) -> Snapshot:
    def edit(change: Change) -> None:
        if wrong := set(ids).difference(active_labels(change.base).tolist()):
            raise NotFoundError(f"There is no active label {min(wrong)}. `texstore labels list` shows them.")
        for label in change.base.records("labels", sorted(set(ids))):
            withdraw_label(change, label, source)

    return commit(snapshot, "label", edit)[0]


MAX_CONCEPT_LENGTH = 200


def label_regions(snapshot: Snapshot, regions: Sequence[int], concept: str | None, source: str) -> Snapshot:
    """Give regions a concept, in the place of the labels that they had. None withdraws those."""
    name = "" if concept is None else spell_concept(snapshot, concept)
    # "unknown" says that a region is none of the concepts, as a class that matches none does.
    concept = "" if name == UNKNOWN else name

    def edit(change: Change) -> None:
        base = change.base
        base.layouts_of_regions(regions)
        ids = np.unique(np.asarray(regions, np.int64))
        layouts = base.layouts_of_rows(ids)
        earlier = active_labels(base)
        for label in base.records("labels", earlier[np.isin(base.column("labels", "region")[earlier], ids)]):
            withdraw_label(change, label, source)
        for layout in np.unique(layouts) if name else ():
            own = ids[layouts == layout]
            shapes = encode_shapes(base.region_map(layout), (own - base.first_rows()[layout] + 1).tolist())
            image = base.read("layouts", "image", [layout])[0]
            for region, shape in zip(own, shapes, strict=True):
                add_label(
                    change, image=image, region=region, concept=concept, name=name, source=source, shape=shape
                )

    return commit(snapshot, "label", edit)[0]


def spell_concept(snapshot: Snapshot, concept: str) -> str:
    """Take a typed name for the known concept that differs from it only in case or outer spaces."""
    concept = concept.strip()
    if not concept or len(concept) > MAX_CONCEPT_LENGTH or not concept.isprintable():
        raise UsageError(
            f"{concept!r} cannot name a concept: use 1 to {MAX_CONCEPT_LENGTH} printable characters."
        )
    known = [UNKNOWN, *(name for model in snapshot.manifest.models.values() for name in model["concepts"])]
    known += sorted(set(snapshot.column("labels", "concept")))
    return next((name for name in known if name.casefold() == concept.casefold()), concept)
