"""Repair: restore what has a copy, and compute the rest again. Ids, drawn regions and labels stay."""

import contextlib
import functools
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from texstore.backends import Location, open_storage
from texstore.descriptors.picture import patch_regions
from texstore.descriptors.sets import find_set
from texstore.errors import DamagedError, InputError, NotReadyError, PassingError
from texstore.models import load_model
from texstore.photos.planes import FULL, LARGE_PIXELS, reduction_of
from texstore.pipeline.classify import classify_regions
from texstore.pipeline.cluster.fitness import Needs
from texstore.pipeline.compact import Rewrite, rewrite_parts, update_lookups
from texstore.pipeline.index import update_index
from texstore.pipeline.ingest.backfill import backfill_sets
from texstore.pipeline.ingest.guard import explain_failure
from texstore.pipeline.ingest.jobs import StoredPhoto, cut_batches
from texstore.pipeline.runner import Runner
from texstore.pipeline.verify import (
    Damage,
    Inspection,
    VerifyReport,
    find_layouts,
    find_unfilled,
    inspect_store,
)
from texstore.regions.maps import decode_map, encode_map, measure_regions
from texstore.reports import Problem
from texstore.store.bundles import check_bundles
from texstore.store.check import DAMAGED, MISSING
from texstore.store.commit import Change, commit
from texstore.store.files import current_files, file_of_each_image
from texstore.store.labels import DRAWN
from texstore.store.manifest import EXPIRED, Part, keep_spare, list_versions, manifest_key, mend_manifest
from texstore.store.parts import forget_arrays, restore_part
from texstore.store.recovery import recover_store, revive_newest
from texstore.store.rewrite import write_around, write_patched
from texstore.store.schema import (
    LEDGER,
    PATCH,
    State,
    features_table,
    patch_predictions_table,
    predictions_table,
)
from texstore.store.snapshot import Handle, Snapshot

LOST = "its region map was lost to damage. Run `texstore ingest` again, with --masks if it has a mask."


def verify_store(store: Location, runner: Runner, *, repair: bool = False) -> VerifyReport:
    """Look for damage. With `repair`, mend what can be mended and look again."""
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
    before = inspect_store(snapshot, runner)
    found = before.report()
    if found.ok and not outcome.repaired:
        return found
    if not repair:
        found.advice.append("Run `texstore verify --repair`, with the photos within reach.")
        return found
    _repair(before, found.damage, runner, outcome)
    after = inspect_store(Snapshot.open(store), runner, sound=before.sound)
    report = after.report()
    remaining = {damage.key for damage in report.damage}
    report.repaired = outcome.repaired + [damage for damage in found.damage if damage.key not in remaining]
    report.problems, report.advice = outcome.problems, outcome.advice + report.advice
    report.ok &= not report.problems
    if any(finding.table in LEDGER for finding in after.findings):
        report.advice.append(
            "A table that cannot be computed again is damaged, and so is its spare copy. Restore those files "
            "from a backup and run the repair again; any backup that has them will do, as they never change."
        )
    elif report.problems and report.damage:
        report.advice.append("Bring the photos within reach, and run `texstore verify --repair` again.")
    return report


def _repair(inspection: Inspection, found: list[Damage], runner: Runner, outcome: VerifyReport) -> None:
    """Mend each thing before those that follow from it: the ledger, maps, features, predictions, index."""
    _restore_manifests(inspection, outcome)
    check_bundles(inspection.snapshot.storage, inspection.snapshot.manifest, repair=True)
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
            snapshot = _repair_maps(snapshot, rewrite, runner, outcome)
    others = [rewrite for rewrite in rewrites if rewrite.table != "maps"]
    snapshot, _ = rewrite_parts(snapshot, others, _write_repaired, runner, "repair")
    lost_sets = {one.table for one in others if one.table.startswith("features/")}
    if lost_sets or any(find_unfilled(snapshot)):
        with contextlib.suppress(DamagedError):  # a map that waits for its photo; the report lists it
            known = [
                name for name in filter(find_set, snapshot.manifest.sets) if features_table(name) in lost_sets
            ]
            problems = backfill_sets(snapshot.storage.url, known, runner).problems
            # A backfill also tries the gaps that are no damage. Those must not fail the repair.
            damage = [*find_unfilled(snapshot.refresh()), *(one for one in found if one.holds in lost_sets)]
            concerned = {(photo["root"], photo["path"]) for one in damage for photo in one.photos}
            outcome.problems += [one for one in problems if (one.root, one.path) in concerned]
    predicted_by = snapshot.manifest.predicted_by
    predictions = {predictions_table(predicted_by or ""), patch_predictions_table(predicted_by or "")}
    if any(one.table in predictions for one in others) or f"model/{predicted_by}" in inspection.objects:
        outcome.advice += _classify_again(snapshot, runner)
    if any(not role.startswith("model/") for role in inspection.objects):
        with contextlib.suppress(DamagedError):
            update_index(update_lookups(snapshot.refresh()), runner)


