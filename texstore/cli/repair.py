"""The repair commands."""

import typer

commands = typer.Typer()
