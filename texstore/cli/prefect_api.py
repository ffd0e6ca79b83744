"""Find out whether a Prefect API is configured, in which case commands run as flows."""

import contextlib
import os
import tomllib
from pathlib import Path
from typing import Any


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
    except OSError, ValueError:
        return {}


def _look_up(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
