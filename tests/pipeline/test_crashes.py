"""Photos that crash or hang their worker, Ctrl-C, a full disk, and two writers."""

import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import texstore
from tests.archives import contents, make_archive, save
from texstore.backends import folder as storage
from texstore.errors import NotReadyError, StoreError


def poisoned(harm):
    def compute(picture, regions):
        if not picture.pixels.any():
            harm()
        return np.ones((regions.count, 1))

    return texstore.FeatureSet("poisoned", 1, 1, 0, "harms its worker on a black photo", compute)


@pytest.mark.parametrize(
    ("harm", "reason"),
    [(lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed"), (lambda: time.sleep(600), "hung")],
)
def test_a_poisonous_photo_is_isolated_and_its_batch_goes_on(tmp_path, store, harm, reason):
    photos = make_archive(tmp_path / "photos", range(5))
    save(np.zeros((40, 40, 3), np.uint8), photos / "beach-1b.png")
    report = texstore.ingest(photos, store, workers=2, sets=[poisoned(harm)], timeout=4)
    assert (report.added, report.failed) == (5, 1)
    (failure,) = texstore.open(store).failures()
    assert failure["path"] == "beach-1b.png" and reason in failure["reason"]
    assert texstore.ingest(photos, store).version == report.version
    assert texstore.ingest(photos, store, retry_failed=True).added == 1


def test_a_backfill_goes_on_past_a_poisonous_photo(tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", range(3))
    save(np.zeros((40, 40, 3), np.uint8), photos / "beach-1b.png")
    ingest(photos)
    report = texstore.backfill(store, [poisoned(lambda: os.kill(os.getpid(), signal.SIGKILL))], workers=2)
    (problem,) = report.problems
    assert (report.images, problem.path) == (3, "beach-1b.png") and "crashed" in problem.reason


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_keeps_its_commits_and_leaves_no_process(tmp_path, store, ingest, stop):
    photos = make_archive(tmp_path / "photos", range(40), width=64, height=64)
    script = (
        "import time, texstore.cli\nfrom texstore.pipeline import runner\n"
        "from texstore.pipeline.ingest import run as ingest\n"
        "runner.SECONDS = 0\n"
        "tidy = ingest.tidy\n"
        "ingest.tidy = lambda *given: tidy(*given) if len(given) == 2 else time.sleep(600)\n"
        "texstore.cli.main()"
    )
    command = [sys.executable, "-c", script, "ingest", photos, "--store", store, "--workers", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        while not (committed := count_images(store)):
            assert driver.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(driver.pid).children()
        listening = {
            connection.laddr.ip
            for process in (psutil.Process(driver.pid), *workers)
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        }
        driver.send_signal(stop)
        assert "Traceback" not in driver.communicate(timeout=60)[1]
    assert (len(workers), listening) == (2, {"127.0.0.1"})
    assert driver.returncode != 0
    alive = psutil.wait_procs(workers, timeout=5)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    report = ingest(photos)
    assert (report.unchanged, report.added) == (committed, 40 - committed)


def count_images(store):
    try:
        return texstore.open(store).status().images
    except NotReadyError:
        return 0


@pytest.mark.parametrize("flushes", [0, 20, 150])
def test_a_full_disk_is_a_clear_error_and_leaves_the_store_whole(
    tmp_path, store, ingest, monkeypatch, flushes
):
    ingest(make_archive(tmp_path / "photos", [0]))
    before = contents(store)
    room = iter(range(flushes))

    def flush(path, sync):
        if next(room, None) is None or "drafts" in path:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="disk is full"):
        patch.setattr(storage, "_flush", flush)
        ingest(make_archive(tmp_path / "photos", [1]))
    assert contents(store) == before
    assert ingest(tmp_path / "photos").added == 1


def test_two_writers_both_finish_and_duplicate_nothing(tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", range(8), masks=tmp_path / "masks")
    drawn = {"masks": tmp_path / "masks", "classes": tmp_path / "classes.txt"}
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda _: ingest(photos, **drawn), range(2)))
    assert [report.added + report.unchanged for report in reports] == [8, 8]
    assert sum(report.added for report in reports) == 8
    ingest(photos, store=tmp_path / "clean.zarr", **drawn)
    assert contents(store) == contents(tmp_path / "clean.zarr")
    assert (texstore.open(store).status().files, texstore.open(store).status().labels) == (8, 24)
