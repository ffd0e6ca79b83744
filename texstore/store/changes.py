"""The change feed: which rows of the images, regions and patches differ between two versions.

Nothing is logged. Rows are only ever added, so two manifests tell which images were touched between them.
Those images' rows are then read in both versions, through the fields that readers get, and compared. So a
new table, field or setting is covered unless it is named here as one that cannot matter.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import InitVar, dataclass
from typing import NamedTuple

import numpy as np

from texstore.descriptors.sets import IMAGE
from texstore.errors import DamagedError, NotFoundError, UsageError
from texstore.store.fields import Field, table_fields
from texstore.store.manifest import Manifest, manifest_key, read_if_sound
from texstore.store.rewrite import layouts_within
from texstore.store.schema import LEDGER, TABLES, features_table
from texstore.store.snapshot import IdRanges, Snapshot, list_tables

BATCH = 2**20  # rows that are compared at once

# A row keeps these fields for as long as it has its id.
_FIXED = {"image", "width", "height", "box", "area", "row", "column", "region"}
# A region or a patch has these from its image.
_PLACE = ("root", "path")
# No field depends on the first of these attributes of a manifest. The last four are compared piece by piece.
_NOT_SETTINGS = {"format", "version", "time", "note", "keep_days", "revision", "pins", "objects", "undone"}
_NOT_SETTINGS |= {"model", "models", "catalog", "tables", "generations", "totals", "sets", "roots"}


class RowChanges(NamedTuple):
    """The ids of one table's rows that a mirror must write, and of those that it must delete."""

    upserts: IdRanges
    deletes: IdRanges


class Feed:
    """The changes after version `since`, up to a snapshot. Version 0 is the empty store.

    If `since` has expired, its values cannot be compared, and every row counts as changed. The rows that
    left the results are known all the same, from the tables' own record.
    """

    def __init__(self, snapshot: Snapshot, since: int) -> None:
        _check_version(snapshot, since)
        self.new, self.since = snapshot, since
        self.old: Snapshot | None = snapshot
        if since != snapshot.version:
            manifest = read_if_sound(snapshot.storage, manifest_key(since))
            self.old = None if manifest is None else snapshot.moved_to(manifest)
            snapshot.refresh()  # raises if that manifest is of a store that has replaced this one
        self.images = np.arange(snapshot.rows("images"))
        if self.old is not None:
            self.images = _find_touched(self.old, snapshot)
        # The layout with which each of those images was in the results, and is now; -1 for none.
        self.before, self.after = (
            np.where(shown, layouts, -1)
            for layouts, shown in (snapshot.image_states(self.images, at) for at in (since, None))
        )

    @property
    def expired(self) -> bool:
        return self.old is None and self.since > 0

    def added(self, grid: int) -> IdRanges:
        """List the rows that entered the results."""
        return self._list_rows(grid, (self.after >= 0) & ~self._have_stayed(grid), self.after)

    def removed(self, grid: int) -> IdRanges:
        """List the rows that left the results."""
        return self._list_rows(grid, (self.before >= 0) & ~self._have_stayed(grid), self.before)

    def changed(self, grid: int, sets: Sequence[str] | None = None) -> IdRanges:
        """List the rows that stayed in the results, and whose values differ. `sets` limits the features."""
        stayed = self._have_stayed(grid)
        if self.old is not None and grid in list_tables(self.old).values():
            # The earlier version may expire while it is read, or have damage that a repair has since mended.
            with contextlib.suppress(NotFoundError, DamagedError):
                return self._compare(self.old, grid, sets, stayed)
        return self._list_rows(grid, stayed, self.after)

    def rows(self, grid: int, sets: Sequence[str] | None = None) -> RowChanges:
        return RowChanges(join_ranges(self.added(grid), self.changed(grid, sets)), self.removed(grid))

    def _have_stayed(self, grid: int) -> np.ndarray:
        """Mark the touched images that have the same rows. A redrawn one keeps only its own."""
        return (self.before >= 0) & (self.after >= 0) & ((self.before == self.after) | (grid == IMAGE))

    def _list_rows(self, grid: int, chosen: np.ndarray, layouts: np.ndarray) -> IdRanges:
        if grid == IMAGE:
            return IdRanges.of(self.images[chosen])
        layouts = np.sort(layouts[chosen])
        return IdRanges(self.new.start_rows(layouts, grid), self.new.count_rows(layouts, grid))

    def _compare(self, old: Snapshot, grid: int, sets: Sequence[str] | None, stayed: np.ndarray) -> IdRanges:
        new = self.new
        earlier, fields = (table_fields(one.manifest, grid, sets) for one in (old, new))
        features = (earlier.keys() | fields.keys()) & (old.manifest.sets.keys() | new.manifest.sets.keys())
        if earlier.keys() - features != fields.keys() - features:
            return self._list_rows(grid, stayed, self.after)
        # Some changes concern all of an image's rows, and are found without reading those.
        images, layouts = self.images[stayed], self.after[stayed]
        differ = self.before[stayed] != layouts
        for name in _PLACE:
            differ |= _differ(table_fields(new.manifest, IMAGE)[name], old, new, images)
        for name in features:
            differ |= _features_differ(name, old, new, layouts, grid)
        whole = stayed.copy()
        whole[stayed] = differ
        found = [self._list_rows(grid, whole, self.after)]
        if names := fields.keys() - features - _FIXED - set(_PLACE):
            rest = self._list_rows(grid, stayed & ~whole, self.after)
            for start in range(0, len(rest), BATCH):
                ids = rest.ids(slice(start, start + BATCH))
                differ = np.any([_differ(fields[name], old, new, ids) for name in names], axis=0)
                found.append(join_ranges(IdRanges.of(ids[differ])))
        return join_ranges(*found)


