"""Expire old versions, and delete what no remaining version refers to."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass

from texstore.errors import DamagedError, UsageError
from texstore.store.check import is_part_lost
from texstore.store.commit import ORPHAN_AGE, Change, commit
from texstore.store.manifest import EXPIRED, manifest_key, read_manifest, walk_back, written_at
from texstore.store.recovery import find_strays
from texstore.store.schema import LEDGER
from texstore.store.snapshot import Snapshot

DAY = 24 * 3600.0
MIN_RETENTION = 3600.0  # running readers and writers still need the version that they opened
STAMP = "cleaned"


@dataclass
class Cleared:
    versions: int = 0
    objects: int = 0  # parts, models and index files


def set_retention(snapshot: Snapshot, keep_days: float) -> Snapshot:
    """Have every later clean-up keep the versions of this many days."""
    if not MIN_RETENTION <= keep_days * DAY < math.inf:
        raise UsageError(
            f"Old versions cannot be kept for {keep_days:g} days. Give a finite time of at least an hour "
            "(0.042 days): readers may have them open."
        )

    def edit(change: Change) -> None:
        change.manifest.keep_days = keep_days

    return commit(snapshot, "set retention", edit)[0]


def clean_up(snapshot: Snapshot, *, now: float | None = None) -> Cleared:
    """Keep the newest version, the pinned ones, and those that were the newest within the retention."""
    now = time.time() if now is None else now
    storage = snapshot.storage
    # Listed before the manifests are read, so that nothing is taken for an orphan for being newer than they.
    stored = [f"{folder}/{name}" for folder in ("parts", "objects") for name in storage.names(folder)]
    snapshot = snapshot.refresh()
    pinned, keep = set(snapshot.manifest.pins.values()), snapshot.manifest.keep_days * DAY
    for version in pinned:  # what a damaged one needs is unknown
        with contextlib.suppress(FileNotFoundError):
            read_manifest(storage, version)
    needed, outdated = set(snapshot.manifest.keys()), set[str]()
    expiring = []
    replaced_at = snapshot.manifest.time
    for manifest in walk_back(storage):
        if manifest.version >= snapshot.version or manifest.version in pinned or replaced_at > now - keep:
            needed.update(manifest.keys())
        else:
            outdated.update(manifest.keys())
            expiring.append(manifest.version)
        replaced_at = manifest.time
    newest = snapshot.refresh().manifest
    if expiring and (not pinned.issuperset(newest.pins.values()) or newest.keep_days * DAY > keep):
        return clean_up(snapshot, now=now)
    garbage = {key for key in stored if key not in needed and (key in outdated or _is_orphan(key, now))}
    if garbage:
        _require_ledger(snapshot)
        for stray in find_strays(snapshot, garbage - outdated):
            garbage -= {stray.key, stray.spare}
    for version in reversed(expiring):
        storage.replace(manifest_key(version), EXPIRED)
    for key in garbage:
        storage.delete(key)
    for draft in storage.walk("drafts"):
        if draft.modified < now - ORPHAN_AGE:
            storage.delete(draft.key)
    storage.replace(STAMP, str(int(time.time())).encode())
    return Cleared(len(expiring), len(garbage))


def _require_ledger(snapshot: Snapshot) -> None:
    """An earlier part may be the last copy of rows that cannot be computed again."""
    for table in LEDGER:
        for part in snapshot.parts(table):
            if is_part_lost(snapshot, table, part):
                raise DamagedError(
                    f"{snapshot.storage.url}/{part.key}",
                    "this part is damaged, so nothing was cleaned up. Run `texstore verify --repair`.",
                )


def _is_orphan(key: str, now: float) -> bool:
    try:
        return written_at(key) < now - ORPHAN_AGE
    except ValueError:
        return False  # not ours: a file browser's, perhaps


def is_due(snapshot: Snapshot) -> bool:
    """Whether a day has passed since the store was made or last cleaned up."""
    last = written_at(snapshot.manifest.identity)
    with contextlib.suppress(FileNotFoundError, ValueError):
        last = int(snapshot.storage.read(STAMP))
    return time.time() - last > DAY
