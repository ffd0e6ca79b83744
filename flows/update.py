"""The update flow: ingest, then classify what is new."""

import functools
from dataclasses import dataclass
from typing import Any

from texstore import ClassifyReport, IngestReport
from texstore.pipeline.runner import running

from . import flow
from .classify import classify
from .ingest import ingest


@dataclass
class UpdateReport:
    ingest: IngestReport
    classify: ClassifyReport

    def summary(self) -> list[str]:
        return [*self.ingest.summary(), *self.classify.summary()]


@flow
@functools.wraps(ingest.plain, assigned=())  # it takes ingest's parameters, and passes them on
def update(
    photos: Any = (), store: Any = None, *, workers: Any = None, scheduler: Any = None, **options: Any
) -> UpdateReport:
    """Take in what is new, and classify it with the store's model, or the starter if it has none."""
    with running(workers, scheduler):
        return UpdateReport(ingest.plain(photos, store, **options), classify.plain(store))
