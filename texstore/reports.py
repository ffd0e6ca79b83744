"""What every long job reports with: its progress, the photos that it left out, and worded counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

LISTED = 10


@dataclass
class Problem:
    root: str
    path: str
    state: str  # failed, waiting or unreadable
    reason: str

    def __str__(self) -> str:
        return f"{self.state}: {self.root}/{self.path}: {self.reason}"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def list_problems(problems: Sequence[object]) -> list[str]:
    more = (
        [f"  … and {len(problems) - LISTED:,} more; --json lists them all."] if len(problems) > LISTED else []
    )
    return [*(f"  {problem}" for problem in problems[:LISTED]), *more]


# What is being done, how many are done, and of how many if that is known.
Progress = Callable[[str, int, int | None], None]
