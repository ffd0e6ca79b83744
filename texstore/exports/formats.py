"""Choose an export's format, and run it on one version of a store."""

import functools
from collections.abc import Sequence
from pathlib import Path

from texstore.backends import Location
from texstore.errors import UsageError
from texstore.exports.target import Advance, ExportReport, resolve_target
from texstore.options import as_list
from texstore.reports import Progress
from texstore.store.changes import Feed
from texstore.store.snapshot import Snapshot, list_tables

TABLE_FORMATS = ("parquet", "zarr", "csv")
PHOTO_FORMATS = {"coco": "annotation", "xmp": "sidecar", "masks": "mask"}  # with what each counts


def export_store(
    snapshot: Snapshot,
    format: str,
    out: Location,
    *,
    table: str | None = None,
    sets: Sequence[str] | None = None,
    since: int | None = None,
    merge: bool = False,
    progress: Progress = lambda what, done, total: None,
) -> ExportReport:
    format = check_format(format, for_tables=bool(table or sets) or since is not None, merge=merge)
    path = resolve_target(out)
    report = ExportReport(format, str(path), snapshot.version)
    if format in TABLE_FORMATS:
        feed = None if since is None else Feed(snapshot, since)
        _export_tables(snapshot, path, table, sets and as_list(sets), feed, report, progress)
    else:
        from texstore.exports import photos, xmp

        write_xmp = functools.partial(xmp.write_xmp, merge=merge)
        write = {"coco": photos.write_coco, "masks": photos.write_masks}.get(format, write_xmp)
        report.unit = PHOTO_FORMATS[format]
        write(snapshot, path, report, _count_towards(len(snapshot.live_layouts), progress))
    return report


def check_format(format: str, *, for_tables: bool, merge: bool) -> str:
    """Give a format's own spelling, or raise if it is unknown or the options do not apply to it."""
    format = format.strip().lower()
    if format not in (formats := [*TABLE_FORMATS, *PHOTO_FORMATS]):
        raise UsageError(f"There is no format {format!r}. Choose from: {', '.join(formats)}.")
    if for_tables and format not in TABLE_FORMATS:
        raise UsageError(f"--table, --set and --since apply to {', '.join(TABLE_FORMATS)}, not to {format}.")
    if merge and format != "xmp":
        raise UsageError(f"--merge applies to xmp, not to {format}.")
    return format


def _count_towards(total: int, progress: Progress) -> Advance:
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress("Exporting", done, total)

    return advance


def _export_tables(
    snapshot: Snapshot,
    out: Path,
    name: str | None,
    sets: Sequence[str] | None,
    feed: Feed | None,
    report: ExportReport,
    progress: Progress,
) -> None:
    from texstore.exports.tables import open_tables, write_csv, write_parquet, write_zarr

    if sets is None and report.format == "csv":
        sets = ()  # hundreds of columns are seldom what a spreadsheet is opened for
    whole = report.format == "zarr" and name is None
    groups = [other for other in list_tables(snapshot) if other != "regions"] if whole else []
    main, *others = tables = open_tables(snapshot, [name or "regions", *groups], sets, feed)
    advance = _count_towards(sum(len(table.runs) for table in tables), progress)
    if report.format == "zarr":
        write_zarr({"": main} | dict(zip(groups, others, strict=True)), out, advance)
    else:
        (write_csv if report.format == "csv" else write_parquet)(main, out, advance)
    report.written, report.removed, report.unit = len(main.runs), len(main.deletes), main.dimension
    if feed:
        report.since, report.expired = feed.since, feed.expired
