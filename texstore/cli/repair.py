"""The commands that check a store and drop data from it: verify and prune."""

from typing import Annotated

import typer

from texstore.cli.launch import run_directly
from texstore.cli.options import STORE, Json, Scheduler, Store, Workers
from texstore.cli.output import emit

commands = typer.Typer()


@commands.command()
def verify(
    store: Store = STORE,
    repair: Annotated[
        bool, typer.Option("--repair", help="Restore what is damaged, or compute it again from the photos.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Check all stored data by checksum. Exits with 1 if damage remains."""
    from texstore.pipeline.repair import verify_store

    report = run_directly(lambda runner: verify_store(store, runner, repair=repair), workers, scheduler)
    emit(report, as_json)
    raise typer.Exit(0 if report.ok else 1)


@commands.command()
def prune(
    store: Store = STORE,
    forget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH_OR_ROOT", help="Also take out this root or folder, reachable or not. Repeatable."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Drop the data of deleted and replaced photos. Labels stay."""
    from texstore.pipeline.prune import prune_store

    report = run_directly(
        lambda runner: prune_store(store, runner, forget=forget or (), dry_run=dry_run), workers, scheduler
    )
    emit(report, as_json)
