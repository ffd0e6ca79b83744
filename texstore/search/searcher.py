"""`Searcher`: answers queries on one version of a store, from any number of threads."""

import functools
import logging
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from texstore.backends import Location
from texstore.errors import NotFoundError, NotReadyError, UsageError
from texstore.search.columns import KEPT_BLOCKS, Columns, Recent
from texstore.search.copies import Copies, group_photos, mark_copies, read_copies
from texstore.search.exact import Marks
from texstore.search.examples import (
    Example,
    Target,
    find_stored_box,
    largest_regions,
    place_example,
    read_example,
)
from texstore.search.index import Found, Index, Scope, basis_key
from texstore.search.mapped import LostPieceError, Pieces
from texstore.search.queries import (
    MAX_BATCH,
    MAX_K,
    Contents,
    Filters,
    Hit,
    Hits,
    ListedPhoto,
    Photos,
    Query,
    check_count,
    read_contents,
    read_filters,
)
from texstore.search.selection import (
    NAMELESS,
    Folders,
    Selection,
    Selector,
    find_concept,
    is_among,
    mark_live_regions,
    read_concept_names,
)
from texstore.search.spaces import SIMILAR, choose_space, find_semantic_set
from texstore.sources.places import Place
from texstore.store.files import showing_files
from texstore.store.schema import NO_TIME
from texstore.store.snapshot import Snapshot

SLACK = 1e-5  # areas are float32, so those of a whole photo may add up to just under 1

log = logging.getLogger(__name__)


LAYOUTS_AT_ONCE = 2**13
SIMILAR_FROM = 1.0  # is added to the distances of similar photos, which puts them behind every copy
KEPT_FILTERS = 8


