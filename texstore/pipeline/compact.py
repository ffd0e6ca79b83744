"""Compaction: a little in every run that writes, and all of it on request."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from texstore.backends import Location
from texstore.errors import DamagedError
from texstore.pipeline.runner import Batcher, Runner
from texstore.reports import count_of
from texstore.store.bundles import open_bundles
from texstore.store.cleanup import ERASED, clean_up, is_due, set_retention
from texstore.store.commit import Change, commit, write_object
from texstore.store.lookups import PREFIX, encode_lookup, plan_lookups
from texstore.store.manifest import Part
from texstore.store.rewrite import Merge, plan_merges, write_merged
from texstore.store.schema import LEDGER
from texstore.store.snapshot import Snapshot
from texstore.store.status import take_totals

log = logging.getLogger(__name__)

MB = 2**20
SMALL = 256 * MB  # fewer bytes are done sooner than a cluster starts
TIDY_BUDGET = 32 * MB  # what a small run rewrites at most, so that it stays small
MOST_UNCOUNTED = (
    32  # rows of files; for each that replaces another, `status` reads a chunk of several columns
)


class Rewrite(NamedTuple):
    table: str
    part: Part
    layouts: np.ndarray  # those whose rows change, ascending

    @property
    def parts(self) -> list[Part]:
        return [self.part]


NewParts = list[Part] | None  # those that take the old ones' place, or None to leave those


def rewrite_parts[Plan: (Rewrite, Merge)](
    snapshot: Snapshot,
    plans: Sequence[Plan],
    writer: Callable[[Snapshot, Plan], NewParts],
    runner: Runner,
    note: str,
) -> tuple[Snapshot, list[Plan]]:
    """Write each plan's new parts, and commit them in the place of its old ones.

    Give the newest version and the plans that took effect: another writer may have come first.
    """
    swapped: list[Plan] = []
    revision = snapshot.manifest.revision

    def swap(written: list[tuple[Plan, NewParts]], change: Change) -> list[Plan]:
        if change.manifest.revision != revision:  # an erasure deletes the unlisted parts that it finds
            return []
        return [
            plan
            for plan, new in written
            if new is not None and change.replace_parts(plan.table, plan.parts, new)
        ]

    def record(written: list[tuple[Plan, NewParts]]) -> None:
        nonlocal snapshot
        snapshot, more = commit(snapshot, note, functools.partial(swap, written))
        swapped.extend(more)
        for plan, new in written:
            for part in new if new and plan.table in ERASED else ():
                if part not in snapshot.listed(plan.table):  # it may hold what a prune has just erased
                    snapshot.storage.delete(part.key)
                    snapshot.storage.delete(part.spare)

    if plans:
        small = sum(part.size for plan in plans for part in plan.parts) < SMALL
        results = runner.map(snapshot, functools.partial(writer, snapshot), plans, small=small)
        with Batcher(record) as batcher:
            for done, written in enumerate(zip(plans, results, strict=True), 1):
                runner.progress("Rewriting parts", done, len(plans))
                batcher.add(written)
    return snapshot, swapped


@dataclass
class CompactReport:
    merged: int  # parts that were merged away
    parts: int
    expired_versions: int
    deleted_objects: int
    keep_days: float
    version: int

    def summary(self) -> list[str]:
        return [
            f"Merged away {count_of(self.merged, 'part')}; {self.parts:,} remain. "
            f"Expired {count_of(self.expired_versions, 'version')} "
            f"and deleted {count_of(self.deleted_objects, 'unused object')}. "
            f"Versions are kept for {self.keep_days:g} days."
        ]


def update_lookups(snapshot: Snapshot) -> Snapshot:
    """Write the lookups and take the totals, if the store is large and either is due."""
    planned, revision = plan_lookups(snapshot), snapshot.manifest.revision
    uncounted = snapshot.rows("files") - snapshot.manifest.totals.get("rows of files", 0)
    if not planned or (planned.keys() <= snapshot.manifest.objects.keys() and uncounted <= MOST_UNCOUNTED):
        return snapshot
    try:
        keys = {
            role: write_object(snapshot, *encode_lookup(snapshot, *lookup))
            for role, lookup in planned.items()
            if role not in snapshot.manifest.objects
        }
        totals = dict(take_totals(snapshot))
    except DamagedError as error:  # the rows are read instead, as far as they are needed
        log.warning("%s", error)
        return snapshot

    def edit(change: Change) -> None:
        manifest, wanted = change.manifest, plan_lookups(change.base)
        # After an erasure they hold what it took out. If a longer run is due, its writer lists that.
        if manifest.revision != revision or not keys.keys() <= wanted.keys():
            return
        for role in [role for role in manifest.objects if role.startswith(PREFIX) and role not in wanted]:
            del manifest.objects[role]
        for role in keys.keys() - manifest.objects.keys():
            change.add_object(role, keys[role])
        if totals["version"] > manifest.totals.get("version", 0):
            manifest.totals = totals

    snapshot, _ = commit(snapshot, "lookups", edit)
    for key in set(keys.values()).difference(snapshot.manifest.objects.values()):
        snapshot.storage.delete(key)
    return snapshot


def find_small_size(table: str) -> int:
    """Runs merge parts of fewer bytes. A query reads few parts of the features, but all of other tables'."""
    return MB if table.startswith("features/") else 4 * MB


