"""The search index: the objects that a store keeps of it, and one version of it in memory.

A role is ``index/SPACE/VERSION-ROWS/PIECE``. The store had that version and that many regions when the index
was built. A piece is the ``whitening``, the ``cells``, or the segment of the regions ``START-STOP``.
FAISS loads only for a store that has cells, so that small stores answer sooner.
"""

from __future__ import annotations

import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from texstore.errors import DamagedError, NotReadyError
from texstore.models import have_features
from texstore.search.exact import Block
from texstore.search.selection import mark_regions
from texstore.search.spaces import (
    Space,
    is_whitened,
    name_space,
    open_space,
)
from texstore.search.whitening import Whitening, learn_whitening
from texstore.store.commit import read_object, write_object
from texstore.store.manifest import Manifest
from texstore.store.snapshot import Snapshot

if TYPE_CHECKING:
    from texstore.search.cells import Cells, Probe, Segment


PREFIX = "index/"

Span = tuple[int, int]  # the first region of a segment, and the one after its last

log = logging.getLogger(__name__)

FEW = 65_000  # when no more indexed regions pass the filters, all of them are compared


@dataclass
class Build:
    """One space's index, from one (re)build on. Its whitening and cells never change."""

    space: str
    version: int
    rows: int
    whitening: str | None  # the objects' keys
    cells: str | None
    segments: dict[Span, str]

    @property
    def basis(self) -> tuple[object, ...]:
        """Equal for two builds if their points and segments can be mixed."""
        return self.space, self.version, self.whitening, self.cells

    def roles(self) -> dict[str, str]:
        pieces = {"whitening": self.whitening, "cells": self.cells}
        pieces |= {f"{start}-{stop}": key for (start, stop), key in self.segments.items()}
        return {
            f"{PREFIX}{self.space}/{self.version}-{self.rows}/{piece}": key
            for piece, key in pieces.items()
            if key is not None
        }


def find_build(manifest: Manifest, space: str) -> Build | None:
    pattern = re.compile(rf"{PREFIX}{re.escape(space)}/(\d+)-(\d+)/(whitening|cells|(\d+)-(\d+))")
    build = None
    for role, key in manifest.objects.items():
        if match := pattern.fullmatch(role):
            build = build or Build(space, int(match[1]), int(match[2]), None, None, {})
            if match[4]:
                build.segments[int(match[4]), int(match[5])] = key
            else:
                setattr(build, match[3], key)
    return build


def write_arrays(snapshot: Snapshot, arrays: Mapping[str, np.ndarray]) -> str:
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return write_object(snapshot, file.getvalue(), ".npz")


def read_arrays(snapshot: Snapshot, key: str) -> dict[str, np.ndarray]:
    try:
        data = read_object(snapshot.storage, key)
    except DamagedError as error:
        raise DamagedError(
            f"{snapshot.storage.url}/{key}",
            "this piece of the search index is missing or damaged. Run `texstore index`.",
        ) from error
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        return dict(file)


class Basis(NamedTuple):
    """What all the points of one build have in common. `key` changes when that does."""

    key: tuple[object, ...]
    space: Space
    cells: Cells | None


def basis_key(snapshot: Snapshot, by: str) -> tuple[object, ...]:
    name = name_space(snapshot, by)
    build = find_build(snapshot.manifest, name)
    return (name,) if build is None else build.basis


def open_built_space(snapshot: Snapshot, by: str, build: Build | None) -> Space:
    """Open a space with the whitening that its index was built in, if it has one."""
    if build is None or not is_whitened(snapshot, by):
        return open_space(snapshot, by)
    if build.whitening is None:
        raise DamagedError(
            snapshot.storage.url, "the search index has lost its whitening. Run `texstore index`."
        )
    return open_space(snapshot, by, Whitening(**read_arrays(snapshot, build.whitening)))


def _open_basis(snapshot: Snapshot, by: str, build: Build | None) -> Basis:
    key = basis_key(snapshot, by)
    try:
        space = open_built_space(snapshot, by, build)
    except DamagedError as error:
        if build is None or not is_whitened(snapshot, by):
            raise
        _warn(error)
        return Basis(key, open_space(snapshot, by, learn_whitening(snapshot, build.version)), None)
    if build is not None and build.cells is not None:
        from texstore.search.cells import Cells

        try:
            return Basis(key, space, Cells(read_arrays(snapshot, build.cells)["centres"]))
        except DamagedError as error:
            _warn(error)
    return Basis(key, space, None)


def _warn(error: DamagedError) -> None:
    log.warning("%s Until then searches are right, but slower.", error)


