"""What a store holds, and the pins that keep a version of it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from texstore.errors import NotFoundError
from texstore.reports import count_of
from texstore.store.commit import Change, commit
from texstore.store.fields import threshold
from texstore.store.files import current_files
from texstore.store.labels import active_labels, unplaced_labels
from texstore.store.manifest import Manifest, find_manifest
from texstore.store.schema import PATCH, State, features_table, predictions_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables, cut_ids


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
    starter: str | None  # the starter model that made the predictions, if one did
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
            name if count == self.images else f"{name} ({count_of(count, 'image')})"
            for name, count in self.sets.items()
        )
        rows = {
            "Photos": f"{self.files:,} ({self.failed:,} failed, {self.waiting:,} waiting, "
            f"{self.missing:,} missing)",
            "Images": f"{self.images:,}",
            "Regions": f"{self.regions:,} ({self.classified:,} classified)",
            "Patches": f"{self.patches:,}",
            "Labels": f"{self.labels:,} ({self.unplaced_labels:,} unplaced)",
            "Model": self.model
            or (f"none of its own; the predictions are by {self.starter}" if self.starter else "none"),
            "Roots": ", ".join(f"{name} ({location})" for name, location in self.roots.items()),
            "Recipe": ", ".join(f"{name} {value}" for name, value in self.recipe.items()),
            "Features": ", ".join(sets),
            "Pins": ", ".join(f"{name} (version {version})" for name, version in self.pins.items()),
            "Version": f"{self.version} ({self.size / 1e6:,.1f} MB, format {self.format})",
        }
        return [f"{name:9}{value}" for name, value in rows.items() if value]


def name_starter(manifest: Manifest, model: str | None) -> str | None:
    """Say in words which starter a listed model is, if it is one."""
    entry = manifest.models.get(model or "", {})
    if entry.get("origin") != "starter":
        return None
    return "the dinov2 starter model" if "dinov2" in entry.get("sets", ()) else "the starter model"


def count_files(tables: Tables) -> Counter[str]:
    """Count the current photos: by state, those that are shown, and by root those that are not missing."""
    counts = Counter(tables.manifest.totals)

    def count(ids: np.ndarray) -> Counter[str]:
        states, roots = (tables.pick("files", name, ids) for name in ("state", "root"))
        present = np.bincount(roots[~np.isin(states, [State.FORGOTTEN, State.MISSING])])
        found = Counter({f"root {root}": int(present[root]) for root in np.flatnonzero(present)})
        for state in State:
            found[state.counted_as] += int((states == state).sum())
        found["files"] = int(tables.pick("files", "shows", ids).sum())
        return found

    for ids in cut_ids(range(counts["rows of files"], tables.rows("files"))):
        replaced = np.unique(tables.pick("files", "replaces", ids))
        counts.update(count(ids))
        counts.subtract(count(replaced[replaced >= 0]))
    return counts


def take_totals(snapshot: Snapshot) -> Counter[str]:
    """Count what a version holds, from the manifest's totals and the rows that have come since.

    The result says how far it has counted, so it can be a later manifest's totals.
    """
    totals = snapshot.derive(count_files).copy()
    known = totals["rows of images"]
    switched = snapshot.pick(
        "switches", "image", slice(totals["rows of switches"], snapshot.rows("switches"))
    )
    switched = np.unique(switched[switched < known])

    def count(images: np.ndarray, version: int | None = None) -> dict[str, int]:
        layouts, shown = snapshot.image_states(images, version)
        regions, patches = (int(snapshot.count_rows(layouts[shown], grid).sum()) for grid in (0, PATCH))
        return {"images": int(shown.sum()), "regions": regions, "patches": patches}

    for some in cut_ids(range(len(switched))):
        totals.update(count(switched[some]))
        totals.subtract(count(switched[some], totals["version"]))
    for images in cut_ids(range(known, snapshot.rows("images"))):
        totals.update(count(images))
    marks = {f"rows of {table}": snapshot.rows(table) for table in ("files", "images", "layouts", "switches")}
    marks |= {
        f"rows of grid {one['grid']}": snapshot.next_row(one["grid"])
        for one in snapshot.manifest.sets.values()
    }
    counts = {name: count for name, count in totals.items() if not name.startswith("rows of ")}
    return Counter(counts | marks | {"version": snapshot.version})


def _count_lacking(snapshot: Snapshot, table: str, grid: int) -> tuple[int, int]:
    """Count the images in the results that lack rows of a table, and their regions."""
    images = regions = 0
    if not snapshot.rows(table) and grid <= 0:
        totals = snapshot.derive(take_totals)
        return totals["images"], totals["regions"]
    for layouts in snapshot.find_lacking(table, grid):
        live = layouts[snapshot.layout_states(layouts)[1]]
        images, regions = images + len(live), regions + int(snapshot.count_rows(live).sum())
    return images, regions


def read_status(snapshot: Snapshot) -> Status:
    manifest, totals, lacking = snapshot.manifest, snapshot.derive(take_totals), count_lacking(snapshot)
    _, unclassified = _count_lacking(snapshot, predictions_table(manifest.predicted_by or ""), 0)
    return Status(
        **{
            name: totals[name]
            for name in ("files", "images", "regions", "patches", "failed", "waiting", "missing")
        },
        labels=len(active_labels(snapshot)),
        unplaced_labels=len(unplaced_labels(snapshot)) if snapshot.rows("labels") else 0,
        classified=totals["regions"] - unclassified,
        model=manifest.model,
        starter=name_starter(manifest, manifest.predicted_by),
        min_confidence=threshold(snapshot),
        roots={root["name"]: root["location"] for root in manifest.roots},
        recipe=manifest.recipe,
        sets={name: totals["images"] - lacking.get(name, 0) for name in manifest.sets},
        pins=manifest.pins,
        size=manifest.size,
        version=snapshot.version,
        format=manifest.format,
    )


def count_lacking(snapshot: Snapshot) -> dict[str, int]:
    """Count the images in the results that lack each feature set, for the sets that any lack."""
    counts = {
        name: _count_lacking(snapshot, features_table(name), entry["grid"])[0]
        for name, entry in snapshot.manifest.sets.items()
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
