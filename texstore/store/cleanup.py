"""Expire old versions, and delete what no remaining version refers to."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass

from texstore.errors import UsageError
from texstore.store.commit import ORPHAN_AGE
from texstore.store.manifest import EXPIRED, manifest_key, read_manifest, written_at
from texstore.store.snapshot import Snapshot

DAY = 24 * 3600.0
RETENTION = 7 * DAY
MIN_RETENTION = 3600.0  # running readers and writers still need the version that they opened
STAMP = "cleaned"


@dataclass
class Cleared:
    versions: int = 0
    objects: int = 0  # parts, models and index files


def clean_up(snapshot: Snapshot, keep: float = RETENTION, *, now: float | None = None) -> Cleared:
    """Keep the newest version, the pinned ones, and those that were the newest within `keep` seconds."""
    if keep < MIN_RETENTION:
        raise UsageError(
            f"Old versions must be kept for at least an hour, not {keep:.0f} s: readers may have them open."
        )
    now = time.time() if now is None else now
    storage = snapshot.storage
    # Listed before the manifests are read, so that nothing is taken for an orphan for being newer than they.
    stored = [f"{folder}/{name}" for folder in ("parts", "objects") for name in storage.names(folder)]
    snapshot = snapshot.refresh()
    unexpired = {entry.key for entry in storage.walk("manifests") if entry.size > len(EXPIRED)}
    pinned = set(snapshot.manifest.pins.values())
    needed, outdated = set(snapshot.manifest.keys()), set[str]()
    expiring = []
    replaced_at = snapshot.manifest.time
    for version in range(snapshot.version - 1, 0, -1):
        if manifest_key(version) in unexpired and (manifest := read_manifest(storage, version)):
            if version in pinned or replaced_at > now - keep:
                needed.update(manifest.keys())
            else:
                outdated.update(manifest.keys())
                expiring.append(version)
            replaced_at = manifest.time
    if expiring and not pinned.issuperset(snapshot.refresh().manifest.pins.values()):
        return clean_up(snapshot, keep, now=now)
    for version in reversed(expiring):
        storage.replace(manifest_key(version), EXPIRED)
    garbage = [key for key in stored if key not in needed and (key in outdated or _is_orphan(key, now))]
    for key in garbage:
        storage.delete(key)
    for draft in storage.walk("drafts"):
        if draft.modified < now - ORPHAN_AGE:
            storage.delete(draft.key)
    storage.replace(STAMP, str(int(time.time())).encode())
    return Cleared(len(expiring), len(garbage))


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
