"""The serve command."""

import contextlib
import os
import sys
import time
from typing import Annotated
from urllib.parse import quote

import typer

from texstore.backends import choose_store
from texstore.cli.options import Scheduler, Workers
from texstore.reports import say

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
    host: Annotated[str, typer.Option(help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let in every account on this machine. On loopback only.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Serve the HTTP API and the page. With an archive file, also run its flows on schedules."""
    from texstore.web.server import serving_http

    with contextlib.suppress(KeyboardInterrupt):  # this is how a service is meant to end
        if archive is not None:
            from texstore.flows.service import prepare_archive, serve_schedules

            settings = prepare_archive(archive, store=store, workers=workers, scheduler=scheduler)
            store, workers, scheduler = settings.store, settings.cluster.workers, settings.cluster.scheduler
        with serving_http(
            store,
            host=host,
            port=port,
            token=False if no_token else None,
            workers=workers,
            scheduler=scheduler,
        ) as url:
            say([f"Serving {choose_store(store)} at {url}", *_explain_access(url, no_token)], sys.stderr)
            if archive is not None:
                serve_schedules(archive, settings)
            while True:
                time.sleep(3600)


def _explain_access(url: str, no_token: bool) -> list[str]:
    from texstore.web.server import find_token_file, read_token

    if no_token:
        return ["There is no token: every account on this machine can see the photos and change labels."]
    if os.environ.get("TEXSTORE_TOKEN"):  # a secret that the user manages stays out of the log
        return ["The page and scripts need the token in TEXSTORE_TOKEN."]
    return [f"Open {url}/#token={quote(read_token())}", f"Scripts find the token in {find_token_file()}"]