class Searcher:
    """Keeps the indexes and filters that searches have loaded, and hands them on to the next version."""

    def __init__(self, snapshot: Snapshot, earlier: Searcher | None = None) -> None:
        """`earlier` searches another version of the store. What it has loaded is not read again."""
        old, new = earlier.snapshot.manifest if earlier else None, snapshot.manifest
        same = old is not None and (old.identity, old.revision) == (new.identity, new.revision)
        self.snapshot: Snapshot = snapshot
        self._memory: _Memory = earlier._memory if earlier and same else _Memory(Pieces(snapshot.storage))
        self._memory.pieces.keep_only(new.objects.values())
        columns = Columns(snapshot, self._memory.pieces, self._memory.blocks)
        self._selector = Selector(columns, functools.partial(self._memory.follow_folders, snapshot))
        self._loaded, self._filtered = Recent(len(new.sets) + 6), Recent(KEPT_FILTERS)

    def warm(self, by: str = "texture") -> None:
        """Open now what the first searches would, and read the folders that `under` needs."""
        self._selector.folders()
        self._without_lost(lambda: self._scope(by, Filters()))

    def search(
        self,
        queries: Iterable[Query],
        *,
        by: str = "texture",
        k: int = 10,
        per_photo: int | None = None,
        other_photos: bool = False,
        **filters: Any,
    ) -> list[Hits]:
        snapshot, queries, chosen = self.snapshot, list(queries), read_filters(**filters)
        by = choose_space(snapshot, by)
        check_count("k", k, 1, MAX_K)
        if per_photo is not None:
            check_count("per_photo", per_photo, 1, math.inf)
        if len(queries) > MAX_BATCH:
            raise UsageError(f"There are {len(queries):,} queries; a batch may have {MAX_BATCH:,}.")
        for query in queries:
            if not isinstance(query, Query):
                raise UsageError(f"{query!r:.80} is not a query. Write Query(region=…) or Query(like=…).")
            self._check_region(query.region)
        if not queries:
            return []
        return self._without_lost(
            lambda: self._search(queries, by, Quota(int(k), per_photo, other_photos), chosen)
        )

    def _without_lost[T](self, work: Callable[[], T]) -> T:
        """Do some work, and again without any piece of the index that it finds to be damaged."""
        while True:
            try:
                return work()
            except LostPieceError as error:
                self._memory.pieces.give_up(error)

    def _search(self, queries: list[Query], by: str, quota: Quota, chosen: Filters) -> list[Hits]:
        snapshot, index, k = self.snapshot, self._index(by), quota.k
        space, (scope, selection) = index.space, self._scope(by, chosen)
        targets, similar = [], {}
        for at, query in enumerate(queries):  # one picture is in memory at a time
            example = read_example(snapshot, query, with_picture=space.finds_copies)
            target = place_example(snapshot, index, example)
            if query.like is not None and target.box is None:
                target = target._replace(box=find_stored_box(snapshot, space, example))
            targets.append(target)
            if space.finds_copies and (pooled := self._place_similar(example)) is not None:
                similar[at] = pooled
        found = quota.fill(snapshot, scope, targets)
        copies: list[bool | None] = []
        for at, one in enumerate(found if space.finds_copies else ()):
            count = int(mark_copies(targets[at].points, one.distances).sum())
            if at in similar and count < k:
                (others,) = quota.fill(snapshot, self._scope(SIMILAR, chosen)[0], [similar[at]])
                found[at] = _append_similar(one.take(slice(count)), others).take(slice(k))
            copies += [place < count for place in range(len(found[at].ids))]
        ids, distances = map(np.concatenate, zip(*found, strict=True))
        if space.of_images:
            ids = largest_regions(snapshot, snapshot.layouts_of_rows(ids), selection.regions)
        hits = iter(self._make_hits(ids, distances, selection.files, copies or [None] * len(ids)))
        results = [Hits(next(hits) for _ in one.ids) for one in found]
        for result, target in zip(results, targets, strict=True):
            result.example_box = target.box
        return results

    def find_copies(
        self, *, under: Location | None = None, offset: int = 0, limit: int | None = None
    ) -> Copies:
        check_count("offset", offset, 0, math.inf)
        if limit is not None:
            check_count("limit", limit, 1, math.inf)
        marked = (
            None if under is None else self._selector.folders().find_under(self.snapshot, os.fspath(under))
        )
        grouping = self._loaded.get(group_photos, lambda: group_photos(self.snapshot))
        return read_copies(self.snapshot, grouping, marked, slice(offset, limit and offset + limit))

    def find_photos(
        self, contains: Contents = (), *, offset: int = 0, limit: int = 50, **filters: Any
    ) -> Photos:
        check_count("offset", offset, 0, math.inf)
        check_count("limit", limit, 1, MAX_K)
        ranking = self.rank_photos(contains, **filters)
        photos = read_page(self.snapshot, ranking, slice(offset, offset + limit))
        return Photos(len(ranking.images), offset, photos)

    def rank_photos(self, contains: Contents = (), **filters: Any) -> Ranking:
        """Give all the photos that `find_photos` pages through."""
        wanted = tuple(read_contents(contains or (), self.snapshot.derive(read_concept_names).names))
        chosen = read_filters(**filters)
        return self._filtered.get((wanted, chosen), lambda: rank_photos(self._selector, wanted, chosen))

    def count_concepts(self, **filters: Any) -> dict[str, int]:
        """Count the photos that contain each concept and pass the filters, commonest first."""
        chosen = read_filters(**filters)
        kept = self._loaded if chosen == Filters() else self._filtered
        return dict(kept.get((count_photos, chosen), lambda: count_photos(self._selector, chosen)))

    def count_folders(self) -> dict[Place, int]:
        """Count the photos in the results that lie directly in each folder that has any."""
        folders = self._selector.folders()
        counts = np.bincount(folders.of_file[self.snapshot.derive(showing_files)]).tolist()
        return {place: count for place, count in zip(folders.numbers, counts, strict=False) if count}

    def _place_similar(self, example: Example) -> Target | None:
        """Place an example among similar photos, if the store can. Copies are found in any case."""
        if example.vector is not None or find_semantic_set(self.snapshot) is None:
            return None
        try:
            return place_example(self.snapshot, self._index(SIMILAR), example)
        except NotReadyError as error:
            log.warning("Only copies are looked for, not similar photos. %s", error)
            return None

    def _check_region(self, region: int | None) -> None:
        live, rows = self.snapshot.derive(mark_live_regions), self.snapshot.rows("regions")
        if region is not None and not (0 <= region < rows and live[int(region)]):
            self.snapshot.layouts_of_regions([region])  # it says why
            raise NotFoundError(f"{self.snapshot.storage.url} has no region {region}.")

    def _index(self, by: str) -> Index:
        def load() -> Index:
            indexes = self._memory.indexes
            with self._memory.locks.setdefault(by, threading.Lock()):
                is_newest = by not in indexes or indexes[by].version <= self.snapshot.version
                fits = by in indexes and indexes[by].basis.key == basis_key(self.snapshot, by)
                index = Index(self.snapshot, by, self._memory.pieces, indexes[by] if fits else None)
                if is_newest:
                    indexes[by] = index
            return index

        return self._loaded.get((by, len(self._memory.pieces.lost)), load)

    def _scope(self, by: str, filters: Filters) -> tuple[Scope, Selection]:
        def prepare() -> tuple[Scope, Selection]:
            index, selection = self._index(by), self._selector.select(filters)
            return Scope(index, index.space.mark_points(self.snapshot, selection.regions)), selection

        return self._filtered.get((by, filters, len(self._memory.pieces.lost)), prepare)

    def _make_hits(
        self, regions: np.ndarray, distances: np.ndarray, files: np.ndarray, copies: list[bool | None]
    ) -> list[Hit]:
        snapshot, read = self.snapshot, self._selector.columns.read
        images = snapshot.column("layouts", "image")[snapshot.layouts_of_rows(regions)]
        numbers, confidences, labelled = self._selector.name_regions(regions)
        columns = (
            regions,
            images,
            snapshot.column("files", "root")[files[images]],
            read("files", "path", files[images]),
            read("regions", "box", regions),
            distances,
            numbers,
            confidences,
            np.bincount(labelled, minlength=len(regions)),
        )
        roots, names = snapshot.manifest.roots, snapshot.derive(read_concept_names).names
        return [
            Hit(
                region,
                image,
                roots[root]["name"],
                path,
                box,
                concept=None if number == NAMELESS else names[number],
                confidence=None if number == NAMELESS else confidence,
                distance=distance,
                label=names[number] if is_label else None,
                copy=copy,
            )
            for region, image, root, path, box, distance, number, confidence, is_label, copy in zip(
                *(column.tolist() for column in columns), copies, strict=True
            )
        ]


