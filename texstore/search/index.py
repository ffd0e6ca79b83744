"""The search index: the objects that a store keeps of it, and one version of it, opened.

A role is ``index/SPACE/VERSION-ROWS/PIECE``. The store had that version and that many regions when the index
was built. A piece is the ``whitening``, the ``cells``, or the segment of the regions ``START-STOP``.
FAISS loads only for a store that has cells, so that small stores answer sooner.
"""

from __future__ import annotations

import functools
import io
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from texstore.errors import DamagedError, NotReadyError
from texstore.models import have_features
from texstore.search.columns import Span
from texstore.search.exact import Block, Marks
from texstore.search.mapped import LostPieceError, Pieces
from texstore.search.selection import mark_live_regions, mark_regions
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
        """A value that is equal for two builds if their points and segments can be mixed."""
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


def write_whitening(snapshot: Snapshot, whitening: Whitening) -> str:
    file = io.BytesIO()
    np.savez(file, **whitening._asdict())
    return write_object(snapshot, file.getvalue(), ".npz")


def read_whitening(snapshot: Snapshot, key: str) -> Whitening:
    try:
        data = read_object(snapshot.storage, key)
    except DamagedError as error:
        raise LostPieceError(error.path) from error
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        return Whitening(**file)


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
    return open_space(snapshot, by, read_whitening(snapshot, build.whitening))


def _open_basis(snapshot: Snapshot, by: str, build: Build | None, pieces: Pieces) -> Basis:
    key = basis_key(snapshot, by)
    try:
        space = open_built_space(snapshot, by, build)
    except DamagedError as error:
        if build is None or not is_whitened(snapshot, by):
            raise
        pieces.give_up(error)
        return Basis(key, open_space(snapshot, by, learn_whitening(snapshot, build.version)), None)
    if build is not None and build.cells is not None:
        from texstore.search.cells import Cells

        try:
            return Basis(key, space, Cells.read(snapshot.storage, build.cells))
        except LostPieceError as error:
            pieces.give_up(error)
    return Basis(key, space, None)


