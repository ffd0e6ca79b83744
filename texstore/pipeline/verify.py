"""Verify: check all that the newest version refers to, and name the photos that any damage concerns."""

import contextlib
import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from texstore.descriptors.sets import DEFAULT_SETS, REQUIRED_SETS, find_set
from texstore.errors import DamagedError
from texstore.pipeline.compact import SMALL
from texstore.pipeline.runner import Runner
from texstore.reports import LISTED, Problem, count_of, list_problems
from texstore.store.bundles import check_bundles
from texstore.store.check import (
    DAMAGED,
    Finding,
    check_manifests,
    check_object,
    check_part,
    is_spare_manifest_damaged,
)
from texstore.store.files import showing_files
from texstore.store.manifest import NEWEST, Part, manifest_key
from texstore.store.recovery import find_lost_commits
from texstore.store.rewrite import layout_edges, layouts_within
from texstore.store.schema import LEDGER, features_table
from texstore.store.snapshot import Handle, Snapshot
from texstore.store.status import count_lacking

BATCH_BYTES = 64 * 2**20
BATCH_PARTS = 16


@dataclass
class Damage:
    key: str  # the object's place in the store
    holds: str  # its table, or what else it is for
    fault: str  # missing, damaged, incomplete, outdated or unlisted
    photos: list[dict[str, str]] = field(default_factory=list)  # each with its root and path

    def __str__(self) -> str:
        names = [f"{photo['root']}/{photo['path']}" for photo in self.photos[:LISTED]]
        more = f" and {len(self.photos) - LISTED:,} more" if len(self.photos) > LISTED else ""
        concerned = f". It concerns {', '.join(names)}{more}" if names else ""
        return f"{self.fault}: {self.key} ({self.holds}){concerned}"


@dataclass
class VerifyReport:
    ok: bool  # no damage remains, and a repair lost no photo
    parts: int
    size: int
    version: int
    damage: list[Damage]  # what remains
    repaired: list[Damage] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # photos that a repair could not use
    advice: list[str] = field(default_factory=list)

    def summary(self) -> list[str]:
        checked = f"Checked {count_of(self.parts, 'part')} ({self.size / 1e6:,.1f} MB)"
        lines = []
        if self.repaired:
            lines += [f"Repaired {count_of(len(self.repaired), 'fault')}:", *list_problems(self.repaired)]
        if self.problems:
            lines += ["These photos could not be extracted again:", *list_problems(self.problems)]
        if not self.damage:
            lines.append(f"{checked}: version {self.version} is whole.")
        else:
            lines += [f"{checked}, and found {count_of(len(self.damage), 'fault')}:"]
            lines += list_problems(self.damage)
        return lines + self.advice


@dataclass
class Inspection:
    snapshot: Snapshot
    findings: list[Finding]  # of the parts that have a fault
    objects: dict[str, str]  # faults by role
    manifests: dict[int, str]  # faults by version
    sound: set[str]  # the names of the other parts

    def report(self) -> VerifyReport:
        snapshot = self.snapshot
        damage = [Damage(manifest_key(n), f"version {n}", fault) for n, fault in self.manifests.items()]
        damage += [Damage(snapshot.manifest.objects[role], role, how) for role, how in self.objects.items()]
        bundles = check_bundles(snapshot.storage, snapshot.manifest)
        damage += [Damage(key, "a list of parts", DAMAGED) for key in bundles]
        if is_spare_manifest_damaged(snapshot.storage):
            damage.append(Damage(NEWEST, "spare copy of the newest version", DAMAGED))
        with contextlib.suppress(DamagedError):  # listed below, and mended first by a repair
            strays = find_lost_commits(snapshot.refresh())
            damage += [Damage(part.key, "labels whose manifest is gone", "unlisted") for part in strays]
        # The tables that lead from a row to its photo may be among the damaged, and then fail in any way.
        unsure = any(finding.faults for finding in self.findings if finding.table in LEDGER)
        attempt = contextlib.suppress(Exception) if unsure else contextlib.nullcontext()
        damage += [one for finding in self.findings for one in _describe(snapshot, finding, attempt)]
        advice = []
        with attempt:
            damage += find_unfilled(snapshot)
            advice = _advise_backfill(snapshot)
        parts = [part for table in snapshot.manifest.tables for part in snapshot.parts(table)]
        size = sum(part.size for part in parts)
        return VerifyReport(not damage, len(parts), size, snapshot.version, damage, advice=advice)