class Quota(NamedTuple):
    """How many hits a search gives: in all, from one photo, and whether any from the example's own."""

    k: int
    per_photo: int | None
    other_photos: bool

    def fill(self, snapshot: Snapshot, scope: Scope, targets: list[Target]) -> list[Found]:
        """Search deeper until `k` hits are within the quota, or no more regions pass the filters."""
        is_plain = self.per_photo is None and not self.other_photos
        depth, waiting, results = self.k if is_plain else 4 * self.k, list(range(len(targets))), {}
        while waiting:
            found = scope.find(
                [targets[at].points for at in waiting], [targets[at].own for at in waiting], depth
            )
            unfilled = []
            for at, one in zip(waiting, found, strict=True):
                results[at] = (
                    one if is_plain else one.take(self._allow(snapshot, one.ids, targets[at].layout))
                )
                if len(results[at].ids) < self.k and len(one.ids) == depth:
                    unfilled.append(at)
            depth, waiting = 4 * depth, unfilled
        return list(results.values())

    def _allow(self, snapshot: Snapshot, regions: np.ndarray, own_layout: int) -> np.ndarray:
        """Give the places of the first `k` regions that are within the quota."""
        layouts = snapshot.layouts_of_rows(regions)
        order = np.argsort(layouts, kind="stable")
        ranks = np.empty_like(order)  # each region's place among those of its photo
        ranks[order] = np.arange(len(order)) - np.searchsorted(layouts[order], layouts[order])
        is_left_out = self.other_photos & (layouts == own_layout)
        return np.flatnonzero((ranks < min(self.per_photo or self.k, self.k)) & ~is_left_out)[: self.k]


def _append_similar(copies: Found, similar: Found) -> Found:
    similar = similar.take(~np.isin(similar.ids, copies.ids))
    return Found(np.r_[copies.ids, similar.ids], np.r_[copies.distances, SIMILAR_FROM + similar.distances])


@dataclass
class _Memory:
    """What the versions of a store share."""

    pieces: Pieces
    blocks: Recent = field(default_factory=lambda: Recent(KEPT_BLOCKS))
    folders: Folders = field(default_factory=Folders)
    indexes: dict[str, Index] = field(default_factory=dict)  # the newest that was opened, by space
    locks: dict[object, threading.Lock] = field(default_factory=dict)

    def follow_folders(self, snapshot: Snapshot) -> Folders:
        with self.locks.setdefault(Folders, threading.Lock()):
            self.folders = self.folders.extend(snapshot)
            return self.folders


