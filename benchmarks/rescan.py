"""Very many files: the cost of a rescan, and what each photo costs the driver and the scheduler.

The files are sparse, and the workers do no work (see `benchmarks.hollow`). Five million take as many inodes.
"""

import json
import os
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import run_python, run_texstore
from benchmarks.report import Row, best_time, main


def make_files(folder: Path, count: int) -> Path:
    """Make sparse files of photos' sizes, 250 to a folder, unless an earlier run has."""
    sizes, done = random.Random(0), folder / ".done"
    for number in range(0 if done.exists() else count):
        parent = f"{folder}/{2000 + number // 50_000}/event {number // 250:04d}"
        if number % 250 == 0:
            os.makedirs(parent, exist_ok=True)
        with open(f"{parent}/IMG_{number:07d}.JPG", "wb") as file:
            file.truncate(sizes.randrange(2_000_000, 8_000_000))
    done.touch()
    return folder


def walk(folder: str | Path) -> None:
    for entry in os.scandir(folder):
        if entry.is_dir():
            walk(entry.path)
        else:
            entry.stat()


def ingest_hollow(photos: Path, store: Path, front: str) -> dict[str, float]:
    return json.loads(run_python("-m", "benchmarks.hollow", photos, store, front).output)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    small, large = (2000, 10_000) if quick else (100_000, 5_000_000)
    photos, store = make_files(scratch / f"photos-{small}", small), scratch / "hollow"

    def rescan() -> None:
        assert run_texstore("ingest", photos, "--store", store, "--json").output["unchanged"] == small

    shutil.rmtree(store, ignore_errors=True)
    few = ingest_hollow(photos, store, "python")
    bare, ours = best_time(lambda: walk(photos), 3), best_time(rescan, 3)
    measured = f"{ours:.2f} s; a bare walk takes {bare:.2f} s"
    yield Row(f"Rescan of {small:,} unchanged files", measured, "3× the walk + 1 s", ours <= 3 * bare + 1)

    shutil.rmtree(store)
    photos = make_files(scratch / f"photos-{large}", large)
    first, second = ingest_hollow(photos, store, "command"), ingest_hollow(photos, store, "python")
    assert first["added"] == second["unchanged"] == large
    new, unchanged = first["peak MB"], second["peak MB"]
    measured = f"{new:.0f} MB all new, {unchanged:.0f} MB unchanged"
    yield Row(f"Driver's memory on {large:,} files", measured, "500 MB", max(new, unchanged) < 500)
    for what, run, stage, count in (
        ("scanning new files, by command", first, "scan", large),
        ("taking in their results, by command", first, "rest", large),
        ("scanning unchanged files, from Python", second, "scan", large),
        ("scanning new files, from Python", few, "scan", small),
        ("taking in their results, from Python", few, "rest", small),
    ):
        share = run[f"collecting in the {stage}"] / run[stage]
        yield Row(
            f"CPU time of the driver and scheduler on {count:,} files, {what}",
            f"{run[stage] / count * 1e6:.0f} µs a photo; {share:.0%} of it collecting garbage",
        )


if __name__ == "__main__":
    main(measure)
