"""Kill drivers and workers at random moments, and race writers. Each store must end as a clean run does."""

import contextlib
import logging
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import pytest

import texstore
from benchmarks.report import Row, main
from tests.archives import contents, make_archive
from tests.cluster.processes import sharing_key
from tests.s3 import bucket_settings, make_bucket
from texstore.backends import open_storage
from texstore.pipeline import runner as commits
from texstore.pipeline.cluster.local import LocalCluster

STEPS = ("ingest", "classify", "compact")
PRELOAD = [
    "distributed",
    "texstore.pipeline.ingest.run",
    "texstore.pipeline.classify",
    "pytest",
    "tests.archives",
]

# Drivers fork from a process that has done their imports, so that kills land in their work, not before it.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(PRELOAD)


def run_step(step: str, store: str, folder: Path, scheduler: str) -> None:
    if step == "ingest":
        drawn = {"masks": folder / "masks", "classes": folder / "classes.txt"}
        report = texstore.ingest(folder / "photos", store, scheduler=scheduler, **drawn)
        assert not report.problems, report.problems
    else:
        getattr(texstore, step)(store, scheduler=scheduler)


def _drive(step: str, store: str, folder: Path, scheduler: str, env: dict[str, str], reported: Any) -> None:
    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if str(record.msg).startswith("Committed"):
                reported.value = record.args[1]

    os.environ.clear()
    os.environ.update(env)
    dask.config.refresh()
    logging.getLogger("texstore").addHandler(Listener())
    logging.getLogger("texstore").setLevel(logging.INFO)
    commits.SECONDS = commits.REST = 0  # every batch is a commit, so that many kills land in one
    run_step(step, store, folder, scheduler)


class Trials:
    """Runs each step from a copy of the store that comes before it."""

    def __init__(self, folder: Path, home: str, cluster: LocalCluster, seed: int) -> None:
        self.cluster, scheduler = cluster, cluster.address
        self.folder, self.home, self.scheduler, self.random = folder, home, scheduler, random.Random(seed)
        self.before: dict[str, dict[str, bytes]] = {}
        store = str(folder / "clean")
        for number in range(3):  # several runs, to leave parts for compaction
            if number == 1:
                self.before["ingest"] = self._read(store)
            make_archive(folder / "photos", range(8 * number, 8 * number + 6), width=96, height=64)
            make_archive(folder / "photos", [8 * number + 6], masks=folder / "masks", width=96, height=64)
            run_step("ingest", store, folder, scheduler)
        self.clean = {"ingest": self._describe(store, expected=True)}
        self.before["classify"] = self._read(store)
        run_step("classify", store, folder, scheduler)
        self.before["compact"] = self._read(store)
        self.clean["classify"] = self.clean["compact"] = self._describe(store, expected=True)
        self.seconds = {}
        for step in STEPS:
            with self._store(step) as store:
                driver, _ = self._start(step, store)
                started = time.monotonic()
                driver.join()
                self.seconds[step] = time.monotonic() - started

    def _read(self, store: str) -> dict[str, bytes]:
        storage = open_storage(store)
        return {entry.key: storage.read(entry.key) for entry in storage.walk("")}

    def _describe(self, store: str, *, expected: bool = False) -> Any:
        status = texstore.open(store).status()
        photos = contents(store)
        for found in photos.values():
            # BLAS rounds a row's sums by its place in the batch, which moves a score's seventh digit.
            found["confidence"] = (
                pytest.approx(found["confidence"], abs=1e-5) if expected else found["confidence"]
            )
        return photos, status.files, status.regions, status.labels, status.failed, status.classified

    @contextlib.contextmanager
    def _store(self, step: str) -> Iterator[str]:
        name = uuid.uuid4().hex
        open_storage(f"{self.home}/{name}").write(self.before[step])
        yield f"{self.home}/{name}"
        with contextlib.suppress(texstore.TexstoreError):  # a killed driver's task may still be writing
            open_storage(self.home).delete(name)

    def _start(self, step: str, store: str) -> tuple[Any, Any]:
        reported = processes.RawValue("q", 0)
        arguments = (step, store, self.folder, self.scheduler, dict(os.environ), reported)
        driver = processes.Process(target=_drive, args=arguments)
        driver.start()
        return driver, reported

    def _is_clean(self, step: str, store: str) -> bool:
        return self._describe(store) == self.clean[step] and texstore.verify(store).ok

    def kill(self, step: str, victim: str) -> bool:
        """Kill the driver or a worker while the step runs. True if all is well afterwards."""
        while True:
            with self._store(step) as store:
                had = texstore.open(store).status().images
                driver, reported = self._start(step, store)
                driver.join(self.random.uniform(0, self.seconds[step]))
                if not driver.is_alive():
                    self.seconds[step] *= 0.9
                    continue  # it had finished: that is no kill
                if victim == "worker":
                    self.random.choice(self.cluster.processes).kill()
                    driver.join()
                    return driver.exitcode == 0 and self._is_clean(step, store)
                driver.kill()
                driver.join()
                whole = len(contents(store)) >= had + reported.value
                run_step(step, store, self.folder, self.scheduler)
                return whole and self._is_clean(step, store)

    def race(self, first: str, second: str) -> bool:
        """Run two steps at once. Both must finish, and a reader must see whole snapshots meanwhile."""
        with self._store(first) as store:
            drivers = [self._start(first, store)[0]]
            time.sleep(self.random.uniform(0, self.seconds[first] / 3))
            drivers.append(self._start(second, store)[0])
            photos = self.clean[first][0]
            whole = all(found["wlc"] == photos[photo]["wlc"] for photo, found in contents(store).items())
            for driver in drivers:
                driver.join()
            if second == "classify":
                run_step(second, store, self.folder, self.scheduler)  # for what came after its start
            finished = all(driver.exitcode == 0 for driver in drivers)
            return finished and whole and self._is_clean(second if second == "classify" else first, store)


