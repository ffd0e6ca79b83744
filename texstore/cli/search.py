"""The search commands."""

import typer

commands = typer.Typer()
