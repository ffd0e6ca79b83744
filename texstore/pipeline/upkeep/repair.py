"""Repair: restore what has a copy, and compute the rest again. Ids, drawn regions and labels stay."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from itertools import chain

import numpy as np

from texstore.errors import DamagedError, InputError, NotReadyError
from texstore.pipeline.ingest.backfill import backfill_sets
from texstore.pipeline.ingest.recipe import computable_sets
from texstore.pipeline.runner import Runner
from texstore.pipeline.upkeep.remap import measure_maps, repair_maps
from texstore.pipeline.upkeep.rewrites import Rewrite, rewrite_parts
from texstore.pipeline.upkeep.verify import (
    Damage,
    Inspection,
    VerifyReport,
    find_layouts,
    find_unfilled,
    inspect_store,
)
from texstore.regions.grid import patch_regions
from texstore.regions.runs import decode_map
from texstore.storage import Location, open_storage
from texstore.store.check import DAMAGED, MISSING
from texstore.store.commit import Change, commit
from texstore.store.manifest import EXPIRED, Part, keep_spare, list_versions, manifest_key, mend_manifest
from texstore.store.parts import forget_arrays
from texstore.store.recovery import recover_store, revive_newest
from texstore.store.rewrite import write_around, write_patched
from texstore.store.schema import LEDGER, PATCH, predictions_table
from texstore.store.snapshot import Snapshot
from texstore.store.spare import restore_part


def verify_store(store: Location, runner: Runner, *, repair: bool = False) -> VerifyReport:
    outcome = VerifyReport(False, 0, 0, 0, [])
    try:
        snapshot = Snapshot.open(store)
    except DamagedError as error:
        storage = open_storage(store)
        version = max(list_versions(storage), default=0)
        damage = Damage(error.path.removeprefix(f"{storage.url}/"), "the newest version", DAMAGED)
        advice = revive_newest(storage) if repair else None
        if advice is None:
            remedy = "No earlier version is left to go back to. Restore manifests/ from a backup."
            return VerifyReport(False, 0, 0, version, [damage], advice=[remedy if repair else str(error)])
        snapshot, outcome.repaired, outcome.advice = Snapshot.open(store), [damage], advice
    before = runner.stage("verify", lambda: inspect_store(snapshot, runner), retry=True)
    found = before.report()
    if found.ok and not outcome.repaired:
        return found
    if not repair:
        found.advice.append("Run `texstore verify --repair`, with the photos within reach.")
        return found
    runner.stage("repair", lambda: _repair(before, runner, outcome))
    after = runner.stage(
        "verify again", lambda: inspect_store(Snapshot.open(store), runner, sound=before.sound), retry=True
    )
    report = after.report()
    remaining = {damage.key for damage in report.damage}
    report.repaired = outcome.repaired + [damage for damage in found.damage if damage.key not in remaining]
    report.problems, report.advice = outcome.problems, outcome.advice
    report.ok &= not report.problems
    if any(finding.table in LEDGER for finding in after.findings):
        report.advice.append(
            "A table that cannot be computed again is damaged, and so is its spare copy. Restore those files "
            "from a backup and run the repair again; any backup that has them will do, as they never change."
        )
    elif report.problems and report.damage:
        report.advice.append("Bring the photos within reach, and run `texstore verify --repair` again.")
    return report


def _repair(inspection: Inspection, runner: Runner, outcome: VerifyReport) -> None:
    _restore_manifests(inspection, outcome)
    _restore_copies(inspection)
    forget_arrays()
    snapshot = Snapshot.open(inspection.snapshot.storage.url)
    if advice := recover_store(snapshot):
        outcome.advice += advice
        snapshot = snapshot.refresh()
        inspection = inspect_store(snapshot, runner, sound=inspection.sound)
        _restore_copies(inspection)
    keep_spare(snapshot.storage, snapshot.refresh().manifest)
    snapshot, advice = commit(snapshot, "repair", functools.partial(_drop_objects, inspection))
    outcome.advice += advice
    lost = [finding for finding in inspection.findings if finding.lost]
    if any(finding.table in LEDGER for finding in lost):
        return  # everything else is found through those tables
    rewrites = [
        Rewrite(one.table, one.part, find_layouts(snapshot, one.table, [*chain(*one.lost.values())]))
        for one in lost
    ]
    for rewrite in rewrites:
        if rewrite.table == "maps":
            snapshot = repair_maps(snapshot, rewrite, runner, outcome)
    others = [rewrite for rewrite in rewrites if rewrite.table != "maps"]
    snapshot, _ = rewrite_parts(snapshot, others, _write_repaired, runner, "repair")
    if any(find_unfilled(snapshot)) or any(one.table.startswith("features/") for one in others):
        with contextlib.suppress(DamagedError):  # a map that waits for its photo; the report lists it
            outcome.problems += backfill_sets(snapshot.storage.url, (), runner).problems
    tables = [rewrite.table for rewrite in others]
    outcome.advice += _advise(snapshot, tables)
    predicted_by = snapshot.manifest.predicted_by
    if predictions_table(predicted_by or "") in tables or f"model/{predicted_by}" in inspection.objects:
        outcome.advice += _classify_again(snapshot, runner)
    if any(not role.startswith("model/") for role in inspection.objects):
        from texstore.pipeline.index import update_index

        with contextlib.suppress(DamagedError):
            update_index(snapshot, runner)


def _classify_again(snapshot: Snapshot, runner: Runner) -> list[str]:
    """Only if that would use the same model: a repair must not change what readers get."""
    from texstore.pipeline.concepts.classify import ClassifyOptions, classify_regions
    from texstore.store.models import load_model

    with contextlib.suppress(NotReadyError, InputError, DamagedError):
        if load_model(snapshot).id == snapshot.manifest.predicted_by:
            classify_regions(snapshot.storage.url, ClassifyOptions(), runner)
            return []
    return ["Some predictions, or the model that made them, were lost. Run `texstore classify`."]


def _restore_copies(inspection: Inspection) -> None:
    """These go back in their own places, which also mends the earlier versions that share them."""
    storage = inspection.snapshot.storage
    for finding in inspection.findings:
        part = finding.part
        if finding.table in LEDGER and finding.spare == MISSING and not storage.names(part.key):
            continue  # nothing is left of it, and `recover_store` must see that
        for name, data in finding.metadata.items():
            storage.replace(f"{part.key}/{name}", data)
        if finding.table in LEDGER:
            for name in restore_part(storage, part, finding.names, finding.lost):
                del finding.lost[name]


def _restore_manifests(inspection: Inspection, outcome: VerifyReport) -> None:
    storage, newest = inspection.snapshot.storage, inspection.snapshot.manifest
    for version, fault in inspection.manifests.items():
        if version == newest.version:  # it was read from its spare
            storage.replace(manifest_key(version), newest.encode())
        elif version not in newest.pins.values():
            storage.replace(manifest_key(version), EXPIRED)
        elif fault == MISSING or not mend_manifest(storage, version):
            outcome.advice.append(
                f"Version {version} is pinned: restore {manifest_key(version)} from a backup, or unpin it."
            )


def _drop_objects(inspection: Inspection, change: Change) -> list[str]:
    manifest, advice = change.manifest, []
    for role in inspection.objects:
        if manifest.objects.get(role) == inspection.snapshot.manifest.objects[role]:
            del manifest.objects[role]
            kind, _, model = role.partition("/")
            if kind == "model" and model != manifest.predicted_by:
                manifest.models.pop(model, None)
                manifest.tables.pop(predictions_table(model), None)
            if kind == "model" and model == manifest.model:
                manifest.model = None
                advice.append("The current model was lost; its predictions stay. Run `texstore train`.")
    return advice


def _write_repaired(snapshot: Snapshot, rewrite: Rewrite) -> list[Part] | None:
    if rewrite.table not in ("regions", "patches"):
        return list(write_around(snapshot, *rewrite))
    try:
        return [write_patched(snapshot, *rewrite, functools.partial(_measure, snapshot))]
    except DamagedError:
        return None  # its map waits for a photo


def _measure(snapshot: Snapshot, layout: int) -> dict[str, np.ndarray] | None:
    """A layout's rows of the regions and the patches tables, which follow from its maps."""
    (row,), (coded,) = snapshot.records("layouts", [layout]), snapshot.records("maps", [layout])
    if not coded["regions"]:
        return None
    maps = {name: decode_map(coded[name]) for name in ("regions", "training") if coded[name]}
    box, area = measure_maps(snapshot, row, maps)
    return {"box": box, "area": area, "number": patch_regions(maps["regions"], PATCH).ravel()}


def _advise(snapshot: Snapshot, tables: Sequence[str]) -> list[str]:
    manifest = snapshot.manifest
    own = manifest.sets.keys() - {one.name for one in computable_sets(manifest, ())}
    return [
        f"Feature set {name} is your own: compute its lost rows with `texstore.backfill` from Python."
        for name in sorted(own)
        if f"features/{name}" in tables
    ]
