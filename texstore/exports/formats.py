"""Choose an export's format, and run it on one version of a store."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from texstore.backends import Location
from texstore.errors import UsageError
from texstore.exports.target import Advance, ExportReport, resolve_target
from texstore.reports import Progress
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
    progress: Progress = lambda what, done, total: None,
) -> ExportReport:
    format = format.strip().lower()
    if format not in (formats := [*TABLE_FORMATS, *PHOTO_FORMATS]):
        raise UsageError(f"There is no format {format!r}. Choose from: {', '.join(formats)}.")
    if format in PHOTO_FORMATS and (table or sets):
        raise UsageError(f"--table and --set apply to {', '.join(TABLE_FORMATS)}, not to {format}.")
    path = resolve_target(out)
    report = ExportReport(format, str(path), snapshot.version)
    if format in TABLE_FORMATS:
        _export_tables(snapshot, path, table, [sets] if isinstance(sets, str) else sets, report, progress)
    else:
        from texstore.exports import photos, xmp

        write = {"coco": photos.write_coco, "xmp": xmp.write_xmp, "masks": photos.write_masks}[format]
        report.unit = PHOTO_FORMATS[format]
        write(snapshot, path, report, _count_towards(len(snapshot.live_layouts), progress))
    return report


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
    report: ExportReport,
    progress: Progress,
) -> None:
    from texstore.exports.tables import open_table, write_csv, write_parquet, write_zarr

    if sets is None and report.format == "csv":
        sets = ()  # hundreds of columns are seldom what a spreadsheet is opened for
    main = open_table(snapshot, name or "regions", sets)
    tables = {"": main}
    if report.format == "zarr" and name is None:
        tables |= {
            other: open_table(snapshot, other, sets) for other in list_tables(snapshot) if other != "regions"
        }
    for wanted in sets or ():
        if wanted not in snapshot.manifest.sets or not any(
            wanted in table.fields for table in tables.values()
        ):
            names = {grid: table for table, grid in list_tables(snapshot).items()}
            known = (
                f"{one} (--table {names[entry['grid']]})" for one, entry in snapshot.manifest.sets.items()
            )
            raise UsageError(f"This table has no feature set {wanted!r}. The store has: {', '.join(known)}.")
    advance = _count_towards(sum(len(table.runs) for table in tables.values()), progress)
    if report.format == "zarr":
        write_zarr(tables, out, advance)
    else:
        (write_csv if report.format == "csv" else write_parquet)(main, out, advance)
    report.written, report.unit = len(main.runs), main.dimension
