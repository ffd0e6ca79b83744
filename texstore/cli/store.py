"""The commands that report on a store and look after it."""

from typing import Annotated

import typer

import texstore
from texstore.cli.launch import run_directly
from texstore.cli.options import STORE, Json, Scheduler, Store, Workers
from texstore.cli.output import emit

commands = typer.Typer()


@commands.command()
def status(
    store: Store = STORE,
    failed: Annotated[
        bool, typer.Option("--failed", help="List the photos that failed or wait, with reasons.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what the store holds."""
    opened = texstore.open(store)
    if not failed:
        emit(opened.status(), as_json)
        return
    failures = opened.failures()
    lines = ["{state}: {root}/{path}: {reason}".format(**failure) for failure in failures]
    emit(failures, as_json, lines or ["No photo has failed or waits."])


@commands.command()
def changes(
    since: Annotated[int, typer.Argument(metavar="VERSION", help="The version that you saw last.")],
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Show what was added or removed since a version."""
    emit(texstore.open(store).changes(since), as_json)


@commands.command()
def pin(
    name: str,
    version: Annotated[int | None, typer.Option(help="The version to keep.  [default: the newest]")] = None,
    store: Store = STORE,
    as_json: Json = False,
) -> None:
    """Keep a version until it is unpinned."""
    opened = texstore.open(store, version=version)
    opened.pin(name)
    emit({"name": name, "version": opened.version}, as_json, [f"Pinned version {opened.version} as {name}."])


@commands.command()
def unpin(name: str, store: Store = STORE, as_json: Json = False) -> None:
    """Let a pinned version expire."""
    texstore.open(store).unpin(name)
    emit({"name": name}, as_json, [f"Unpinned {name}."])


@commands.command()
def compact(
    store: Store = STORE,
    keep_days: Annotated[
        float | None,
        typer.Option(
            help="From now on, keep the versions of this many days; at least an hour.  "
            "[default: as last given, or 7]"
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> None:
    """Merge small parts, and clear orphans and old versions."""
    from texstore.pipeline.compact import compact_store

    emit(
        run_directly(lambda runner: compact_store(store, runner, keep_days=keep_days), workers, scheduler),
        as_json,
    )
