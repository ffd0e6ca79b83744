"""Versions: what changed since one, and pins that keep one for good."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from texstore.errors import NotFoundError
from texstore.store.commit import Change, commit
from texstore.store.manifest import find_manifest
from texstore.store.snapshot import Snapshot


@dataclass
class Changes:
    """Ids that entered or left the results between two versions. A redrawn image changes only its regions."""

    since: int
    version: int
    added_images: np.ndarray
    removed_images: np.ndarray
    added_regions: np.ndarray
    removed_regions: np.ndarray

    def summary(self) -> list[str]:
        return [
            f"From version {self.since} to {self.version}:",
            f"  images:  {len(self.added_images):,} added, {len(self.removed_images):,} removed",
            f"  regions: {len(self.added_regions):,} added, {len(self.removed_regions):,} removed",
        ]


def find_changes(snapshot: Snapshot, since: int) -> Changes:
    """It works from the tables' own record, so `since` may have expired."""
    if not 0 <= since <= snapshot.version:
        raise NotFoundError(
            f"{snapshot.storage.url}: there is no version {since}; this is {snapshot.version}."
        )
    old, was_shown = snapshot.image_states(version=since)
    new, is_shown = snapshot.image_states()
    kept = was_shown & is_shown & (old == new)
    return Changes(
        since,
        snapshot.version,
        added_images=np.flatnonzero(is_shown & ~was_shown),
        removed_images=np.flatnonzero(was_shown & ~is_shown),
        added_regions=snapshot.row_ids(np.sort(new[is_shown & ~kept])),
        removed_regions=snapshot.row_ids(np.sort(old[was_shown & ~kept])),
    )


def pin_version(snapshot: Snapshot, name: str, version: int) -> None:
    """Keep a version, with all that it needs, until it is unpinned."""

    def pin(change: Change) -> None:
        find_manifest(snapshot.storage, version)
        change.manifest.pins[name] = version

    commit(snapshot, "pin", pin)
    find_manifest(snapshot.storage, version)  # a clean-up may have been under way


def unpin_version(snapshot: Snapshot, name: str) -> None:
    def unpin(change: Change) -> None:
        if change.manifest.pins.pop(name, None) is None:
            raise NotFoundError(
                f"There is no pin {name!r}. The pins are: {', '.join(change.manifest.pins) or 'none'}."
            )

    commit(snapshot, "unpin", unpin)
