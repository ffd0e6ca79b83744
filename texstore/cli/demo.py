"""The demo command."""

from typing import Annotated

import typer

from texstore.cli.launch import run_directly
from texstore.cli.options import Json
from texstore.cli.output import emit

commands = typer.Typer()


@commands.command()
def demo(
    folder: Annotated[
        str, typer.Option(metavar="DIR", help="For its photos, store and picture.")
    ] = "texstore-demo",
    as_json: Json = False,
) -> None:
    """Ingest, classify and search a few sample photos. It downloads nothing, and leaves your store alone."""
    from texstore.pipeline.demo import run_demo

    emit(run_directly(lambda runner: run_demo(folder, runner), None, None), as_json)
