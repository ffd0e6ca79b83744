"""Learn concepts, name regions with them, and see how well that goes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from texstore.backends import Location, choose_store

if TYPE_CHECKING:
    from texstore.pipeline.classify import ClassifyReport
    from texstore.pipeline.evaluate import EvaluateReport
    from texstore.pipeline.show import Shown
    from texstore.pipeline.train import TrainReport


def train(
    store: Location | None = None, *, workers: int | None = None, scheduler: str | None = None, **options: Any
) -> TrainReport:
    """Learn from the store's labels; the model becomes its current one. See `TrainOptions` for `options`."""
    from texstore.pipeline.runner import running
    from texstore.pipeline.train import TrainOptions, train_model

    with running(workers, scheduler) as runner:
        return train_model(choose_store(store), TrainOptions(**options), runner)


def classify(
    store: Location | None = None,
    *,
    model: Location | None = None,
    min_confidence: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> ClassifyReport:
    """Name the regions that the model has not seen: the file's, the store's current one, or the starter."""
    from texstore.pipeline.classify import ClassifyOptions, classify_regions
    from texstore.pipeline.runner import running

    options = ClassifyOptions(model=model, min_confidence=min_confidence)
    with running(workers, scheduler) as runner:
        return classify_regions(choose_store(store), options, runner)


def evaluate(
    store: Location | None = None, *, workers: int | None = None, scheduler: str | None = None, **options: Any
) -> EvaluateReport:
    """Score a model or a method against the store's labels. See `EvaluateOptions` for `options`."""
    from texstore.pipeline.evaluate import EvaluateOptions, evaluate_model
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return evaluate_model(choose_store(store), EvaluateOptions(**options), runner)


def show(
    photo: Location,
    store: Location | None = None,
    *,
    out: Location | None = None,
    model: Location | None = None,
    min_confidence: float | None = None,
) -> Shown:
    """Draw a photo's regions, concepts and a legend. It need not be in the store, nor the store exist."""
    from texstore.pipeline.show import show_photo

    return show_photo(photo, choose_store(store), out=out, model=model, min_confidence=min_confidence)
