"""What to search by, and the limits of a search."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from texstore.errors import UsageError
from texstore.storage import Location

MAX_K = 1000
MAX_BATCH = 1000

Box = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Query:
    """One example: a photo (a path, an s3:// URL or a file's bytes), a stored region, or a raw vector."""

    like: Location | bytes | None = None
    region: int | None = None
    box: Sequence[float] | str | None = None  # x, y, width and height in the upright original of `like`
    vector: Any = None  # a row of the searched set, or of the model's, as the store has it

    def __post_init__(self) -> None:
        given = [name for name in ("like", "region", "vector") if getattr(self, name) is not None]
        if len(given) != 1:
            raise UsageError(
                f"Give one example to search by: like, region or vector, not {' and '.join(given) or 'none'}."
            )
        if self.region is not None:
            check_count("region", self.region, -math.inf, math.inf)
        if self.box is not None:
            if self.like is None:
                raise UsageError("A box needs the photo that it is in. Give that as `like`.")
            read_box(self.box)


def read_box(box: Sequence[float] | str) -> Box:
    try:
        x, y, width, height = map(
            float, box.strip("[]() ").replace(",", " ").split() if isinstance(box, str) else box
        )
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"The box is {box!r}; give four numbers of pixels: X,Y,WIDTH,HEIGHT.") from None
    if not (math.isfinite(x + y + width + height) and min(width, height) >= 1):
        raise UsageError(f"The box is {box!r}; its width and height must be at least 1 pixel.")
    return x, y, width, height


def check_count(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise UsageError(f"{name} is {value!r}; it must be a whole number.")
    if not low <= int(value) <= high:
        limits = f"at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise UsageError(f"{name} is {value}; it must be {limits}.")
