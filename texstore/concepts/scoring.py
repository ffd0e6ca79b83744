"""Score a model against labels. The counts of separate batches add up, so workers can share the work."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from texstore.concepts.classifier import Examples, find_targets
from texstore.concepts.model import Model

TOP = 3
BINS = 10
WORST = 18
MIN_PIXELS = 64  # a smaller piece of a mask is mostly a slip of the pen, and holds no patch of any grid


class Mistake(NamedTuple):
    harm: float  # a sure mistake on a large region is the worst
    region: int
    image: int
    label: str
    prediction: str
    confidence: float


@dataclass
class Tally:
    """The counts that all figures follow from. Rows are the labels' concepts, columns the predictions'."""

    concepts: tuple[str, ...]
    confusion: np.ndarray  # regions; a last column for those without a representative
    top: np.ndarray  # regions whose concept is among the best 1, 2 and 3
    pixels: np.ndarray  # area; a last row for labels of no concept, and for a map a last column for unknown
    named: np.ndarray  # the same, of the regions that reach the threshold
    calibration: np.ndarray  # by tenth of confidence: regions, their confidence, and how many are right
    others: int  # regions whose label is none of the concepts
    too_small: int  # labelled regions that are too small to count
    worst: list[Mistake] = field(default_factory=list)

    def __add__(self, other: Tally) -> Tally:
        counts = {
            name: mine + getattr(other, name) for name, mine in vars(self).items() if name != "concepts"
        }
        counts["worst"] = _keep_worst(counts["worst"])
        return Tally(self.concepts, **counts)

    def count_map(self, painted: np.ndarray, drawn: np.ndarray) -> None:
        """Count a map's pixels in place of the regions'. Both number concepts from 1, with 0 for none."""
        count = len(self.concepts)
        codes = painted.ravel() * (count + 1) + drawn.ravel()
        areas = (
            np.bincount(codes, minlength=(count + 2) * (count + 1)).reshape(-1, count + 1)[1:] / drawn.size
        )
        self.named = areas[:, 1:]
        self.pixels = np.roll(areas, -1, axis=1)

    def rate_regions(self, concepts: Any = slice(None)) -> float | None:
        """The task rate, over some of the concepts' rows."""
        return _ratio(self.top[concepts, 0].sum(), self.confusion[concepts].sum())

    def rate_pixels(self, concepts: Any = slice(None)) -> float | None:
        return _ratio(np.diag(self.pixels[:-1])[concepts].sum(), self.pixels[:-1][concepts].sum())

    def figures(self) -> dict[str, Any]:
        """Plain values. Rates run from 0 to 1, and are None where there is nothing to count."""
        regions, represented = self.confusion.sum(), self.confusion[:, :-1].sum()
        per_concept = {
            concept: {
                "regions": int(self.confusion[row].sum()),
                "task_rate": self.rate_regions([row]),
                "precision": _ratio(self.confusion[row, row], self.confusion[:, row].sum()),
                "pixel_rate": self.rate_pixels([row]),
            }
            for row, concept in enumerate(self.concepts)
        }
        rates = [entry["task_rate"] for entry in per_concept.values() if entry["regions"]]
        judged, confidence, right = self.calibration.T
        return {
            "regions": int(regions),
            "represented": int(represented),
            "other_regions": self.others,
            "small_regions": self.too_small,
            "task_rate": [_ratio(count, regions) for count in self.top.sum(axis=0)],
            "feature_rate": [_ratio(count, represented) for count in self.top.sum(axis=0)],
            "class_mean": _ratio(sum(rates), len(rates)),
            "pixel_rate": self.rate_pixels(),
            "named_share": _ratio(self.named[:-1].sum(), self.pixels[:-1].sum()),
            "named_right": _ratio(np.trace(self.named), self.named.sum()),
            "calibration_error": _ratio(np.abs(confidence - right).sum(), judged.sum()),
            "per_concept": per_concept,
        }


def tally_examples(
    model: Model,
    examples: Examples,
    ids: np.ndarray,
    visible: np.ndarray,
    large: np.ndarray,
    threshold: float,
    scores: np.ndarray,
) -> Tally:
    """Score the regions that are visible and large enough, and the automatic regions' pixels."""
    concepts, count = model.scored_concepts, len(model.scored_concepts)
    best, confidence, scores = model.name_scores(scores)
    targets = np.where(visible, find_targets(examples), -1)
    too_small = int(((targets >= 0) & ~large).sum())
    targets[~large] = -1
    represented = confidence > 0

    rows = np.flatnonzero((targets >= 0) & (targets < count))
    confusion, top = np.zeros((count, count + 1), np.int64), np.zeros((count, TOP), np.int64)
    np.add.at(confusion, (targets[rows], np.where(represented, best, count)[rows]), 1)
    rows = rows[represented[rows]]
    found = np.argsort(-scores[rows], axis=1, kind="stable") == targets[rows, None]
    places = np.where(found.any(axis=1), found.argmax(axis=1), TOP)
    np.add.at(top, targets[rows], places[:, None] < np.arange(1, TOP + 1))

    areas = examples.shares * (examples.area * ~examples.drawn)[:, None]
    pixels, named = np.zeros((2, count, count + 1))
    np.add.at(pixels, best, areas)
    np.add.at(named, best, areas * (confidence >= threshold)[:, None])

    judged = (targets >= 0) & represented
    bins = np.minimum(confidence[judged] * BINS, BINS - 1).astype(int)
    sums = [np.bincount(bins, weights[judged], BINS) for weights in (judged, confidence, best == targets)]

    harm = confidence * np.sqrt(examples.area)
    mistakes = [
        Mistake(
            float(harm[row]),
            int(ids[row]),
            int(examples.image[row]),
            concepts[targets[row]],
            concepts[best[row]],
            float(confidence[row]),
        )
        for row in rows[places > 0]
    ]
    others = int((targets == count).sum())
    calibration, worst = np.column_stack(sums), _keep_worst(mistakes)
    return Tally(concepts, confusion, top, pixels.T, named.T, calibration, others, too_small, worst)


def compare_tallies(old: Tally, new: Tally) -> tuple[float, float] | None:
    """Rate two models on the concepts that they share, by the mean of task rate and pixel rate."""
    shared = [concept for concept in new.concepts if concept in old.concepts]
    means = []
    for tally in (old, new):
        rows = [tally.concepts.index(concept) for concept in shared]
        rates = [rate for rate in (tally.rate_regions(rows), tally.rate_pixels(rows)) if rate is not None]
        if not rates:
            return None
        means.append(sum(rates) / len(rates))
    return means[0], means[1]


def percent(rate: float | None) -> str:
    return "–" if rate is None else f"{rate:.1%}"


def _keep_worst(mistakes: list[Mistake]) -> list[Mistake]:
    """Keep the worst mistakes, at most one an image, or a single odd photo would fill the list."""
    by_image = {mistake.image: mistake for mistake in sorted(mistakes)}
    return sorted(by_image.values(), reverse=True)[:WORST]


def _ratio(part: Any, whole: Any) -> float | None:
    return round(float(part / whole), 6) if whole else None
