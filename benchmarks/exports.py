"""Whole exports of a large store, by command. With ``--scratch``, the store is built only once."""

import os
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import folder_bytes, run_texstore
from benchmarks.report import Row, main
from benchmarks.synthetic import build_store, make_real_store

TARGETS = {"parquet": 4.3, "xmp": 3.7, "zarr": 9.3}  # seconds: a third of release 0.1.0's


def count_cpu_seconds() -> float:
    """The CPU time of the child processes that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    images = 3000 if quick else 30_000
    if not (store := scratch / f"exported-{images}").exists():
        build_store(make_real_store(data, scratch / "real", quick=True), store, images)
    for kind, target in TARGETS.items():
        turns = []
        for _ in range(3):
            (out := scratch / "out").mkdir()
            os.sync()  # or this turn would wait for the last one's files
            before = count_cpu_seconds()
            run = run_texstore("export", "--format", kind, "--out", out / kind, "--store", store, watch=True)
            turns.append((run.seconds, count_cpu_seconds() - before, run.driver_mb, folder_bytes(out) / 1e6))
            shutil.rmtree(out)
        median = sorted(turns)[1]
        measured = "{:.1f} s; {:.1f} CPU s, {:.0f} MB of memory, {:,.0f} MB written".format(*median)
        yield Row(
            f"`export --format {kind}`, {images:,} images", measured, f"{target} s", median[0] <= target
        )


if __name__ == "__main__":
    main(measure)
