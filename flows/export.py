"""The export flow."""

from __future__ import annotations

from collections.abc import Sequence

import texstore
from texstore.backends import Location, choose_store
from texstore.reports import current_progress

from . import flow


@flow
def export(
    store: Location | None = None,
    *,
    format: str,
    out: Location,
    table: str | None = None,
    sets: Sequence[str] | None = None,
    version: int | None = None,
    since: int | None = None,
    merge: bool = False,
) -> texstore.ExportReport:
    """Write regions, features or predictions in another format.

    Parameters
    ----------
    store : path, optional
        A folder or an s3:// URL. By default $TEXSTORE_STORE, or else ./texstore.zarr.
    format : name
        parquet, zarr, csv, coco, xmp or masks.
    out : path
        A file; for zarr, xmp and masks a folder.
    table : {'regions', 'patches', 'images'}, optional
        For parquet, zarr and csv. By default regions; for zarr, all.
    sets : list of name, optional
        The feature sets to include. By default all; for csv, none.
    version : int, optional
        An earlier version of the store. By default, the newest.
    since : int, optional
        Write only the rows that changed after this version, with a `change` column of upsert or delete.
        0 gives all. For parquet, zarr and csv.
    merge : bool, default False
        For xmp: also put texstore's keywords into sidecars that another program made, changing nothing else.

    Returns
    -------
    ExportReport
        What was written, and where.

    Examples
    --------
    >>> report = texstore.export("texstore.zarr", format="parquet", out="regions.parquet")
    """
    from texstore.exports.formats import export_store
    from texstore.store.snapshot import Snapshot

    snapshot, progress = Snapshot.open(choose_store(store), version), current_progress.get()
    return export_store(
        snapshot, format, out, table=table, sets=sets, since=since, merge=merge, progress=progress
    )
