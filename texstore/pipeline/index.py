"""Bring a store's search index up to date.

The driver plans from the manifest alone. Each piece is one task, which needs memory of about twice its size.
"""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from texstore.backends import Location
from texstore.errors import DamagedError, InputError, NotReadyError
from texstore.models import have_features
from texstore.pipeline.runner import Runner
from texstore.search import columns
from texstore.search.columns import Span
from texstore.search.index import PREFIX, Build, find_build, open_built_space, write_whitening
from texstore.search.mapped import LostPieceError, is_piece, write_piece
from texstore.search.spaces import (
    CONCEPT,
    LAYOUTS_AT_ONCE,
    SIMILAR,
    Space,
    choose_space,
    find_semantic_set,
    is_whitened,
    name_space,
    open_space,
)
from texstore.search.whitening import can_learn, learn_whitening
from texstore.store.check import check_object
from texstore.store.commit import Change, commit
from texstore.store.snapshot import Handle, Snapshot

if TYPE_CHECKING:
    from texstore.search.cells import Cells, Segment

# From this many regions on, a space gets cells and segments. A model's points cost more to work out.
LARGE, LARGE_FOR_MODEL = 2**17, 2**15
GROWTH = 4  # an index is built again when the store has grown by this factor
# Pieces lie on a fixed grid, so that two writers want the same ones. `MERGED` of one length make up one of
# the next, so a region is written three times at most. The lengths are powers of two, and at least 8.
SHORT, LONG, MERGED = 2**15, 2**21, 8
LONG_WIDTH = 64  # a segment of wider points is shorter than `LONG`, so that it is no larger
LEAST_WHOLE = 0.99  # the share of the images that must have their features, or indexing waits for a backfill
SAMPLED_IMAGES = 4096  # that this share is judged by
LOCAL_ROWS = 2**17  # less work than this does not start a cluster


@dataclass
class SpaceReport:
    by: str
    method: str  # exact or faiss
    indexed: int  # rows of the regions table in segments; a search compares the later ones exactly
    built_at: int | None  # the store's version then; None if it needs no index yet


@dataclass
class IndexReport:
    changed: bool
    spaces: list[SpaceReport]
    version: int

    def summary(self) -> list[str]:
        lines = ["The index is now up to date." if self.changed else "The index was up to date."]
        for one in self.spaces:
            method = "exact search" if one.method == "exact" else f"FAISS over {one.indexed:,} regions"
            built = "" if one.built_at is None else f"; built at version {one.built_at}"
            lines.append(f"  by {one.by}: {method}{built}")
        return lines


def index_store(
    store: Location, runner: Runner, *, rebuild: bool = False, by: Sequence[str] = ()
) -> IndexReport:
    """Update the index, after reading all of it to find damage. The sets in `by` are indexed from now on."""
    before = Snapshot.open(store)
    asked = {choose_space(before, name) for name in by} - {CONCEPT}

    def ask(change: Change) -> None:
        for name in asked:
            change.manifest.sets[name]["indexed"] = True

    commit(before, "index", ask)
    snapshot = update_index(before, runner, rebuild=rebuild, check=True)
    spaces = []
    for name in _list_spaces(snapshot):
        build = find_build(snapshot.manifest, name_space(snapshot, name))
        rows = sum(stop - start for start, stop in build.segments) if build else 0
        spaces.append(SpaceReport(name, "faiss" if rows else "exact", rows, build.version if build else None))
    return IndexReport(snapshot.manifest.objects != before.manifest.objects, spaces, snapshot.version)


