"""The labels table. Labels cannot be computed again, so no row of it is ever removed."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from texstore.errors import UsageError
from texstore.regions.runs import decode_map, encode_shapes, resize_map
from texstore.store.commit import Change, commit
from texstore.store.schema import TABLES
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

DRAWN = "drawing"  # the source of labels that come from a mask or an annotation
UNKNOWN = "unknown"
MIN_OVERLAP = 0.5  # intersection over union, for a label to carry over to a region
MAX_CONCEPT_LENGTH = 200


def active_labels(tables: Tables) -> np.ndarray:
    """The ids of the labels that nothing has outdated or withdrawn, oldest first."""
    active = tables.column("labels", "name") != ""
    replaced = tables.column("labels", "replaces")
    active[replaced[replaced >= 0]] = False
    return np.flatnonzero(active)


def labels_of_images(tables: Tables, images: Sequence[int] | np.ndarray) -> np.ndarray:
    ids = active_labels(tables)
    return ids[np.isin(tables.column("labels", "image")[ids], images)]


def _newest_labels(tables: Tables) -> tuple[np.ndarray, np.ndarray]:
    ids = active_labels(tables)[::-1]
    regions, newest = np.unique(tables.column("labels", "region")[ids], return_index=True)
    return regions, ids[newest]


def region_labels(tables: Tables, regions: np.ndarray) -> np.ndarray:
    """Give each region's label: its concept, the class name if no concept matches that, or ""."""
    labelled, newest = tables.derive(_newest_labels)
    names = np.full(len(regions), "", object)
    found = np.isin(regions, labelled)
    chosen = newest[np.searchsorted(labelled, regions[found])]
    concepts = tables.column("labels", "concept")[chosen]
    names[found] = np.where(concepts != "", concepts, tables.column("labels", "name")[chosen])
    return names


def unplaced_labels(snapshot: Snapshot) -> np.ndarray:
    """The labels that no region in the results carries, since their photo was changed, redrawn or deleted."""
    ids = active_labels(snapshot)
    ids = ids[~np.isin(ids, snapshot.column("labels", "origin"))]
    return ids[~snapshot.are_live_regions(snapshot.column("labels", "region")[ids])]


def add_label(change: Change, **values: Any) -> int:
    """Add a label. By default it is given now and outdates none."""
    values = {"time": int(time.time()), "replaces": -1, "origin": -1} | values
    return change.add_row("labels", **{name: values[name] for name in TABLES["labels"].columns})


def withdraw_label(change: Change, label: Mapping[str, Any], source: str) -> None:
    place = {"image": label["image"], "region": label["region"], "replaces": label["id"]}
    add_label(change, **place, concept="", name="", shape="", source=source)


def fit_shape(shape: str, numbers: np.ndarray) -> int:
    """Find the number of the region that a label's shape overlaps well enough, or 0."""
    inside = resize_map(decode_map(shape), numbers.shape) != 0
    sizes = np.bincount(numbers.ravel())
    shared = np.bincount(numbers[inside], minlength=len(sizes))
    overlap = shared / np.maximum(sizes + inside.sum() - shared, 1)
    overlap[0] = 0
    return int(overlap.argmax()) if overlap.max() >= MIN_OVERLAP else 0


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
