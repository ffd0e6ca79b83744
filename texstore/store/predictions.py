"""Read predictions. They keep their scores, so the confidence threshold applies here."""

from __future__ import annotations

import numpy as np

from texstore.store.labels import UNKNOWN
from texstore.store.schema import predictions_table
from texstore.store.tables import Ids, Tables

UNCLASSIFIED = -2
UNSURE = -1


def predicted_concepts(tables: Tables) -> list[str]:
    """The concepts of the model whose predictions readers get; none before the first `classify`."""
    model = tables.manifest.predicted_by
    return [] if model is None else tables.manifest.models[model]["concepts"]


def threshold(tables: Tables) -> float:
    manifest = tables.manifest
    if manifest.min_confidence is not None or manifest.predicted_by is None:
        return manifest.min_confidence or 0.0
    return manifest.models[manifest.predicted_by]["threshold"]


def read_predictions(
    tables: Tables, regions: Ids, min_confidence: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Give each region's place in `predicted_concepts` (or `UNSURE`, `UNCLASSIFIED`), and its confidence."""
    table = predictions_table(tables.manifest.predicted_by or "")
    numbers = tables.read(table, "concept", regions, fill=UNCLASSIFIED)
    confidence = tables.read(table, "confidence", regions, fill=0)
    floor = threshold(tables) if min_confidence is None else min_confidence
    numbers[(numbers >= 0) & (confidence < floor)] = UNSURE
    return numbers, confidence


def name_predictions(tables: Tables, numbers: np.ndarray) -> np.ndarray:
    """Turn positions into concepts: "unknown" under the threshold, "" where not classified yet."""
    return np.array([*predicted_concepts(tables), "", UNKNOWN], object)[numbers]