def _plan_tidying(snapshot: Snapshot, table: str) -> Iterator[Merge]:
    small = find_small_size(table)
    parts = open_bundles(snapshot.storage, snapshot.listed(table), lambda one: one.size < small * one.members)
    return plan_merges(table, parts, small=small, target=16 * MB, fan_in=8)


def tidy(
    snapshot: Snapshot, runner: Runner, tables: Iterable[str] | None = None, budget: int = TIDY_BUDGET
) -> Snapshot:
    """Merge where very small parts have piled up, and update the lookups.

    For a whole store, also clean up once a day.
    """
    names = snapshot.manifest.tables if tables is None else tables
    merges = sorted(
        (merge for table in names for merge in _plan_tidying(snapshot, table)), key=lambda merge: merge.size
    )
    spent = itertools.accumulate(merge.size for merge in merges)
    snapshot, _ = _merge(
        snapshot, [merge for merge, total in zip(merges, spent, strict=True) if total <= budget], runner
    )
    snapshot = update_lookups(snapshot)
    if tables is None and is_due(snapshot):
        try:
            clean_up(snapshot)
        except DamagedError as error:  # the run's own work is done
            log.warning("%s", error)
    return snapshot


class Compaction:
    """The steps of a whole compaction, which the compact flow calls in order."""

    def __init__(self, store: Location, runner: Runner) -> None:
        self.store, self.runner = store, runner
        self.report = CompactReport(0, 0, 0, 0, 0, 0)

    def clean_up(self, keep_days: float | None) -> None:
        if keep_days is not None:
            set_retention(Snapshot.open(self.store), keep_days)
        cleared = clean_up(Snapshot.open(self.store))
        self.report.expired_versions, self.report.deleted_objects = cleared.versions, cleared.objects

    def merge(self) -> None:
        snapshot, report = Snapshot.open(self.store), self.report
        merges: list[Merge] = []
        for table in snapshot.manifest.tables:
            # A part of the ledger is held whole, with its spare copy, while it is written or erased from.
            small, target = (16 * MB, 32 * MB) if table in LEDGER else (32 * MB, 128 * MB)
            merges += plan_merges(table, snapshot.parts(table), small=small, target=target, fan_in=2)
        snapshot, report.merged = _merge(snapshot, merges, self.runner)
        snapshot = update_lookups(snapshot)
        report.parts = sum(part.members for parts in snapshot.manifest.tables.values() for part in parts)
        report.keep_days, report.version = snapshot.manifest.keep_days, snapshot.version


def _write_merge(snapshot: Snapshot, merge: Merge) -> list[Part]:
    return [write_merged(snapshot, merge)]


def _merge(snapshot: Snapshot, merges: Sequence[Merge], runner: Runner) -> tuple[Snapshot, int]:
    snapshot, done = rewrite_parts(snapshot, merges, _write_merge, runner, "compact")
    return snapshot, sum(len(merge.parts) - 1 for merge in done)