def _check_version(snapshot: Snapshot, since: int) -> None:
    url = snapshot.storage.url
    if not 0 <= since <= snapshot.version:
        raise NotFoundError(f"{url}: there is no version {since}; this is {snapshot.version}.")
    if since < snapshot.version and any(first <= since <= last for first, last in snapshot.manifest.undone):
        raise NotFoundError(
            f"{url}: a repair has undone version {since}, so its ids may now mean other photos. "
            "Empty the mirror, and start again from version 0."
        )


def _find_touched(old: Snapshot, new: Snapshot) -> np.ndarray:
    """List the images whose rows may differ."""
    if _have_other_settings(old.manifest, new.manifest):
        return np.arange(new.rows("images"))
    found = [np.arange(old.rows("images"), new.rows("images"))]
    idle = (old.manifest.models.keys() | new.manifest.models.keys()) - {new.manifest.predicted_by}
    for table in old.manifest.tables.keys() | new.manifest.tables.keys():
        if table.partition("predictions/")[2] in idle:
            continue
        if table not in LEDGER:
            for snapshot, ids in _find_rewritten(old, new, table):
                found.append(new.read("layouts", "image", layouts_within(snapshot, table, ids)))
        elif "image" in TABLES[table].columns:
            rows = np.arange(old.rows(table), new.rows(table))
            if "replaces" in TABLES[table].columns:
                rows = np.r_[rows, new.read(table, "replaces", rows)]
            found.append(new.read(table, "image", rows[rows >= 0]))
    images = np.unique(np.concatenate(found))
    return images[images >= 0]


def _have_other_settings(old: Manifest, new: Manifest) -> bool:
    """Tell whether something changed that any row may depend on, such as the model or its threshold."""
    renamed = any(one["name"] != other["name"] for one, other in zip(old.roots, new.roots, strict=False))
    return renamed or any(vars(old)[name] != vars(new)[name] for name in vars(new).keys() - _NOT_SETTINGS)


def _find_rewritten(old: Snapshot, new: Snapshot, table: str) -> Iterator[tuple[Snapshot, range]]:
    """Yield the runs of a computed table that were filled or dropped, with the version that has them.

    Within one generation, a table only gains rows. Other parts for the same rows hold the same values.
    """
    if old.manifest.generations.get(table) == new.manifest.generations.get(table) and new.listed(table):
        edges = np.unique(
            [edge for one in (old, new) for part in one.listed(table) for edge in (part.start, part.stop)]
        )
        filled = new.covers(table, edges[:-1]) & ~old.covers(table, edges[:-1])
        runs = join_ranges(IdRanges(edges[:-1][filled], np.diff(edges)[filled]))
        for start, rows in zip(runs.starts.tolist(), np.diff(runs.before).tolist(), strict=True):
            yield new, range(start, start + rows)
    else:
        yield from ((one, range(one.rows(table))) for one in (old, new) if one.rows(table))


