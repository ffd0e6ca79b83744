"""Label a new layout: from its drawing, and by overlap from the labels that the image had."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from texstore.pipeline.ingest.jobs import Layout, Seen
from texstore.regions.runs import decode_map
from texstore.store.commit import Change
from texstore.store.labels import DRAWN, add_label, fit_shape, labels_of_images, withdraw_label
from texstore.store.manifest import Part
from texstore.store.parts import read_rows
from texstore.store.tables import Tables

MIN_LIKENESS = 0.9  # correlation of two glimpses, for one photo to count as an edit of the other


class Redrawn(NamedTuple):
    """An image's new layout."""

    layout: int
    first_region: int
    maps: Part
    drawn: Layout
    annotated: bool
    seen: Seen
    before: int  # the image that its photo showed until it was edited, or -1


def carry_labels(change: Change, redrawn: Mapping[int, Redrawn]) -> int:
    """Give how many labels fit no new region. They are kept as they were."""
    base = change.base
    earlier: dict[int, list[dict[str, Any]]] = defaultdict(list)
    sources = [
        image
        for pair in redrawn.items()
        for image in (pair[0], pair[1].before)
        if 0 <= image < base.rows("images")
    ]
    for label in base.records("labels", labels_of_images(base, sources)) if sources else ():
        earlier[label["image"]].append(label)
    left_behind = 0
    for image, new in redrawn.items():
        labels = earlier[image if new.before < 0 else new.before]
        if new.annotated:
            # The new drawing takes the place of the old one.
            for label in labels:
                if label["source"] == DRAWN and label["image"] == image:
                    withdraw_label(change, label, DRAWN)
            labels = [label for label in labels if label["source"] != DRAWN]
        numbers = _fit_labels(base, labels, new)
        left_behind += numbers.count(0)
        for label, number in zip(labels, numbers, strict=True):
            if number:
                # The unedited image keeps its label too, as its photo may be restored.
                link = (
                    {"replaces": label["id"]}
                    if label["image"] == image
                    else {"replaces": -1, "origin": label["id"]}
                )
                add_label(change, **label | link | {"image": image, "region": new.first_region + number - 1})
        for number, concept, name, shape in new.drawn.labels:
            if number not in numbers:  # a person's correction outranks the drawing
                region = new.first_region + number - 1
                add_label(
                    change, image=image, region=region, concept=concept, name=name, shape=shape, source=DRAWN
                )
    return left_behind


def _fit_labels(tables: Tables, labels: list[dict[str, Any]], new: Redrawn) -> list[int]:
    """Give the number of the region that each label carries over to, or 0."""
    if not labels or (new.before >= 0 and not is_edit(tables, new.before, *new.seen[1:])):
        return [0] * len(labels)
    row = new.layout - new.maps.start
    numbers = decode_map(read_rows(tables.storage, new.maps, "regions", slice(row, row + 1))[0])
    return [fit_shape(label["shape"], numbers) for label in labels]


def is_edit(tables: Tables, image: int, width: int, height: int, glimpse: bytes) -> bool:
    """Tell a retouched or resized photo from another one that was saved under its name."""
    (old,) = tables.records("images", [image], ("width", "height", "glimpse"))
    if abs(old["width"] * height / (old["height"] * width) - 1) > 0.02:
        return False
    first, second = (values - values.mean() for values in np.array([old["glimpse"], list(glimpse)], float))
    return bool(first @ second > MIN_LIKENESS * np.linalg.norm(first) * np.linalg.norm(second))