def update_index(
    snapshot: Snapshot, runner: Runner, *, rebuild: bool = False, check: bool = False
) -> Snapshot:
    """Index what has piled up, and with `check` read all pieces and replace those that are lost.

    It makes no version if there is nothing to do. Searches do not wait for it: they compare whatever the
    index lacks exactly.
    """
    snapshot = snapshot.refresh()
    keys = [key for role, key in snapshot.manifest.objects.items() if role.startswith(PREFIX)]
    find_lost = functools.partial(_find_lost, snapshot.handle)
    small = snapshot.rows("regions") <= LOCAL_ROWS
    lost = set(runner.map(snapshot, find_lost, keys, small=small)) if check and not rebuild else set()
    for by in (spaces := _list_spaces(snapshot)):
        with contextlib.suppress(NotReadyError):  # its package is not installed here; searches will say so
            snapshot = _update_space(snapshot, runner, by, rebuild, lost)
    if spaces and snapshot.rows("regions") >= LARGE:
        snapshot = _update_columns(snapshot, runner, set(keys) if rebuild else lost)
    if _outdated_roles(snapshot):
        snapshot, _ = commit(snapshot, "index", _drop_outdated)
    return snapshot


def _find_lost(handle: Handle, key: str) -> str | None:
    return key if check_object(handle.open().storage, key) else None


def _list_spaces(snapshot: Snapshot) -> list[str]:
    """List the spaces that are to have an index."""
    manifest = snapshot.manifest
    names = [name for name, entry in manifest.sets.items() if entry["indexed"]]
    if find_semantic_set(snapshot) in names:
        names.append(SIMILAR)
    return names if manifest.predicted_by is None else [*names, CONCEPT]


def _outdated_roles(snapshot: Snapshot) -> list[str]:
    wanted = tuple(f"{PREFIX}{name_space(snapshot, by)}/" for by in _list_spaces(snapshot))
    wanted += tuple(f"{columns.PREFIX}{table}/" for table in columns.list_copied_tables(snapshot))
    return [
        role for role in snapshot.manifest.objects if role.startswith(PREFIX) and not role.startswith(wanted)
    ]


def _drop_outdated(change: Change) -> None:
    for role in _outdated_roles(change.base):
        del change.manifest.objects[role]


