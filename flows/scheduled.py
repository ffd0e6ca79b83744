"""The flows that look after an archive. Each run reads the archive file anew."""

import logging
from dataclasses import dataclass, field

from texstore.errors import NotReadyError, TexstoreError
from texstore.pipeline.concepts.classify import ClassifyOptions, ClassifyReport, classify_regions
from texstore.pipeline.concepts.train import TrainOptions, TrainReport, train_model
from texstore.pipeline.ingest.reports import IngestReport
from texstore.pipeline.ingest.run import ingest_photos
from texstore.pipeline.runner import Runner
from texstore.store.snapshot import Snapshot

from .archive import load_archive
from .define import pipeline_flow
from .stages import publish_summary

log = logging.getLogger("texstore.flows")


@dataclass
class SourcesReport:
    ingested: list[tuple[str, IngestReport]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    classify: ClassifyReport | None = None

    def summary(self) -> list[str]:
        lines = list(self.failures)
        for photos, report in self.ingested:
            lines += [photos, *(f"  {line}" for line in report.summary())]
        return lines + (self.classify.summary() if self.classify else [])


@dataclass
class RetrainReport:
    train: TrainReport | None = None
    classify: ClassifyReport | None = None

    def summary(self) -> list[str]:
        lines = [line for report in (self.train, self.classify) if report for line in report.summary()]
        return lines or ["There is no store yet, so there is nothing to learn from."]


@pipeline_flow()
def update_archive(runner: Runner, archive: str, store: str | None = None) -> SourcesReport:
    """Take in what is new in each source, and classify it. A source that fails does not stop the others."""
    settings = load_archive(archive)
    store = store or settings.store
    report = SourcesReport()
    for source in settings.sources:
        log.info("Looking at %s.", source.photos)
        try:
            ingested = ingest_photos([source.photos], store, settings.choose_options(source), runner)
        except (TexstoreError, OSError) as error:
            report.failures.append(f"The source {source.photos} failed. {error}")
        else:
            report.ingested.append((source.photos, ingested))
    if report.ingested:
        report.classify = classify_regions(store, ClassifyOptions(), runner)
    if report.failures:
        publish_summary("update-archive", report.summary())
        raise TexstoreError(" ".join(report.failures))
    return report


@pipeline_flow()
def retrain(runner: Runner, store: str) -> RetrainReport:
    """If labels changed, train a model. If it is no worse than the current one, classify with it."""
    try:
        Snapshot.open(store)
    except NotReadyError:
        return RetrainReport()
    trained = train_model(store, TrainOptions(only_if_changed=True, only_if_better=True), runner)
    return RetrainReport(
        trained, classify_regions(store, ClassifyOptions(), runner) if trained.current else None
    )
