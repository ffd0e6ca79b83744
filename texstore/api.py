"""The public functions. Each imports what it needs when it runs, so that `texstore --help` stays quick.

Those that are also Prefect flows are written in `texstore.flows`; here they are plain functions.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import texstore
from texstore.backends import Location, choose_store
from texstore.errors import UsageError
from texstore.flows.classify import classify as classify_flow
from texstore.flows.compact import compact as compact_flow
from texstore.flows.export import export as export_flow
from texstore.flows.ingest import backfill as backfill_flow
from texstore.flows.ingest import ingest as ingest_flow
from texstore.flows.train import train as train_flow
from texstore.options import as_list

ingest = ingest_flow.plain
backfill = backfill_flow.plain
train = train_flow.plain
classify = classify_flow.plain
compact = compact_flow.plain
export = export_flow.plain
for _function in (ingest, backfill, train, classify, compact, export):
    _function.__module__ = __name__  # where pickle finds the function, and not the flow


def open(store: Location | None = None, *, version: int | None = None) -> texstore.Store:
    """Open one version of a store, to read and search it.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    version : int, optional
        An earlier version of the store. By default, the newest.

    Returns
    -------
    Store
        That version, which later commits do not change.

    Examples
    --------
    >>> store = texstore.open("texstore.zarr")
    """
    from texstore.reader import Store
    from texstore.store.snapshot import Snapshot

    return Store(Snapshot.open(choose_store(store), version))


def evaluate(
    store: Location | None = None,
    *,
    model: Location | None = None,
    report: Location | None = None,
    min_confidence: float | None = None,
    min_pixels: int = 64,
    method: str | None = None,
    on: str | None = None,
    test_share: float = 0.25,
    features: str | Sequence[str] | None = None,
    extend: bool | None = None,
    space: str | None = None,
    grid: int | None = None,
    levels: int | None = None,
    representative: str | None = None,
    affiliation: str | None = None,
    k: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.EvaluateReport:
    """Score a model or a method on labelled photos that are new to it.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    model : file, optional
        A model file. By default the store's current model, or else the starter.
    report : file, optional
        Write an HTML report, with the worst mistakes.
    min_confidence : float, optional
        A region under this counts as unknown. By default, the model's own threshold.
    min_pixels : int
        A region with fewer pixels at the working size is not scored.
    method, on : optional
        Train a model on some photos, score it on the others, and save nothing. Same as in `train`.
    test_share : float
        The share to score, of the photos or of a concept's only image, when a model is trained.
    features, extend, space, grid, levels, representative, affiliation, k : optional
        Same as in `train`.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    EvaluateReport
        The rates, overall and `per_concept`, and the `confusion` matrix.

    Examples
    --------
    >>> report = texstore.evaluate("texstore.zarr", method="lda")
    """
    from texstore.concepts.methods import MethodChoice
    from texstore.pipeline.evaluate import evaluate_model
    from texstore.pipeline.runner import running

    choice = MethodChoice(method, on, features, extend, space, grid, levels, representative, affiliation, k)
    given = choice.given
    if given and model is not None:
        raise UsageError(f"--{given[0]} trains a new model, and --model scores a trained one. Give one.")
    if given and method is None and on is None:
        raise UsageError(f"--{given[0]} is an option of training. Give --method too.")
    if not 0 < test_share < 1:
        raise UsageError(f"test_share is {test_share}; it must lie between 0 and 1.")
    subject = choice if given else model
    with running(workers, scheduler) as runner:
        return evaluate_model(
            choose_store(store), subject, runner, test_share, min_confidence, min_pixels, report
        )


def show(
    photo: Location,
    store: Location | None = None,
    *,
    out: Location | None = None,
    model: Location | None = None,
    min_confidence: float | None = None,
) -> texstore.Shown:
    """Draw a photo's regions, their concepts and a legend. It needs no store.

    Parameters
    ----------
    photo : path
        Any photo, or its path in the store.
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    out : file, optional
        Write the picture as PNG, JPEG or WebP. The command writes ./NAME-concepts.png by default.
    model : file, optional
        A model file. By default the store's current model, or else the starter.
    min_confidence : float, optional
        A region under this is unknown. By default, as `classify` would have it.

    Returns
    -------
    Shown
        The `picture`, its `regions`, and the `shares` of the concepts. A notebook displays it.

    Examples
    --------
    >>> texstore.show("beach.jpg").picture.save("beach-concepts.png")
    """
    from texstore.pipeline.show import show_photo

    return show_photo(photo, choose_store(store), out=out, model=model, min_confidence=min_confidence)


def index(
    store: Location | None = None,
    *,
    rebuild: bool = False,
    by: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.IndexReport:
    """Check the search index and bring it up to date. Ingest and classify keep it up to date too.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    rebuild : bool
        Start afresh, and learn the whitening again.
    by : list of name
        Index this feature set too, from now on.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    IndexReport
        The state of each of the `spaces` that can be searched.

    Examples
    --------
    >>> report = texstore.index("texstore.zarr", by=["scene"])
    """
    from texstore.pipeline.index import index_store
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return index_store(choose_store(store), runner, rebuild=rebuild, by=as_list(by))


def export_labels(
    store: Location | None = None, *, out: Location, version: int | None = None
) -> texstore.ExportReport:
    """Write all labels and withdrawals to a file, as a backup or for another store.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    out : file
        An earlier export there is replaced only if the store has, or has withdrawn, every label in it.
    version : int, optional
        An earlier version of the store. By default, the newest.

    Returns
    -------
    ExportReport
        What was written, and where.

    Examples
    --------
    >>> report = texstore.export_labels("texstore.zarr", out="labels.jsonl")
    """
    from texstore.pipeline.label_transfer import export_label_file
    from texstore.store.snapshot import Snapshot

    return export_label_file(Snapshot.open(choose_store(store), version), out)


def import_labels(file: Location, store: Location | None = None) -> texstore.ImportReport:
    """Add a file's labels to the photos that the store has. Doing so twice adds nothing.

    Parameters
    ----------
    file : file
        A file of exported labels.
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.

    Returns
    -------
    ImportReport
        How many labels were added, and how many were not.

    Examples
    --------
    >>> report = texstore.import_labels("labels.jsonl", "texstore.zarr")
    """
    from texstore.pipeline.label_transfer import import_label_file

    return import_label_file(file, choose_store(store))


def verify(
    store: Location | None = None,
    *,
    repair: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.VerifyReport:
    """Check all stored data by checksum. The command exits with 1 if damage remains.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    repair : bool
        Restore what is damaged, or compute it again from the photos.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    VerifyReport
        Whether all is `ok`, the `damage` that remains, and what was `repaired`.

    Examples
    --------
    >>> assert texstore.verify("texstore.zarr").ok
    """
    from texstore.pipeline.repair import verify_store
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return verify_store(choose_store(store), runner, repair=repair)


def prune(
    store: Location | None = None,
    *,
    forget: Location | Iterable[Location] = (),
    dry_run: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.PruneReport:
    """Drop the data of deleted and replaced photos. Labels stay.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    forget : list of path
        Also take out this root, folder or photo, whether or not it can be reached.
    dry_run : bool
        Only say what would go.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    PruneReport
        How much went, or would go.

    Examples
    --------
    >>> report = texstore.prune("texstore.zarr", dry_run=True)
    """
    from texstore.pipeline.prune import prune_store
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return prune_store(choose_store(store), runner, forget=as_list(forget), dry_run=dry_run)
