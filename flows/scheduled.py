"""The flows that look after an archive. Each run reads the archive file anew."""

import logging
from dataclasses import dataclass, field

from texstore.errors import TexstoreError
from texstore.pipeline.classify import ClassifyOptions, ClassifyReport, classify_regions
from texstore.pipeline.ingest.reports import IngestReport
from texstore.pipeline.ingest.run import ingest_photos
from texstore.pipeline.runner import Runner
from texstore.pipeline.train import RetrainReport, retrain_model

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
    """If labels changed, train again by the same method. If the new model is no worse, classify with it."""
    return retrain_model(store, runner)
