"""The train flow."""

from typing import Any

from texstore.backends import Location, choose_store
from texstore.pipeline.runner import Runner
from texstore.pipeline.train import TrainOptions, TrainReport, train_model

from .define import pipeline_flow


@pipeline_flow(TrainOptions)
def train(runner: Runner, store: Location | None = None, **options: Any) -> TrainReport:
    """Learn concepts from the store's labels."""
    return train_model(choose_store(store), TrainOptions(**options), runner)