@contextlib.contextmanager
def reviving_cluster() -> Iterator[LocalCluster]:
    """A cluster whose killed workers come back, as a supervisor would see to."""
    cluster = LocalCluster(2, ["texstore.pipeline.ingest.extract"])
    done = threading.Event()

    def revive() -> None:
        while not done.wait(0.1):
            cluster.revive()

    thread = threading.Thread(target=revive)
    thread.start()
    try:
        with sharing_key(cluster):
            yield cluster
    finally:
        done.set()
        thread.join()
        cluster.close()


RACES = [
    ("ingest", "ingest"),
    ("ingest", "compact"),
    ("classify", "classify"),
    ("ingest", "classify"),
    ("compact", "compact"),
]


def run_trials(
    folder: Path, home: str, *, kills: int, races: int, seed: int = 0
) -> Counter[tuple[str, bool]]:
    """Count the kills and races by whether they ended well."""
    results: Counter[tuple[str, bool]] = Counter()
    with reviving_cluster() as cluster:
        trials = Trials(folder, home, cluster, seed)
        for number in range(kills):
            results["kills", trials.kill(STEPS[number % 3], "worker" if number % 4 == 3 else "driver")] += 1
        for number in range(races):
            results["races", trials.race(*RACES[number % len(RACES)])] += 1
    return results


@contextlib.contextmanager
def running_moto() -> Iterator[str]:
    script = (
        "import logging, sys; from moto.server import ThreadedMotoServer as Server; logging.disable()\n"
        "server = Server('127.0.0.1', 0, False); server.start()\n"
        "print(server.get_host_and_port()[1], flush=True); sys.stdin.read()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as moto:
        endpoint = f"http://127.0.0.1:{int(moto.stdout.readline())}"
        with mock.patch.dict(os.environ, bucket_settings(endpoint), clear=True):
            yield make_bucket(endpoint)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    kills, races = (8, 5) if quick else (100, 50)
    for place, home in (
        ("on disk", contextlib.nullcontext(str(scratch / "stores"))),
        ("on S3", running_moto()),
    ):
        with home as url:
            results = run_trials(scratch / place, url, kills=kills, races=races)
        for kind, count in (("kills", kills), ("races", races)):
            good = results[kind, True]
            yield Row(
                f"{kind.title()} {place} that end equal to a clean run",
                f"{good} of {count}",
                "all",
                good == count,
            )


if __name__ == "__main__":
    main(measure)
