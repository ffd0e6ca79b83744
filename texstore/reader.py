"""`Store`: what `texstore.open` gives."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from texstore.backends import Location
from texstore.descriptors.sets import IMAGE
from texstore.errors import NotFoundError, UsageError
from texstore.regions.maps import expand_runs
from texstore.search.queries import Contents, Hit, Photos, Query
from texstore.search.searcher import Searcher
from texstore.store.fields import holding_regions, name_dimension, read_fields, row_fields
from texstore.store.files import find_photo
from texstore.store.label_history import label_regions, rename_concept
from texstore.store.schema import PATCH
from texstore.store.snapshot import Snapshot
from texstore.store.status import (
    Changes,
    Status,
    find_changes,
    list_failures,
    pin_version,
    read_status,
    unpin_version,
)

if TYPE_CHECKING:
    import xarray as xr

Ids = int | Sequence[int] | np.ndarray


class Store:
    """One whole version of a store. Later commits do not change it; `refresh` gives the newest."""

    def __init__(self, snapshot: Snapshot, earlier: Store | None = None) -> None:
        self.snapshot = snapshot
        self.searcher: Searcher = Searcher(snapshot, earlier.searcher if earlier else None)

    def __reduce__(self) -> tuple[type[Store], tuple[Snapshot]]:
        return Store, (self.snapshot,)

    def __repr__(self) -> str:
        return f"<texstore.Store {self.snapshot.storage.url!r}, version {self.version}>"

    @property
    def version(self) -> int:
        return self.snapshot.version

    def refresh(self) -> Store:
        snapshot = self.snapshot.refresh()
        return self if snapshot is self.snapshot else Store(snapshot, self)

    @functools.cached_property
    def images(self) -> xr.Dataset:
        """A lazy Dataset along ``image``."""
        return self._view(IMAGE)

    @functools.cached_property
    def regions(self) -> xr.Dataset:
        """A lazy Dataset along ``region``."""
        return self._view(0)

    @functools.cached_property
    def patches(self) -> xr.Dataset:
        """A lazy Dataset along ``patch``."""
        return self._view(PATCH)

    def _view(self, grid: int, ids: np.ndarray | None = None) -> xr.Dataset:
        from texstore.store.views import view_rows

        return view_rows(self.snapshot, grid, ids)

    def image_of(self, photo: Location) -> int:
        """The id of a photo's image, by its location or its path under a root."""
        if (file := find_photo(self.snapshot, photo)) is None:
            raise NotFoundError(
                f"{os.fspath(photo)}: this photo is not in the store. Run `texstore ingest` on it."
            )
        return file["image"]

    def regions_of(self, image: Ids) -> xr.Dataset:
        """The regions of one or more images."""
        return self._view(0, self._select(0, images=image))

    def patches_of(
        self, *, image: Ids | None = None, region: Ids | None = None, grid: int = PATCH
    ) -> xr.Dataset:
        """The patches of some images, or those that some regions wholly hold."""
        return self._view(grid, self._select(grid, images=image, regions=region))

    def region_map(self, image: int) -> np.ndarray:
        """The id of each pixel's region at the working size; -1 where a drawing has none."""
        layouts = self.snapshot.layouts_of_images([image])
        return np.r_[-1, self.snapshot.row_ids(layouts)][self.snapshot.region_map(layouts[0])]

    def features(
        self,
        *,
        images: Ids | None = None,
        regions: Ids | None = None,
        patches: Ids | None = None,
        of: str | None = None,
        fields: Sequence[str] | None = None,
    ) -> dict[str, np.ndarray]:
        """Fetch stored features in bulk, as plain arrays, in the order of the ids.

        Give one kind of id. The rows are regions, unless `patches` is given or `of` names another table.
        The first array has their ids; `fields` chooses the others (default: all).
        """
        grids = {"patches": PATCH, "regions": 0, "images": IMAGE}
        tables = list(grids)[: 1 if patches is not None else 2 if regions is not None else 3]
        if of is not None and of not in tables:
            raise UsageError(f"of is {of!r}; with these ids it must be {' or '.join(map(repr, tables))}.")
        grid = grids[of or tables[:2][-1]]
        ids = self._select(grid, images=images, regions=regions, patches=patches)
        values = read_fields(self.snapshot, row_fields(self.snapshot.manifest, grid), ids, fields)
        return {name_dimension(grid): ids, **values}

    def _select(
        self, grid: int, *, images: Any = None, regions: Any = None, patches: Any = None
    ) -> np.ndarray:
        snapshot = self.snapshot
        if sum(ids is not None for ids in (images, regions, patches)) != 1:
            raise UsageError("Give one kind of id: images, regions or patches.")
        if images is not None:
            layouts = snapshot.layouts_of_images(images)
            return (
                np.atleast_1d(images).astype(np.int64) if grid == IMAGE else snapshot.row_ids(layouts, grid)
            )
        layouts = (
            snapshot.layouts_of_regions(regions) if patches is None else snapshot.layouts_of_patches(patches)
        )
        ids = np.atleast_1d(regions if patches is None else patches).astype(np.int64)
        if patches is not None or not grid:
            return ids
        candidates = snapshot.row_ids(np.unique(layouts), grid)
        holders = holding_regions(grid, snapshot, candidates)
        order = np.argsort(holders, kind="stable")
        first, last = (np.searchsorted(holders[order], ids, side) for side in ("left", "right"))
        return candidates[order[expand_runs(first, last - first)]]

    def search(
        self,
        like: Location | bytes | None = None,
        *,
        region: int | None = None,
        box: Sequence[float] | str | None = None,
        vector: Any = None,
        by: str = "texture",
        k: int = 10,
        **filters: Any,
    ) -> list[Hit]:
        """Find the `k` regions most like an example, by "texture" or "concept", nearest first.

        The example is a photo's largest region, a `box` in that photo, a stored `region` or a raw `vector`.
        The filters are `concept`, `min_confidence`, `min_area`, `max_area`, `under`, `taken_from` and
        `taken_to`. They apply before ranking.
        """
        return self.search_many([Query(like, region, box, vector)], by=by, k=k, **filters)[0]

    def search_many(
        self, queries: Iterable[Query], *, by: str = "texture", k: int = 10, **filters: Any
    ) -> list[list[Hit]]:
        """Do `search` for a batch of examples of any kinds."""
        return self.searcher.search(queries, by=by, k=k, **filters)

    def find_photos(
        self, contains: Contents = (), *, offset: int = 0, limit: int = 50, **filters: Any
    ) -> Photos:
        """List a page of the photos that contain, say, ``["sky:30%", "sea"]``: most of it first."""
        return self.searcher.find_photos(contains, offset=offset, limit=limit, **filters)

    def status(self) -> Status:
        return read_status(self.snapshot)

    def failures(self) -> list[dict[str, str]]:
        """The photos that failed or wait, each with its root, path, state and reason."""
        return list_failures(self.snapshot)

    def changes(self, since: int) -> Changes:
        """The images and regions that entered or left the results after version `since`."""
        return find_changes(self.snapshot, since)

    def pin(self, name: str) -> None:
        """Keep this version until it is unpinned."""
        pin_version(self.snapshot, name, self.version)

    def unpin(self, name: str) -> None:
        unpin_version(self.snapshot, name)

    def label(self, regions: Ids, concept: str | None, *, source: str = "python") -> Store:
        """Give regions a concept, or with None withdraw their labels. Returns the store with that done."""
        edit = label_regions(self.snapshot, np.atleast_1d(regions).tolist(), concept, source)
        return Store(edit.after, self)

    def rename_concept(self, old: str, new: str) -> Store:
        """Rename a concept in all its labels, or merge it into another. Returns the store with that done."""
        return Store(rename_concept(self.snapshot, old, new)[0], self)
