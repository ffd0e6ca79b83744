"""One whole version of a store, and how its images, layouts, regions and patches relate.

A *layout* is one division of an image into regions. An image gets a new one when its mask changes, so
that the image keeps its id while its old regions leave the results. A `grid` says which of its rows are
meant: its regions (0), its patches of that side, or its one row for the whole image (`IMAGE`).
"""

import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from texstore.backends import Location, open_storage
from texstore.descriptors.sets import IMAGE
from texstore.errors import NotFoundError, StoreError
from texstore.regions.maps import decode_map, expand_runs
from texstore.store.lookups import find_rows
from texstore.store.manifest import Manifest, find_manifest, follow_manifest
from texstore.store.schema import PATCH
from texstore.store.tables import BLOCK, Ids, Tables


class Snapshot(Tables):
    # The grid, layout, first id and end of the last single layout that `row_ids` listed.
    _listed = (0, 0, 0, 0)

    @classmethod
    def open(cls, location: Location, version: int | None = None) -> Snapshot:
        storage = open_storage(location)
        return cls(storage, find_manifest(storage, version))

    def __reduce__(self) -> tuple[object, tuple[Handle]]:
        return Handle.open, (self.handle,)

    @property
    def version(self) -> int:
        return self.manifest.version

    @property
    def handle(self) -> Handle:
        return Handle(self.storage.url, self.manifest.identity, self.version)

    def refresh(self) -> Snapshot:
        """Give the newest snapshot: this one if nothing was committed since, at the cost of two probes."""
        manifest = follow_manifest(self.storage, self.manifest)
        return self if manifest is self.manifest else self.moved_to(manifest)

    def moved_to(self, manifest: Manifest) -> Snapshot:
        """Give another version of this store, which shares the columns that were read if they still hold."""
        same = manifest.revision == self.manifest.revision
        return Snapshot(self.storage, manifest, self._cache if same else None)

    def image_states(
        self, images: Ids | None = None, version: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give each image's layout (-1 if it has none) and whether it is in the results.

        For all images by default. `version` asks about an earlier one, even if that has expired.
        """
        ids = np.arange(self.rows("images")) if images is None else np.asarray(images, np.int64)
        layouts = (
            self.column("images", "layout") if images is None else self.read("images", "layout", ids)
        ).copy()
        if version is not None:
            layouts[self.pick("images", "version", ids) > version] = -1
        shown, (switched, last) = layouts >= 0, self._find_switches(ids, version)
        layouts[switched], shown[switched] = (
            self.pick("switches", name, last) for name in ("layout", "shown")
        )
        return layouts, shown

    def are_shown(self, images: np.ndarray) -> np.ndarray:
        """Tell which images are in the results. It reads less than `image_states`."""
        shown, (switched, last) = np.ones(len(images), bool), self._find_switches(images)
        shown[switched] = self.pick("switches", "shown", last)
        return shown

    def _find_switches(self, images: np.ndarray, version: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give the positions of those of some images that were ever switched, and each one's last switch."""
        rows = self.rows("switches")
        switches = np.arange(rows) if len(images) > rows else find_rows(self, "switches", "image", images)
        if version is not None:
            switches = switches[self.pick("switches", "version", switches) <= version]
        if not len(switches):
            return switches, switches
        switched, newest = np.unique(self.pick("switches", "image", switches[::-1]), return_index=True)
        at = np.searchsorted(switched, images).clip(max=len(switched) - 1)
        hits = np.flatnonzero(switched[at] == images)
        return hits, switches[::-1][newest[at[hits]]]

    @functools.cached_property
    def live_layouts(self) -> np.ndarray:
        """The layouts of the images in the results, in the order of their regions' ids."""
        layouts, shown = self.image_states()
        return np.sort(layouts[shown])

    def layout_states(self, layouts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tell which of some layouts are their images' current ones, and which of those are in the results.

        A deleted photo's is current, as the photo may come back. Any other is never shown again.
        """
        current, shown = self.image_states(self.read("layouts", "image", layouts))
        return current == layouts, shown & (current == layouts)

    def layouts_of_images(self, images: Ids) -> np.ndarray:
        ids = self._existing("image", images, self.rows("images"))
        layouts, shown = self.image_states(ids)
        if not shown.all():
            raise NotFoundError(
                f"Image {ids[~shown][0]} has left the results: its photo was changed or deleted."
            )
        return layouts

    def layouts_of_rows(self, ids: Ids, grid: int = 0) -> np.ndarray:
        """Give the layout of each region, or with `grid` each patch, whether it is live or not."""
        ids = np.asarray(ids, np.int64)
        # Often they are the rows of one image, just listed. Then a large store's column need not be read.
        listed_grid, layout, start, stop = self._listed
        if grid == listed_grid and len(ids) and start <= ids.min() and ids.max() < stop:
            return np.full(len(ids), layout)
        return np.searchsorted(self.first_rows(grid), ids, side="right") - 1

    def layouts_of_regions(self, regions: Ids) -> np.ndarray:
        """Give each region's layout. A region that is not in the results is an error."""
        ids = self._existing("region", regions, self.rows("regions"))
        live = self.are_live_regions(ids)
        if not live.all():
            raise NotFoundError(
                f"Region {ids[~live][0]} is not in the results: its photo was changed, redrawn or deleted, "
                "or it serves training only."
            )
        return self.layouts_of_rows(ids)

    def layouts_of_patches(self, patches: Ids) -> np.ndarray:
        ids = self._existing("patch", patches, self.rows("patches"))
        layouts = self.layouts_of_rows(ids, PATCH)
        live = self.layout_states(layouts)[1]
        if not live.all():
            raise NotFoundError(
                f"Patch {ids[~live][0]} has left the results: its photo was changed or deleted."
            )
        return layouts

    def are_live_regions(self, regions: np.ndarray) -> np.ndarray:
        live = (regions >= 0) & (regions < self.rows("regions"))
        layouts = self.layouts_of_rows(regions[live])
        visible = regions[live] - self.first_rows()[layouts] < self.read("layouts", "regions", layouts)
        live[live] = visible & self.layout_states(layouts)[1]
        return live

    def _existing(self, kind: str, wanted: Any, rows: int) -> np.ndarray:
        ids = np.atleast_1d(wanted)
        wrong = ids if ids.dtype.kind not in "iu" else ids[(ids < 0) | (ids >= rows)]
        if len(wrong):
            raise NotFoundError(f"{self.storage.url} has no {kind} {wrong[0]}.")
        return ids.astype(np.int64)

    def first_rows(self, grid: int = 0) -> np.ndarray:
        """The id of every layout's first region, or with `grid` its first patch of that side."""
        if grid in (0, PATCH):
            return self.column("layouts", "first_patch" if grid else "first_region")
        return self.derive(Snapshot._count_before, grid)[:-1]

    def start_rows(self, layouts: Ids, grid: int = 0) -> np.ndarray:
        """`first_rows` of some layouts alone."""
        if grid in (0, PATCH):
            return self.read("layouts", "first_patch" if grid else "first_region", layouts)
        if grid == IMAGE:
            return np.r_[layouts].astype(np.int64)
        return self.first_rows(grid)[layouts]

    def _count_before(self, grid: int) -> np.ndarray:
        return np.cumsum(np.r_[0, self.count_rows(slice(0, self.rows("layouts")), grid)])

    def count_rows(self, layouts: Ids, grid: int = 0, *, training: bool = False) -> np.ndarray:
        """How many regions each layout has, or with `grid` how many patches."""
        if grid == IMAGE:
            return np.ones(len(np.r_[layouts]), np.int64)
        if grid:
            height, width = (
                self.read("layouts", side, layouts).astype(np.int64) for side in ("height", "width")
            )
            return (height // grid) * (width // grid)
        counts = self.read("layouts", "regions", layouts).astype(np.int64)
        return counts + self.read("layouts", "training", layouts) if training else counts

    def have_rows(self, table: str, layouts: np.ndarray, grid: int = 0) -> np.ndarray:
        """Tell which layouts have all their rows of a table of features or predictions."""
        if not (gaps := self.gaps(table, self.next_row(grid))):
            return np.ones(len(layouts), bool)
        starts, counts = self.start_rows(layouts, grid), self.count_rows(layouts, grid)
        # A large image's patches come band by band, so any gap that starts before their end counts.
        gap_starts, gap_stops = np.array([*gaps, (2**62, 2**62)]).T
        return (gap_starts[np.searchsorted(gap_stops, starts, side="right")] >= starts + counts) | (
            counts == 0
        )

    def find_lacking(self, table: str, grid: int = 0) -> Iterator[np.ndarray]:
        """Yield the layouts that lack rows of a table, from the last back to its first gap, in blocks."""
        end, stop = self.next_row(grid), self.rows("layouts")
        gaps, step = self.gaps(table, end), 1024
        while gaps and gaps[0][0] < end:
            layouts = np.arange(max(0, stop - step), stop)
            start = int(self.start_rows(layouts[:1], grid)[0])
            if any(low < end and start < high for low, high in gaps):
                yield layouts[~self.have_rows(table, layouts, grid)]
            end, stop, step = start, int(layouts[0]), BLOCK

    def working_shape(self, layout: int) -> tuple[int, int]:
        """The rows and columns of pixels that a layout's patches divide. Its region map may be smaller."""
        (row,) = self.records("layouts", [layout], ("height", "width"))
        return row["height"], row["width"]

    def patch_shape(self, layout: int, grid: int = PATCH) -> tuple[int, int]:
        height, width = self.working_shape(layout)
        return height // grid, width // grid

    def scales(self, layouts: Ids) -> np.ndarray:
        """Each layout's working pixels to one of its original's: 1 where the image kept its resolution."""
        images = self.read("layouts", "image", layouts)
        working, original = (
            np.maximum(self.read(table, "width", ids), self.read(table, "height", ids))
            for table, ids in (("layouts", layouts), ("images", images))
        )
        return working / original

    def next_row(self, grid: int = 0) -> int:
        """The id that the next layout's first region or patch will get."""
        if grid in (0, PATCH):
            return self.rows("patches" if grid else "regions")
        if grid == IMAGE:
            return self.rows("layouts")
        totals = self.manifest.totals
        counted = totals["rows of layouts"] if f"rows of grid {grid}" in totals else 0
        later = self.count_rows(slice(counted, self.rows("layouts")), grid)
        return totals.get(f"rows of grid {grid}", 0) + int(later.sum())

    def row_ids(self, layouts: Ids, grid: int = 0, *, training: bool = False) -> np.ndarray:
        """List the layouts' regions (those for training only too, if asked), or with `grid` their patches."""
        starts, counts = self.start_rows(layouts, grid), self.count_rows(layouts, grid, training=training)
        if len(starts) == 1:
            self._listed = grid, np.r_[layouts][0], starts[0], starts[0] + counts[0]
        return expand_runs(starts, counts)

    def region_maps(self, layouts: Ids, *, training: bool = False) -> Iterator[np.ndarray]:
        """Each layout's region numbers by pixel. Number ``n`` is the ``n``-th of its `row_ids`."""
        return map(decode_map, self.read("maps", "training" if training else "regions", layouts))

    def region_map(self, layout: int) -> np.ndarray:
        return next(self.region_maps([layout]))


class Handle(NamedTuple):
    """Names a snapshot in a task, where its manifest would be too big to send."""

    url: str
    identity: str
    version: int

    def open(self) -> Snapshot:
        global _last
        with _last_lock:
            if _last is None or _last.handle != self:
                opened = Snapshot.open(self.url, self.version)
                if opened.handle != self:
                    raise StoreError(self.url, "this is another store than the one that the work is for.")
                _last = opened
            return _last


_last: Snapshot | None = None
_last_lock = threading.Lock()


class IdRanges:
    """Ascending ids as runs, since a large store has too many patches to list."""

    def __init__(self, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.starts, self.before = starts, np.cumsum(np.r_[0, lengths], dtype=np.int64)

    @classmethod
    def of(cls, ids: np.ndarray) -> IdRanges:
        return cls(ids, np.ones(len(ids), np.int64))

    def __len__(self) -> int:
        return int(self.before[-1])

    def ids(self, positions: Any = slice(None)) -> np.ndarray:
        if isinstance(positions, slice):
            positions = np.arange(*positions.indices(len(self)))
        run = np.searchsorted(self.before, positions, side="right") - 1
        return self.starts[run] + positions - self.before[run]

    def count_below(self, ids: Any) -> np.ndarray:
        if not len(self):
            return np.zeros_like(ids)
        run = (np.searchsorted(self.starts, ids, side="right") - 1).clip(min=0)
        return (self.before[run] + ids - self.starts[run]).clip(self.before[run], self.before[run + 1])


def list_tables(snapshot: Snapshot) -> dict[str, int]:
    """Each table's grid, by its name. The patches of another grid than the default are ``patches_8``."""
    grids = sorted({entry["grid"] for entry in snapshot.manifest.sets.values()} - {IMAGE, 0, PATCH})
    return {"images": IMAGE, "regions": 0, "patches": PATCH} | {f"patches_{grid}": grid for grid in grids}


def list_live(snapshot: Snapshot, grid: int) -> IdRanges:
    """The ids in the results: of images (`IMAGE`), of regions (0), or of a grid's patches."""
    if grid == IMAGE:
        return IdRanges.of(np.flatnonzero(snapshot.image_states()[1]))
    layouts, everything = snapshot.live_layouts, slice(0, snapshot.rows("layouts"))
    return IdRanges(snapshot.first_rows(grid)[layouts], snapshot.count_rows(everything, grid)[layouts])
