"""Recover a store whose manifests and parts no longer agree: a manifest was lost, or a copy lacks parts.

Whatever else is lost can be computed again by the next ingest. So the store goes back to the last version
that is on disk, and then takes in every label that any part still holds.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from texstore.backends import Storage
from texstore.descriptors.picture import resize_map
from texstore.errors import DamagedError
from texstore.regions.maps import decode_map
from texstore.reports import count_of
from texstore.store.check import is_part_lost
from texstore.store.commit import Change, commit
from texstore.store.labels import DRAWN
from texstore.store.manifest import (
    EXPIRED,
    NEWEST,
    Manifest,
    Part,
    list_versions,
    manifest_key,
    mend_manifest,
    read_if_sound,
    walk_back,
    written_at,
)
from texstore.store.parts import read_attributes, read_unlisted, write_part
from texstore.store.schema import LEDGER, TABLES
from texstore.store.snapshot import Snapshot

Row = dict[str, Any]

_IDENTIFYING = ("image", "region", "name", "source", "time", "said")  # enough columns to tell two rows apart
_LINKS = ("replaces", "origin")  # the columns that hold another row's id
MIN_OVERLAP = 0.5  # intersection over union of a recovered label's shape and its region


class LabelPart(NamedTuple):
    """A part of labels as it was found on disk."""

    key: str
    start: int | None  # format 1 parts do not say
    rows: list[Row]

    @property
    def spare(self) -> str:
        return f"{self.key}.zip"


def _read_label_parts(storage: Storage, keys: Iterable[str]) -> list[LabelPart]:
    """Read the intact parts of labels among some keys, oldest first."""
    found = []
    for key in {key.removesuffix(".zip") for key in keys if key.startswith("parts/")}:
        attributes = read_attributes(storage, key)
        if attributes.get("table") == "labels":
            start = attributes.get("start")
            if columns := read_unlisted(storage, key, "labels", 1 if start is None else 2):
                rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
                found.append(LabelPart(key, start, rows))

    def age(part: LabelPart) -> tuple[float, float]:
        return written_at(part.key), min((entry.modified for entry in storage.walk(part.key)), default=0)

    return sorted(found, key=age)


def _index_labels(snapshot: Snapshot) -> set[tuple[Any, ...]]:
    return set(zip(*(snapshot.column("labels", name).tolist() for name in _IDENTIFYING), strict=True))


def _is_known(snapshot: Snapshot, row: Row) -> bool:
    return tuple(row[name] for name in _IDENTIFYING) in snapshot.derive(_index_labels)


def find_strays(snapshot: Snapshot, keys: Iterable[str]) -> list[LabelPart]:
    """Find the intact parts among some keys that hold a label which the store lacks."""
    parts = _read_label_parts(snapshot.storage, keys)
    return [part for part in parts if not all(_is_known(snapshot, row) for row in part.rows)]


def find_lost_commits(snapshot: Snapshot) -> list[LabelPart]:
    """Find labels that were probably committed, by a manifest that is gone.

    The spare manifest shows that no later commit was made, so beside it an unlisted part is a killed
    writer's. Parts of format 1 had no such witness.
    """
    storage = snapshot.storage
    has_witness = read_if_sound(storage, NEWEST) is not None
    keys = {key.removesuffix(".zip") for key in _list_stored(storage)}
    keys -= {part.key for table in snapshot.manifest.tables for part in snapshot.parts(table)}
    suspects = {
        key
        for key in keys
        if (said := read_attributes(storage, key)).get("table") == "labels"
        and not (has_witness and "start" in said)
    }
    for manifest in walk_back(storage) if suspects else ():
        suspects.difference_update(manifest.keys())
    parts = _read_label_parts(storage, suspects)
    return [part for part in parts if any(_can_take(snapshot, row) for row in part.rows)]


def _list_stored(storage: Storage) -> set[str]:
    return {f"parts/{name}" for name in storage.names("parts")}


def _can_take(snapshot: Snapshot, row: Row) -> bool:
    """Tell whether the store lacks a label of a lost commit, and has the very place that it was given to.

    The ids of a lost ingest go to other photos later. Its own labels come back with the next ingest.
    """
    image, region = row["image"], row["region"]
    if row["source"] == DRAWN or image >= snapshot.rows("images") or region >= snapshot.rows("regions"):
        return False
    if _is_known(snapshot, row):
        return False
    if region < 0:
        return True
    same = snapshot.column("labels", "region") == region
    moments = np.maximum(snapshot.column("labels", "said"), snapshot.column("labels", "time") * 10**6)[same]
    if (moments > max(row["said"], row["time"] * 10**6)).any():
        return False  # that region has a later label or withdrawal
    (layout,) = snapshot.records("layouts", snapshot.layouts_of_rows([region]), ("image", "first_region"))
    if layout["image"] != image or not row["shape"]:
        return layout["image"] == image
    try:
        (coded,) = snapshot.read("maps", "regions", [layout["id"]])
    except DamagedError:
        coded = ""
    if not coded:  # lost or pruned, which is no reason to lose the label too
        return True
    held = decode_map(coded) == region - layout["first_region"] + 1
    given = resize_map(decode_map(row["shape"]), held.shape) != 0
    return bool((held & given).sum() >= MIN_OVERLAP * (held | given).sum())


def revive_newest(storage: Storage) -> list[str] | None:
    """Make a store open again whose newest manifest is damaged and has no spare. None if nothing can."""
    version = max(list_versions(storage), default=0)
    if not version or storage.read(manifest_key(version)) == EXPIRED:
        return None
    if mend_manifest(storage, version):
        return []
    if (earlier := next(walk_back(storage), None)) is None:
        return None
    revived = replace(earlier, version=version, revision=earlier.revision + 1, note="repair")
    revived.undone = [*earlier.undone, [earlier.version + 1, version]]
    storage.replace(manifest_key(version), revived.encode())
    return [_explain_return(earlier.version)]


def _explain_return(version: int) -> str:
    return (
        f"The store went back to version {version}, and kept all later labels that were on disk. "
        "Run again any ingest or training that came after it."
    )


def recover_store(snapshot: Snapshot) -> list[str]:
    """Commit a version that needs no absent part of the ledger, and has every label on disk. Gives advice."""
    snapshot, (advice, kept) = commit(snapshot, "repair", _recover)
    if kept is not None:
        for manifest in walk_back(snapshot.storage):
            if kept < manifest.version < snapshot.version:
                snapshot.storage.replace(manifest_key(manifest.version), EXPIRED)
    return advice


def _recover(change: Change) -> tuple[list[str], int | None]:
    """Edit the manifest. Give advice and, if rows were removed, the last version whose rows all remain."""
    base, storage = change.base, change.base.storage
    stored = _list_stored(storage)
    is_lost = functools.cache(lambda table, part: is_part_lost(base, table, part))
    ledger = [(table, part) for table in LEDGER for part in base.parts(table)]
    if all(part.key in stored or part.spare in stored for _, part in ledger):
        # A part that has lost only some files was here once, so its rows are for a backup to restore.
        if not any(is_lost(*entry) for entry in ledger) and (parts := find_lost_commits(base)):
            rows = _add_labels(change.manifest, base, parts, 0)[1]
            return [f"Recovered {count_of(rows, 'label row')} that no version listed."], None
        return [], None
    history = [base.manifest, *(one for one in walk_back(storage) if one.version < base.version)]
    if (whole := _find_whole(history, is_lost)) is None:
        return [], None
    manifest = change.manifest = whole.copy()
    manifest.keep_days, manifest.revision = base.manifest.keep_days, base.manifest.revision + 1
    labels = manifest.tables.get("labels", [])
    del labels[next((at for at, part in enumerate(labels) if is_lost("labels", part)), len(labels)) :]
    starts = {part.key: part.start for one in history for part in one.tables.get("labels", [])}
    found = _read_label_parts(storage, stored.difference(manifest.keys()))
    parts = [part._replace(start=starts.get(part.key, part.start)) for part in found]
    # Where parts disagree, a committed one beats a killed writer's, and then a later one an earlier.
    parts.sort(key=lambda part: part.key in starts)
    unmoved, _ = _add_labels(manifest, Snapshot(storage, manifest.copy()), parts, _count_labels(whole))
    kept = next(
        (one.version for one in history if one.version <= whole.version and _count_labels(one) <= unmoved), 0
    )
    manifest.undone = [*base.manifest.undone, [kept + 1, base.version]]
    manifest.pins = {name: version for name, version in base.manifest.pins.items() if version <= kept}
    advice = [] if whole is base.manifest else [_explain_return(whole.version)]
    if (lacking := base.rows("labels") - _count_labels(manifest)) > 0:
        advice.append(
            f"{count_of(lacking, 'label row')} could not be recovered. If this store is a copy, "
            "copy it again, manifests/ first."
        )
    advice += [f"The pin {name} was lost." for name in base.manifest.pins if name not in manifest.pins]
    return advice, kept


def _count_labels(manifest: Manifest) -> int:
    return sum(part.rows for part in manifest.tables.get("labels", []))


def _find_whole(history: list[Manifest], is_lost: Callable[[str, Part], bool]) -> Manifest | None:
    """Find the newest version whose ledger, labels aside, is on disk.

    None if later commits are on disk too. Then the store has a hole, and going back would throw work away.
    """

    def list_ledger(manifest: Manifest) -> Iterator[tuple[str, Part]]:
        return ((name, part) for name in LEDGER if name != "labels" for part in manifest.tables.get(name, []))

    for at, manifest in enumerate(history):
        if not any(is_lost(*entry) for entry in list_ledger(manifest)):
            following = history[max(at - 1, 0)]  # the copy may have caught this commit half written
            later = set(list_ledger(history[0])).difference(list_ledger(manifest), list_ledger(following))
            return manifest if all(is_lost(*entry) for entry in later) else None
    return None


def _add_labels(manifest: Manifest, base: Snapshot, parts: list[LabelPart], trusted: int) -> tuple[int, int]:
    """List a part with the rows of `parts` that `base` lacks. Ids below `trusted` were its own version's.

    Gives how many of the table's first rows have the ids that they had, and how many rows were added.
    """
    end = base.rows("labels")
    placed = {at: row for one in parts if one.start is not None for at, row in enumerate(one.rows, one.start)}
    chosen = {
        at: row for at, row in sorted(placed.items()) if at >= end and (at < trusted or _can_take(base, row))
    }
    new_ids = {at: new for new, at in enumerate(chosen, end)}
    rows = [
        row | {name: row[name] if row[name] < end else new_ids.get(row[name], -1) for name in _LINKS}
        for row in chosen.values()
    ]
    regions = [*base.column("labels", "region"), *(row["region"] for row in rows)]
    for part in parts:
        seen = {tuple(row[name] for name in _IDENTIFYING) for row in rows}
        for row in part.rows if part.start is None or not trusted else ():
            if tuple(row[name] for name in _IDENTIFYING) not in seen and _can_take(base, row):
                # Its own id is unknown, so the row that it outdates may be another one now.
                is_right = 0 <= row["replaces"] < len(regions) and regions[row["replaces"]] == row["region"]
                rows.append(
                    row | dict.fromkeys(_LINKS, -1) | {"replaces": row["replaces"] if is_right else -1}
                )
                regions.append(row["region"])
    if rows:
        columns = {name: np.array([row[name] for row in rows], object) for name in TABLES["labels"].columns}
        manifest.tables.setdefault("labels", []).append(
            write_part(base.storage, "labels", columns, start=end)
        )
    return end + sum(at == new for at, new in new_ids.items()), len(rows)
