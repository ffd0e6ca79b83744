"""The options that several commands share."""

from typing import Annotated

import typer

Store = Annotated[
    str,
    typer.Option(
        "--store", envvar="TEXSTORE_STORE", metavar="PATH", help="The store: a folder or an s3:// URL."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value; progress goes to standard error.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Local worker processes.  [default: one a core]")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler, not local workers.")
]
Prefect = Annotated[
    bool | None,
    typer.Option(
        "--prefect/--no-prefect", help="Run as a Prefect flow.  [default: if a Prefect API is configured]"
    ),
]

STORE = "texstore.zarr"


Version = Annotated[int | None, typer.Option(help="An earlier version of the store.  [default: the newest]")]