def inspect_store(snapshot: Snapshot, runner: Runner, *, sound: Collection[str] = ()) -> Inspection:
    """Check every part, object and manifest, except the `sound` parts, which have just been checked."""
    manifest = snapshot.manifest
    parts = [
        (table, part) for table in manifest.tables for part in snapshot.parts(table) if part.name not in sound
    ]
    small = sum(part.size for _, part in parts) < SMALL
    inspection = Inspection(snapshot, [], {}, dict(check_manifests(snapshot)), set(sound))
    work = functools.partial(_check_parts, snapshot.handle)
    done = 0
    for findings in runner.map(snapshot, work, _cut_batches(parts), small=small):
        inspection.findings += [finding for finding in findings if not finding.is_sound]
        inspection.sound.update(finding.part.name for finding in findings if finding.is_sound)
        done += len(findings)
        runner.progress("Verifying", done, len(parts))
    # A writer may have replaced and deleted a part of the ledger meanwhile.
    newest = snapshot.refresh()
    inspection.findings = [
        one for one in inspection.findings if one.table not in LEDGER or one.part in newest.parts(one.table)
    ]
    for role, key in manifest.objects.items():
        if fault := check_object(snapshot.storage, key):
            inspection.objects[role] = fault
    return inspection


def _cut_batches(parts: list[tuple[str, Part]]) -> Iterator[list[tuple[str, Part]]]:
    batch: list[tuple[str, Part]] = []
    for entry in parts:
        batch.append(entry)
        if len(batch) == BATCH_PARTS or sum(part.size for _, part in batch) > BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _check_parts(handle: Handle, parts: list[tuple[str, Part]]) -> list[Finding]:
    return [check_part(handle.open(), table, part) for table, part in parts]


def find_layouts(snapshot: Snapshot, table: str, runs: Collection[range]) -> np.ndarray:
    return np.unique(np.concatenate([layouts_within(snapshot, table, run) for run in runs]))


def _describe(
    snapshot: Snapshot, finding: Finding, attempt: contextlib.AbstractContextManager[None]
) -> Iterator[Damage]:
    table, part = finding.table, finding.part
    for name, fault in finding.faults.items():
        damage = Damage(f"{part.key}/{name}", table, fault)
        runs = finding.lost.get(name, [range(part.start, part.stop)])
        with attempt:
            damage.photos = _name_photos(snapshot, _find_images(snapshot, table, runs))
        yield damage
    if finding.spare:
        yield Damage(part.spare, f"spare copy of {table}", finding.spare)


def _find_images(snapshot: Snapshot, table: str, runs: list[range]) -> np.ndarray:
    if table not in LEDGER:
        layouts = find_layouts(snapshot, table, runs)
        return snapshot.read("layouts", "image", layouts[np.isin(layouts, snapshot.live_layouts)])
    ids = np.concatenate([np.arange(run.start, run.stop) for run in runs])
    return ids if table == "images" else snapshot.read(table, "image", ids)


def _name_photos(snapshot: Snapshot, images: np.ndarray) -> list[dict[str, str]]:
    files = snapshot.derive(showing_files)
    files = files[np.isin(snapshot.column("files", "image")[files], images)]
    rows = snapshot.records("files", files, ("root", "path"))
    return [{"root": snapshot.manifest.roots[row["root"]]["name"], "path": row["path"]} for row in rows]


def find_unfilled(snapshot: Snapshot) -> Iterator[Damage]:
    """Every ingest has computed the required sets, so a gap in one is an unfinished repair."""
    for table in (features_table(name) for name in REQUIRED_SETS if name in snapshot.manifest.sets):
        gaps = [range(*gap) for gap in snapshot.gaps(table, int(layout_edges(snapshot, table)[-1]))]
        if gaps and len(images := _find_images(snapshot, table, gaps)):
            yield Damage(table, "rows to compute again", "incomplete", _name_photos(snapshot, images))


def _advise_backfill(snapshot: Snapshot) -> list[str]:
    """Name the gaps in the sets that a store can do without. They are no damage."""
    absent = [name for name in DEFAULT_SETS if name not in snapshot.manifest.sets]
    lacking = dict.fromkeys(absent, len(snapshot.live_layouts)) | count_lacking(snapshot)
    return [
        f"The feature set {name} is lacking for {count_of(count, 'image')}. "
        + (
            f"Run `texstore backfill {name}`."
            if find_set(name)
            else "Install it, or backfill it from Python."
        )
        for name, count in lacking.items()
        if count and name not in REQUIRED_SETS
    ]
