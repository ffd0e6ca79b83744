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

from texstore.reports import showing_progress

if TYPE_CHECKING:
    from texstore.pipeline.runner import Runner

R = TypeVar("R")


def has_prefect_api() -> bool:
    """Look where Prefect would, without the second that importing it takes."""
    url = _find_setting("api", "url")
    if url is None:
        home = Path(os.environ.get("PREFECT_HOME", "~/.prefect"))
        profiles = _read_toml(Path(_find_setting("profiles_path") or home / "profiles.toml").expanduser())
        active = os.environ.get("PREFECT_PROFILE") or profiles.get("active", "")
        url = _look_up(profiles, "profiles", active, "PREFECT_API_URL")
    return bool(url)


def _find_setting(*keys: str) -> Any:
    """Give a Prefect setting from the environment or the current folder's files, in Prefect's order."""
    variable = "_".join(["prefect", *keys]).upper()
    found = [
        os.environ.get(variable),
        _read_dotenv().get(variable),
        _look_up(_read_toml(Path("prefect.toml")), *keys),
        _look_up(_read_toml(Path("pyproject.toml")), "tool", "prefect", *keys),
    ]
    return next((value for value in found if value is not None), None)


def _read_dotenv() -> dict[str, str | None]:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(".env") and "prefect_" in Path(".env").read_text("utf-8").lower():
            from dotenv import dotenv_values

            return {name.upper(): value for name, value in dotenv_values(".env").items()}
    return {}


def _read_toml(file: Path) -> dict[str, Any]:
    """Read a file that may belong to another program, and so must not stop a command if it is broken."""
    try:
        return tomllib.loads(file.read_text("utf-8"))
    except (OSError, ValueError):
        return {}


def _look_up(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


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
