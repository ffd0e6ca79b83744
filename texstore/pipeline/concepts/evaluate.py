"""Evaluate: score a model, or a method, on labelled photos that it did not learn from."""

from __future__ import annotations

import functools
import os
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from texstore.concepts.methods import MethodOptions
from texstore.concepts.model import Model
from texstore.concepts.scoring import MIN_PIXELS, Tally
from texstore.errors import NotReadyError, UsageError
from texstore.pipeline.concepts.classify import check_confidence
from texstore.pipeline.concepts.evaluation_report import EvaluateReport
from texstore.pipeline.concepts.examples import Labelled, find_labelled, live_labels
from texstore.pipeline.concepts.fit import fit_model, score_model
from texstore.pipeline.concepts.lesson import NO_LABELS, keep_usable, plan_lesson
from texstore.pipeline.concepts.splits import read_digests, split_photos
from texstore.pipeline.concepts.train import load_current
from texstore.pipeline.outputs import check_output, write_output
from texstore.pipeline.runner import Runner
from texstore.storage import Location
from texstore.store.models import load_model, load_starter
from texstore.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(MethodOptions):
    """With a `method`, train on some photos and score the others; else score `model`, or the current one."""

    model: Location | None = None
    test_share: float = 0.25  # of the photos, with a method
    min_confidence: float | None = None  # the model's own threshold by default
    min_pixels: int = MIN_PIXELS  # at the working size; a smaller region is not scored
    report: Location | None = None  # an HTML file to write

    def __post_init__(self) -> None:
        given = [one.name for one in fields(MethodOptions) if getattr(self, one.name) is not None]
        if given and self.model is not None:
            raise UsageError(f"--{given[0]} trains a new model, and --model scores a trained one. Give one.")
        if given and self.method is None:
            raise UsageError(f"--{given[0]} is an option of training. Give --method too.")
        if not 0 < self.test_share < 1:
            raise UsageError(f"test_share is {self.test_share}; it must lie between 0 and 1.")
        check_confidence(self.min_confidence)
        super().__post_init__()


def evaluate_model(store: Location, options: EvaluateOptions, runner: Runner) -> EvaluateReport:
    snapshot = Snapshot.open(store)
    if options.report is not None:
        check_output(options.report)
    prepare = _load if options.method is None else functools.partial(_train, runner=runner)
    model, tested, facts = runner.stage("prepare model", lambda: prepare(snapshot, options), retry=True)
    threshold = model.threshold if options.min_confidence is None else options.min_confidence
    tally: Tally = runner.stage(
        "score",
        lambda: score_model(
            snapshot, model, tested, runner, threshold=threshold, min_pixels=options.min_pixels
        ),
        retry=True,
    )
    report = EvaluateReport(
        method=model.method,
        concepts=list(model.taught),
        min_pixels=options.min_pixels,
        threshold=threshold,
        photos=len(tested),
        other_classes=_name_others(snapshot, model, tested),
        confusion=tally.confusion.tolist(),
        **facts,
        **tally.figures(),
    )
    if options.report is not None:
        from texstore.pipeline.concepts.evaluation_page import render_page

        write_output(options.report, render_page(snapshot, report, tally, model.read_catalog()).encode())
        report.report = os.fspath(options.report)
    return report


def _load(snapshot: Snapshot, options: EvaluateOptions) -> tuple[Model, Labelled, dict[str, Any]]:
    labels = live_labels(snapshot)
    if not len(labels):
        raise NotReadyError(NO_LABELS)
    model = load_model(snapshot, options.model)
    labelled = find_labelled(snapshot, labels, model.taught, model.read_catalog())
    if not np.isin(labelled.columns, range(len(model.concepts))).any():
        raise NotReadyError(
            f"No label in the store names a concept of the model ({', '.join(model.concepts)}). "
            "Run `texstore train` first, or give --method to train and score by a split."
        )
    usable = keep_usable(snapshot, labelled, model.sets)
    seen = model.has_seen(read_digests(snapshot, usable))
    facts = {
        "model": "starter" if model is load_starter() else model.id,
        "trained_on": int(seen.sum()),
        "scored_on_training_photos": bool(seen.all()),
        "lacking": len(labelled) - len(usable),
    }
    return model, usable if seen.all() else usable.select(~seen), facts


def _train(
    snapshot: Snapshot, options: EvaluateOptions, runner: Runner
) -> tuple[Model, Labelled, dict[str, Any]]:
    settings = options.choose_settings()
    labelled, base, lacking = plan_lesson(snapshot, settings, options.extend, load_current(snapshot))
    fresh = np.ones(len(labelled), bool) if base is None else ~base.has_seen(read_digests(snapshot, labelled))
    if fresh.sum() < 2:
        raise NotReadyError(
            f"A split needs two labelled photos that are new to the model, not {fresh.sum()}. Label more."
        )
    tested = fresh.copy()
    tested[fresh] = split_photos(snapshot, labelled.select(fresh), options.test_share)
    model = fit_model(snapshot, labelled.select(~tested), settings, runner, base=base).model
    facts = {
        "model": "",
        "trained_on": model.training["photos"],
        "scored_on_training_photos": False,
        "lacking": lacking,
    }
    return model, labelled.select(tested), facts


def _name_others(snapshot: Snapshot, model: Model, tested: Labelled) -> list[str]:
    tested = find_labelled(snapshot, tested.labels, model.taught, model.read_catalog())
    labels = tested.labels[tested.columns == len(tested.concepts)]
    return [name for name, _ in Counter(snapshot.column("labels", "name")[labels]).most_common()]
