"""Sixteen clients use the HTTP service for a minute, while photos are ingested, classified and compacted."""

import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

import texstore
from benchmarks.inputs import authorize
from benchmarks.report import Row, main

CLIENTS = 16
WAVE = 100  # photos in one ingest


def add_photos(scenes: list[Path], folder: Path, wave: int) -> None:
    """Each pass over the scenes has another size, so that every wave brings new images."""
    os.makedirs(folder / str(wave))
    for number in range(wave * WAVE, (wave + 1) * WAVE):
        lap, at = divmod(number, len(scenes))
        with Image.open(scenes[at]) as scene:
            scene.resize((256 + lap, 256)).save(folder / str(wave) / scenes[at].name, quality=90)


def use_service(url: str, seed: int, upload: bytes, stop: threading.Event) -> list[tuple[str, str, float]]:
    """Act as a busy user does, on the newest photos. Gives each request's kind, fault and seconds."""
    chance, log = random.Random(seed), []

    def ask(kind: str, path: str, **body: object) -> httpx.Response:
        started = time.perf_counter()
        try:
            reply = client.request("POST" if body else "GET", path, **body).raise_for_status()
        except httpx.HTTPError as error:
            answer = error.response.text if isinstance(error, httpx.HTTPStatusError) else repr(error)
            log.append((kind, f"{kind}: {answer}", time.perf_counter() - started))
            raise
        log.append((kind, "", time.perf_counter() - started))
        return reply

    with httpx.Client(base_url=url, headers=authorize(), timeout=30, trust_env=False) as client:
        while not stop.is_set():
            try:
                images = ask("status", "/api/status").json()["images"]
                image = chance.randrange(max(0, images - WAVE), images)
                region = chance.choice(ask("image", f"/api/images/{image}").json()["regions"])["region"]
                for options in ({}, {"by": "concept"}, {"concept": "sky", "min_area": 0.02}):
                    hits = ask("search", "/api/search", json={"region": region} | options).json()
                    if len(hits) != 10 or ("concept" not in options and hits[0]["region"] != region):
                        log.append(("check", f"wrong hits with {options}", 0))
                ask("features", "/api/features", json={"images": [image], "format": "arrow"})
                ask("thumbnail", f"/api/regions/{hits[-1]['region']}/thumbnail")
                ask("overlay", f"/api/images/{image}/overlay")
                ask("photos", "/api/photos?contains=sky:30%25&contains=sea")
                if chance.random() < 0.1:
                    ask("upload", "/api/search/photo?box=0,0,128,128", content=upload)
                    ask("label", "/api/labels", json={"regions": [region], "concept": "marked"})
            except httpx.HTTPError:
                continue
    return log


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    scenes = sorted((data / "scenes" / "train" / "images").iterdir())
    photos, store, stop = scratch / "photos", scratch / "store.zarr", threading.Event()

    def take_in(wave: int) -> None:
        add_photos(scenes, photos, wave)
        for command in (["ingest", photos], ["classify"], *([["compact"]] if wave % 2 else [])):
            arguments = [sys.executable, "-m", "texstore", *command, "--store", store, "--workers", "1"]
            subprocess.run(arguments, check=True, capture_output=True)

    take_in(0)
    first = texstore.open(store)
    command = [sys.executable, "-m", "texstore", "serve", "--store", store, "--port", "0"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(CLIENTS + 1) as pool,
    ):
        try:
            url = server.stderr.readline().split()[-1]
            complaints = pool.submit(lambda: "".join(line for line in server.stderr if "token" not in line))
            clients = [
                pool.submit(use_service, url, seed, scenes[-1].read_bytes(), stop) for seed in range(CLIENTS)
            ]
            started, wave = time.monotonic(), 0
            while time.monotonic() - started < (5 if quick else 60):
                take_in(wave := wave + 1)
            stop.set()
            log = [entry for client in clients for entry in client.result()]
            seconds = time.monotonic() - started
        finally:
            stop.set()
            server.terminate()
    faults = Counter(fault for _, fault, _ in log if fault)
    print(
        complaints.result(),
        *(f"{count} × {fault}\n" for fault, count in faults.items()),
        end="",
        file=sys.stderr,
    )
    commits = first.refresh().version - first.version
    yield Row(
        f"Errors of {CLIENTS} clients in {seconds:.0f} s, during {commits} commits of {wave * WAVE} photos",
        f"{faults.total()} in {len(log):,} requests",
        "0",
        not faults,
    )
    middle, high = np.percentile([took for kind, _, took in log if kind == "search"], [50, 95]) * 1000
    yield Row("Search under that load, median and p95", f"{middle:.0f} ms, {high:.0f} ms")


if __name__ == "__main__":
    main(measure)
