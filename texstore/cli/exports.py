"""The export command."""

from typing import Annotated

import typer

import texstore
from texstore.cli.options import STORE, Json, Store, Version
from texstore.cli.output import emit
from texstore.reports import showing_progress

commands = typer.Typer()


@commands.command()
def export(
    format: Annotated[
        str, typer.Option("--format", metavar="F", help="parquet, zarr, csv, coco, xmp or masks.")
    ],
    out: Annotated[str, typer.Option(metavar="PATH", help="A file; for zarr, xmp and masks a folder.")],
    store: Store = STORE,
    table: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="regions, patches or images.  [default: regions; for zarr, all]"),
    ] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME", help="A feature set. Repeatable.  [default: all; for csv, none]"
        ),
    ] = None,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """Write regions, features or predictions in another format."""
    from texstore.exports.formats import export_store

    snapshot = texstore.open(store, version=version).snapshot
    with showing_progress() as progress:
        report = export_store(snapshot, format, out, table=table, sets=sets or None, progress=progress)
    emit(report, as_json)