class Index:
    """The stored segments of one version, and a `tail` with the points of the live regions that they lack.

    Any use of it may raise `LostPieceError`. One that is made after `Pieces.give_up` does without that piece.
    """

    def __init__(self, snapshot: Snapshot, by: str, pieces: Pieces, earlier: Index | None = None) -> None:
        """`earlier` is another version's index with the same `basis_key`. What it has is not read again."""
        build = find_build(snapshot.manifest, name_space(snapshot, by))
        self.basis: Basis = _open_basis(snapshot, by, build, pieces) if earlier is None else earlier.basis
        self.space, self.version, self._pieces = self.basis.space, snapshot.version, pieces
        listed = build.segments if build is not None and self.basis.cells is not None else {}
        self._keys = {run: key for run, key in sorted(listed.items()) if not pieces.is_lost(key)}
        self.tail: Block = self._read_tail(snapshot, earlier.tail if earlier else None)

    def open_segments(self, marked: Marks | None = None) -> Iterator[tuple[Span, Segment]]:
        """Give the segments for one use: all of them, or those that may hold a marked region."""
        for (start, stop), key in self._keys.items():
            if marked is None or marked.words[start // 64 : -(-stop // 64)].any():
                yield (start, stop), self._open(key)

    def _open(self, key: str) -> Segment:
        from texstore.search.cells import Segment

        assert self.basis.cells is not None
        return self._pieces.get(key, functools.partial(Segment, self.basis.cells.centres.shape[1]))

    def _read_tail(self, snapshot: Snapshot, known: Block | None) -> Block:
        marked = self.space.mark_points(snapshot, self._mark_whole(snapshot))
        edges = [0, *(edge for run in self._keys for edge in run), snapshot.rows("regions")]
        lacking = [marked.list_ids(*gap) for gap in zip(edges[::2], edges[1::2], strict=True)]
        lacking += [start + segment.lacking for (start, _), segment in self.open_segments()]
        regions = np.sort(np.concatenate(lacking))
        regions = regions[marked[regions]]
        if known is None or not len(known.regions):
            return Block.of(regions, self.space.place(snapshot, regions))
        if np.array_equal(regions, known.regions):
            return known
        at = np.searchsorted(known.regions, regions).clip(max=len(known.regions) - 1)
        points, new = known.points[at], known.regions[at] != regions
        if new.any():
            points[new] = self.space.place(snapshot, regions[new])
        return Block.of(regions, points)

    def _mark_whole(self, snapshot: Snapshot) -> Marks:
        """Mark the live regions that have their features."""
        live = snapshot.live_layouts
        whole = have_features(snapshot, live, self.space.sets)
        if whole.all():
            return snapshot.derive(mark_live_regions)
        if not whole.any():
            raise NotReadyError(
                f"The store's regions lack their {' and '.join(self.space.sets)} features. "
                "Run `texstore backfill` first."
            )
        log.warning("%d images lack features and cannot be found. Run `texstore backfill`.", (~whole).sum())
        return mark_regions(snapshot, live[whole])

    def read_point(self, region: int) -> np.ndarray:
        """Give the point of a live region."""
        at = np.searchsorted(self.tail.regions, region)
        if at < len(self.tail.regions) and self.tail.regions[at] == region:
            return self.tail.points[at]
        for (start, stop), key in self._keys.items():
            if start <= region < stop:
                is_held, points = self._open(key).read_points(np.array([region - start]))
                if is_held[0]:
                    return points[0]
        raise NotReadyError(f"Region {region} lacks its features. Run `texstore backfill` first.")

    def read_marked(self, marked: Marks) -> list[Block]:
        """Give the points that the segments have of the marked regions: one block, or none."""
        regions, points = [], []
        for (start, stop), segment in self.open_segments(marked):
            ids = marked.list_ids(start, stop)
            held, found = segment.read_points(ids - start)
            regions.append(ids[held])
            points.append(found)
        return [Block.of(np.concatenate(regions), np.concatenate(points))] if any(map(len, regions)) else []


class Found(NamedTuple):
    """The ids of the points that a search found, nearest first, and their distances."""

    ids: np.ndarray
    distances: np.ndarray

    def take(self, which: np.ndarray | slice) -> Found:
        return Found(self.ids[which], self.distances[which])


class Scope:
    """An index made ready to search among the marked regions only."""

    def __init__(self, index: Index, marked: Marks) -> None:
        self._index, self.marked = index, marked
        self._blocks = [index.tail.keeping(marked)] if len(index.tail.regions) else []
        self._probe: Probe | None = None
        count = marked.count() - np.count_nonzero(marked[index.tail.regions])
        if count > FEW and index.basis.cells is not None:
            from texstore.search.cells import Probe

            self._probe = Probe(index.basis.cells, index.open_segments(marked), marked)
        else:
            self._blocks += index.read_marked(marked)

    def find(self, examples: Sequence[np.ndarray], own: Sequence[int | None], k: int) -> Iterator[Found]:
        """Give the `k` regions nearest to any point of each example. Its `own` region comes first."""
        points = np.vstack(examples).astype(np.float32, order="C")
        sources = [block.find(points, k) for block in self._blocks]
        if (probe := self._probe) is not None:
            segments = dict(self._index.open_segments())
            sources.append(probe.find(segments, point, k) for point in points)
        for example, region in zip(examples, own, strict=True):
            first = np.array([region] if region is not None and self.marked[region] else [], np.int64)
            found = [(first, -np.ones(len(first))), *(next(one) for one in sources for _ in example)]
            regions, squares = map(np.concatenate, zip(*found, strict=True))
            order = np.lexsort([regions, squares])
            order = order[np.sort(np.unique(regions[order], return_index=True)[1])[:k]]
            yield Found(regions[order], np.sqrt(squares[order].clip(min=0)))
