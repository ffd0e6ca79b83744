"""Expire old versions, delete what no remaining one refers to, and erase forgotten photos from all.

Only erasing ever changes rows. The newest version gets parts without them, and all other parts of
those tables are deleted. Earlier versions then read their rows from the newest's.
"""

import contextlib
import itertools
import math
import time
from dataclasses import dataclass

import numpy as np

from texstore.backends import Storage
from texstore.errors import DamagedError, UsageError
from texstore.store.bundles import find_bundles, read_members
from texstore.store.check import is_part_lost
from texstore.store.commit import ORPHAN_AGE, Change, commit
from texstore.store.files import current_files
from texstore.store.lookups import FOLDER, list_lookups, name_role
from texstore.store.manifest import EXPIRED, Manifest, manifest_key, read_manifest, walk_back, written_at
from texstore.store.parts import blank_rows, read_attributes, write_part
from texstore.store.recovery import find_strays
from texstore.store.schema import LEDGER, TABLES
from texstore.store.snapshot import Snapshot

DAY = 24 * 3600.0
MIN_RETENTION = 3600.0  # running readers and writers still need the version that they opened
STAMP = "cleaned"

# An image's digest stays, since its labels find their photo again by that.
ERASED = {"files": ("path", "key", "reason"), "images": ("glimpse",), "fingerprints": ("cells",)}
ERASED_TERMS = ("key", FOLDER)  # the lookups that could confirm a guess at a path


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
    needed, outdated = set[str](), set[str]()
    lost = _note_keys(storage, snapshot.manifest, needed)
    expiring = []
    replaced_at = snapshot.manifest.time
    for manifest in walk_back(storage):
        if manifest.version >= snapshot.version or manifest.version in pinned or replaced_at > now - keep:
            _note_keys(storage, manifest, needed)
        else:
            _note_keys(storage, manifest, outdated)
            expiring.append(manifest.version)
        replaced_at = manifest.time
    newest = snapshot.refresh().manifest
    if expiring and (not pinned.issuperset(newest.pins.values()) or newest.keep_days * DAY > keep):
        return clean_up(snapshot, now=now)
    garbage = {key for key in stored if key not in needed and (key in outdated or _is_orphan(key, now))}
    if garbage:
        _require_whole(snapshot, lost)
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


def _note_keys(storage: Storage, manifest: Manifest, keys: set[str]) -> list[str]:
    """Add all that a version needs to `keys`. Give those of its bundles whose members are unknown."""
    lost = []
    for bundle in list(find_bundles(storage, manifest, lambda bundle: bundle.key in keys)):
        members = read_members(storage, bundle)
        keys.update([bundle.spare, *(part.key for part in members)])
        lost += [] if members else [bundle.key]
    keys.update(manifest.keys())
    return lost


def _require_whole(snapshot: Snapshot, lost_bundles: list[str]) -> None:
    """Raise if the ledger or a bundle is damaged, as an unlisted part may then be its rows' last copy."""
    ledger = (
        part.key for table in LEDGER for part in snapshot.parts(table) if is_part_lost(snapshot, table, part)
    )
    if key := next(itertools.chain(lost_bundles, ledger), None):
        raise DamagedError(
            f"{snapshot.storage.url}/{key}",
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


def erase_photos(keys: np.ndarray, change: Change) -> None:
    """Erase the photos with these file keys, with their earlier names and forms.

    A photo that an ingest has met again keeps its new row, and an image that a copy shows its thumbnail.
    """
    base = change.base
    current, replaces = current_files(base), base.column("files", "replaces")
    erased = np.zeros(len(current), bool)
    rows = np.flatnonzero(np.isin(base.column("files", "key"), keys) & ~current)
    while len(rows):
        erased[rows] = True
        rows = replaces[rows]
        rows = rows[(rows >= 0) & ~erased[rows]]
    images = base.column("files", "image")
    _blank(change, "files", np.flatnonzero(erased))
    for term in ERASED_TERMS:
        for run, _ in list_lookups(base, "files", term):
            if erased[run.start : run.stop].any():
                del change.manifest.objects[name_role("files", term, run)]
    unused = np.setdiff1d(images[erased], np.r_[-1, images[current]])
    _blank(change, "images", unused)
    _blank(change, "fingerprints", np.flatnonzero(np.isin(base.column("fingerprints", "image"), unused)))
    change.manifest.revision += 1


def _blank(change: Change, table: str, ids: np.ndarray) -> None:
    base, schema = change.base, TABLES[table].columns
    for part in base.parts(table):
        rows = ids[(ids >= part.start) & (ids < part.stop)] - part.start
        if len(rows):
            columns = {name: base.read(table, name, slice(part.start, part.stop)).copy() for name in schema}
            for name in ERASED[table]:
                columns[name][rows] = blank_rows(schema[name], columns[name][rows].shape)
            change.replace_parts(table, [part], [write_part(base.storage, table, columns, start=part.start)])


def delete_traces(snapshot: Snapshot) -> Snapshot:
    """Delete the parts that may still hold what was erased, spare copies and killed writers' parts too.

    It needs no record of what that was, so any later prune finishes the work of one that was stopped.
    """
    storage = snapshot.storage
    if not snapshot.manifest.revision:
        return snapshot
    stored = {f"parts/{name.removesuffix('.zip')}" for name in storage.names("parts")}
    lookups = {
        f"objects/{name}" for name in storage.names("objects") if set(name.split(".")) & set(ERASED_TERMS)
    }
    listed = set[str]()
    _note_keys(storage, snapshot.manifest, listed)
    traces = {key for key in stored - listed if _may_hold_erased(storage, key)}
    traces |= lookups - listed
    if not traces:
        return snapshot

    def fence(change: Change) -> None:
        change.manifest.revision += 1  # a writer that was about to list one of them must start again

    snapshot, _ = commit(snapshot, "prune", fence)
    for key in traces.difference(snapshot.manifest.keys()):
        storage.delete(key)
        storage.delete(f"{key}.zip")
    return snapshot


def _may_hold_erased(storage: Storage, key: str) -> bool:
    """A killed writer's part may have some columns, and nothing yet that names its table."""
    if table := read_attributes(storage, key).get("table"):
        return table in ERASED
    return any(name in columns for name in storage.names(key) for columns in ERASED.values())
