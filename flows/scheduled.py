"""The flows that look after an archive. Each run reads the archive file anew."""

import logging
from dataclasses import dataclass, field
from typing import Any

from texstore import ClassifyReport, ExportReport, IngestReport, TrainReport
from texstore.errors import NotReadyError, TexstoreError
from texstore.pipeline.runner import running
from texstore.store.snapshot import Snapshot

from . import flow, task
from .archive import load_archive
from .classify import classify
from .engine import publish_summary
from .export import export
from .ingest import ingest
from .train import train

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


@dataclass
class ExportsReport:
    exported: list[ExportReport] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)  # for the first ingest or classification
    failures: list[str] = field(default_factory=list)

    def summary(self) -> list[str]:
        return [*self.failures, *self.waiting, *(line for one in self.exported for line in one.summary())]


@flow
def update_archive(
    archive: str, store: str | None = None, *, workers: int | None = None, scheduler: str | None = None
) -> SourcesReport:
    """Take in what is new in each source, and classify it. A source that fails does not stop the others."""
    settings = load_archive(archive)
    store = store or settings.store
    report = SourcesReport()
    with running(workers, scheduler):
        for source in settings.sources:
            log.info("Looking at %s.", source.name)
            try:
                ingested = ingest.plain(store=store, **settings.choose_options(source))
            except (TexstoreError, OSError) as error:
                report.failures.append(f"The source {source.name} failed. {error}")
            else:
                report.ingested.append((source.name, ingested))
        if report.ingested:
            report.classify = classify.plain(store)
    if report.failures:
        publish_summary("update-archive", report.summary())
        raise TexstoreError(" ".join(report.failures))
    return report


@flow
def retrain(store: str, *, workers: int | None = None, scheduler: str | None = None) -> RetrainReport:
    """If labels changed, train again by the same method. If the new model is no worse, classify with it."""
    try:
        Snapshot.open(store)
    except NotReadyError:
        return RetrainReport()
    with running(workers, scheduler):
        trained = train.plain(store, only_if_changed=True, only_if_better=True, keep_method=True)
        return RetrainReport(trained, classify.plain(store) if trained.current or trained.dropped else None)


@flow
def export_archive(archive: str, store: str | None = None) -> ExportsReport:
    """Write each export that the archive file names. One that fails does not stop the others."""
    settings = load_archive(archive)
    report = ExportsReport()
    for one in settings.exports:
        try:
            write_export(report, store or settings.store, one.format, one.model_dump(exclude={"format"}))
        except (TexstoreError, OSError) as error:
            report.failures.append(f"The export to {one.out} failed. {error}")
    if report.failures:
        publish_summary("export-archive", report.summary())
        raise TexstoreError(" ".join(report.failures))
    return report


@task("export {format}")
def write_export(report: ExportsReport, store: str, format: str, options: dict[str, Any]) -> dict[str, int]:
    """Write one export, unless the store has nothing for it yet."""
    try:
        done = export.plain(store, format=format, **options)
    except NotReadyError as error:
        report.waiting.append(f"The export to {options['out']} waits. {error}")
        return {"written": 0}
    report.exported.append(done)
    return {"written": done.written, "removed": done.removed, "left out": len(done.problems)}