class Index:
    """The stored segments of one version, and a `tail` with the points of the live regions that they lack."""

    def __init__(self, snapshot: Snapshot, by: str, earlier: Index | None = None) -> None:
        """`earlier` is another version's index with the same `basis_key`. What it has is not read again."""
        build = find_build(snapshot.manifest, name_space(snapshot, by))
        self.basis: Basis = _open_basis(snapshot, by, build) if earlier is None else earlier.basis
        self.space, self.version = self.basis.space, snapshot.version
        self._loaded: dict[str, Segment | None] = {}
        if build is not None and self.basis.cells is not None:
            self._load_segments(snapshot, build, self.basis.cells, earlier._loaded if earlier else {})
        self.segments = [one for one in self._loaded.values() if one is not None]
        self.indexed = np.zeros(snapshot.rows("regions"), bool)
        for one in self.segments:
            np.greater_equal(one.cell_of, 0, out=self.indexed[one.start : one.stop])
        self.tail: Block = self._read_tail(snapshot, earlier.tail if earlier else None)

    def _load_segments(
        self, snapshot: Snapshot, build: Build, cells: Cells, known: dict[str, Segment | None]
    ) -> None:
        from texstore.search.cells import Segment

        for run, key in sorted(build.segments.items()):
            try:
                self._loaded[key] = (
                    known[key] if key in known else Segment(cells, run, read_arrays(snapshot, key))
                )
            except DamagedError as error:
                _warn(error)
                self._loaded[key] = None

    def _read_tail(self, snapshot: Snapshot, known: Block | None) -> Block:
        live = snapshot.live_layouts
        whole = have_features(snapshot, live, self.space.sets)
        if len(live) and not whole.any():
            raise NotReadyError(
                f"The store's regions lack their {' and '.join(self.space.sets)} features. "
                "Run `texstore backfill` first."
            )
        if not whole.all():
            log.warning(
                "%d images lack features and cannot be found. Run `texstore backfill`.", (~whole).sum()
            )
        regions = np.flatnonzero(
            self.space.mark_points(snapshot, mark_regions(snapshot, live[whole])) & ~self.indexed
        )
        if known is None or not len(known.regions):
            return Block.of(regions, self.space.place(snapshot, regions))
        if np.array_equal(regions, known.regions):
            return known
        at = np.searchsorted(known.regions, regions).clip(max=len(known.regions) - 1)
        points, new = known.points[at], known.regions[at] != regions
        if new.any():
            points[new] = self.space.place(snapshot, regions[new])
        return Block.of(regions, points)

    def read_point(self, region: int) -> np.ndarray:
        """The point of a live region."""
        if self.indexed[region]:
            return self.read_indexed(np.array([region]))[0]
        at = np.searchsorted(self.tail.regions, region)
        if at == len(self.tail.regions) or self.tail.regions[at] != region:
            raise NotReadyError(f"Region {region} lacks its features. Run `texstore backfill` first.")
        return self.tail.points[at]

    def read_indexed(self, regions: np.ndarray) -> np.ndarray:
        """The points of some regions of the segments, in ascending order of id."""
        runs = ((one, slice(*np.searchsorted(regions, [one.start, one.stop]))) for one in self.segments)
        return np.concatenate([one.read(regions[run]) for one, run in runs if run.stop > run.start])


class Found(NamedTuple):
    """The ids of the points that a search found, nearest first, and their distances."""

    ids: np.ndarray
    distances: np.ndarray

    def take(self, which: np.ndarray | slice) -> Found:
        return Found(self.ids[which], self.distances[which])


class Scope:
    """An index made ready to search among the marked regions only."""

    def __init__(self, index: Index, marked: np.ndarray) -> None:
        self.marked = marked
        self._blocks = [index.tail.keeping(marked)] if len(index.tail.regions) else []
        self._probe: Probe | None = None
        count = int(np.count_nonzero(marked) - np.count_nonzero(marked[index.tail.regions]))
        if count > FEW and index.segments:
            from texstore.search.cells import Probe

            assert index.basis.cells is not None
            self._probe = Probe(index.basis.cells, index.segments, marked, count)
        elif count:
            regions = np.flatnonzero(marked)
            if len(regions := regions[index.indexed[regions]]):
                self._blocks.append(Block.of(regions, index.read_indexed(regions)))

    def find(self, examples: Sequence[np.ndarray], own: Sequence[int | None], k: int) -> Iterator[Found]:
        """Give the `k` regions nearest to any point of each example. Its `own` region comes first."""
        points = np.vstack(examples).astype(np.float32)
        sources = [block.find(points, k) for block in self._blocks]
        if (probe := self._probe) is not None:
            sources.append(probe.find(point, k) for point in points)
        for example, region in zip(examples, own, strict=True):
            first = np.array([region] if region is not None and self.marked[region] else [], np.int64)
            found = [(first, -np.ones(len(first))), *(next(one) for one in sources for _ in example)]
            regions, squares = map(np.concatenate, zip(*found, strict=True))
            order = np.lexsort([regions, squares])
            order = order[np.sort(np.unique(regions[order], return_index=True)[1])[:k]]
            yield Found(regions[order], np.sqrt(squares[order].clip(min=0)))
