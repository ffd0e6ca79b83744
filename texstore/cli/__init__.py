"""The command line: the list of commands, and how errors become exit statuses."""

import gc
import json
import signal
import sys
import traceback
from typing import Any

import click

from texstore import api
from texstore.cli import commands
from texstore.cli.build import build_command
from texstore.errors import TexstoreError, UsageError
from texstore.photos import silence_decoders
from texstore.reports import say


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, not of the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except EOFError as error:  # Click would take it for Ctrl-D at a prompt, and say only "Aborted!"
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise TexstoreError(
                f"A file or a connection ended too early ({error!r}). "
                f"It was being read by {place.name}, at {place.filename}:{place.lineno}."
            ) from error


_LABELS = [
    build_command(commands.list_labels, "list"),
    build_command(commands.set_labels, "set"),
    build_command(commands.withdraw),
    build_command(commands.rename),
    build_command(api.export_labels, "export"),
    build_command(api.import_labels, "import"),
]
_PAPERS = [build_command(commands.greve), build_command(commands.busch)]

app = _Commands(
    help="Turn a photo archive into a searchable store of region features. Start with `texstore demo`.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    commands=[
        build_command(commands.demo),
        build_command(api.ingest_flow),
        build_command(api.backfill_flow),
        build_command(api.train_flow),
        build_command(api.classify_flow),
        build_command(api.evaluate),
        build_command(api.show, call=commands.show),
        build_command(commands.search, flags={"k": ["-k", "--limit"]}),
        build_command(commands.copies),
        build_command(api.index),
        build_command(api.export),
        _Commands("labels", _LABELS, help="List, give, withdraw, rename, export and import labels."),
        *map(build_command, [commands.status, commands.changes, commands.pin, commands.unpin]),
        build_command(api.compact_flow),
        build_command(api.verify),
        build_command(api.prune),
        build_command(commands.serve),
        _Commands("paper", _PAPERS, help="Rebuild a paper's results, beside its published figures."),
    ],
)
click.version_option(package_name="texstore", message="texstore %(version)s", help="Show the version.")(app)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C, keeping what is done
    silence_decoders()
    gc.set_threshold(50_000)  # a scan makes millions of objects that all stay, so collect seldom
    try:
        app(prog_name="texstore")
    except (TexstoreError, OSError) as error:
        is_about_file = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}." if is_about_file else str(error)  # type: ignore[union-attr]
        say(f"Error: {message}".splitlines(), sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
        sys.exit(2 if isinstance(error, UsageError) else 1)
