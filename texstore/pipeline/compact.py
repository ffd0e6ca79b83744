"""Compaction: a little in every run that writes, and all of it on request."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from texstore.backends import Location
from texstore.errors import DamagedError
from texstore.pipeline.runner import Batcher, Runner
from texstore.reports import count_of
from texstore.store.cleanup import clean_up, is_due, set_retention
from texstore.store.commit import Change, commit
from texstore.store.manifest import Part
from texstore.store.rewrite import Merge, plan_merges, write_merged
from texstore.store.snapshot import Snapshot

log = logging.getLogger(__name__)

MB = 2**20
SMALL = 256 * MB  # fewer bytes are done sooner than a cluster starts
TIDY_BUDGET = 32 * MB  # what one run rewrites at most, so that a small run stays small


class Rewrite(NamedTuple):
    table: str
    part: Part
    layouts: np.ndarray  # those whose rows change, ascending

    @property
    def parts(self) -> list[Part]:
        return [self.part]


Plan = TypeVar("Plan", Rewrite, Merge)
NewParts = list[Part] | None  # those that take the old ones' place, or None to leave those


def rewrite_parts(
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


def tidy(snapshot: Snapshot, runner: Runner, tables: Iterable[str] | None = None) -> Snapshot:
    """Merge where very small parts have piled up. For a whole store, also clean up once a day."""
    merges = [
        merge
        for table in (snapshot.manifest.tables if tables is None else tables)
        # A query reads few parts of the features, but all of the other tables'.
        for merge in plan_merges(
            snapshot, table, small=MB if table.startswith("features/") else 4 * MB, target=16 * MB, fan_in=8
        )
    ]
    merges.sort(key=lambda merge: merge.size)
    spent = itertools.accumulate(merge.size for merge in merges)
    snapshot, _ = _merge(
        snapshot, [merge for merge, total in zip(merges, spent, strict=True) if total <= TIDY_BUDGET], runner
    )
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
        merges = [
            merge
            for table in snapshot.manifest.tables
            for merge in plan_merges(snapshot, table, small=32 * MB, target=128 * MB, fan_in=2)
        ]
        snapshot, report.merged = _merge(snapshot, merges, self.runner)
        report.parts = sum(map(len, snapshot.manifest.tables.values()))
        report.keep_days, report.version = snapshot.manifest.keep_days, snapshot.version


def _write_merge(snapshot: Snapshot, merge: Merge) -> list[Part]:
    return [write_merged(snapshot, merge)]


def _merge(snapshot: Snapshot, merges: Sequence[Merge], runner: Runner) -> tuple[Snapshot, int]:
    snapshot, done = rewrite_parts(snapshot, merges, _write_merge, runner, "compact")
    return snapshot, sum(len(merge.parts) - 1 for merge in done)
