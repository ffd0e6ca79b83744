"""The ingest flow."""

from collections.abc import Sequence
from typing import Any

from texstore.backends import Location, choose_store
from texstore.pipeline.ingest.reports import IngestReport
from texstore.pipeline.ingest.run import IngestOptions, ingest_photos
from texstore.pipeline.runner import Runner

from .define import pipeline_flow


@pipeline_flow(IngestOptions)
def ingest(
    runner: Runner, photos: Sequence[Location] | Location = (), store: Location | None = None, **options: Any
) -> IngestReport:
    """Take in the photos that are new or changed."""
    return ingest_photos(photos, choose_store(store), IngestOptions(**options), runner)
