"""One large 16-bit tiled TIFF at `--size full`: speed and memory at 100 megapixels and at a gigapixel."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.inputs import Run, run_texstore
from benchmarks.report import Row, main

TILE = 512


def write_mosaic(data: Path, file: Path, side: int, compression: str | None) -> None:
    """Tile a square with Brodatz plates, as 12 bits with a sensor's noise in the lowest."""
    random = np.random.default_rng(0)
    plates = [np.asarray(Image.open(path).convert("L")) for path in sorted((data / "brodatz").glob("D*"))]
    tiles = [
        plate[:TILE, :TILE] * np.uint16(16) + random.integers(0, 16, (TILE, TILE), np.uint16)
        for plate in plates
    ]
    chosen = (tiles[at] for at in random.integers(0, len(tiles), (-(-side // TILE)) ** 2))
    layout = {"shape": (side, side), "dtype": np.uint16, "tile": (TILE, TILE), "bigtiff": True}
    tifffile.imwrite(
        file, chosen, **layout, compression=compression, compressionargs=compression and {"level": 1}
    )


def ingest_mosaic(data: Path, scratch: Path, side: int, compression: str | None = None) -> Run:
    (folder := scratch / "mosaic").mkdir()
    write_mosaic(data, folder / "mosaic.tif", side, compression)
    os.sync()  # or the ingest's flushes would wait for this file
    options = ["--size", "full", "--workers", 2, "--store", folder / "store", "--json"]
    run = run_texstore("ingest", folder / "mosaic.tif", *options, watch=True)
    assert (run.output["added"], run.output["lacking"]) == (1, {}), run.output
    shutil.rmtree(folder)
    return run


def describe_speed(run: Run, side: int, compression: str | None) -> Iterator[Row]:
    what = f"{side**2 / 1e6:,.0f} MP, 16 bits, tiled, {'Deflate' if compression else 'uncompressed'}"
    speed, peak = side**2 / 1e6 / run.seconds, max(run[2:])
    yield Row(f"`ingest --size full`, {what}, 2 workers", f"{speed:.1f} MP/s", "25 MP/s", speed >= 25)
    yield Row("The same: the largest process", f"{peak:.0f} MB", "700 MB", peak < 700)


def measure_deflate(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    side = 10_000 if quick else 31_623
    ingest_mosaic(data, scratch, 4_200)  # so that the kernels are compiled
    yield from describe_speed(ingest_mosaic(data, scratch, side, "zlib"), side, "zlib")


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    small, large = (5_000, 10_000) if quick else (10_000, 31_623)
    yield from measure_deflate(data, scratch, quick)
    base, run = (ingest_mosaic(data, scratch, side) for side in (small, large))
    yield from describe_speed(run, large, None)
    against = f"The same against {small**2 / 1e6:.0f} MP"
    times, pixels = run.seconds / base.seconds, (large / small) ** 2
    yield Row(f"{against}: time", f"{times:.1f}× for {pixels:.0f}×", "linear", times <= 1.1 * pixels)
    peak, least = max(run[2:]), max(base[2:])
    yield Row(f"{against}: memory", f"{peak:.0f} MB against {least:.0f}", "flat", peak <= 1.25 * least)


if __name__ == "__main__":
    main(measure, targets=measure_deflate)
