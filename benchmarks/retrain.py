"""Retraining from the page, and the speed of classifying, with either starter.

The stores repeat real photos (see `benchmarks.synthetic`). With ``--scratch``, they are built only once.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import psutil
from threadpoolctl import threadpool_limits

import texstore
from benchmarks.report import Row, main
from benchmarks.search import serving
from benchmarks.synthetic import build_store, make_real_store
from texstore.pipeline.classify import Classification
from texstore.pipeline.runner import Runner
from texstore.store.commit import commit
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot

LABELS = 20
POLL_SECONDS = 0.4  # as the page polls during a run


def find_store(data: Path, scratch: Path, starter: str, images: int) -> Path:
    if not (store := scratch / f"{starter}-{images}").exists():
        if starter == "dinov2":
            texstore.ingest(data / "coco" / "images", real := scratch / "real-dinov2", sets=["dinov2"])
            texstore.classify(real)
        else:
            real = make_real_store(data, scratch / "real", quick=True)
        build_store(real, store, images)
        texstore.index(store)
    return store


@contextlib.contextmanager
def copying(store: Path) -> Iterator[Path]:
    """A store's objects never change, so links to them make a copy. It need not exist yet."""
    copy = store.with_name("copy")
    if store.exists():
        shutil.copytree(store, copy, copy_function=os.link)
    try:
        yield copy
    finally:
        shutil.rmtree(copy)


def count_cpu_seconds(server: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in (server, *server.children(recursive=True)))


def retrain(client: httpx.Client, concept: str) -> None:
    """Make the page's requests, from a click on Retrain until it shows the photos of the new concept."""

    def get(path: str, **query: object) -> dict:
        return client.get(f"/api/{path}", params=query).raise_for_status().json()

    client.post("/api/retrain", json={"on": None}).raise_for_status()
    version = None
    while True:
        newest = get("version")
        if newest["version"] != version:  # the page asks again for all that it shows after each commit
            version, model, concepts, _ = newest["version"], get("model"), get("concepts"), get("labels")
        if newest["retraining"]["state"] != "running":
            break
        time.sleep(POLL_SECONDS)
    assert newest["retraining"]["learned"] == [concept] and model["up_to_date"], newest
    assert not model["unclassified"] and any(one["photos"] for one in concepts if one["name"] == concept)
    assert get("photos", contains=concept)["photos"]


def time_retraining(store: Path) -> Iterator[tuple[float, float]]:
    """Teach a server that has just started two concepts. Give the seconds, and CPU seconds, of each run."""
    regions = texstore.open(store).features(images=range(100), fields=["concept", "area"])
    with copying(store) as copy, serving(copy) as (client, server):
        for old, new in (("sky", "haze"), ("foliage", "hedge")):
            chosen = regions["region"][(regions["concept"] == old) & (regions["area"] > 0.03)][:LABELS]
            assert len(chosen) == LABELS
            for region in chosen.tolist():
                client.post("/api/labels", json={"regions": [region], "concept": new}).raise_for_status()
            client.get("/api/suggestions").raise_for_status()
            started, before = time.perf_counter(), count_cpu_seconds(server)
            retrain(client, new)
            yield time.perf_counter() - started, count_cpu_seconds(server) - before


class OnOneCore(Runner):
    def map(self, snapshot, work, batches, **options):
        return map(work, batches)


def rate_classifying(store: Path) -> float:
    """Regions for each second of CPU time, with reading and writing, but not indexing."""
    with copying(store) as copy, threadpool_limits(1):
        snapshot = Snapshot.open(copy)
        table = predictions_table(snapshot.manifest.predicted_by)
        commit(snapshot, "forget", lambda change: change.manifest.tables.pop(table))
        run, started = Classification(copy, OnOneCore()), time.process_time()
        run.choose_model()
        run.classify()
        return run.report.classified / (time.process_time() - started)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    images = 2000 if quick else 10_000
    for starter in ("wavelet", "dinov2"):
        store, has_target = find_store(data, scratch, starter, images), starter == "wavelet"
        rate = rate_classifying(store)
        target = ("85,000", rate >= 85_000) if has_target else ()
        yield Row(f"`classify` by the {starter} starter, a core", f"{rate:,.0f} regions a second", *target)
        first, second = time_retraining(store)
        yield Row(
            f"Retrain the {starter} starter on {LABELS} new labels, {images:,} photos, until it shows",
            "{:.1f} s ({:.1f} CPU s); the server's next run {:.1f} s ({:.1f} CPU s)".format(*first, *second),
            *(("10 s", max(first[0], second[0]) <= 10) if has_target else ()),
        )


if __name__ == "__main__":
    main(measure)
