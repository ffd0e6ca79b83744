"""The compact flow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import texstore
from texstore.backends import Location, choose_store

from . import flow, task

if TYPE_CHECKING:
    from texstore.pipeline.compact import Compaction


@flow
def compact(
    store: Location | None = None,
    *,
    keep_days: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> texstore.CompactReport:
    """Merge small parts, expire old versions, and delete what nothing needs.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    keep_days : float, optional
        From now on, keep a replaced version for this many days; at least an hour. At first it is 7.
    workers : int, optional
        How many local worker processes to use. By default, one for each core.
    scheduler : address, optional
        Use this Dask scheduler's workers, not local ones.

    Returns
    -------
    CompactReport
        The number of parts `merged` away, of `expired_versions` and of `deleted_objects`.

    Examples
    --------
    >>> report = texstore.compact("texstore.zarr", keep_days=30)
    """
    from texstore.pipeline.compact import Compaction
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        run = Compaction(choose_store(store), runner)
        clean_up(run, keep_days)
        merge(run)
        return run.report


@task("clean up")
def clean_up(run: Compaction, keep_days: float | None) -> dict[str, int]:
    """Expire old versions, and delete the objects that no version needs."""
    run.clean_up(keep_days)
    return {"versions": run.report.expired_versions, "objects": run.report.deleted_objects}


@task("merge")
def merge(run: Compaction) -> dict[str, int]:
    """Merge all small parts."""
    run.merge()
    return {"merged away": run.report.merged, "left": run.report.parts}
