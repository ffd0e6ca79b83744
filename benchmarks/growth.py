"""How an ingest's time and memory grow, and a store of many runs. Photos have 320 pixels."""

from collections.abc import Iterator
from pathlib import Path

import texstore
from benchmarks.inputs import camera_photos, run_texstore, write_variants
from benchmarks.report import Row, best_time, main
from benchmarks.scale import time_reads
from texstore.pipeline.runner import running


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    few, many = (100, 1000) if quick else (5000, 50_000)
    sources = camera_photos(data, 320)
    runs = []
    for count in (few, many):
        photos = write_variants(sources, scratch / f"photos-{count}", count)
        runs.append(
            run_texstore(
                "ingest", photos, "--store", scratch / f"{count}", "--workers", 2, "--json", watch=True
            )
        )
        assert runs[-1].output["added"] == count
    small, large = runs
    what = f"{many:,} photos against {few:,}"
    flat = large.worker_mb < min(700, 1.5 * small.worker_mb)
    yield Row(
        f"A worker's peak memory, {what}",
        f"{large.worker_mb:.0f} MB against {small.worker_mb:.0f} MB",
        "flat, under 700 MB",
        flat,
    )
    yield Row(
        f"The driver's peak memory, {what}", f"{large.driver_mb:.0f} MB against {small.driver_mb:.0f} MB"
    )
    ratio = large.seconds / small.seconds
    yield Row(
        f"Time, {what}",
        f"{ratio:.1f}× ({large.seconds:.0f} s against {small.seconds:.0f} s)",
        "linear",
        ratio <= 11,
    )

    count, store = 30 if quick else 1000, scratch / "grown"
    with running(workers=1):
        for number in range(count):
            texstore.ingest(write_variants(sources, scratch / "daily", 1, number), store)
            texstore.classify(store)
    status = best_time(lambda: run_texstore("status", "--store", store), 3)
    yield Row(f"`texstore status`, built by {count:,} runs", f"{status:.2f} s", "1 s", status < 1)
    yield time_reads(f"built by {count:,} runs", store)


if __name__ == "__main__":
    main(measure)
