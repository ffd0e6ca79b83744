"""What an evaluation reports, for programs (its fields) and for a terminal."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from texstore.concepts.scoring import percent
from texstore.reports import LISTED, count_of

WIDEST_MATRIX = 12  # concepts; a terminal has no room for more


@dataclass(kw_only=True)
class EvaluateReport:
    """Rates run from 0 to 1, and are None where there is nothing to count."""

    model: str  # its id, "starter", or "" for one that was trained for this evaluation
    method: str
    concepts: list[str]
    threshold: float
    photos: int  # that were scored
    trained_on: int  # labelled photos of this store that the model learned from
    scored_on_training_photos: bool  # only if the store has no others; the figures then flatter the model
    lacking: int  # labelled photos without the model's features
    regions: int
    represented: int
    other_regions: int  # not scored, as their label is none of the concepts
    other_classes: list[str]
    small_regions: int  # not scored, as they have fewer than `min_pixels`
    min_pixels: int
    task_rate: list[float | None]  # for the best 1, 2 and 3 concepts
    feature_rate: list[float | None]
    class_mean: float | None
    pixel_rate: float | None  # labelled pixels that the automatic regions get right
    named_share: float | None  # of those pixels, how many reach the threshold
    named_right: float | None  # of all labelled pixels that reach it, how many are right
    calibration_error: float | None
    per_concept: dict[str, dict[str, Any]]
    confusion: list[list[int]] = field(
        repr=False
    )  # label by prediction; last, those without a representative
    report: str | None = None

    def caveats(self) -> list[str]:
        """What was scored, and what was not."""
        subject = {"": f"the {self.method} method", "starter": "the starter model"}.get(
            self.model, f"{self.method} model {self.model}"
        )
        lines = [
            f"Scored {subject} on {count_of(self.regions, 'region')} of {count_of(self.photos, 'photo')}."
        ]
        if self.scored_on_training_photos:
            lines.append(
                "WARNING: it was trained on all of these photos, so the figures flatter it. Use a store of "
                f"other photos, or `texstore evaluate --method {self.method}`, which splits this one."
            )
        elif not self.model:
            lines.append(
                f"It was trained on the other {count_of(self.trained_on, 'photo')}; nothing was saved."
            )
        elif self.trained_on:
            lines.append(f"Left out: {count_of(self.trained_on, 'photo')} that it was trained on.")
        else:
            lines.append("It was trained on none of them.")
        if self.other_regions:
            names = ", ".join(self.other_classes[:LISTED]) + (
                ", …" if len(self.other_classes) > LISTED else ""
            )
            lines.append(
                f"Not scored: {count_of(self.other_regions, 'region')} of no concept of it ({names})."
            )
        if self.small_regions:
            lines.append(
                f"Not scored: {count_of(self.small_regions, 'region')} of under {self.min_pixels} pixels."
            )
        if self.lacking:
            lines.append(
                f"Left out: {count_of(self.lacking, 'photo')} without features. Run `texstore backfill`."
            )
        return lines

    def summary(self) -> list[str]:
        width = max(14, *(len(concept) + 2 for concept in self.concepts))

        def row(name: str, cells: Any, cell: int = 11) -> str:
            return name.ljust(width) + "".join(str(text).rjust(cell) for text in cells)

        lines = [
            *self.caveats(),
            "",
            row("", ["top 1", "top 2", "top 3"]),
            row("Task rate", map(percent, self.task_rate)),
            row("Feature rate", map(percent, self.feature_rate))
            + f"   of the {self.represented:,} regions that have a representative",
            row("Class mean", [percent(self.class_mean)]),
            row("Pixels right", [percent(self.pixel_rate)]) + "   by the automatic regions",
            f"At confidence {self.threshold:g} it names {percent(self.named_share)} of the concepts' pixels, "
            f"and {percent(self.named_right)} of what it names is right.",
            "",
            row("Concept", ["regions", "task rate", "precision", "pixels"]),
        ]
        for concept, entry in self.per_concept.items():
            rates = [percent(entry[name]) for name in ("task_rate", "precision", "pixel_rate")]
            lines.append(row(concept, [f"{entry['regions']:,}", *rates]))
        if len(self.concepts) <= WIDEST_MATRIX:
            count = len(self.concepts) + (self.represented < self.regions)
            heads = [concept[:6] for concept in (*self.concepts, "(none)")]
            lines += ["", row("Label \\ named", heads[:count], 7)]
            lines += [
                row(name, cells[:count], 7) for name, cells in zip(self.concepts, self.confusion, strict=True)
            ]
        return [
            *lines,
            "",
            f"Wrote {self.report}." if self.report else "--report FILE shows the worst mistakes.",
        ]
