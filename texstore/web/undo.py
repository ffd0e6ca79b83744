"""Put regions' labels back as they were."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from texstore.store.commit import Change, commit
from texstore.store.labels import active_labels, add_label, withdraw_label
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
