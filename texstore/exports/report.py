"""What an export reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from texstore.reports import Problem, count_of, list_problems


@dataclass
class ExportReport:
    format: str
    out: str
    version: int
    written: int = 0
    unit: str = "row"  # what was counted
    problems: list[Problem] = field(default_factory=list)  # the photos that were left out

    def summary(self) -> list[str]:
        count = f"{self.written:,} patches" if self.unit == "patch" else count_of(self.written, self.unit)
        lines = [f"Wrote {count} of version {self.version} to {self.out}."]
        if self.problems:
            lines.append(f"Left out: {count_of(len(self.problems), 'photo')}.")
        return lines + list_problems(self.problems)


Advance = Callable[[int], None]  # is told of each batch's rows or images
