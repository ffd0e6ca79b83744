"""The table that every benchmark reports into.

A benchmark module defines ``measure(data, scratch, quick)``, which yields rows, and ends with
``if __name__ == "__main__": main(measure)``.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "yes", False: "**no**", None: ""}[None if self.met is None else bool(self.met)]
        return f"| {self.what} | {self.measured} | {self.target} | {verdict} |"


Measure = Callable[[Path, Path, bool], Iterable[Row]]


def best_time(
    work: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The shortest of some runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def main(*measures: Measure, targets: Measure | None = None) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--quick", action="store_true", help="small inputs, to check that it runs")
    parser.add_argument("--scratch", type=Path, help="keep the stores here, for topics that can reuse them")
    if targets:
        parser.add_argument("--targets", action="store_true", help="only the headline rows")
    options = parser.parse_args()
    print("| What | Measured | Target | Met |\n|---|---|---|---|")
    for measure in [targets] if targets and options.targets else measures:
        with tempfile.TemporaryDirectory(prefix="texstore-") as scratch:
            (folder := Path(options.scratch or scratch).resolve()).mkdir(parents=True, exist_ok=True)
            for row in measure(options.data.resolve(), folder, options.quick):
                print(row, flush=True)
