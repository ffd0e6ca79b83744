"""A store of ten million images against an empty one.

The large store is synthetic: `benchmarks.synthetic` says what is true to life in it. It has never been
compacted, so it lists a part of each large feature set for every 351 images. A thousand of its photos are
deleted and a hundred labelled, all over it. The new photos are real, and form a new album in its root.
"""

import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import texstore
from benchmarks.inputs import camera_photos, run_texstore, write_variants
from benchmarks.report import Row, best_time, main
from benchmarks.search import pretend_indexed
from benchmarks.synthetic import keep_store
from texstore.pipeline.compact import update_lookups
from texstore.pipeline.ingest.record import record_gone
from texstore.store.commit import commit
from texstore.store.label_edits import label_regions
from texstore.store.parts import forget_arrays
from texstore.store.snapshot import Snapshot

TURNS = 3


def live_in(snapshot: Snapshot) -> None:
    spread = np.linspace(0, snapshot.rows("images") - 1, 1100).astype(np.int64)
    snapshot = label_regions(snapshot, snapshot.start_rows(spread[::11]).tolist(), "fog", "benchmark").after
    snapshot, _ = commit(
        snapshot, "ingest", lambda change: record_gone(change, np.setdiff1d(spread, spread[::11]))
    )
    pretend_indexed(update_lookups(snapshot))


def time_reads(what: str, store: Path) -> Row:
    count, times = texstore.open(store).status().images, []
    for image in range(count // 18, count, count // 9):
        forget_arrays()
        started = time.perf_counter()
        opened = texstore.open(store)
        for rows in ("regions", "patches"):
            opened.features(images=image, of=rows)
        times.append(time.perf_counter() - started)
    taken = statistics.median(times)
    return Row(
        f"Open and read one photo's regions and patches, {what}",
        f"{taken * 1e3:.0f} ms",
        "50 ms",
        taken < 0.05,
    )


def time_small_runs(store: Path, sources: list[bytes]) -> dict[tuple[str, str], float]:
    """Time each step once by the command and once from Python, on ten new photos each."""
    root = Path(f"{store}-photos")

    def add_album() -> Path:
        number = len(list(root.iterdir()))
        return write_variants(sources, root / f"new-{number}", 10, 10 * number)

    root.mkdir(exist_ok=True)
    if not store.exists():
        texstore.ingest(add_album().parent, store)
        texstore.classify(store)
    first, second = add_album(), add_album()
    return {
        ("Ingest 10 new photos", "command"): run_texstore("ingest", first, "--store", store).seconds,
        ("Classify them", "command"): run_texstore("classify", "--store", store).seconds,
        ("`status`", "command"): run_texstore("status", "--store", store).seconds,
        ("Ingest 10 new photos", "Python"): best_time(lambda: texstore.ingest(second, store), 1),
        ("Classify them", "Python"): best_time(lambda: texstore.classify(store), 1),
        ("`status`", "Python"): best_time(lambda: texstore.open(store).status(), 1),
    }


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    images = 20_000 if quick else 10_000_000
    large, empty = keep_store(data, scratch, images, live_in), scratch / "empty"
    for old in (empty, Path(f"{empty}-photos")):
        shutil.rmtree(old, ignore_errors=True)
    sources, times = camera_photos(data, 320), defaultdict(lambda: ([], []))
    for _ in range(TURNS):
        for side, store in enumerate((empty, large)):
            for step, seconds in time_small_runs(store, sources).items():
                times[step][side].append(seconds)
    for (step, front), turns in times.items():
        small, big = map(statistics.median, turns)
        yield Row(
            f"{step}, among {images:,} against almost none: {front}",
            f"{big / small:.2f}× ({big:.3f} s against {small:.3f} s)",
            *(("2×", big <= 2 * small) if front == "command" else ()),
        )
    manifest = Snapshot.open(large).manifest
    parts = sum(part.members for listed in manifest.tables.values() for part in listed)
    yield Row(
        f"The manifest of {images:,} images", f"{len(manifest.encode()) / 1e3:.0f} kB for {parts:,} parts"
    )
    yield time_reads(f"{images:,} images", large)


if __name__ == "__main__":
    main(measure)
