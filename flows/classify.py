"""The classify flow."""

from typing import Any

from texstore.backends import Location, choose_store
from texstore.pipeline.classify import ClassifyOptions, ClassifyReport, classify_regions
from texstore.pipeline.runner import Runner

from .define import pipeline_flow


@pipeline_flow(ClassifyOptions)
def classify(runner: Runner, store: Location | None = None, **options: Any) -> ClassifyReport:
    """Name the regions that the model has not seen."""
    return classify_regions(choose_store(store), ClassifyOptions(**options), runner)
