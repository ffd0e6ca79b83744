"""What a store holds, and the pins that keep a version of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from texstore.errors import NotFoundError
from texstore.store.commit import Change, commit
from texstore.store.fields import threshold
from texstore.store.files import current_files
from texstore.store.labels import active_labels, unplaced_labels
from texstore.store.manifest import find_manifest
from texstore.store.schema import PATCH, State, features_table, predictions_table
from texstore.store.snapshot import Snapshot


@dataclass
class Status:
    files: int  # photos in the results; identical copies share an image
    images: int
    regions: int
    patches: int
    failed: int
    waiting: int
    missing: int
    labels: int
    unplaced_labels: int
    classified: int  # regions
    model: str | None
    min_confidence: float
    roots: dict[str, str]
    recipe: dict[str, Any]
    sets: dict[str, int]  # how many images have each
    pins: dict[str, int]
    size: int  # bytes in this version's parts
    version: int
    format: int

    def summary(self) -> list[str]:
        sets = (
            name if count == self.images else f"{name} ({count:,} images)"
            for name, count in self.sets.items()
        )
        rows = {
            "Photos": f"{self.files:,} ({self.failed:,} failed, {self.waiting:,} waiting, "
            f"{self.missing:,} missing)",
            "Images": f"{self.images:,}",
            "Regions": f"{self.regions:,} ({self.classified:,} classified)",
            "Patches": f"{self.patches:,}",
            "Labels": f"{self.labels:,} ({self.unplaced_labels:,} unplaced)",
            "Model": self.model or "none of its own",
            "Roots": ", ".join(f"{name} ({location})" for name, location in self.roots.items()),
            "Recipe": ", ".join(f"{name} {value}" for name, value in self.recipe.items()),
            "Features": ", ".join(sets),
            "Pins": ", ".join(f"{name} (version {version})" for name, version in self.pins.items()),
            "Version": f"{self.version} ({self.size / 1e6:,.1f} MB, format {self.format})",
        }
        return [f"{name:9}{value}" for name, value in rows.items() if value]


def read_status(snapshot: Snapshot) -> Status:
    manifest, live = snapshot.manifest, snapshot.live_layouts
    current = current_files(snapshot)
    states = np.bincount(snapshot.column("files", "state")[current], minlength=len(State)).tolist()
    everything = slice(0, snapshot.rows("layouts"))
    regions, patches = (snapshot.count_rows(everything, grid)[live] for grid in (0, PATCH))
    classified = snapshot.have_rows(predictions_table(manifest.predicted_by or ""), live)
    lacking = count_lacking(snapshot)
    return Status(
        files=int((current & snapshot.column("files", "shows")).sum()),
        images=len(live),
        regions=int(regions.sum()),
        patches=int(patches.sum()),
        failed=states[State.FAILED] + states[State.INTERRUPTED],
        waiting=states[State.WAITING],
        missing=states[State.MISSING],
        labels=len(active_labels(snapshot)),
        unplaced_labels=len(unplaced_labels(snapshot)) if snapshot.rows("labels") else 0,
        classified=int(regions[classified].sum()),
        model=manifest.model,
        min_confidence=threshold(snapshot),
        roots={root["name"]: root["location"] for root in manifest.roots},
        recipe=manifest.recipe,
        sets={name: len(live) - lacking.get(name, 0) for name in manifest.sets},
        pins=manifest.pins,
        size=sum(part.size for parts in manifest.tables.values() for part in parts),
        version=snapshot.version,
        format=manifest.format,
    )


def count_lacking(snapshot: Snapshot) -> dict[str, int]:
    """Count the images in the results that lack each feature set, for the sets that any lack."""
    counts = {
        name: int((~snapshot.have_rows(features_table(name), snapshot.live_layouts, entry["grid"])).sum())
        for name, entry in snapshot.manifest.sets.items()
        if snapshot.gaps(features_table(name), snapshot.next_row(entry["grid"]))
    }
    return {name: count for name, count in counts.items() if count}


def list_failures(snapshot: Snapshot) -> list[dict[str, str]]:
    """The photos that failed or wait, each with its root, path, state and reason."""
    troubled = np.isin(snapshot.column("files", "state"), [State.FAILED, State.INTERRUPTED, State.WAITING])
    rows = snapshot.records(
        "files", np.flatnonzero(troubled & current_files(snapshot)), ("root", "path", "state", "reason")
    )
    roots = snapshot.manifest.roots
    failures = [
        {
            "root": roots[row["root"]]["name"],
            "path": row["path"],
            "state": State(row["state"]).counted_as,
            "reason": row["reason"],
        }
        for row in rows
    ]
    return sorted(failures, key=lambda failure: (failure["root"], failure["path"]))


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
