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
from texstore.search.copies import Copies
from texstore.search.queries import Contents, Date, Hits, Photos, Query
from texstore.search.searcher import Searcher
from texstore.store.changes import Changes, find_changes
from texstore.store.fields import holding_regions, name_dimension, read_fields, row_fields
from texstore.store.files import find_photo
from texstore.store.label_edits import label_regions, rename_concept
from texstore.store.schema import PATCH
from texstore.store.snapshot import Snapshot
from texstore.store.status import (
    Status,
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
        """The number of this version."""
        return self.snapshot.version

    def refresh(self) -> Store:
        """Give the newest version. Raise `StoreError` if the store was deleted or built anew."""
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
        """Find a photo's image.

        Parameters
        ----------
        photo : path
            The photo's location, or its path under a root.

        Returns
        -------
        int
            The image's id.

        Examples
        --------
        >>> image = store.image_of("photos/beach-0.jpg")
        """
        if (file := find_photo(self.snapshot, photo)) is None:
            raise NotFoundError(
                f"{os.fspath(photo)}: this photo is not in the store. Run `texstore ingest` on it."
            )
        return file["image"]

    def regions_of(self, image: Ids) -> xr.Dataset:
        """Give the regions of some images.

        Parameters
        ----------
        image : int or list of int
            The images' ids.

        Returns
        -------
        xarray.Dataset
            Those rows of `regions`.

        Examples
        --------
        >>> region = int(store.regions_of(image).area.idxmax())
        """
        return self._view(0, self._select(0, images=image))

    def patches_of(
        self, *, image: Ids | None = None, region: Ids | None = None, grid: int = PATCH
    ) -> xr.Dataset:
        """Give the patches of some images, or those that some regions wholly hold.

        Parameters
        ----------
        image, region : int or list of int, optional
            Ids of one of the two kinds.
        grid : int
            The side of a patch.

        Returns
        -------
        xarray.Dataset
            Those rows of `patches`.

        Examples
        --------
        >>> patches = store.patches_of(region=region)
        """
        return self._view(grid, self._select(grid, images=image, regions=region))

    def patch_grid(self, image: int, *, grid: int = PATCH) -> xr.Dataset:
        """Give an image's patches as a two-dimensional grid.

        Parameters
        ----------
        image : int
            The image's id.
        grid : int
            The side of a patch.

        Returns
        -------
        xarray.Dataset
            The fields of `patches` along ``row`` and ``column``, read when they are used. ``y`` and ``x``
            are the patches' centres, in the original's pixels.

        Examples
        --------
        >>> energy = store.patch_grid(image).wlc[:, :, 0]
        """
        from texstore.store.views import view_grid  # it loads xarray

        return view_grid(self.snapshot, image, grid)

    def region_map(self, image: int) -> np.ndarray:
        """Give the id of each pixel's region.

        Parameters
        ----------
        image : int
            The image's id.

        Returns
        -------
        numpy.ndarray
            The ids at the working size; -1 where a drawing has no region.

        Examples
        --------
        >>> inside = store.region_map(image) == region
        """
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

        Parameters
        ----------
        images, regions, patches : int or list of int, optional
            Ids of one of the three kinds.
        of : {'images', 'regions', 'patches'}, optional
            What the rows are. By default regions, or patches if `patches` is given.
        fields : list of str, optional
            The variables to read. By default, all.

        Returns
        -------
        dict of numpy.ndarray
            The rows' ids, and then each field.

        Examples
        --------
        >>> vectors = store.features(images=[image], fields=["texture"])["texture"]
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
        per_photo: int | None = None,
        other_photos: bool = False,
        concept: str | None = None,
        min_confidence: float | str | None = None,
        min_area: float | str | None = None,
        max_area: float | str | None = None,
        under: Location | None = None,
        taken_from: Date | None = None,
        taken_to: Date | None = None,
    ) -> Hits:
        """Find the regions or photos most like an example. The filters apply before ranking.

        Parameters
        ----------
        like : path or bytes, optional
            Search by this photo's largest region, or by all of it. It need not be in the store.
        region : int, optional
            Or by this stored region.
        box : sequence of float or str, optional
            With `like`: search by this x, y, width and height, in the upright photo's pixels.
        vector : array_like, optional
            Or by a row of the searched set, as the store has it.
        by : str
            A feature set of the store, or "concept". "photo" finds copies of the whole photo.
        k : int
            How many hits to give, up to 1,000.
        per_photo : int, optional
            Give at most so many hits from any one photo.
        other_photos : bool
            Leave out the example's own photo.
        concept : str, optional
            Only regions of this concept.
        min_confidence : float, optional
            Only regions that are named at least this surely.
        min_area, max_area : float or str, optional
            Only regions that cover at least, or at most, this share of their photo: 0.05 or "5%".
        under : path, optional
            Only photos under this folder.
        taken_from, taken_to : date or str, optional
            Only photos from the start, or up to the end, of "2019", "2019-07" or "2019-07-14".

        Returns
        -------
        list of Hit
            Nearest first, each with its `region`, `path`, `box` and `distance`.

        Examples
        --------
        >>> hits = store.search("beach.jpg", concept="sea", k=5)
        """
        filters: dict[str, Any] = {"concept": concept, "min_confidence": min_confidence, "under": under}
        filters.update(min_area=min_area, max_area=max_area, taken_from=taken_from, taken_to=taken_to)
        return self.search_many(
            [Query(like, region, box, vector)],
            by=by,
            k=k,
            per_photo=per_photo,
            other_photos=other_photos,
            **filters,
        )[0]

    def search_many(
        self,
        queries: Iterable[Query],
        *,
        by: str = "texture",
        k: int = 10,
        per_photo: int | None = None,
        other_photos: bool = False,
        concept: str | None = None,
        min_confidence: float | str | None = None,
        min_area: float | str | None = None,
        max_area: float | str | None = None,
        under: Location | None = None,
        taken_from: Date | None = None,
        taken_to: Date | None = None,
    ) -> list[Hits]:
        """Search for a batch of examples at once.

        Parameters
        ----------
        queries : list of Query
            Examples of any kinds.
        by, k, per_photo, other_photos
            As in `search`.
        concept, min_confidence, min_area, max_area, under, taken_from, taken_to : optional
            The filters, as in `search`.

        Returns
        -------
        list of list of Hit
            The hits of each query.

        Examples
        --------
        >>> found = store.search_many([texstore.Query("beach.jpg"), texstore.Query(region=region)])
        """
        filters: dict[str, Any] = {"concept": concept, "min_confidence": min_confidence, "under": under}
        filters.update(min_area=min_area, max_area=max_area, taken_from=taken_from, taken_to=taken_to)
        return self.searcher.search(
            queries, by=by, k=k, per_photo=per_photo, other_photos=other_photos, **filters
        )

    def find_photos(
        self,
        contains: Contents = (),
        *,
        offset: int = 0,
        limit: int = 50,
        concept: str | None = None,
        min_confidence: float | str | None = None,
        min_area: float | str | None = None,
        max_area: float | str | None = None,
        under: Location | None = None,
        taken_from: Date | None = None,
        taken_to: Date | None = None,
    ) -> Photos:
        """List the photos that contain some concepts, those with most of them first.

        Parameters
        ----------
        contains : list of str
            Concepts, each with the least share of the photo if there is one.
        offset, limit : int
            How many photos to pass over, and how many to give, up to 1,000.
        concept, min_confidence, min_area, max_area, under, taken_from, taken_to : optional
            The filters, as in `search`.

        Returns
        -------
        Photos
            One page of `photos`, and their `total`.

        Examples
        --------
        >>> page = store.find_photos(["sky:30%", "sea"])
        """
        filters: dict[str, Any] = {"concept": concept, "min_confidence": min_confidence, "under": under}
        filters.update(min_area=min_area, max_area=max_area, taken_from=taken_from, taken_to=taken_to)
        return self.searcher.find_photos(contains, offset=offset, limit=limit, **filters)

    def copies(self, *, under: Location | None = None, offset: int = 0, limit: int | None = None) -> Copies:
        """List the groups of identical, resized, recompressed, retouched, mirrored or turned photos.

        Parameters
        ----------
        under : path, optional
            Only groups that have a photo under this folder.
        offset, limit : int, optional
            How many groups to pass over, and how many to give. By default, all.

        Returns
        -------
        Copies
            The `groups`, largest first, and their `total`. Each starts with the photo that has most pixels.

        Examples
        --------
        >>> paths = [[photo.path for photo in group] for group in store.copies().groups]
        """
        return self.searcher.find_copies(under=under, offset=offset, limit=limit)

    def status(self) -> Status:
        """Count what the store holds, as `texstore status` does."""
        return read_status(self.snapshot)

    def failures(self) -> list[dict[str, str]]:
        """List the photos that failed or wait, each with its root, path, state and reason."""
        return list_failures(self.snapshot)

    def changes(self, since: int) -> Changes:
        """Find every row that was added, changed or removed after a version.

        Parameters
        ----------
        since : int
            The version that you saw last, or 0. If it has expired, every row counts as changed.

        Returns
        -------
        Changes
            The ids of the added, removed and changed images and regions, `upserts(table)` and
            `deletes(table)` for any table, and the `version` to ask from next.

        Examples
        --------
        >>> added = store.changes(since=1).added_regions
        """
        return find_changes(self.snapshot, since)

    def pin(self, name: str) -> None:
        """Keep this version until it is unpinned.

        Parameters
        ----------
        name : str
            What to call the pin.

        Examples
        --------
        >>> store.pin("training-set")
        """
        pin_version(self.snapshot, name, self.version)

    def unpin(self, name: str) -> None:
        """Let a pinned version expire.

        Parameters
        ----------
        name : str
            The pin's name.

        Examples
        --------
        >>> store.unpin("training-set")
        """
        unpin_version(self.snapshot, name)

    def label(self, regions: Ids, concept: str | None, *, source: str = "python") -> Store:
        """Give regions a concept, in the place of any label that they had.

        Parameters
        ----------
        regions : int or list of int
            The regions' ids.
        concept : str or None
            A known or a new concept. None withdraws their labels.
        source : str
            Who or what gave the label.

        Returns
        -------
        Store
            The version with that done.

        Examples
        --------
        >>> store = store.label(region, "lake")
        """
        edit = label_regions(self.snapshot, np.atleast_1d(regions).tolist(), concept, source)
        return Store(edit.after, self)

    def rename_concept(self, old: str, new: str) -> Store:
        """Rename a concept in all its labels.

        Parameters
        ----------
        old : str
            A concept that some labels have.
        new : str
            Its new name, or another concept to merge it into.

        Returns
        -------
        Store
            The version with that done.

        Examples
        --------
        >>> store = store.rename_concept("lake", "water")
        """
        return Store(rename_concept(self.snapshot, old, new)[0], self)
