"""List labels for people."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

import numpy as np

from texstore.store.files import file_of_each_image
from texstore.store.labels import active_labels, unplaced_labels
from texstore.store.snapshot import Snapshot


def find_last_files(snapshot: Snapshot) -> np.ndarray:
    """For every image, the row of its photo in the results, or else of the last photo that it had."""
    images = snapshot.column("files", "image")
    rows = np.flatnonzero(images >= 0)
    last = np.full(snapshot.rows("images"), -1)
    last[images[rows]] = rows
    showing = file_of_each_image(snapshot)
    return np.where(showing >= 0, showing, last)


def format_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def list_labels(snapshot: Snapshot, *, unplaced: bool = False) -> list[dict[str, Any]]:
    """The active labels, oldest first. `region` is None for one that no region in the results carries."""
    ids = unplaced_labels(snapshot) if unplaced else active_labels(snapshot)
    labels = snapshot.records("labels", ids, ("image", "region", "concept", "name", "source", "time"))
    files = find_last_files(snapshot)[snapshot.read("labels", "image", ids)]
    placed = snapshot.are_live_regions(snapshot.read("labels", "region", ids))
    for label, file, live in zip(
        labels, snapshot.records("files", files, ("root", "path")), placed, strict=True
    ):
        label |= {"label": label.pop("id"), "region": label["region"] if live else None}
        label |= {"time": format_time(label["time"]), "path": file["path"]}
        label["root"] = snapshot.manifest.roots[file["root"]]["name"]
    return labels
