"""The descriptor kernels against the usual libraries: one core, 800×600 planes of real photos."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from mahotas.features.texture import cooccurence
from PIL import Image
from skimage.segmentation import felzenszwalb
from threadpoolctl import threadpool_limits

from benchmarks.report import Row, best_time, main
from tests.descriptors import oracle
from texstore.descriptors.bands import energy_regions
from texstore.descriptors.colour import planes
from texstore.descriptors.picture import Picture, RegionMap, resize_map
from texstore.descriptors.sets import feature_set
from texstore.descriptors.wlc import wlc, wlc_regions
from texstore.descriptors.wsd import wsd, wsd_regions

Work = Callable[[np.ndarray], object]
plain_wsd = partial(oracle.wsd, dtype=np.float32)
plain_wlc = partial(oracle.wlc, dtype=np.float32)


def load_photos(data: Path, quick: bool) -> list[np.ndarray]:
    photos = []
    for path in sorted((data / "camera").glob("*.[jJ][pP]*")):
        with Image.open(path) as photo:
            photo.draft("RGB", (800, 600))
            photos.append(np.asarray(photo.convert("RGB").resize((800, 600), Image.Resampling.BILINEAR)))
    return [photos[0][:128, :256]] if quick else photos


def load_greys(data: Path, quick: bool) -> list[np.ndarray]:
    return [planes(Picture(pixels), "grey")[0] for pixels in load_photos(data, quick)]


def draw_regions(pixels: np.ndarray) -> RegionMap:
    small = felzenszwalb(pixels[::4, ::4], scale=150, min_size=250) + 1
    return RegionMap(resize_map(small, pixels.shape[:2]).astype(np.uint16), int(small.max()))


def milliseconds(works: list[Callable], inputs: list, turns: int, tries: int = 1) -> np.ndarray:
    """For each work, the mean over the inputs of its best CPU time. They take turns of some tries each."""
    times = [
        [[best_time(partial(work, each), tries, time.thread_time) for work in works] for _ in range(turns)]
        for each in inputs
    ]
    return 1000 * np.min(times, axis=1).mean(axis=0)


def compare(
    what: str, ours: Work, theirs: Work, inputs: list, turns: int = 3, tries: int = 1, *, target: int = 0
) -> Row:
    ours(inputs[0]), theirs(inputs[0][:128, :128])  # compile and import
    fast, slow = milliseconds([ours, theirs], inputs, turns, tries)
    measured = f"{slow / fast:.0f}× ({fast:.3g} ms against {slow:.{0 if slow > 99 else 1}f} ms)"
    return Row(what, measured, f"{target}×", slow / fast >= target) if target else Row(what, measured)


def mahotas_wlc(plane: np.ndarray) -> list:
    """The same counts and statistics. Its own `haralick` gives other features, so it is not used."""
    levels, size = oracle.quantise(oracle.bands(plane, np.float32), "signed")
    counts = np.empty((4, size, size), np.int32)
    values = []
    for tile in oracle.cut(levels, 32).reshape(-1, 32, 32):
        for direction in range(4):
            cooccurence(tile, direction, counts[direction], symmetric=True)
        values.append(oracle.statistics(counts.sum(axis=0)))
    return values


def measure_targets(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    greys = load_greys(data, quick)
    fractions = [grey * np.float32(0.99) for grey in greys]
    with threadpool_limits(1):
        yield compare(
            "WSD, 32-pixel patches, against batched float32 PyWavelets",
            wsd,
            plain_wsd,
            greys,
            10,
            5,
            target=45,
        )
        yield compare(
            "WLC₁, 32-pixel patches, against NumPy and `graycomatrix`", wlc, plain_wlc, greys, 3, 2, target=85
        )
        yield compare("WSD, float32 planes with fractions", wsd, plain_wsd, fractions, 10, 5, target=25)
        yield compare("WLC₁, float32 planes with fractions", wlc, plain_wlc, fractions, 3, 2, target=60)


def measure_patches(one: list[np.ndarray]) -> Iterator[Row]:
    yield compare("WLC₁ against NumPy and mahotas", wlc, mahotas_wlc, one)
    for quantiser in "magnitude", "square", "uniform":
        ours, theirs = (partial(work, quantiser=quantiser) for work in (wlc, plain_wlc))
        yield compare(f"WLC, `{quantiser}` quantiser", ours, theirs, one)
    for name, ours, theirs, tries in ("WSD", wsd, plain_wsd, 5), ("WLC₁", wlc, plain_wlc, 1):
        for patch in 8, 16, 64, 128:
            pair = partial(ours, patch=patch), partial(theirs, patch=patch)
            yield compare(f"{name}, {patch}-pixel patches", *pair, one, 3, tries)


def measure_regions(photos: list[np.ndarray]) -> Iterator[Row]:
    cases = [(pixels, planes(Picture(pixels), "grey")[0], draw_regions(pixels)) for pixels in photos]
    where = f"{np.mean([regions.count for *_, regions in cases]):.0f} regions a photo"

    def ingest_sets(case: tuple) -> None:
        picture = Picture(case[0])
        feature_set("wsd").compute(picture), feature_set("wlc").compute(picture)
        feature_set("texture").compute(picture, case[2])

    for what, work in {
        "WSD over regions": lambda case: wsd_regions(*case[1:]),
        "WLC₁ over regions": lambda case: wlc_regions(*case[1:]),
        "Wavelet energy over regions": lambda case: energy_regions(*case[1:]),
        "Colour planes and the sets `wsd`, `wlc` and `texture`": ingest_sets,
    }.items():
        yield Row(f"{what}, {where}", f"{milliseconds([work], cases, 5)[0]:.3g} ms")


def measure_start(scratch: Path) -> Iterator[Row]:
    code = (
        "import time, texstore.descriptors.extract, texstore.descriptors.sets as sets\n"
        "start = time.process_time(); sets.warm_up(); print(time.process_time() - start)"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=scratch), "OPENBLAS_NUM_THREADS": "1"}
    for what in "Compiling the default sets, once per machine", "Loading them, once per process":
        yield Row(what, f"{float(subprocess.check_output([sys.executable, '-c', code], env=env)):.2f} s")


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    yield from measure_targets(data, scratch, quick)
    with threadpool_limits(1):
        yield from measure_patches(load_greys(data, quick)[:1])
        yield from measure_regions(load_photos(data, quick))
    yield from measure_start(scratch)


if __name__ == "__main__":
    main(measure, targets=measure_targets)
