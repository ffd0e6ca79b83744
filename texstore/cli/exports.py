"""The exports commands."""

import typer

commands = typer.Typer()