def _classify_again(snapshot: Snapshot, runner: Runner) -> list[str]:
    """Predict again if the same model would do it: a repair must not change what readers get."""
    with contextlib.suppress(NotReadyError, InputError, DamagedError):
        if load_model(snapshot).id == snapshot.manifest.predicted_by:
            classify_regions(snapshot.storage.url, runner)
            return []
    return ["Some predictions, or the model that made them, were lost. Run `texstore classify`."]


def _restore_copies(inspection: Inspection) -> None:
    """Put back metadata and spare copies in place, which also mends the versions that share them."""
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
                manifest.tables.pop(patch_predictions_table(model), None)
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
    box, area = _measure_maps(snapshot, row, maps)
    return {
        "box": box,
        "area": area,
        "number": patch_regions(maps["regions"], PATCH, (row["height"], row["width"])).ravel(),
    }


class RemadeMaps(NamedTuple):
    layout: int
    maps: dict[str, np.ndarray] | None  # its row of the maps table
    reason: str = ""
    waits: bool = False  # its drawn regions can be saved once the photo is within reach


def _repair_maps(snapshot: Snapshot, rewrite: Rewrite, runner: Runner, outcome: VerifyReport) -> Snapshot:
    """Make lost region maps again. Where that fails, drop the layout, so that an ingest extracts it anew."""
    layouts = rewrite.layouts[snapshot.layout_states(rewrite.layouts)[0]].tolist()
    remade: list[RemadeMaps] = []
    if layouts:
        runner.cluster.start(Needs.of(snapshot.handle), most=-(-len(layouts) // 4))
        batches = cut_batches(layouts, runner.cluster.threads, len(layouts))
        for results in runner.cluster.map(functools.partial(_remake_batch, snapshot.handle), batches):
            remade += results
    failed = [one for one in remade if one.maps is None]
    waiting = [one for one in failed if one.waits]
    for one in waiting or failed:
        if photo := _find_photo(snapshot, one.layout):
            root = snapshot.manifest.roots[photo["root"]]["name"]
            reason = one.reason if waiting else f"{one.reason} So {LOST}"
            outcome.problems.append(Problem(root, photo["path"], "failed", reason))
    if waiting:
        return snapshot
    part = write_patched(snapshot, *rewrite, {one.layout: one.maps for one in remade}.get)

    def swap(change: Change) -> None:
        if change.replace_parts("maps", [rewrite.part], [part]):
            _drop_layouts(change, np.array([one.layout for one in failed], np.int64))

    return commit(snapshot, "repair", swap)[0]


def _drop_layouts(change: Change, layouts: np.ndarray) -> None:
    base = change.base
    images = base.read("layouts", "image", layouts[base.layout_states(layouts)[0]])
    for image in images.tolist():
        change.add_row("switches", image=image, layout=-1, shown=False, version=change.version)
    files = np.flatnonzero(current_files(base) & np.isin(base.column("files", "image"), images))
    for row in base.records("files", files):
        row |= {"shows": False, "stamp": 0, "drawing": 0, "replaces": row["id"]}
        if row["state"] == State.INDEXED:
            row |= {"state": State.INTERRUPTED, "reason": LOST}
        change.add_row("files", **row)


def _find_photo(snapshot: Snapshot, layout: int) -> dict[str, Any] | None:
    file = snapshot.derive(file_of_each_image)[snapshot.read("layouts", "image", [layout])]
    return snapshot.records("files", file)[0] if file[0] >= 0 else None


def _remake_batch(handle: Handle, layouts: list[int]) -> list[RemadeMaps]:
    return [_remake(handle.open(), row) for row in handle.open().records("layouts", layouts)]


def _remake(snapshot: Snapshot, layout: Mapping[str, Any]) -> RemadeMaps:
    photo = _find_photo(snapshot, layout["id"])
    path = photo["path"] if photo else ""
    drawn = _draw_labels(snapshot, layout)
    try:
        automatic, reduction = None, ""
        if drawn is None or layout["training"] or layout["height"] * layout["width"] > LARGE_PIXELS:
            automatic, reduction = _segment(snapshot, photo, layout["id"])
        maps = {"regions": automatic if drawn is None else drawn}
        if layout["training"]:
            maps["training"] = automatic
        # A mask that is all background leaves a drawn layout with automatic regions.
        if not _agree(snapshot, layout, maps, likely=drawn is not None or not layout["drawing"]):
            raise InputError(path, "neither its labels nor the segmenter give the regions that it had.")
    except (InputError, PassingError) as error:
        waits = drawn is not None and isinstance(error, PassingError)
        return RemadeMaps(layout["id"], None, explain_failure(error, path)[1], waits)
    coded = {"training": "", "reduction": reduction} | {
        name: encode_map(one) for name, one in maps.items() if one is not None
    }
    return RemadeMaps(layout["id"], {name: np.array([text], object) for name, text in coded.items()})


def _draw_labels(snapshot: Snapshot, layout: Mapping[str, Any]) -> np.ndarray | None:
    """Give a drawn layout's map if each region has had a label. Its first one has its very shape."""
    if not layout["drawing"]:
        return None
    numbers = snapshot.column("labels", "region") - layout["first_region"] + 1
    ids = np.flatnonzero((numbers > 0) & (numbers <= layout["regions"]))
    ids = ids[np.argsort(snapshot.read("labels", "source", ids) != DRAWN, kind="stable")]
    ids = ids[snapshot.read("labels", "name", ids) != ""]
    ids = ids[np.unique(numbers[ids], return_index=True)[1]]
    sides = layout["height"], layout["width"]
    factor = reduction_of(sides) if snapshot.manifest.recipe["size"] == FULL else 1
    drawn = np.zeros([-(-side // factor) for side in sides], np.uint16)
    for number, shape in zip(
        numbers[ids], map(decode_map, snapshot.read("labels", "shape", ids)), strict=True
    ):
        if shape.shape == drawn.shape:
            drawn[shape != 0] = number
    return drawn if len(ids) == layout["regions"] else None


def _segment(snapshot: Snapshot, photo: Mapping[str, Any] | None, layout: int) -> tuple[np.ndarray, str]:
    from texstore.pipeline.ingest.extract import segment_again  # the driver never loads the kernels

    if photo is None:
        raise InputError("", "its photo is gone.")
    return segment_again(snapshot, StoredPhoto.of(photo), layout)


def _measure_maps(
    snapshot: Snapshot, layout: Mapping[str, Any], maps: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Give a layout's boxes and areas, as they are stored. `maps` are named as the maps table's columns."""
    (image,) = snapshot.records("images", [layout["image"]], ("width", "height"))
    measured = [
        measure_regions(one, layout[name], image["width"], image["height"]) for name, one in maps.items()
    ]
    box, area = map(np.concatenate, zip(*measured, strict=True))
    return box, area.astype(np.float32)


def _agree(snapshot: Snapshot, layout: Mapping[str, Any], maps: Mapping[str, Any], *, likely: bool) -> bool:
    """Tell whether maps give the regions that the features were computed for."""
    if any(numbers.max() != layout[name] for name, numbers in maps.items()):
        return False
    ids = snapshot.row_ids([layout["id"]], training=True)
    try:
        stored = [snapshot.read("regions", name, ids) for name in ("box", "area")]
    except DamagedError:
        return likely
    return all(map(np.array_equal, _measure_maps(snapshot, layout, maps), stored, strict=True))
