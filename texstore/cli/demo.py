"""The demo commands."""

import typer

commands = typer.Typer()
