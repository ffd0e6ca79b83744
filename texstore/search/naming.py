"""What each region counts as in a search: its label if it has one, and else its prediction."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texstore.concepts.catalog import Catalog
from texstore.errors import NotFoundError, NotReadyError
from texstore.names import fold_name
from texstore.store.labels import UNKNOWN, active_labels, region_labels
from texstore.store.predictions import UNCLASSIFIED, predicted_concepts, read_predictions, threshold
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot

NAMELESS = -1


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


class Labelled(NamedTuple):
    names: list[str]  # the model's concepts, "unknown", then what else people have called a region
    regions: np.ndarray  # the labelled ones, in order
    numbers: np.ndarray  # their labels' places in `names`


def read_labelled(snapshot: Snapshot) -> Labelled:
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
    return Labelled(names, regions, np.array([numbers[label] for label in labels], np.int32))


def name_regions(
    snapshot: Snapshot, regions: np.ndarray, predicted: Predicted | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give some regions' places in `Labelled.names` (or `NAMELESS`), confidences, and which are labelled."""
    best, confidence = (
        read_predictions(snapshot, regions, 0)
        if predicted is None
        else (predicted.best[regions], predicted.confidence[regions])
    )
    numbers = _apply_threshold(snapshot, best, confidence)
    labelled = snapshot.derive(read_labelled)
    at = np.searchsorted(labelled.regions, regions)
    given = np.searchsorted(labelled.regions, regions, "right") > at
    numbers[given], confidence[given] = labelled.numbers[at[given]], 1
    return numbers, confidence, given


def name_all_regions(snapshot: Snapshot, predicted: Predicted) -> np.ndarray:
    numbers = _apply_threshold(snapshot, predicted.best, predicted.confidence)
    labelled = snapshot.derive(read_labelled)
    numbers[labelled.regions] = labelled.numbers
    return numbers


def _apply_threshold(snapshot: Snapshot, best: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    numbers = best.astype(np.min_scalar_type(-len(snapshot.derive(read_labelled).names) - 1))
    numbers[(confidence < threshold(snapshot)) | (best < 0)] = len(predicted_concepts(snapshot))
    numbers[best == UNCLASSIFIED] = NAMELESS
    return numbers


def require_names(snapshot: Snapshot) -> None:
    if snapshot.manifest.predicted_by is None and not len(snapshot.derive(read_labelled).regions):
        raise NotReadyError("No region has a concept yet. Run `texstore classify` first, or label some.")


def find_concept(snapshot: Snapshot, concept: str) -> int:
    """Give a concept's place in `Labelled.names`, whatever its case. A class name stands for its concept."""
    require_names(snapshot)
    names = snapshot.derive(read_labelled).names
    folded = [fold_name(name) for name in names]
    wanted = fold_name(concept)
    if wanted not in folded and snapshot.manifest.catalog is not None:
        wanted = fold_name(Catalog.from_dict(snapshot.manifest.catalog).concept_of(concept) or concept)
    if wanted in folded:
        return folded.index(wanted)
    close = difflib.get_close_matches(wanted, folded, 1, 0.65)  # one wrong letter in three
    hint = f"Did you mean {names[folded.index(close[0])]!r}? " if close else ""
    listed = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    raise NotFoundError(f"The store has no concept {concept!r}. {hint}It has: {listed}.")
