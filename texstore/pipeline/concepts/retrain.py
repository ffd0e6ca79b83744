"""Retrain without supervision: only when labels have changed, by the same method, and never for the worse."""

from __future__ import annotations

from dataclasses import dataclass

from texstore.errors import NotReadyError
from texstore.pipeline.concepts.classify import ClassifyOptions, ClassifyReport, classify_regions
from texstore.pipeline.concepts.train import TrainOptions, TrainReport, train_model
from texstore.pipeline.runner import Runner
from texstore.storage import Location
from texstore.store.snapshot import Snapshot


@dataclass
class RetrainReport:
    train: TrainReport | None = None
    classify: ClassifyReport | None = None

    def summary(self) -> list[str]:
        lines = [line for report in (self.train, self.classify) if report for line in report.summary()]
        return lines or ["There is no store yet, so there is nothing to learn from."]


def retrain_model(store: Location, runner: Runner) -> RetrainReport:
    """Train if the labels have changed, and classify if that changed the store's model."""
    try:
        Snapshot.open(store)
    except NotReadyError:
        return RetrainReport()
    options = TrainOptions(only_if_changed=True, only_if_better=True, keep_method=True)
    trained = train_model(store, options, runner)
    changed = trained.current or trained.dropped
    return RetrainReport(trained, classify_regions(store, ClassifyOptions(), runner) if changed else None)
