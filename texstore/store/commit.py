"""Commits: build the next manifest, and create it only if no other writer has."""

import bisect
import contextlib
import operator
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xxhash

from texstore.backends import Storage
from texstore.errors import DamagedError, StoreError
from texstore.store.bundles import bundle_parts, open_bundles
from texstore.store.manifest import Part, keep_spare, manifest_key, new_name, read_if_sound, written_at
from texstore.store.parts import as_column, write_part
from texstore.store.schema import FORMAT, LEDGER, TABLES
from texstore.store.snapshot import Snapshot

# Clean-up takes an uncommitted part for an orphan at this age. A commit refuses one of half that age.
ORPHAN_AGE = 24 * 3600.0

# Labels come a few at a time, so a commit writes them together with the last few, in the place of their part.
FEW_LABELS = 128
MOST_FOLDED = 4 * 2**20  # bytes of a part that such a commit may write again
DRAFT_VERSIONS = 32  # a replaced part of few labels is deleted this many versions later

_IN_ORDER = {table: operator.itemgetter(*TABLES[table].columns) for table in LEDGER}


class Change:
    """The next version, while it is being built. Edit `manifest` freely; `base` stays as it was."""

    def __init__(self, base: Snapshot) -> None:
        self.base = base
        self.manifest = base.manifest.copy()
        self.version = base.version + 1
        # Each table's new values, row after row. Tuples would keep the garbage collector busy.
        self._values: dict[str, list[Any]] = defaultdict(list)
        self._next = {table: base.rows(table) for table in LEDGER}
        self._written: list[str] = []

    def add_row(self, table: str, **values: Any) -> int:
        """Add a row to one of the driver's tables, and give its id."""
        self._values[table] += _IN_ORDER[table](values)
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
        start, stop, listed = old[0].start, old[-1].stop, self.manifest.tables.get(table, [])
        parts = list(
            open_bundles(self.base.storage, listed, lambda one: one.start < stop and start < one.stop)
        )
        at = bisect.bisect_left(parts, start, key=lambda other: other.start)
        if parts[at : at + len(old)] != list(old):
            return False
        listed[:] = parts[:at] + parts[at + len(old) :]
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
        for table, values in self._values.items():
            self._write_rows(table, values)
        if self.manifest == self.base.manifest:
            return self.base
        self._note_generations()
        for table in self.manifest.tables.keys() - LEDGER:  # a repair must see the ledger's parts at a glance
            self.manifest.tables[table] = bundle_parts(storage, self.manifest.tables[table], self._written)
        self.manifest.format = FORMAT
        self.manifest.version, self.manifest.time, self.manifest.note = self.version, time.time(), note
        try:
            # The edit may have taken long, and a free number proves nothing in a store that was made anew.
            is_overtaken = self.base.refresh() is not self.base
        except StoreError:
            self._discard()
            raise
        if is_overtaken:
            self._discard()
            return None
        key = manifest_key(self.version)
        if not storage.create(key, self.manifest.encode()):
            # A request that is sent twice loses to itself, so only another's manifest proves a loss.
            winner = read_if_sound(storage, key)
            if winner is None or winner.encode() != self.manifest.encode():
                if winner is not None:
                    self._discard()
                return None
        with contextlib.suppress(StoreError):  # the commit stands, even if the disk has just filled up
            keep_spare(storage, self.manifest)
            if "labels" in self._values:
                self._delete_label_draft()
        return self.base.moved_to(self.manifest)

    def _note_generations(self) -> None:
        """Note for the change feed which tables lost rows, as other values may later fill their ids."""
        old, new = self.base.manifest, self.manifest
        new.generations = {table: first for table, first in old.generations.items() if new.tables.get(table)}
        for table in new.tables.keys() - LEDGER:
            before, after = old.tables.get(table, []), new.tables[table]
            name = table.partition("/")[2]
            same_set = old.sets.get(name, {}).get("version") == new.sets.get(name, {}).get("version")
            if after and not (before and same_set and _has_all_rows(after, before)):
                new.generations[table] = self.version

    def _write_rows(self, table: str, added: list[Any]) -> None:
        schema, start = TABLES[table].columns, self.base.rows(table)
        columns: dict[str, Any] = {name: added[at :: len(schema)] for at, name in enumerate(schema)}
        if table == "labels" and (folded := self._choose_folded(len(added) // len(schema))):
            with contextlib.suppress(DamagedError):  # damage to earlier labels must not keep out a new one
                earlier = slice(folded[0].start, start)
                columns = {
                    name: np.concatenate(
                        [self.base.read(table, name, earlier), as_column(values, schema[name])]
                    )
                    for name, values in columns.items()
                }
                start = earlier.start
                del self.manifest.tables[table][-len(folded) :]
        part = write_part(self.base.storage, table, columns, start=start)
        self._written += [part.key, part.spare]
        self.add_part(table, part, start)

    def _choose_folded(self, rows: int) -> list[Part]:
        """Choose the last parts of labels to write again with some new rows.

        Each part that stays is twice as long as the next, so there are few, and a row is seldom rewritten.
        """
        parts = self.manifest.tables.get("labels", [])
        at = len(parts)
        if "files" not in self._values:  # an ingest merges for itself, outside its commits
            while at and parts[at - 1].rows < max(FEW_LABELS, 2 * rows) and parts[at - 1].size < MOST_FOLDED:
                at -= 1
                rows += parts[at].rows
        return parts[at:]

    def _delete_label_draft(self) -> None:
        """Delete the small part of labels that was folded into another a while ago.

        Each is some twenty files. The delay lets a backup that is under way find those that it has listed.
        """
        storage, then = self.base.storage, self.version - DRAFT_VERSIONS
        before, after = (read_if_sound(storage, manifest_key(version)) for version in (then - 1, then))
        if before and after and after.revision == self.manifest.revision:
            for part in set(before.tables.get("labels", [])).difference(after.tables.get("labels", [])):
                if part.rows < FEW_LABELS and part not in self.manifest.tables["labels"]:
                    storage.delete(part.key)
                    storage.delete(part.spare)

    def _discard(self) -> None:
        for key in self._written:
            self.base.storage.delete(key)


def _has_all_rows(parts: list[Part], earlier: list[Part]) -> bool:
    if parts[: len(earlier)] == earlier:
        return True
    # Where two parts meet, one's stop cancels the other's start. That leaves the edges of the gaps.
    edges = sorted({part.start for part in parts} ^ {part.stop for part in parts})
    places = ((bisect.bisect_right(edges, part.start), part.stop) for part in earlier)
    return all(at % 2 and stop <= edges[at] for at, stop in places)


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


def commit[T](snapshot: Snapshot, note: str, edit: Callable[[Change], T]) -> tuple[Snapshot, T]:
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
