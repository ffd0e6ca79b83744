"""The papers commands."""

import typer

commands = typer.Typer()
