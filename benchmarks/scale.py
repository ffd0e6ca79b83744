"""Large stores: a million images, a thousand small runs, and the speed of classification."""

import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

import texstore
from benchmarks.inputs import camera_photos, run_texstore, write_variants
from benchmarks.report import Row, best_time, main
from benchmarks.synthetic import build_store, make_real_store
from texstore.pipeline.classify import Classification
from texstore.pipeline.runner import Runner, running
from texstore.store.commit import commit
from texstore.store.parts import forget_arrays
from texstore.store.schema import predictions_table


def time_reads(what: str, store: Path) -> Iterator[Row]:
    status = statistics.median(run_texstore("status", "--store", store).seconds for _ in range(3))
    yield Row(f"`texstore status`, {what}", f"{status:.2f} s", "1 s", status < 1)
    count, times = texstore.open(store).status().images, []
    for image in range(count // 18, count, count // 9):
        forget_arrays()
        started = time.perf_counter()
        opened = texstore.open(store)
        for rows in ("regions", "patches"):
            opened.features(images=image, of=rows)
        times.append(time.perf_counter() - started)
    taken = statistics.median(times)
    yield Row(
        f"Open and read one photo's regions and patches, {what}",
        f"{taken * 1e3:.0f} ms",
        "50 ms",
        taken < 0.05,
    )


def time_new_photos(store: Path, sources: list[bytes], folder: Path) -> tuple[float, float]:
    """Classify ten new photos, by the command and from Python."""
    by_command, in_python = [], []
    for turn in range(7):
        texstore.ingest(write_variants(sources, folder, 10, 10 * turn), store)
        if turn % 2:
            by_command.append(run_texstore("classify", "--store", store).seconds)
        else:
            in_python.append(best_time(lambda: texstore.classify(store), 1))
    return statistics.median(by_command), statistics.median(in_python[1:])


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    images, runs = (20_000, 30) if quick else (1_000_000, 1000)
    real = make_real_store(data, scratch / "real", quick=True)
    sources = camera_photos(data, 320)

    snapshot = build_store(real, scratch / "medium", 20_000, perturb=False)
    table = predictions_table(snapshot.manifest.predicted_by)
    commit(snapshot, "forget", lambda change: change.manifest.tables.pop(table))

    class OnOneCore(Runner):
        def map(self, snapshot, work, batches, *, small):
            return map(work, batches)

    with threadpool_limits(1):
        run, started = Classification(scratch / "medium", OnOneCore()), time.process_time()
        run.choose_model()
        run.classify()
    rate = run.report.classified / (time.process_time() - started)
    yield Row(
        "`classify`, with reading and writing, a core",
        f"{rate:,.0f} regions a second",
        "100,000",
        rate >= 1e5,
    )

    build_store(real, scratch / "large", images, perturb=False)
    yield from time_reads(f"{images:,} images", scratch / "large")
    run_texstore("index", "--store", scratch / "large")
    large, empty = (
        time_new_photos(scratch / name, sources, scratch / f"new-{name}") for name in ("large", "empty")
    )
    for front, big, small in zip(("command", "Python"), large, empty, strict=True):
        measured = f"{big / small:.2f}× ({big:.2f} s against {small:.2f} s)"
        yield Row(
            f"Classify 10 new photos among {images:,}, against none: {front}",
            measured,
            "2×",
            big <= 2 * small,
        )
    shutil.rmtree(scratch / "large")

    with running(workers=1):
        for number in range(runs):
            photos = write_variants(sources, scratch / "daily", 1, number)
            texstore.ingest(photos, scratch / "grown")
            texstore.classify(scratch / "grown")
    yield from time_reads(f"built by {runs:,} runs", scratch / "grown")


if __name__ == "__main__":
    main(measure)
