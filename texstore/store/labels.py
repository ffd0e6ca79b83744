"""The labels table. Labels cannot be computed again, so no row of it is ever removed."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from texstore.regions.runs import decode_map, resize_map
from texstore.store.commit import Change
from texstore.store.schema import TABLES
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

DRAWN = "drawing"  # the source of labels that come from a mask or an annotation
UNKNOWN = "unknown"
MIN_OVERLAP = 0.5  # intersection over union, for a label to carry over to a region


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
