"""The classify flow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import texstore
from texstore.backends import Location, choose_store

from . import flow, task

if TYPE_CHECKING:
    from texstore.pipeline.classify import Classification


@flow
def classify(
    store: Location | None = None,
    *,
    model: Location | None = None,
    min_confidence: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.ClassifyReport:
    """Predict a concept for each region that has none from this model.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    model : file, optional
        A model file. By default the store's current model, or else the starter.
    min_confidence : float, optional
        A region under this reads as unknown; 0 names all. The store keeps it. At first it is the model's.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    ClassifyReport
        How many regions were `classified`, and by which `model`.

    Examples
    --------
    >>> report = texstore.classify("texstore.zarr", min_confidence=0.8)
    """
    from texstore.pipeline.classify import Classification
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        run = Classification(choose_store(store), runner)
        chosen = choose_model(run, model, min_confidence)
        predict(run, chosen)
        if run.has_changed_store:
            tidy_and_index(run)
        return run.finish()


@task("choose model")
def choose_model(run: Classification, file: Location | None, min_confidence: float | None) -> str:
    """Put the model in the store, where the workers find it, and give its id."""
    run.choose_model(file, min_confidence)
    return run.report.model


@task("classify")
def predict(run: Classification, model: str) -> dict[str, int]:
    """Score the regions on the Dask cluster, and then let readers have this model's predictions."""
    run.classify()
    return {
        "patches": run.report.patches,
        "regions": run.report.classified,
        "without features": run.report.waiting,
    }


@task("tidy and index")
def tidy_and_index(run: Classification) -> None:
    """Merge the predictions' small parts, and bring the search index up to date."""
    run.tidy()