class Ranking(NamedTuple):
    images: np.ndarray
    files: np.ndarray
    shares: dict[str, np.ndarray]


def rank_photos(selector: Selector, wanted: tuple[tuple[str, float], ...], filters: Filters) -> Ranking:
    """Find the photos in which the regions that pass cover enough of each concept: most first, then by id."""
    snapshot = selector.snapshot
    live = snapshot.live_layouts
    images = snapshot.column("layouts", "image")[live]
    keep, files = selector.select(filters._replace(concept=None))
    passes = files[images] >= 0
    if filters.concept is not None:
        wanted = (*wanted, (filters.concept, 0))
    concepts = [find_concept(snapshot, concept) for concept, _ in wanted]
    shares, names = {}, snapshot.derive(read_concept_names).names
    for numbers, (_, least) in zip(concepts, wanted, strict=True):
        share = shares[names[numbers[0]]] = _cover(selector, keep, numbers)[live]
        passes &= (share > 0) & (share >= least - SLACK)
    if not wanted and filters.concerns_regions:
        passes &= _cover(selector, keep, [])[live] > 0
    chosen = np.flatnonzero(passes)
    chosen = chosen[np.argsort(images[chosen], kind="stable")]
    if shares:
        chosen = chosen[np.argsort(-sum(share[chosen] for share in shares.values()), kind="stable")]
    return Ranking(images[chosen], files[images[chosen]], {name: one[chosen] for name, one in shares.items()})


def _walk_layouts(snapshot: Snapshot, marked: Marks) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Give the layouts that have marked regions, a run at a time: their ids, their regions' and how many."""
    edges = np.r_[snapshot.first_rows(), snapshot.rows("regions")]
    for start in range(0, len(edges) - 1, LAYOUTS_AT_ONCE):
        some = edges[start : start + LAYOUTS_AT_ONCE + 1]
        if marked[rows := slice(int(some[0]), int(some[-1]))].any():
            yield slice(start, start + len(some) - 1), rows, np.diff(some)


def _cover(selector: Selector, marked: Marks, concepts: list[int]) -> np.ndarray:
    """Give the share of each layout that its marked regions cover: those of some concepts, or else all."""
    shares = np.zeros(selector.snapshot.rows("layouts"))
    for layouts, rows, sizes in _walk_layouts(selector.snapshot, marked):
        keep = marked[rows] & (is_among(selector.name_regions(rows)[0], concepts) if concepts else True)
        areas = selector.columns.read("regions", "area", rows) * keep
        shares[layouts] = np.add.reduceat(areas, np.cumsum(sizes) - sizes, dtype=np.float64)
    return shares.clip(max=1)


def read_page(snapshot: Snapshot, ranking: Ranking, page: slice) -> list[ListedPhoto]:
    files = snapshot.records("files", ranking.files[page], ("root", "path", "taken"))
    images = snapshot.records("images", ranking.images[page], ("width", "height"))
    return [
        ListedPhoto(
            image["id"],
            snapshot.manifest.roots[file["root"]]["name"],
            file["path"],
            image["width"],
            image["height"],
            None if file["taken"] == NO_TIME else str(np.datetime64(file["taken"], "s")),
            {name: round(float(share[place]), 5) for name, share in ranking.shares.items()},
        )
        for place, (file, image) in enumerate(zip(files, images, strict=True), page.start)
    ]


def count_photos(selector: Selector, filters: Filters) -> dict[str, int]:
    """Count the photos that contain each concept, commonest first. Leave out concepts that none has."""
    snapshot = selector.snapshot
    names = snapshot.derive(read_concept_names).names
    keep = selector.select(filters._replace(concept=None)).regions
    counts = np.zeros(len(names) + 1, np.int64)  # the first takes the nameless and those that do not pass
    wanted = [] if filters.concept is None else find_concept(snapshot, filters.concept)
    for _, rows, sizes in _walk_layouts(snapshot, keep):
        seen = np.zeros((len(counts), len(sizes)), bool)
        places = (selector.name_regions(rows)[0] + 1) * keep[rows]
        seen[places, np.arange(len(sizes)).repeat(sizes)] = True
        counts += np.count_nonzero(seen & seen[1:][wanted].any(axis=0) if wanted else seen, axis=1)
    counts = counts[1:]
    return {names[at]: int(counts[at]) for at in np.argsort(-counts, kind="stable") if counts[at]}
