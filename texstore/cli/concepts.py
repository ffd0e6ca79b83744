"""The concepts commands."""

import typer

commands = typer.Typer()
