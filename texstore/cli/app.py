"""The list of commands, and how errors become exit statuses."""

import json
import signal
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import texstore
from texstore.cli import concepts, demo, exports, ingest, labels, papers, repair, search, serve, store
from texstore.errors import TexstoreError, UsageError
from texstore.reports import say


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EOFError as error:  # Typer would take it for Ctrl-D at a prompt, and say only "Aborted!"
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise TexstoreError(
                f"A file or a connection ended too early ({error!r}). "
                f"It was being read by {place.name}, at {place.filename}:{place.lineno}."
            ) from error


app = typer.Typer(
    cls=_Commands,
    help="Turn a photo archive into a searchable store of region features. Start with `texstore demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

for topic in (demo, ingest, concepts, search, exports, labels, store, repair, serve, papers):
    app.add_typer(topic.commands)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"texstore {texstore.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def run() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C, keeping what is done
    try:
        app(prog_name="texstore")
    except (TexstoreError, OSError) as error:
        message = (
            f"{error.filename}: {error.strerror}."
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        say(f"Error: {message}".splitlines(), sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
        sys.exit(2 if isinstance(error, UsageError) else 1)
