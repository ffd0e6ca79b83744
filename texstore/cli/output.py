"""Print results for people or as JSON."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from texstore.reports import say


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def emit(result: Any, as_json: bool, lines: Iterable[str] | None = None) -> None:
    """Print a result as JSON, or else `lines`, which default to its `summary()`."""
    if as_json:
        print(json.dumps(result, default=_plain))
    else:
        say(result.summary() if lines is None else lines)
