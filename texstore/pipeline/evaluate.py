"""Evaluate: score a model, or a method, on labelled photos that it did not learn from."""

import base64
import io
import os
from collections import Counter
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from texstore.backends import Location
from texstore.catalogs import Catalog, colour_of
from texstore.concepts.methods import MethodChoice, Settings
from texstore.concepts.model import Model
from texstore.concepts.overlay import single_out
from texstore.concepts.patch_classifier import PatchSettings
from texstore.concepts.scoring import Mistake, Tally, percent
from texstore.descriptors.picture import resize_map
from texstore.errors import NotReadyError, TexstoreError
from texstore.exports.target import check_output, write_output
from texstore.models import choose_starter, load_starter
from texstore.originals import list_copies, read_picture
from texstore.photos.decode import fit_size
from texstore.photos.names import shown
from texstore.pipeline.classify import check_confidence
from texstore.pipeline.examples import (
    IGNORED,
    LabelledImages,
    find_labelled,
    live_labels,
    read_digests,
    split_for_patches,
    split_photos,
)
from texstore.pipeline.fit import fit_model, score_model
from texstore.pipeline.patches import NO_SPLIT, AreaSplit, fetch_model
from texstore.pipeline.runner import Runner
from texstore.pipeline.train import load_current
from texstore.pipeline.training_plan import NO_LABELS, keep_usable, plan_training
from texstore.reports import LISTED, count_of
from texstore.store.snapshot import Snapshot

WIDEST_MATRIX = 12  # concepts; a terminal has no room for more

PICTURE_SIDE = 320


@dataclass(kw_only=True)
class EvaluateReport:
    """Rates run from 0 to 1, and are None where there is nothing to count."""

    model: str  # its id, "starter", or "" for one that was trained for this evaluation
    method: str
    on: str  # what the model classifies: regions or patches
    concepts: list[str]
    threshold: float
    photos: int  # that were scored
    trained_on: int  # labelled photos of this store that the model learned from
    split_by_area: int = 0  # scored photos whose other parts it learned from, as a concept had no other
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
    pixel_rate: float | None  # labelled pixels that `classify` gets right: by its map, or automatic regions
    named_share: float | None  # of those pixels, how many reach the threshold
    named_right: float | None  # of all labelled pixels that reach it, how many are right
    calibration_error: float | None
    per_concept: dict[str, dict[str, Any]]
    # By label and prediction; in the last column, the regions that have no representative.
    confusion: list[list[int]] = field(repr=False)
    report: str | None = None

    @property
    def pixels_by(self) -> str:
        return "by the texture map" if self.on == "patches" else "by the automatic regions"

    def caveats(self) -> list[str]:
        """What was scored, and what was not."""
        subject = {"": f"the {self.method} method", "starter": "the starter model"}.get(
            self.model, f"{self.method} model {self.model}"
        )
        what = "the maps" if self.on == "patches" else count_of(self.regions, "region")
        lines = [f"Scored {subject} on {what} of {count_of(self.photos, 'photo')}."]
        if self.scored_on_training_photos:
            lines.append(
                "WARNING: it was trained on all of these photos, so the figures flatter it. Use a store of "
                f"other photos, or `texstore evaluate --method {self.method}`, which splits this one."
            )
        elif self.split_by_area:
            others = f", and on {count_of(self.trained_on, 'other photo')}" if self.trained_on else ""
            lines.append(
                f"It was trained on other areas of {self.split_by_area:,} of them{others}; nothing was saved."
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
            names = ", ".join(self.other_classes[:LISTED] + ["…"] * (len(self.other_classes) > LISTED))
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
            f"Pixels right: {percent(self.pixel_rate)}, {self.pixels_by}, as `classify` would name them.",
            *self.caveats(),
            "",
            row("", ["top 1", "top 2", "top 3"]),
            row("Task rate", map(percent, self.task_rate)),
            row("Feature rate", map(percent, self.feature_rate))
            + f"   of the {self.represented:,} regions that have a representative",
            row("Class mean", [percent(self.class_mean)]),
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


def render_page(snapshot: Snapshot, report: EvaluateReport, tally: Tally, catalog: Catalog | None) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "percent": percent,
        "shown": shown,
        "colour": lambda name: colour_of(name, catalog),
    }
    source = (resources.files("texstore.pipeline") / "evaluation.html").read_text("utf-8")
    bins = [
        {"regions": int(count), "confidence": confidence / count, "right": right / count}
        for count, confidence, right in tally.calibration
        if count
    ]
    mistakes = [_illustrate(snapshot, mistake) for mistake in tally.worst]
    return environment.from_string(source).render(report=report, bins=bins, mistakes=mistakes)