def plan_runs(rows: int, longest: int) -> list[Span]:
    """Cover as many of the rows as can be with the longest runs of the grid."""
    runs, start, length = [], 0, max(longest, SHORT)
    while start + SHORT <= rows:
        while start + length > rows:
            length = max(length // MERGED, SHORT)
        runs.append((start, start := start + length))
    return runs


def plan_segments(snapshot: Snapshot, space: Space, cells: Cells) -> list[Span]:
    rows, width = snapshot.rows("regions"), cells.centres.shape[1]
    if space.of_images:  # then only a share of the regions have a point
        width = math.ceil(width * snapshot.rows("layouts") / rows)
    return plan_runs(rows, LONG >> ((width - 1) // LONG_WIDTH).bit_length())


def _update_columns(snapshot: Snapshot, runner: Runner, lost: set[str | None]) -> Snapshot:
    """Copy the columns that filters and hits need, where no piece has them as they are now."""
    runs = plan_runs(snapshot.rows("regions"), LONG)
    tables = columns.list_copied_tables(snapshot)
    wanted = {columns.name_run(snapshot, table, run): (table, run) for table in tables for run in runs}
    listed = snapshot.manifest.objects
    missing = [(role, *piece) for role, piece in wanted.items() if role not in listed or listed[role] in lost]
    if not missing:
        return snapshot
    small = sum(stop - start for *_, (start, stop) in missing) <= 16 * LOCAL_ROWS  # copying is quick
    keys = dict(runner.map(snapshot, functools.partial(_copy_columns, snapshot.handle), missing, small=small))

    def edit(change: Change) -> None:
        objects = change.manifest.objects
        ours, theirs = ({*filter(_is_column, roles)} for roles in (listed, objects))
        if ours == theirs:  # or else another writer was first
            for role in theirs - wanted.keys():
                del objects[role]
            for role, key in keys.items():
                if key is not None:
                    change.add_object(role, key)

    return commit(snapshot, "index", edit)[0]


def _is_column(role: str) -> bool:
    return role.startswith(columns.PREFIX)


def _copy_columns(handle: Handle, task: tuple[str, str, Span]) -> tuple[str, str | None]:
    role, table, run = task
    try:
        return role, columns.copy_columns(handle.open(), table, run)
    except DamagedError:  # that is for `verify` to report, and must not fail the run that ends by indexing
        return role, None


def _update_space(
    snapshot: Snapshot, runner: Runner, by: str, rebuild: bool, lost: set[str | None]
) -> Snapshot:
    name, rows = name_space(snapshot, by), snapshot.rows("regions")
    stored = find_build(snapshot.manifest, name)
    is_large = rows >= (LARGE_FOR_MODEL if by == CONCEPT else LARGE)
    if stored is None and not is_large and not (is_whitened(snapshot, by) and can_learn(snapshot)):
        return snapshot
    build = None if stored is None or rebuild else _keep_sound(snapshot, by, stored, is_large, lost)
    indexed = sum(stop - start for start, stop in build.segments) if build else 0
    if build is not None and build == stored and (not is_large or rows - indexed < SHORT):
        return snapshot
    if not _can_index(snapshot, by, indexed):
        return snapshot
    runner.progress(f"Indexing by {by}", 0, rows)
    if build is None:
        learn = functools.partial(_learn_basis, snapshot.handle, is_large)
        (build,) = runner.map(snapshot, learn, [by], small=rows <= LOCAL_ROWS)
    if is_large:
        build.segments = _write_segments(snapshot, runner, by, build)
    return commit(snapshot, "index", functools.partial(_list_build, by, stored, build))[0]


def _keep_sound(
    snapshot: Snapshot, by: str, build: Build, is_large: bool, lost: set[str | None]
) -> Build | None:
    """Leave out a build's lost segments. None if all of it has to be made anew."""
    needed = [build.whitening] * is_whitened(snapshot, by) + [build.cells] * is_large
    if not all(key and not check_object(snapshot.storage, key) for key in needed):
        return None
    if snapshot.rows("regions") >= GROWTH * build.rows or (build.cells and not is_piece(build.cells)):
        return None
    return dataclasses.replace(
        build, segments={run: key for run, key in build.segments.items() if key not in lost}
    )


def _can_index(snapshot: Snapshot, by: str, first: int) -> bool:
    """Tell whether the regions from `first` on can be placed.

    A store that waits for a backfill or a new model must not fail the run that ends by indexing it.
    """
    try:
        sets = open_space(snapshot, by).sets
    except DamagedError, InputError, NotReadyError:
        return False
    layouts = np.linspace(_find_layout(snapshot, first), snapshot.rows("layouts") - 1, SAMPLED_IMAGES)
    layouts = np.unique(layouts.round().astype(np.int64))
    whole = have_features(snapshot, layouts[snapshot.layout_states(layouts)[1]], sets)
    return whole.mean() >= LEAST_WHOLE if len(whole) else first > 0


def _find_layout(snapshot: Snapshot, region: int) -> int:
    """Find a region's layout by a few reads, where `layouts_of_rows` would read a whole column."""
    layouts = range(snapshot.rows("layouts"))
    return bisect.bisect_right(layouts, region, key=lambda layout: snapshot.start_rows([layout])[0]) - 1


def _learn_basis(handle: Handle, is_large: bool, by: str) -> Build:
    """Learn a new build's whitening and cells, as far as it needs them."""
    snapshot = handle.open()
    build = Build(name_space(snapshot, by), snapshot.version, snapshot.rows("regions"), None, None, {})
    if is_whitened(snapshot, by):
        build.whitening = write_whitening(snapshot, learn_whitening(snapshot, snapshot.version))
    if is_large:
        from texstore.search.cells import POINTS_PER_CELL, Cells, count_cells

        space, live = open_built_space(snapshot, by, build), snapshot.live_layouts
        live = live[have_features(snapshot, live, space.sets)]
        points = len(live) if space.of_images else int(snapshot.count_rows(live).sum())
        count = count_cells(points)
        share = POINTS_PER_CELL * count / points
        # Short runs of photos from all over the store: far fewer chunks to read than single ones.
        chosen = live[(np.arange(len(live)) // 8 * share) % 1 < share]
        cells = Cells.learn(space.place(snapshot, space.list_points(snapshot, chosen), chosen), count)
        build.cells = write_piece(snapshot, cells._asdict())
    return build


def _write_segments(snapshot: Snapshot, runner: Runner, by: str, build: Build) -> dict[Span, str]:
    """Give all the segments that a build should have, after writing those that it lacks."""
    from texstore.search.cells import Cells

    rows, cells = snapshot.rows("regions"), Cells.read(snapshot.storage, build.cells or "")
    runs = plan_segments(snapshot, open_built_space(snapshot, by, build), cells)
    segments = {run: build.segments[run] for run in runs if run in build.segments}
    tasks = [
        (run, {old: key for old, key in build.segments.items() if run[0] <= old[0] and old[1] <= run[1]})
        for run in runs
        if run not in segments
    ]
    todo = sum(stop - start for (start, stop), _ in tasks)
    write = functools.partial(_write_segment, snapshot.handle, by, dataclasses.replace(build, segments={}))
    for run, key in runner.map(snapshot, write, tasks, small=todo <= LOCAL_ROWS):
        segments[run] = key
        todo -= run[1] - run[0]
        runner.progress(f"Indexing by {by}", rows - todo, rows)
    return segments


def _write_segment(
    handle: Handle, by: str, build: Build, task: tuple[Span, dict[Span, str]]
) -> tuple[Span, str]:
    """Write a run's segment. The points come from the shorter ones that it replaces, or from features."""
    from texstore.search.cells import Batch, Cells, Segment, encode_segment

    snapshot, ((start, stop), shorter) = handle.open(), task
    space, cells = open_built_space(snapshot, by, build), Cells.read(snapshot.storage, build.cells or "")
    sources, batches, wanted = {}, [], np.zeros(stop - start, bool)
    for run, key in sorted(shorter.items()):
        with contextlib.suppress(LostPieceError):
            sources[run] = Segment(cells.centres.shape[1], snapshot.storage, key)
    for layouts in _list_layouts(snapshot, start, stop):
        ids = space.list_points(snapshot, layouts)
        wanted[ids[(ids >= start) & (ids < stop)] - start] = True
        layouts = layouts[have_features(snapshot, layouts, space.sets)]
        ids = space.list_points(snapshot, layouts)
        if len(ids := ids[(ids >= start) & (ids < stop)]):
            points = _recall_points(sources, ids)
            batches.append(
                Batch.of(
                    cells, ids - start, space.place(snapshot, ids, layouts) if points is None else points
                )
            )
    sources.clear()
    return (start, stop), write_piece(snapshot, encode_segment(cells, batches, wanted))


def _list_layouts(snapshot: Snapshot, start: int, stop: int) -> Iterator[np.ndarray]:
    """Give the current layouts of a run of regions, in batches. Hidden images come back with their photos."""
    end = _find_layout(snapshot, stop - 1) + 1
    for first in range(_find_layout(snapshot, start), end, LAYOUTS_AT_ONCE):
        layouts = np.arange(first, min(first + LAYOUTS_AT_ONCE, end))
        yield layouts[snapshot.layout_states(layouts)[0]]


def _recall_points(segments: dict[Span, Segment], ids: np.ndarray) -> np.ndarray | None:
    """Give the points of some ascending regions from segments, or None unless those have them all."""
    points = []
    with contextlib.suppress(LostPieceError):
        for run, segment in segments.items():
            points.append(segment.read_points(ids[slice(*np.searchsorted(ids, run))] - run[0])[1])
    return np.concatenate(points) if sum(map(len, points)) == len(ids) else None


def _list_build(by: str, replaced: Build | None, build: Build, change: Change) -> None:
    """List a build in the place of the one that it was planned from, unless another writer was first."""
    current = find_build(change.manifest, build.space)
    if name_space(change.base, by) != build.space:
        return  # the set or the model has changed
    # New segments give way to any other writer's work, and a rebuild only to another rebuild.
    is_rebuilt = replaced is None or replaced.basis != build.basis
    if (current and current.basis) != (replaced and replaced.basis) or (
        current != replaced and not is_rebuilt
    ):
        return
    listed = current.roles() if current else {}
    for role in listed.keys() - build.roles().keys():
        del change.manifest.objects[role]
    for role, key in build.roles().items():
        if listed.get(role) != key:
            change.add_object(role, key)
