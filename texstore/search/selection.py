"""The regions and photos that pass some filters."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texstore.search.filters import Filters
from texstore.search.folders import Folders
from texstore.search.naming import Predicted, find_concept, name_all_regions, read_labelled, require_names
from texstore.store.files import file_of_each_image, rank_files
from texstore.store.snapshot import Snapshot


@dataclass
class Columns:
    """What was last read for filters. The versions of a store share it, so each reads only what is new."""

    predicted: Predicted = field(default_factory=Predicted)
    folders: Folders = field(default_factory=Folders)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Selection(NamedTuple):
    regions: np.ndarray  # whether each passes
    files: np.ndarray  # for each image, the row of its oldest photo that passes, or -1


def mark_regions(snapshot: Snapshot, layouts: np.ndarray) -> np.ndarray:
    """Tell for every region whether it is one of these layouts'. Those for training only never are."""
    marks = np.zeros((snapshot.rows("layouts"), 2), bool)
    marks[layouts, 0] = True
    return np.repeat(marks.ravel(), snapshot.derive(_count_runs))


def _count_runs(snapshot: Snapshot) -> np.ndarray:
    counts = [snapshot.column("layouts", name) for name in ("regions", "training")]
    return np.column_stack(counts).ravel().astype(np.intp)


def mark_live_regions(snapshot: Snapshot) -> np.ndarray:
    return mark_regions(snapshot, snapshot.live_layouts)


class Selector:
    """Applies filters to one version of a store."""

    def __init__(self, snapshot: Snapshot, columns: Columns) -> None:
        self.snapshot = snapshot
        self._columns = columns

    @functools.cached_property
    def predicted(self) -> Predicted:
        with self._columns.lock:
            predicted = self._columns.predicted = self._columns.predicted.follow(self.snapshot)
        return predicted

    @functools.cached_property
    def folders(self) -> Folders:
        with self._columns.lock:
            folders = self._columns.folders = self._columns.folders.extend(self.snapshot)
        return folders

    @functools.cached_property
    def concepts(self) -> np.ndarray:
        return name_all_regions(self.snapshot, self.predicted)

    def select(self, filters: Filters) -> Selection:
        snapshot = self.snapshot
        files = self.select_files(filters)
        if filters.under is None and filters.taken is None:
            keep = snapshot.derive(mark_live_regions)
        else:
            live = snapshot.live_layouts
            keep = mark_regions(snapshot, live[files[snapshot.column("layouts", "image")[live]] >= 0])
        if filters.concept is not None:
            keep = keep & (self.concepts == find_concept(snapshot, filters.concept))
        if filters.min_confidence is not None:
            require_names(snapshot)
            sure = self.predicted.confidence >= filters.min_confidence
            sure[snapshot.derive(read_labelled).regions] = True
            keep = keep & sure
        if filters.min_area is not None:
            keep = keep & (snapshot.column("regions", "area") >= filters.min_area)
        if filters.max_area is not None:
            keep = keep & (snapshot.column("regions", "area") <= filters.max_area)
        return Selection(keep, files)

    def select_files(self, filters: Filters) -> np.ndarray:
        """Copies of an image can lie in several folders. One that passes stands for it."""
        snapshot = self.snapshot
        if filters.under is None and filters.taken is None:
            return snapshot.derive(file_of_each_image)
        rows = snapshot.derive(rank_files)[::-1]
        if filters.under is not None:
            rows = rows[self.folders.find_under(snapshot, filters.under)[rows]]
        if filters.taken is not None:
            taken = snapshot.column("files", "taken")[rows]
            rows = rows[(taken >= filters.taken[0]) & (taken <= filters.taken[1])]
        files = np.full(snapshot.rows("images"), -1)
        files[snapshot.column("files", "image")[rows]] = rows
        return files
