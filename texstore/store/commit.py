"""Commits: build the next manifest, and create it only if no other writer has."""

from __future__ import annotations

import bisect
import operator
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import xxhash

from texstore.errors import DamagedError, StoreError
from texstore.storage import Storage
from texstore.store.manifest import Part, manifest_key, new_name, written_at
from texstore.store.parts import write_part
from texstore.store.schema import FORMAT, LEDGER, TABLES
from texstore.store.snapshot import Snapshot

T = TypeVar("T")

# Clean-up takes an uncommitted part for an orphan at this age. A commit refuses one of half that age.
ORPHAN_AGE = 24 * 3600.0

_IN_ORDER = {table: operator.itemgetter(*TABLES[table].columns) for table in LEDGER}


class Change:
    """The next version in the making. Edit `manifest` freely; `base` stays as it was."""

    def __init__(self, base: Snapshot) -> None:
        self.base = base
        self.manifest = base.manifest.copy()
        self.version = base.version + 1
        self._rows: dict[str, list[tuple[Any, ...]]] = {}
        self._next = {table: base.rows(table) for table in LEDGER}
        self._written: list[str] = []

    def add_row(self, table: str, **values: Any) -> int:
        """Add a row to one of the driver's tables, and give its id."""
        self._rows.setdefault(table, []).append(_IN_ORDER[table](values))
        self._next[table] += 1
        return self._next[table] - 1

    def add_part(self, table: str, part: Part, start: int) -> bool:
        """List a written part as the rows from `start` on. False if another writer has filled any of them."""
        self._check_age(part.key)
        parts = self.manifest.tables.setdefault(table, [])
        at = bisect.bisect_right(parts, start, key=lambda other: other.stop)
        if at < len(parts) and parts[at].start < start + part.rows:
            return False
        parts.insert(at, part._replace(start=start))
        return True

    def replace_parts(self, table: str, old: Sequence[Part], new: Sequence[Part]) -> bool:
        """Put parts in the place of adjacent ones. False if another writer has replaced any of those."""
        parts = self.manifest.tables.get(table, [])
        at = bisect.bisect_left(parts, old[0].start, key=lambda other: other.start)
        if parts[at : at + len(old)] != list(old):
            return False
        del parts[at : at + len(old)]
        return all(self.add_part(table, part, part.start) for part in new)

    def add_object(self, role: str, key: str) -> None:
        """List a file that `write_object` wrote, in the place of any that had this role."""
        self._check_age(key)
        self.manifest.objects[role] = key

    def _check_age(self, key: str) -> None:
        if time.time() - written_at(key) > ORPHAN_AGE / 2:
            raise StoreError(
                self.base.storage.url,
                f"this run stood still for over {ORPHAN_AGE / 7200:.0f} hours, or a worker's clock is slow, "
                "so clean-up may have taken its uncommitted work. Run it again; what it committed stays.",
            )

    def publish(self, note: str) -> Snapshot | None:
        """Give the new snapshot, or None if another writer has taken the version."""
        storage = self.base.storage
        for table, rows in self._rows.items():
            columns = dict(zip(TABLES[table].columns, zip(*rows, strict=True), strict=True))
            part = write_part(storage, table, columns)
            self._written += [part.key, part.spare]
            self.add_part(table, part, self.base.rows(table))
        if self.manifest == self.base.manifest:
            return self.base
        self.manifest.format = FORMAT
        self.manifest.version, self.manifest.time, self.manifest.note = self.version, time.time(), note
        if storage.create(manifest_key(self.version), self.manifest.encode()):
            return Snapshot(storage, self.manifest, self.base._cache)
        for key in self._written:
            storage.delete(key)
        return None


def write_object(snapshot: Snapshot, data: bytes, suffix: str) -> str:
    """Write a file, such as a model, for `Change.add_object`. Its key holds its checksum."""
    key = f"objects/{new_name()}-{xxhash.xxh3_64_hexdigest(data)}{suffix}"
    snapshot.storage.write({key: data})
    return key


def read_object(storage: Storage, key: str) -> bytes:
    try:
        data = storage.read(key)
    except FileNotFoundError:
        raise DamagedError(f"{storage.url}/{key}", "it is missing. Run `texstore verify`.") from None
    if f"-{xxhash.xxh3_64_hexdigest(data)}" not in key:
        raise DamagedError(f"{storage.url}/{key}", "it fails its checksum. Run `texstore verify`.")
    return data


def commit(snapshot: Snapshot, note: str, edit: Callable[[Change], T]) -> tuple[Snapshot, T]:
    """Apply `edit` to the newest version, again if another writer gets there first.

    `edit` must decide everything from `change.base`, and touch nothing else. If it changes nothing, no
    version is made.
    """
    while True:
        started = time.monotonic()
        snapshot = snapshot.refresh()
        change = Change(snapshot)
        result = edit(change)
        published = change.publish(note)
        if published is not None:
            return published, result
        time.sleep(random.random() * (time.monotonic() - started))
