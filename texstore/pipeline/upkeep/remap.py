"""Make region maps again, from their labels' shapes or by segmenting their photos."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from texstore.errors import DamagedError, InputError, PassingError
from texstore.pipeline.cluster.fitness import Needs
from texstore.pipeline.ingest.guard import explain_failure
from texstore.pipeline.ingest.jobs import cut_batches
from texstore.pipeline.runner import Runner
from texstore.pipeline.upkeep.rewrites import Rewrite
from texstore.regions.runs import decode_map, encode_map, measure_regions
from texstore.regions.segmenters import find_regions
from texstore.reports import Problem
from texstore.store.commit import Change, commit
from texstore.store.files import current_files, file_of_each_image
from texstore.store.labels import DRAWN
from texstore.store.rewrite import write_patched
from texstore.store.schema import State
from texstore.store.snapshot import Handle, Snapshot

if TYPE_CHECKING:
    from texstore.pipeline.upkeep.verify import VerifyReport

LOST = "its region map was lost to damage. Run `texstore ingest` again, with --masks if it has a mask."


class Remade(NamedTuple):
    layout: int
    maps: dict[str, np.ndarray] | None  # its row of the maps table
    reason: str = ""
    waits: bool = False  # its drawn regions can be saved once the photo is within reach


def repair_maps(snapshot: Snapshot, rewrite: Rewrite, runner: Runner, outcome: VerifyReport) -> Snapshot:
    """An image whose map cannot be made as it was loses its layout, so that an ingest extracts it again."""
    layouts = rewrite.layouts[snapshot.layout_states(rewrite.layouts)[0]].tolist()
    remade: list[Remade] = []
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
            _give_up(change, np.array([one.layout for one in failed], np.int64))

    return commit(snapshot, "repair", swap)[0]


def _give_up(change: Change, layouts: np.ndarray) -> None:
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


def _remake_batch(handle: Handle, layouts: list[int]) -> list[Remade]:
    return [_remake(handle.open(), row) for row in handle.open().records("layouts", layouts)]


def _remake(snapshot: Snapshot, layout: Mapping[str, Any]) -> Remade:
    photo = _find_photo(snapshot, layout["id"])
    path = photo["path"] if photo else ""
    drawn = _draw_labels(snapshot, layout)
    try:
        automatic = _segment(snapshot, photo) if drawn is None or layout["training"] else None
        maps = {"regions": automatic if drawn is None else drawn}
        if layout["training"]:
            maps["training"] = automatic
        # A mask that is all background leaves a drawn layout with automatic regions.
        if not _agree(snapshot, layout, maps, likely=drawn is not None or not layout["drawing"]):
            raise InputError(path, "neither its labels nor the segmenter give the regions that it had.")
    except (InputError, PassingError) as error:
        waits = drawn is not None and isinstance(error, PassingError)
        return Remade(layout["id"], None, explain_failure(error, path)[1], waits)
    coded = {"training": ""} | {name: encode_map(one) for name, one in maps.items() if one is not None}
    return Remade(layout["id"], {name: np.array([text], object) for name, text in coded.items()})


def _draw_labels(snapshot: Snapshot, layout: Mapping[str, Any]) -> np.ndarray | None:
    """Give a drawn layout's map if each region has had a label. Its first one has its very shape."""
    if not layout["drawing"]:
        return None
    numbers = snapshot.column("labels", "region") - layout["first_region"] + 1
    ids = np.flatnonzero((numbers > 0) & (numbers <= layout["regions"]))
    ids = ids[np.argsort(snapshot.read("labels", "source", ids) != DRAWN, kind="stable")]
    ids = ids[snapshot.read("labels", "name", ids) != ""]
    ids = ids[np.unique(numbers[ids], return_index=True)[1]]
    drawn = np.zeros((layout["height"], layout["width"]), np.uint16)
    for number, shape in zip(
        numbers[ids], map(decode_map, snapshot.read("labels", "shape", ids)), strict=True
    ):
        if shape.shape == drawn.shape:
            drawn[shape != 0] = number
    return drawn if len(ids) == layout["regions"] else None


def _segment(snapshot: Snapshot, photo: Mapping[str, Any] | None) -> np.ndarray:
    from texstore.pipeline.ingest.backfill import Source
    from texstore.pipeline.ingest.describe import load_kernels
    from texstore.pipeline.ingest.fill import decode_source, read_source

    if photo is None:
        raise InputError("", "its photo is gone.")
    load_kernels()
    picture = decode_source(snapshot, read_source(snapshot, Source.of(photo)), photo["path"])
    return find_regions(picture, snapshot.manifest.recipe["segmenter"]).numbers


def measure_maps(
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
    return all(map(np.array_equal, measure_maps(snapshot, layout, maps), stored))
