"""A whole ingest of camera JPEGs: against decoding alone, a plain script, the flow, and one worker."""

import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import texstore
from benchmarks.inputs import (
    Run,
    camera_photos,
    folder_bytes,
    prefect_settings,
    run_python,
    run_texstore,
    write_variants,
)
from benchmarks.report import Row, main
from tests.archives import contents
from texstore.descriptors.dinov2 import fetch_weights


def time_in_turn(trials: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each trial's median. They take turns, so that a slow minute of the machine's weighs on all alike."""
    times = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: statistics.median(one[name] for one in times) for name in trials}


def ingest_folder(photos: Path, scratch: Path, workers: int, *more: str, **options: Any) -> tuple[Run, Path]:
    """Ingest into a new store, and check that each photo became an image."""
    store = Path(tempfile.mkdtemp(dir=scratch)) / "store"
    run = run_texstore("ingest", photos, "--store", store, "--workers", workers, "--json", *more, **options)
    count = sum(path.is_file() for path in photos.rglob("*"))
    assert texstore.open(store).status().images == run.output["added"] == count
    return run, store


def decode_folder(photos: Path, processes: int) -> float:
    return run_python("-m", "benchmarks.plain", "decode", processes, photos).seconds


def compare_with_decoding(count: int, ingest: float, decode: float) -> Row:
    measured = f"{ingest / decode:.2f}× ({ingest:.1f} s against {decode:.1f} s)"
    return Row(
        f"Ingest of {count} camera JPEGs against decoding them", measured, "1.9×", ingest / decode <= 1.9
    )


def measure_target(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    count, rounds = (42, 1) if quick else (700, 3)
    photos = write_variants(camera_photos(data), scratch / f"photos-{count}", count)
    os.sync()  # or an ingest's flushes would wait for these files
    ingest_folder(data / "camera", scratch, 2)  # so that the kernels are compiled
    trials = {
        "ingest": lambda: ingest_folder(photos, scratch, 2)[0].seconds,
        "decode": lambda: decode_folder(photos, 2),
    }
    yield compare_with_decoding(count, **time_in_turn(trials, rounds))


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    count, rounds = (42, 1) if quick else (700, 5)
    sources = camera_photos(data)
    archives = {size: write_variants(sources, scratch / f"photos-{size}", size) for size in (count, 14, 10)}
    archives[0] = data / "camera"

    def ingest(size: int, workers: int, *more: str, **options: object) -> tuple[float, Path, float]:
        run, store = ingest_folder(archives[size], scratch, workers, *more, **options)
        return run.seconds, store, run.worker_mb

    fetch_weights()
    _, store, peak = ingest(count, 2, watch=True)  # which also compiles the kernels and warms the page cache
    kilobytes = folder_bytes(store) / count / 1000
    yield Row("Store size, default recipe", f"{kilobytes:.0f} kB a photo", "150 kB", kilobytes <= 150)
    yield Row("A worker's peak memory on camera JPEGs", f"{peak:.0f} MB", "700 MB", peak < 700)

    with prefect_settings(scratch) as env:
        made = [contents(ingest(0, workers, env=one)[1]) for workers in (1, 2) for one in (None, env)]
        same = all(one == made[0] for one in made)
        yield Row(
            "Camera photos by command and flow, 1 and 2 workers", "equal" if same else "differ", "equal", same
        )
        served = time_in_turn(
            {
                "two": lambda: ingest(count, 2)[0],
                "flow": lambda: ingest(count, 2, env=env)[0],
                "ten": lambda: ingest(10, 2)[0],
                "ten by flow": lambda: ingest(10, 2, env=env)[0],
            },
            min(rounds, 3),
        )
    # Without the server. Even idle it takes some CPU, which two workers would miss and one would not.
    took = time_in_turn(
        {
            "decode": lambda: decode_folder(archives[count], 2),
            "two": lambda: ingest(count, 2)[0],
            "dinov2": lambda: ingest(count, 2, "--set", "dinov2")[0],
            "decode on one": lambda: decode_folder(archives[count], 1),
            "one": lambda: ingest(count, 1)[0],
            "ten": lambda: ingest(10, 2)[0],
            "ten on one": lambda: ingest(10, 1)[0],
        },
        rounds,
    )

    yield compare_with_decoding(count, took["two"], took["decode"])
    ratio = took["dinov2"] / took["two"]
    yield Row("The same ingest with dinov2, against without", f"{ratio:.2f}×", "1.8×", ratio <= 1.8)
    plain = run_python(
        "-m", "benchmarks.plain", "describe", 2, archives[14], tempfile.mkdtemp(dir=scratch)
    ).seconds
    plain -= run_python("-c", "import zarr, skimage.segmentation, tests.descriptors.oracle").seconds
    yield Row(
        "The same against a plain script (timed on 14 photos)",
        f"{plain / 14 * count / took['two']:.0f}× faster",
    )
    start = served["ten by flow"] - served["ten"]
    extra = (served["flow"] - start) / served["two"] - 1
    yield Row("The same as a flow", f"{extra:+z.0%}, plus {start:.1f} s to start", "+10%", extra <= 0.1)
    gain = (took["one"] - took["ten on one"]) / (took["two"] - took["ten"])
    yield Row("2 workers against 1, start-up aside", f"{gain:.2f}×", "1.8×", gain >= 1.8)
    yield Row("Only decoding, 2 processes against 1", f"{took['decode on one'] / took['decode']:.2f}×")
    yield Row("Ingest of 10 photos", f"{took['ten']:.1f} s", "4 s", took["ten"] <= 4)


if __name__ == "__main__":
    main(measure, targets=measure_target)