def _illustrate(snapshot: Snapshot, mistake: Mistake) -> dict[str, Any]:
    (layout,) = snapshot.layouts_of_rows([mistake.region])
    inside = snapshot.region_map(layout) == mistake.region - snapshot.first_rows()[layout] + 1
    copies = list_copies(snapshot, mistake.image)
    try:
        pixels, found = read_picture(snapshot, mistake.image, PICTURE_SIDE, copies), True
    except TexstoreError:  # the region's shape is still worth seeing
        width, height = fit_size(inside.shape[1], inside.shape[0], PICTURE_SIDE)
        pixels, found = np.full((height, width, 3), 200, np.uint8), False
    picture = single_out(pixels, resize_map(inside, pixels.shape[:2]))
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return {
        **mistake._asdict(),
        "path": copies[0].path,
        "found": found,
        "jpeg": base64.b64encode(file.getvalue()).decode(),
    }


class _Trial(NamedTuple):
    """A model, and what to score it on."""

    snapshot: Snapshot
    model: Model
    tested: LabelledImages
    facts: dict[str, Any]  # for the report
    split: AreaSplit = NO_SPLIT


def evaluate_model(
    store: Location,
    subject: MethodChoice | Location | None,
    runner: Runner,
    test_share: float,
    min_confidence: float | None,
    min_pixels: int,
    page: Location | None,
) -> EvaluateReport:
    """Score a method, a model file or, with None, the store's model. Write an HTML report to `page`."""
    check_confidence(min_confidence)
    snapshot = Snapshot.open(store)
    if page is not None:
        check_output(page)
    snapshot, model, tested, facts, split = (
        _train(snapshot, subject, subject.extend, test_share, runner)
        if isinstance(subject, MethodChoice)
        else _load(snapshot, subject, test_share, runner)
    )
    threshold = model.threshold if min_confidence is None else min_confidence
    tally = score_model(
        snapshot, model, tested, runner, threshold=threshold, min_pixels=min_pixels, split=split
    )
    report = EvaluateReport(
        method=model.method,
        on="patches" if model.grid else "regions",
        concepts=list(model.scored_concepts),
        min_pixels=min_pixels,
        threshold=threshold,
        photos=len(tested),
        other_classes=_name_others(snapshot, model, tested),
        confusion=tally.confusion.tolist(),
        **facts,
        **tally.figures(),
    )
    if page is not None:
        write_output(page, render_page(snapshot, report, tally, model.read_catalog()).encode())
        report.report = os.fspath(page)
    return report


def _load(snapshot: Snapshot, file: Location | None, share: float, runner: Runner) -> _Trial:
    labels = live_labels(snapshot)
    if not len(labels):
        raise NotReadyError(NO_LABELS)
    snapshot, model = fetch_model(snapshot, file, runner)
    labelled = find_labelled(snapshot, labels, model.scored_concepts, model.read_catalog())
    if not np.isin(labelled.columns, range(len(model.concepts))).any():
        raise NotReadyError(
            f"No label in the store names a concept of the model ({', '.join(model.concepts)}). "
            "Run `texstore train` first, or give --method to train and score by a split."
        )
    usable = keep_usable(snapshot, labelled, model.sets)
    seen = model.has_seen(read_digests(snapshot, usable))
    if model.grid and not set(usable.select(~seen).columns) >= set(usable.columns) - {IGNORED}:
        # Some concept has no image that is new to the model, so its method is tried on a split.
        return _train(snapshot, model.classifier.settings, None, share, runner)
    facts = {
        "model": "starter" if model is load_starter(choose_starter(snapshot)) else model.id,
        "trained_on": int(seen.sum()),
        "scored_on_training_photos": bool(seen.all()),
        "lacking": len(labelled) - len(usable),
    }
    return _Trial(snapshot, model, usable if seen.all() else usable.select(~seen), facts)


def _train(
    snapshot: Snapshot, method: MethodChoice | Settings, extend: bool | None, share: float, runner: Runner
) -> _Trial:
    snapshot, settings, labelled, base, lacking, _ = plan_training(
        snapshot, method, extend, load_current(snapshot), runner
    )
    if isinstance(settings, PatchSettings):
        tested, by_area = split_for_patches(snapshot, labelled, share)
    else:
        fresh = (
            np.ones(len(labelled), bool) if base is None else ~base.has_seen(read_digests(snapshot, labelled))
        )
        if fresh.sum() < 2:
            raise NotReadyError(
                f"A split needs two labelled photos that are new to the model, not {fresh.sum()}. Label more."
            )
        tested, by_area = fresh.copy(), np.zeros(len(labelled), bool)
        tested[fresh] = split_photos(snapshot, labelled.select(fresh), share)
    split = AreaSplit(labelled.images[by_area], share)
    model = fit_model(snapshot, labelled.select(~tested), settings, runner, base=base, split=split).model
    facts = {
        "model": "",
        "trained_on": model.training["photos"] - len(split.images),
        "split_by_area": len(split.images),
        "scored_on_training_photos": False,
        "lacking": lacking,
    }
    return _Trial(snapshot, model, labelled.select(tested | by_area), facts, split)


def _name_others(snapshot: Snapshot, model: Model, tested: LabelledImages) -> list[str]:
    tested = find_labelled(snapshot, tested.labels, model.scored_concepts, model.read_catalog())
    labels = tested.labels[tested.columns == len(tested.concepts)]
    return [name for name, _ in Counter(snapshot.column("labels", "name")[labels]).most_common()]
