"""The serve command."""

import contextlib
import os
import sys
import time
from typing import Annotated

import typer

from texstore.cli.options import Scheduler, Workers
from texstore.storage import choose_store
from texstore.terminal import say

commands = typer.Typer()


@commands.command()
def serve(
    archive: Annotated[
        str | None, typer.Argument(metavar="[ARCHIVE.TOML]", help="Sources to look after on schedules.")
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="The store.  [default: the archive file's, or else TEXSTORE_STORE or texstore.zarr]",
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(help="Where to listen. Beyond loopback, set a token in TEXSTORE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Serve the HTTP API and the page. With an archive file, also run its flows on schedules."""
    from texstore.web.server import serving_http

    token = os.environ.get("TEXSTORE_TOKEN") or None
    with contextlib.suppress(KeyboardInterrupt):  # this is how a service is meant to end
        if archive is not None:
            from texstore.flows.service import prepare_archive, serve_schedules

            settings = prepare_archive(archive, store=store, workers=workers, scheduler=scheduler)
            store, workers, scheduler = settings.store, settings.cluster.workers, settings.cluster.scheduler
        with serving_http(
            store, host=host, port=port, token=token, workers=workers, scheduler=scheduler
        ) as url:
            say([f"Serving {choose_store(store)} at {url}"], sys.stderr)
            if archive is not None:
                serve_schedules(archive, settings)
            while True:
                time.sleep(3600)
