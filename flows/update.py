"""The update flow: ingest, then classify what is new."""

from dataclasses import dataclass
from typing import Any

from texstore.backends import Location, choose_store
from texstore.pipeline.classify import ClassifyOptions, ClassifyReport, classify_regions
from texstore.pipeline.ingest.reports import IngestReport
from texstore.pipeline.ingest.run import IngestOptions, ingest_photos
from texstore.pipeline.runner import Runner

from .define import pipeline_flow


@dataclass
class UpdateReport:
    ingest: IngestReport
    classify: ClassifyReport

    def summary(self) -> list[str]:
        return [*self.ingest.summary(), *self.classify.summary()]


@pipeline_flow(IngestOptions)
def update(
    runner: Runner, photos: list[Location] | Location, store: Location | None = None, **options: Any
) -> UpdateReport:
    """Take in what is new, and classify it with the store's model, or the starter if it has none."""
    store = choose_store(store)
    ingested = ingest_photos(photos, store, IngestOptions(**options), runner)
    return UpdateReport(ingested, classify_regions(store, ClassifyOptions(), runner))
