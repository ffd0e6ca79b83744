"""The regions and photos that pass some filters: by folder, date, area, and label or prediction."""

from __future__ import annotations

import difflib
import functools
import threading
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texstore.catalogs import FORMER_NAMES, Catalog
from texstore.errors import NotFoundError, NotReadyError
from texstore.names import fold_name
from texstore.search.queries import Filters
from texstore.sources.places import Place, resolve
from texstore.store.fields import UNCLASSIFIED, predicted_concepts, read_predictions, threshold
from texstore.store.files import file_of_each_image, rank_files
from texstore.store.labels import UNKNOWN, active_labels, region_labels
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

NAMELESS = -1


@dataclass(frozen=True)
class Folders:
    """The folder of each row of the files table. There are far fewer to compare than there are paths."""

    numbers: dict[Place, int] = field(default_factory=dict)
    of_file: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def extend(self, tables: Tables) -> Folders:
        """Take in the rows that were added since."""
        new = slice(len(self.of_file), tables.rows("files"))
        if new.start >= new.stop:
            return self
        numbers = dict(self.numbers)
        photos = zip(
            tables.column("files", "root")[new].tolist(), tables.column("files", "path")[new], strict=True
        )
        added = [numbers.setdefault((root, path.rpartition("/")[0]), len(numbers)) for root, path in photos]
        return Folders(numbers, np.concatenate([self.of_file, np.array(added, np.int32)]))

    def find_under(self, tables: Tables, under: str) -> np.ndarray:
        """Mark the files that lie under a folder. The most literal reading that fits one wins."""
        roots = tables.manifest.roots
        for spell in (str, _fold):
            meant = resolve(roots, under, spell)
            for places in (meant.named + meant.relative, meant.inside + meant.around):
                starts: dict[int, tuple[str, ...]] = {}
                for root, path in places:
                    starts[root] = (*starts.get(root, ()), spell(path + "/") if path else "")
                inside = [spell(path + "/").startswith(starts.get(root, ())) for root, path in self.numbers]
                if any(inside):
                    return np.array(inside)[self.of_file[: tables.rows("files")]]
        raise NotFoundError(
            f"{under}: the store has no photo under this folder. Give its location, or its path under one "
            f"of the roots: {', '.join(root['name'] for root in roots)}."
        )


def _fold(path: str) -> str:
    """As macOS and Windows compare and write paths."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")


@dataclass(frozen=True)
class Predicted:
    """One model's best concept and confidence for every region, before any threshold."""

    model: str | None = None
    best: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int16))
    confidence: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    gaps: tuple[tuple[int, int], ...] = ()

    def follow(self, snapshot: Snapshot) -> Predicted:
        """Give another version's, reading only the rows that this one lacks."""
        model, rows = snapshot.manifest.predicted_by, snapshot.rows("regions")
        gaps = tuple(snapshot.gaps(predictions_table(model or ""), rows))
        known = self if model == self.model else Predicted()
        if (known.model, len(known.best), known.gaps) == (model, rows, gaps):
            return known
        best, confidence = np.empty(rows, np.int16), np.empty(rows, np.float32)
        kept = min(rows, len(known.best))
        best[:kept], confidence[:kept] = known.best[:kept], known.confidence[:kept]
        for start, stop in (*known.gaps, *gaps, (kept, rows)):
            if start < min(stop, rows):
                run = slice(start, min(stop, rows))
                best[run], confidence[run] = read_predictions(snapshot, run, 0)
        return Predicted(model, best, confidence, gaps)


class ConceptNames(NamedTuple):
    """Every name that a region can have, and the regions that have theirs from a label."""

    names: list[str]  # the model's concepts, "unknown", then what else people have called a region
    regions: np.ndarray  # the labelled ones, in order
    numbers: np.ndarray  # their labels' places in `names`


