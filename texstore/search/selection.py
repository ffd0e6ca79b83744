"""The regions and photos that pass some filters: by folder, date, area, and label or prediction."""

import difflib
import functools
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texstore.catalogs import FORMER_NAMES, Catalog
from texstore.errors import NotFoundError, NotReadyError
from texstore.names import fold_name
from texstore.search.columns import Columns
from texstore.search.exact import Marks
from texstore.search.queries import Filters
from texstore.sources.places import Place, resolve
from texstore.store.fields import UNCLASSIFIED, predicted_concepts, threshold
from texstore.store.files import file_of_each_image, rank_files
from texstore.store.labels import UNKNOWN, active_labels, region_labels
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

NAMELESS = -1
ROWS_AT_ONCE = 2**17  # of regions or files; a multiple of 8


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
        roots, added = tables.column("files", "root"), [self.of_file]
        for start in range(new.start, new.stop, ROWS_AT_ONCE):
            some = slice(start, min(start + ROWS_AT_ONCE, new.stop))
            folders = np.array(
                [path.rpartition("/")[0] for path in tables.read("files", "path", some)], object
            )
            # A folder's photos mostly follow each other.
            firsts = np.flatnonzero(np.r_[True, (folders[1:] != folders[:-1]) | (np.diff(roots[some]) != 0)])
            places = zip(roots[some][firsts].tolist(), folders[firsts], strict=True)
            found = np.array([numbers.setdefault(place, len(numbers)) for place in places], np.int32)
            added.append(found.repeat(np.diff(firsts, append=len(folders))))
        return Folders(numbers, np.concatenate(added))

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


def is_among(numbers: np.ndarray, few: list[int]) -> np.ndarray:
    """Do what `numpy.isin` does, in a fraction of its time."""
    return functools.reduce(np.logical_or, (numbers == one for one in few))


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


class Selection(NamedTuple):
    regions: Marks  # those that pass
    files: np.ndarray  # for each image, the row of its oldest photo that passes, or -1


def mark_regions(snapshot: Snapshot, layouts: np.ndarray) -> Marks:
    """Mark the regions of some ascending layouts, except those that serve training only."""
    counts = snapshot.column("layouts", "regions")[layouts]
    return Marks.of_runs(snapshot.first_rows()[layouts], counts, snapshot.rows("regions"))


def mark_live_regions(snapshot: Snapshot) -> Marks:
    return mark_regions(snapshot, snapshot.live_layouts)


class Selector:
    """Applies filters to one version of a store. It holds a bit for each region, and no more."""

    def __init__(self, columns: Columns, follow_folders: Callable[[], Folders]) -> None:
        self.snapshot, self.columns, self.folders = columns.snapshot, columns, follow_folders

    def name_regions(self, regions: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give regions' places in `ConceptNames.names` (or `NAMELESS`) and their confidences.

        The third result has the positions, among them, of those that have both from a label.
        """
        snapshot, labelled = self.snapshot, self.snapshot.derive(read_concept_names)
        table = predictions_table(snapshot.manifest.predicted_by or "")
        best, confidence = (self.columns.read(table, name, regions) for name in ("concept", "confidence"))
        # Arithmetic, because assigning through a mask takes ten times as long.
        unknown, is_sure = (
            len(predicted_concepts(snapshot)),
            (confidence >= threshold(snapshot)) & (best >= 0),
        )
        numbers = (best - unknown) * is_sure + unknown
        numbers = numbers.astype(np.promote_types(np.int16, np.min_scalar_type(-len(labelled.names))))
        numbers[best == UNCLASSIFIED] = NAMELESS
        if isinstance(regions, slice):
            at = np.arange(*np.searchsorted(labelled.regions, [regions.start, regions.stop]))
            given = labelled.regions[at] - regions.start
        else:
            at = np.searchsorted(labelled.regions, regions)
            given = np.flatnonzero(np.searchsorted(labelled.regions, regions, "right") > at)
            at = at[given]
        numbers[given], confidence[given] = labelled.numbers[at], 1
        return numbers, confidence, given

    def select(self, filters: Filters) -> Selection:
        snapshot, files = self.snapshot, self.select_files(filters)
        if filters.under is None and filters.taken is None:
            keep = snapshot.derive(mark_live_regions)
        else:
            live = snapshot.live_layouts
            keep = mark_regions(snapshot, live[files[snapshot.column("layouts", "image")[live]] >= 0])
        if filters.concerns_regions:
            keep = self._narrow(keep, filters)
        return Selection(keep, files)

    def _narrow(self, marked: Marks, filters: Filters) -> Marks:
        """Keep the marked regions that pass the filters of concept, confidence and area."""
        concepts = [] if filters.concept is None else find_concept(self.snapshot, filters.concept)
        if filters.min_confidence is not None:
            require_names(self.snapshot)
        keep, rows = Marks(marked.words.copy()), self.snapshot.rows("regions")
        for start in range(0, rows, ROWS_AT_ONCE):
            run = slice(start, min(start + ROWS_AT_ONCE, rows))
            if not (passes := keep[run]).any():
                continue
            if concepts or filters.min_confidence is not None:
                numbers, confidence, _ = self.name_regions(run)
                passes &= is_among(numbers, concepts) if concepts else True
                passes &= True if filters.min_confidence is None else confidence >= filters.min_confidence
            if (filters.min_area, filters.max_area) != (None, None):
                area = self.columns.read("regions", "area", run)
                passes &= True if filters.min_area is None else area >= filters.min_area
                passes &= True if filters.max_area is None else area <= filters.max_area
            keep.bits[start // 8 : -(-run.stop // 8)] = np.packbits(passes, bitorder="little")
        return keep

    def select_files(self, filters: Filters) -> np.ndarray:
        """Copies of an image can lie in several folders. One that passes stands for it."""
        snapshot = self.snapshot
        if filters.under is None and filters.taken is None:
            return snapshot.derive(file_of_each_image)
        rows = snapshot.derive(rank_files)[::-1]
        if filters.under is not None:
            rows = rows[self.folders().find_under(snapshot, filters.under)[rows]]
        if filters.taken is not None:
            taken = snapshot.column("files", "taken")[rows]
            rows = rows[(taken >= filters.taken[0]) & (taken <= filters.taken[1])]
        files = np.full(snapshot.rows("images"), -1, np.int32)
        files[snapshot.column("files", "image")[rows]] = rows
        return files
