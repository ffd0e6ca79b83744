"""Run a pipeline: as a Prefect flow, or by calling the same steps directly."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from texstore.terminal import showing_progress

if TYPE_CHECKING:
    from texstore.pipeline.runner import Runner

R = TypeVar("R")


def has_prefect_api() -> bool:
    """Look where Prefect would, without the second that importing it takes."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    try:
        settings = tomllib.loads(
            Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml")).read_text("utf-8")
        )
    except (OSError, ValueError):
        return False
    active = os.environ.get("PREFECT_PROFILE") or settings.get("active")
    return bool(settings.get("profiles", {}).get(active, {}).get("PREFECT_API_URL"))


def run_directly(steps: Callable[[Runner], R], workers: int | None, scheduler: str | None) -> R:
    from texstore.pipeline.runner import running

    with showing_progress() as progress, running(workers, scheduler, progress=progress) as runner:
        return steps(runner)


def launch(flow: str, steps: Callable[..., R], options: Any, arguments: dict[str, Any], **places: Any) -> R:
    """Call ``steps(*places, options, runner)``, or the flow of that name, which does the same.

    `arguments` are a command's: the fields of the dataclass `options`, `prefect`, `workers` and `scheduler`.
    """
    fields, prefect = pick_fields(options, arguments), arguments["prefect"]
    checked, cluster = options(**fields), {name: arguments[name] for name in ("workers", "scheduler")}
    if not (has_prefect_api() if prefect is None else prefect):
        return run_directly(lambda runner: steps(*places.values(), checked, runner), **cluster)
    with contextlib.redirect_stdout(sys.stderr):
        module = importlib.import_module(f"texstore.flows.{flow}")
        return getattr(module, flow)(**places, **fields, **cluster)


def pick_fields(options: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments that are fields of its options."""
    return {name: arguments[name] for name in options.__dataclass_fields__}