def _features_differ(name: str, old: Snapshot, new: Snapshot, layouts: np.ndarray, grid: int) -> np.ndarray:
    """Mark the layouts that gained or lost a set's vectors, or had them computed again. None is read."""
    table, starts = features_table(name), new.start_rows(layouts, grid)
    had, has = (
        one.covers(table, starts) & (one.manifest.sets.get(name, {}).get("grid") == grid)
        for one in (old, new)
    )
    same = old.manifest.generations.get(table) == new.manifest.generations.get(table)
    return had ^ has if same else had | has


def _differ(field: Field, old: Snapshot, new: Snapshot, ids: np.ndarray) -> np.ndarray:
    if not len(ids):
        return np.zeros(0, bool)
    before, after = field.read(old, ids), field.read(new, ids)
    differ = (before != after) & ((before == before) | (after == after))  # two NaNs are the same
    return differ.reshape(len(ids), -1).any(axis=1)


def join_ranges(*pieces: IdRanges) -> IdRanges:
    """Unite ranges that share no id, in as few runs as there can be."""
    starts = np.concatenate([piece.starts for piece in pieces])
    lengths = np.concatenate([np.diff(piece.before) for piece in pieces])
    starts, stops = np.sort(starts[lengths > 0]), np.sort((starts + lengths)[lengths > 0])
    starts, stops = starts[~np.isin(starts, stops)], stops[~np.isin(stops, starts)]
    return IdRanges(starts, stops - starts)


@dataclass
class Changes:
    """What changed between two versions, as ascending ids.

    The `added_` rows entered the results and the `removed_` ones left them. The `changed_` ones stayed, with
    another path, label, prediction or feature. A redrawn image stays, and its regions are replaced. If
    `since` has `expired`, every row that stayed is listed as changed.
    """

    since: int
    version: int
    added_images: np.ndarray
    removed_images: np.ndarray
    added_regions: np.ndarray
    removed_regions: np.ndarray
    changed_images: np.ndarray
    changed_regions: np.ndarray
    expired: bool
    feed: InitVar[Feed]

    def __post_init__(self, feed: Feed) -> None:
        self._feed = feed

    def upserts(self, table: str = "regions") -> np.ndarray:
        """List the rows of "images", "regions" or "patches" that were added or changed."""
        return self._feed.rows(find_grid(self._feed.new, table)).upserts.ids()

    def deletes(self, table: str = "regions") -> np.ndarray:
        """List the rows of "images", "regions" or "patches" that were removed."""
        return self._feed.removed(find_grid(self._feed.new, table)).ids()

    def summary(self) -> list[str]:
        lines = [f"From version {self.since} to {self.version}:"]
        for table in ("images", "regions"):
            counts = (
                f"{len(getattr(self, f'{how}_{table}')):,} {how}" for how in ("added", "removed", "changed")
            )
            lines.append(f"  {table + ':':9}{', '.join(counts)}")
        if self.expired:
            lines.append(f"Version {self.since} has expired, so every row that stayed counts as changed.")
        return lines


def find_changes(snapshot: Snapshot, since: int) -> Changes:
    feed = Feed(snapshot, since)
    kinds = {"added": feed.added, "removed": feed.removed, "changed": feed.changed}
    ids = {
        f"{kind}_{table}": find(grid).ids()
        for kind, find in kinds.items()
        for table, grid in (("images", IMAGE), ("regions", 0))
    }
    return Changes(since, snapshot.version, **ids, expired=feed.expired, feed=feed)


def find_grid(snapshot: Snapshot, table: str) -> int:
    """Give the grid of the table that a user has named."""
    tables = list_tables(snapshot)
    if table not in tables:
        raise UsageError(f"There is no table {table!r}. Choose from: {', '.join(tables)}.")
    return tables[table]
