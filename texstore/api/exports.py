"""Write a store's contents in other formats, and move labels between stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from texstore.backends import Location, choose_store

if TYPE_CHECKING:
    from texstore.exports.target import ExportReport
    from texstore.pipeline.label_transfer import ImportReport


def export(
    store: Location | None = None,
    *,
    format: str,
    out: Location,
    table: str | None = None,
    sets: Sequence[str] | None = None,
    version: int | None = None,
) -> ExportReport:
    """Export as parquet, zarr, csv, coco, xmp or masks. `table` and `sets` choose for the first three."""
    from texstore.exports.formats import export_store
    from texstore.store.snapshot import Snapshot

    return export_store(Snapshot.open(choose_store(store), version), format, out, table=table, sets=sets)


def export_labels(
    store: Location | None = None, *, out: Location, version: int | None = None
) -> ExportReport:
    """Write the labels and withdrawals, with their shapes and their photos' identities, to a text file.

    An earlier export is replaced only if the store has, or has withdrawn, every label in it.
    """
    from texstore.pipeline.label_transfer import export_label_file
    from texstore.store.snapshot import Snapshot

    return export_label_file(Snapshot.open(choose_store(store), version), out)


def import_labels(file: Location, store: Location | None = None) -> ImportReport:
    """Add the labels of such a file to the photos that the store has. Doing so twice adds nothing."""
    from texstore.pipeline.label_transfer import import_label_file

    return import_label_file(file, choose_store(store))