def read_concept_names(snapshot: Snapshot) -> ConceptNames:
    regions = np.unique(snapshot.column("labels", "region")[active_labels(snapshot)])
    regions = regions[regions >= 0]
    labels = region_labels(snapshot, regions).tolist()
    names = [*predicted_concepts(snapshot), UNKNOWN]
    places = {fold_name(name): place for place, name in enumerate(names)}
    numbers = {}
    for label in sorted(set(labels)):
        numbers[label] = places.setdefault(fold_name(label), len(names))
        if numbers[label] == len(names):
            names.append(label)
    return ConceptNames(names, regions, np.array([numbers[label] for label in labels], np.int32))


def name_regions(
    snapshot: Snapshot, regions: np.ndarray, predicted: Predicted | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give regions' places in `ConceptNames.names` (or `NAMELESS`), confidences, and which are labelled."""
    best, confidence = (
        read_predictions(snapshot, regions, 0)
        if predicted is None
        else (predicted.best[regions], predicted.confidence[regions])
    )
    numbers = _apply_threshold(snapshot, best, confidence)
    labelled = snapshot.derive(read_concept_names)
    at = np.searchsorted(labelled.regions, regions)
    given = np.searchsorted(labelled.regions, regions, "right") > at
    numbers[given], confidence[given] = labelled.numbers[at[given]], 1
    return numbers, confidence, given


def name_all_regions(snapshot: Snapshot, predicted: Predicted) -> np.ndarray:
    numbers = _apply_threshold(snapshot, predicted.best, predicted.confidence)
    labelled = snapshot.derive(read_concept_names)
    numbers[labelled.regions] = labelled.numbers
    return numbers


def _apply_threshold(snapshot: Snapshot, best: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    numbers = best.astype(np.min_scalar_type(-len(snapshot.derive(read_concept_names).names) - 1))
    numbers[(confidence < threshold(snapshot)) | (best < 0)] = len(predicted_concepts(snapshot))
    numbers[best == UNCLASSIFIED] = NAMELESS
    return numbers


def require_names(snapshot: Snapshot) -> None:
    if snapshot.manifest.predicted_by is None and not len(snapshot.derive(read_concept_names).regions):
        raise NotReadyError("No region has a concept yet. Run `texstore classify` first, or label some.")


def find_concept(snapshot: Snapshot, concept: str) -> list[int]:
    """Give a concept's places in `ConceptNames.names`, in any case. A class name stands for its concept.

    A former name, such as sea, also stands for the present one, unless the model has a concept of that name.
    """
    require_names(snapshot)
    names = snapshot.derive(read_concept_names).names
    folded = [fold_name(name) for name in names]
    wanted = fold_name(concept)
    if wanted not in folded and snapshot.manifest.catalog is not None:
        wanted = fold_name(Catalog.from_dict(snapshot.manifest.catalog).concept_of(concept) or concept)
    is_predicted = wanted in map(fold_name, predicted_concepts(snapshot))
    synonyms = (wanted, None if is_predicted else FORMER_NAMES.get(wanted))
    if places := [folded.index(name) for name in synonyms if name in folded]:
        return places
    close = difflib.get_close_matches(wanted, folded, 1, 0.65)  # one wrong letter in three
    hint = f"Did you mean {names[folded.index(close[0])]!r}? " if close else ""
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    raise NotFoundError(f"The store has no concept {concept!r}. {hint}It has: {listed}.")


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
    """Mark the regions of these layouts, except those that serve training only."""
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

    def mark_concepts(self, numbers: list[int]) -> np.ndarray:
        return functools.reduce(np.logical_or, (self.concepts == number for number in numbers))

    def select(self, filters: Filters) -> Selection:
        snapshot = self.snapshot
        files = self.select_files(filters)
        if filters.under is None and filters.taken is None:
            keep = snapshot.derive(mark_live_regions)
        else:
            live = snapshot.live_layouts
            keep = mark_regions(snapshot, live[files[snapshot.column("layouts", "image")[live]] >= 0])
        if filters.concept is not None:
            keep = keep & self.mark_concepts(find_concept(snapshot, filters.concept))
        if filters.min_confidence is not None:
            require_names(snapshot)
            sure = self.predicted.confidence >= filters.min_confidence
            sure[snapshot.derive(read_concept_names).regions] = True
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
