"""The images in the results, each with its photos and named regions, for the formats that go by photo."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from texstore.errors import NotReadyError
from texstore.reports import Problem
from texstore.store.fields import IMAGE_FIELDS, REGION_FIELDS, read_fields
from texstore.store.files import showing_files
from texstore.store.labels import active_labels
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot

BATCH = 256
UNCLASSIFIED = "it has not been classified yet. Run `texstore classify`."


class Photo(NamedTuple):
    root: str
    path: str
    name: str  # its path in an export: under the root's name if there are several roots

    def skip(self, reason: str) -> Problem:
        return Problem(self.root, self.path, "skipped", reason)


class Image(NamedTuple):
    id: int
    layout: int
    width: int
    height: int
    photos: list[Photo]  # identical copies, the oldest first
    regions: dict[str, np.ndarray]  # their fields, and their ids as "region"

    @property
    def names(self) -> np.ndarray:
        """Each region's label, or else its predicted concept, or else ""."""
        return np.where(self.regions["label"] != "", self.regions["label"], self.regions["concept"])


def require_names(snapshot: Snapshot, format: str, *, or_labels: bool) -> None:
    predicted = snapshot.rows(predictions_table(snapshot.manifest.predicted_by or ""))
    if not predicted and not (or_labels and len(active_labels(snapshot))):
        raise NotReadyError(
            f"The {format} format holds predicted concepts, and version {snapshot.version} of the store has "
            "none. Run `texstore classify` first."
        )


def read_images(snapshot: Snapshot) -> Iterator[list[Image]]:
    files = showing_files(snapshot)
    several = len(np.unique(snapshot.column("files", "root")[files])) > 1
    layouts = snapshot.image_states(snapshot.column("files", "image")[files])[0]
    order = np.argsort(layouts, kind="stable")
    files, layouts = files[order], layouts[order]
    for start in range(0, len(snapshot.live_layouts), BATCH):
        batch = snapshot.live_layouts[start : start + BATCH]
        photos = defaultdict(list)
        own = files[slice(*np.searchsorted(layouts, [batch[0], batch[-1] + 1]))]
        for row in snapshot.records("files", own, ("root", "path", "image")):
            root, path = snapshot.manifest.roots[row["root"]]["name"], row["path"]
            photos[row["image"]].append(Photo(root, path, f"{root}/{path}" if several else path))
        images, ids = snapshot.read("layouts", "image", batch), snapshot.row_ids(batch)
        sizes = read_fields(snapshot, IMAGE_FIELDS, images, ("width", "height", "regions"))
        fields = read_fields(snapshot, REGION_FIELDS, ids, ("area", "label", "concept", "confidence"))
        edges = np.cumsum(np.r_[0, sizes["regions"]])
        yield [
            Image(
                image,
                int(batch[at]),
                int(sizes["width"][at]),
                int(sizes["height"][at]),
                photos[image],
                {
                    name: values[edges[at] : edges[at + 1]]
                    for name, values in (fields | {"region": ids}).items()
                },
            )
            for at, image in enumerate(images.tolist())
        ]
