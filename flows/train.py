"""The train flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import texstore
from texstore.backends import Location, choose_store
from texstore.errors import UsageError

from . import flow, task

if TYPE_CHECKING:
    from texstore.pipeline.train import Training

HOLD_OUT = 0.1


@flow
def train(
    store: Location | None = None,
    *,
    on: str | None = None,
    method: str | None = None,
    features: str | Sequence[str] | None = None,
    out: Location | None = None,
    hold_out: float = HOLD_OUT,
    only_if_changed: bool = False,
    only_if_better: bool = False,
    keep_method: bool = False,
    reset: bool = False,
    extend: bool | None = None,
    space: str | None = None,
    grid: int | None = None,
    levels: int | None = None,
    representative: str | None = None,
    affiliation: str | None = None,
    k: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.TrainReport:
    """Learn concepts from the store's labels. The new model becomes the current one.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    on : {'regions', 'patches'}, optional
        Name whole regions, or map textures patch by patch. By default patches for folders of samples, in a
        store of full size, and if the current model is of patches.
    method : {'network', 'gaussian', 'lda', 'knn', 'qda'}, optional
        The kind of model: by default network for regions, and qda for patches, which also take lda and knn.
        An option of another method is an error.
    features : list of name, optional
        The feature sets to learn from. By default, the method's own.
    out : file, optional
        Write the model to this file too.
    hold_out : float
        The share of the photos, up to 0.5, that the model is scored on and not trained on.
    only_if_changed : bool
        Do nothing if no label has changed since the last training.
    only_if_better : bool
        Keep the current model if the new one scores worse.
    keep_method : bool
        If the current model was trained here, use its method and options.
    reset : bool
        Train nothing, and go back to the starter model. The labels stay.
    extend : bool, optional
        network: add to the starter's concepts. By default it does, unless drawn labels name two or more.
    space : {'grey', 'rgb', 'ycbcr'}, optional
        gaussian: the colour space; ycbcr by default.
    grid : int, optional
        The side of a patch: 8, 16, 32, 64 or 128. By default 32 for gaussian, and 16 with --on patches.
    levels : int, optional
        gaussian: the wavelet levels. By default all, or 3 if neither `space` nor `grid` is given.
    representative : name, optional
        gaussian: first, mean (the default), max-affiliation, largest-difference, max-square, vote or rank.
    affiliation : {'sum', 'product'}, optional
        gaussian: how the features combine; sum by default.
    k : int, optional
        knn: the number of neighbours; 1 by default.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    TrainReport
        The `model`'s id, its `concepts` and `scores`, and whether it became `current` or was `skipped`.

    Examples
    --------
    >>> report = texstore.train("texstore.zarr", method="lda", features=["texture"])
    """
    from texstore.concepts.methods import MethodChoice
    from texstore.pipeline.runner import running
    from texstore.pipeline.train import Training

    choice = MethodChoice(method, on, features, extend, space, grid, levels, representative, affiliation, k)
    if reset:
        given = dict.fromkeys(choice.given, True) | {"method": method not in (None, "network"), "out": out}
        given |= {"hold-out": hold_out != HOLD_OUT, "keep-method": keep_method}
        given |= {"only-if-changed": only_if_changed, "only-if-better": only_if_better}
        if other := next(filter(given.get, given), None):
            raise UsageError(f"--reset trains nothing, so it takes no --{other}.")
    with running(workers, scheduler) as runner:
        run = Training(choose_store(store), runner, choice, hold_out, out)
        photos = gather_labels(run, reset, only_if_changed, keep_method)
        if run.resets:
            reset_model(run)
        elif photos:
            fit(run, method=run.report.method, photos=photos["to learn from"])
            if photos["held out"]:
                score(run, photos=photos["held out"], compare=only_if_better)
            save(run, only_if_better)
        return run.finish()


@task("gather labels")
def gather_labels(run: Training, reset: bool, only_if_changed: bool, keep_method: bool) -> dict[str, int]:
    """Split the labelled photos into two groups, and count each. Give nothing if there is no training."""
    if not run.plan(reset, only_if_changed, keep_method):
        return {}
    return {"to learn from": len(run.taught), "held out": len(run.held)}


@task("fit")
def fit(run: Training, method: str, photos: int) -> dict[str, int]:
    """Read the examples on the Dask cluster, and fit a model to them."""
    run.fit()
    return {"concepts": len(run.report.concepts), "photos read": run.report.read}


@task("score")
def score(run: Training, photos: int, compare: bool) -> dict[str, Any]:
    """Score the model on the held-out photos, and if asked the current model too."""
    run.score(compare)
    return {"class mean": run.report.scores["class_mean"], "compared": run.report.compared}


@task("save")
def save(run: Training, only_if_better: bool) -> dict[str, Any]:
    """Store the model, and make it the current one unless it lost the comparison."""
    run.save(only_if_better)
    return {"model": run.report.model, "current": run.report.current}


@task("reset")
def reset_model(run: Training) -> dict[str, Any]:
    """Go back to the starter model."""
    run.reset()
    return {"dropped": run.report.dropped}
