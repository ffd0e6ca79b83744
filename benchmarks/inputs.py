"""Archives to measure on, and commands to measure."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil
from PIL import Image


def write_variants(sources: list[bytes], folder: Path, count: int, first: int = 0) -> Path:
    """Write distinct JPEGs that cost the same to decode as their sources.

    Each has its own luma quantisation table, and so its own pixels, and its own size, as real photos do.
    """
    for number in range(first, first + count):
        variant, source = divmod(number, len(sources))
        data = bytearray(sources[source])
        at = 2
        while data[at + 1] != 0xDB:  # past the other segments, which may hold a thumbnail's tables
            at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        for entry, step in enumerate(f"{variant:05d}"[::-1]):
            data[at + 6 + entry] += int(step)
        path = folder / f"{number // 1000:03d}" / f"{number:06d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data + bytes(variant))
    return folder


def camera_photos(data: Path, long_side: int | None = None) -> list[bytes]:
    photos = [path.read_bytes() for path in sorted((data / "camera").iterdir())]
    if long_side is None:
        return photos
    reduced = []
    for photo in photos:
        with Image.open(io.BytesIO(photo)) as image, io.BytesIO() as saved:
            image.thumbnail((long_side, long_side))
            image.save(saved, "jpeg", quality=90)
            reduced.append(saved.getvalue())
    return reduced


class Run(NamedTuple):
    seconds: float
    output: Any
    driver_mb: float
    worker_mb: float


def run_python(*arguments: object, env: dict[str, str] | None = None, watch: bool = False) -> Run:
    """Time a fresh process. With `watch`, also find its and its largest child's peak resident memory."""
    started = time.perf_counter()
    peaks = [0, 0]
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        while True:
            try:
                output, errors = process.communicate(timeout=0.1 if watch else None)
                break
            except subprocess.TimeoutExpired:
                with contextlib.suppress(psutil.Error):
                    driver = psutil.Process(process.pid)
                    peaks[0] = max(peaks[0], driver.memory_info().rss)
                    peaks[1] = max([peaks[1], *(child.memory_info().rss for child in driver.children())])
    seconds = time.perf_counter() - started
    assert process.returncode == 0, errors
    return Run(seconds, json.loads(output) if "--json" in command else output, peaks[0] / 1e6, peaks[1] / 1e6)


def run_texstore(*arguments: object, **options: Any) -> Run:
    return run_python("-m", "texstore", *arguments, **options)


@contextlib.contextmanager
def prefect_settings(home: Path) -> Iterator[dict[str, str]]:
    """Run a Prefect server, and give the environment in which commands run as flows on it."""
    from texstore.flows.own_server import running_server

    with running_server(home, 0) as server:
        httpx.get(f"{server.url}/api/health", timeout=300, trust_env=False).raise_for_status()
        yield server.env


def folder_bytes(folder: Path) -> int:
    return sum(
        os.path.getsize(os.path.join(parent, name)) for parent, _, names in os.walk(folder) for name in names
    )


def authorize() -> dict[str, str]:
    """The header with which a client gets into this user's `texstore serve`."""
    from texstore.web.server import read_token

    return {"Authorization": f"Bearer {read_token()}"}
