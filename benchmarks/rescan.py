"""Very many files: the cost of a rescan, and what each photo costs the driver and the scheduler."""

import os
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import run_python, run_texstore
from benchmarks.report import Row, best_time, main


def make_files(folder: Path, numbers: range) -> None:
    """Sparse files of photos' sizes, 250 to a folder."""
    sizes = random.Random(numbers.start)
    for number in numbers:
        parent = f"{folder}/{2000 + number // 50_000}/event {number // 250:04d}"
        if number % 250 == 0:
            os.makedirs(parent)
        with open(f"{parent}/IMG_{number:07d}.JPG", "wb") as file:
            file.truncate(sizes.randrange(2_000_000, 8_000_000))


def walk(folder: str | Path) -> None:
    for entry in os.scandir(folder):
        if entry.is_dir():
            walk(entry.path)
        else:
            entry.stat()


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    small, large = (2000, 10_000) if quick else (100_000, 1_000_000)
    photos = scratch / "photos"

    def rescan(store: Path, count: int) -> float:
        run = run_texstore("ingest", photos, "--store", store, "--json", watch=count == large)
        assert run.output["unchanged"] == count
        return run.driver_mb

    make_files(photos, range(small))
    run_python("-m", "benchmarks.hollow", photos, scratch / "small")
    bare, ours = best_time(lambda: walk(photos), 3), best_time(lambda: rescan(scratch / "small", small), 3)
    measured = f"{ours:.2f} s; a bare walk takes {bare:.2f} s"
    yield Row(f"Rescan of {small:,} unchanged files", measured, "3× the walk + 1 s", ours <= 3 * bare + 1)

    make_files(photos, range(small, large))
    first = run_python("-m", "benchmarks.hollow", photos, scratch / "large", watch=True)
    peak = rescan(scratch / "large", large)
    measured = f"{first.driver_mb:.0f} MB all new, {peak:.0f} MB unchanged"
    yield Row(f"Driver's memory on {large:,} files", measured, "1,000 MB", max(first.driver_mb, peak) < 1000)
    scan, rest = (float(seconds) / large * 1e6 for seconds in first.output.split())
    yield Row(
        "Driver and scheduler, with workers that do no work",
        f"{scan:.0f} µs a photo to scan, then {rest:.0f} µs while they run",
    )


if __name__ == "__main__":
    main(measure)
