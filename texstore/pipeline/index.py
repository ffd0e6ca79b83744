"""Bring a store's search index up to date."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from texstore.backends import Location
from texstore.errors import DamagedError, InputError, NotReadyError
from texstore.models import have_features
from texstore.pipeline.runner import Runner
from texstore.search.index import PREFIX, Build, Span, find_build, open_built_space, read_arrays, write_arrays
from texstore.search.spaces import (
    CONCEPT,
    SIMILAR,
    choose_space,
    find_semantic_set,
    is_whitened,
    name_space,
    open_space,
)
from texstore.search.whitening import can_learn, learn_whitening
from texstore.store.commit import Change, commit
from texstore.store.snapshot import Handle, Snapshot

# From this many regions on, a space gets cells and segments. A model's points cost more to work out.
LARGE, LARGE_FOR_MODEL = 2**17, 2**15
GROWTH = 4  # an index is built again when the store has grown by this factor
# Segments lie on a fixed grid, so that two writers want the same ones, and a region is written at most
# twice: in a short one, and when those make up a long one. Both are multiples of 8.
SHORT, LONG = 2**15, 2**19
LEAST_WHOLE = 0.99  # the share of the images that must have their features, or indexing waits for a backfill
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
    """Index what has piled up, and replace what is missing or, with `check`, damaged.

    It makes no version if there is nothing to do. Searches do not wait for it: they compare whatever the
    index lacks exactly.
    """
    snapshot = snapshot.refresh()
    for by in _list_spaces(snapshot):
        with contextlib.suppress(NotReadyError):  # its package is not installed here; searches will say so
            snapshot = _update_space(snapshot, runner, by, rebuild, check)
    if _outdated_roles(snapshot):
        snapshot, _ = commit(snapshot, "index", _drop_outdated)
    return snapshot


def _list_spaces(snapshot: Snapshot) -> list[str]:
    """The spaces that are to have an index."""
    manifest = snapshot.manifest
    names = [name for name, entry in manifest.sets.items() if entry["indexed"]]
    if find_semantic_set(snapshot) in names:
        names.append(SIMILAR)
    return names if manifest.predicted_by is None else [*names, CONCEPT]


def _outdated_roles(snapshot: Snapshot) -> list[str]:
    wanted = tuple(f"{PREFIX}{name_space(snapshot, by)}/" for by in _list_spaces(snapshot))
    return [
        role for role in snapshot.manifest.objects if role.startswith(PREFIX) and not role.startswith(wanted)
    ]


def _drop_outdated(change: Change) -> None:
    for role in _outdated_roles(change.base):
        del change.manifest.objects[role]


def plan_segments(rows: int) -> list[Span]:
    edges = [*range(0, rows // LONG * LONG, LONG), *range(rows // LONG * LONG, rows + 1, SHORT)]
    return list(itertools.pairwise(edges))


def _update_space(snapshot: Snapshot, runner: Runner, by: str, rebuild: bool, check: bool) -> Snapshot:
    name, rows = name_space(snapshot, by), snapshot.rows("regions")
    stored = find_build(snapshot.manifest, name)
    is_large = rows >= (LARGE_FOR_MODEL if by == CONCEPT else LARGE)
    if stored is None and not is_large and not (is_whitened(snapshot, by) and can_learn(snapshot)):
        return snapshot
    build = None if stored is None or rebuild else _keep_sound(snapshot, stored, check)
    if build is not None and (
        rows >= GROWTH * build.rows
        or (is_large and not build.cells)
        or (is_whitened(snapshot, by) and not build.whitening)
    ):
        build = None
    runs = plan_segments(rows) if is_large else []
    if build is not None and build == stored and set(runs) == set(build.segments):
        return snapshot
    if not _can_index(snapshot, by):
        return snapshot
    runner.progress("Indexing", 0, rows)
    if build is None:
        learn = functools.partial(_learn_basis, snapshot.handle, is_large)
        (build,) = runner.map(snapshot, learn, [by], small=rows <= LOCAL_ROWS)
    build.segments = {run: key for run, key in build.segments.items() if run in runs}
    missing = [run for run in runs if run not in build.segments]
    if missing:
        todo = sum(stop - start for start, stop in missing)
        encode = functools.partial(
            _write_segment, snapshot.handle, by, dataclasses.replace(build, segments={})
        )
        for run, key in runner.map(snapshot, encode, missing, small=todo <= LOCAL_ROWS):
            build.segments[run] = key
            todo -= run[1] - run[0]
            runner.progress("Indexing", rows - todo, rows)
    return commit(snapshot, "index", functools.partial(_list_build, by, stored, build))[0]


def _keep_sound(snapshot: Snapshot, build: Build, check: bool) -> Build:
    """Leave out the pieces that are gone or damaged. Segments are only looked for, unless `check` is set."""
    present = {f"objects/{name}" for name in snapshot.storage.names("objects")} if build.segments else set()

    def keep(key: str | None) -> str | None:
        try:
            return key if key is None or read_arrays(snapshot, key) else None
        except DamagedError:
            return None

    segments = {run: key for run, key in build.segments.items() if (keep(key) if check else key in present)}
    return dataclasses.replace(
        build, whitening=keep(build.whitening), cells=keep(build.cells), segments=segments
    )


def _can_index(snapshot: Snapshot, by: str) -> bool:
    """A store that waits for a backfill or a new model must not fail the run that ends by indexing it."""
    try:
        sets = open_space(snapshot, by).sets
    except (DamagedError, InputError, NotReadyError):
        return False
    whole = have_features(snapshot, snapshot.live_layouts, sets)
    return len(whole) > 0 and whole.mean() >= LEAST_WHOLE


def _learn_basis(handle: Handle, is_large: bool, by: str) -> Build:
    """Learn a new build's whitening and cells, as far as it needs them."""
    snapshot = handle.open()
    build = Build(name_space(snapshot, by), snapshot.version, snapshot.rows("regions"), None, None, {})
    if is_whitened(snapshot, by):
        build.whitening = write_arrays(snapshot, learn_whitening(snapshot, snapshot.version)._asdict())
    if is_large:
        from texstore.search.cells import POINTS_PER_CELL, count_cells, learn_cells

        space, live = open_built_space(snapshot, by, build), snapshot.live_layouts
        live = live[have_features(snapshot, live, space.sets)]
        count = count_cells(build.rows)
        share = POINTS_PER_CELL * count / (len(live) if space.of_images else snapshot.count_rows(live).sum())
        # Short runs of photos from all over the store: far fewer chunks to read than single ones.
        runs = np.arange(len(live)) // 8
        chosen = live[(runs * share) % 1 < share]
        ids = np.unique(space.point_ids(snapshot, snapshot.row_ids(chosen)))
        centres = learn_cells(space.place(snapshot, ids), count)
        build.cells = write_arrays(snapshot, {"centres": centres})
    return build


def _write_segment(handle: Handle, by: str, build: Build, run: Span) -> tuple[Span, str]:
    from texstore.search.cells import encode_segment

    snapshot = handle.open()
    space = open_built_space(snapshot, by, build)
    first, last = snapshot.layouts_of_rows([run[0], run[1] - 1])
    layouts = np.arange(first, last + 1)
    # Hidden images are taken in too, since they come back when their photos do.
    layouts = layouts[snapshot.layout_states(layouts)[0]]
    regions = snapshot.row_ids(layouts[have_features(snapshot, layouts, space.sets)])
    regions = np.unique(space.point_ids(snapshot, regions))
    regions = regions[(regions >= run[0]) & (regions < run[1])]
    centres = read_arrays(snapshot, build.cells or "")["centres"]
    segment = encode_segment(centres, regions - run[0], space.place(snapshot, regions))
    return run, write_arrays(snapshot, segment)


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
