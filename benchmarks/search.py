"""Search among 30 million regions, over HTTP and by the command.

The store is synthetic. It repeats 1,436 real photos, with their 40,208 regions, some 750 times under new
names. Each copy of a region has its own `texture` vector: the real one, moved at random by half the usual
distance between neighbours. So all 30 million vectors are distinct, but they lie in 40,208 clouds, which is
kinder to an index than as many real photos would be. Boxes, predictions and the other sets are repeated as
they are, though the index holds its own copy of each. The queries are new draws from the same clouds.

Making the store takes 13 GB and a quarter of an hour of CPU. With ``--scratch`` it is kept, and so are the
exact answers. The index's files are in the system's cache when they are measured, as far as they fit.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import httpx
import numpy as np
import psutil

import texstore
from benchmarks.inputs import authorize, run_texstore
from benchmarks.report import Row, main
from benchmarks.synthetic import build_store, make_real_store, perturb_vectors
from texstore.descriptors.texture_space import spread
from texstore.pipeline import index as indexing
from texstore.search import columns
from texstore.search.cells import Cells, encode_segment
from texstore.search.index import PREFIX, Build, find_build, read_whitening, write_whitening
from texstore.search.mapped import write_piece
from texstore.search.spaces import is_whitened, name_space, open_space
from texstore.search.whitening import Whitening, load_default
from texstore.store.commit import commit
from texstore.store.fields import predicted_concepts, read_predictions
from texstore.store.snapshot import Snapshot

K, QUERIES, STEP = 10, 200, 2**18
REPORTED, TUNING = slice(0, QUERIES), slice(QUERIES, 2 * QUERIES)  # settings are chosen on the second half


class Timing(NamedTuple):
    recall: float
    first: float  # milliseconds
    p95: float

    def __str__(self) -> str:
        return f"recall@10 {self.recall:.3f}, p95 {self.p95:.1f} ms"


def time_queries(find: Callable[[np.ndarray], Any], queries: np.ndarray, truths: np.ndarray) -> Timing:
    times, recalls = [], []
    for query, truth in zip(queries, truths, strict=True):
        start = time.perf_counter()
        found = find(query)
        times.append(1000 * (time.perf_counter() - start))
        recalls.append(len(set(truth.tolist()) & set(found)) / K)
    return Timing(float(np.mean(recalls)), times[0], float(np.percentile(times, 95)))


def open_real(data: Path, scratch: Path, quick: bool) -> Snapshot:
    if not (scratch / "real").exists():
        make_real_store(data, scratch / "real", quick=quick)
    return Snapshot.open(scratch / "real")


def draw_queries(real: Snapshot) -> np.ndarray:
    """Give new `texture` vectors, since a stored one would find itself for free."""
    chosen = np.random.default_rng(0).choice(real.rows("regions"), 2 * QUERIES, replace=False)
    return perturb_vectors(real.read("features/texture", "values", chosen), seed=1)


def choose_concept(real: Snapshot) -> int:
    """Give the concept that is nearest to a tenth of the regions. Those mostly lie far from a query."""
    concept = read_predictions(real, slice(0, real.rows("regions")))[0]
    return int(np.abs(np.bincount(concept[concept >= 0]) / len(concept) - 0.1).argmin())


def list_filters(real: Snapshot) -> dict[str, dict[str, Any]]:
    year, concept = {"taken_from": "2018", "taken_to": "2018"}, predicted_concepts(real)[choose_concept(real)]
    return {
        "no filter": {},
        "a year": year,
        "a concept": {"concept": concept},
        "a folder": {"under": "2018/album-07"},
        "a least confidence": {"min_confidence": 0.9},
        "a least area": {"min_area": 0.1},
        "a concept in a year": year | {"concept": concept},
    }


def find_truths(
    snapshot: Snapshot, concept: int, whitening: Whitening, vectors: np.ndarray
) -> dict[str, Any]:
    """Compare the queries with every stored vector, by other code than that which is measured."""
    albums = np.unique([path[:13] for path in snapshot.column("files", "path")], return_inverse=True)[1]
    queries, rows = whitening.apply(spread(vectors)), snapshot.rows("regions")
    heaps, counts = [faiss.ResultHeap(len(queries), K) for _ in range(7)], np.zeros(7)
    for start in range(0, rows, STEP):
        ids = np.arange(start, min(start + STEP, rows))
        points = whitening.apply(spread(snapshot.read("features/texture", "values", ids)))
        album, (best, confidence) = albums[snapshot.layouts_of_rows(ids)], read_predictions(snapshot, ids)
        year, named, large = album // 100 == 3, best == concept, snapshot.read("regions", "area", ids) >= 0.1
        for at, marked in enumerate(
            [ids >= 0, year, named, album == 307, confidence >= 0.9, large, year & named]
        ):
            if marked.any():
                squares, found = faiss.knn(queries, points[marked], K)
                heaps[at].add_result(squares, ids[marked][found])
                counts[at] += marked.sum()
    for heap in heaps:
        heap.finalize()
    return {"regions": np.array([heap.I for heap in heaps]), "shares": counts / rows}


@contextlib.contextmanager
def serving(store: Path) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    command = [sys.executable, "-m", "texstore", "serve", "--store", str(store), "--port", "0"]
    with (
        httpx.Client(headers=authorize(), timeout=120, trust_env=False) as client,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            client.base_url = server.stderr.readline().split()[-1]
            yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


@contextlib.contextmanager
def linked_copy(store: Path) -> Iterator[Path]:
    """Give a copy to commit to. It takes no space, as a store's files never change."""
    with tempfile.TemporaryDirectory(dir=store.parent) as folder:
        yield shutil.copytree(store, Path(folder) / "store", copy_function=os.link)


def ask(client: httpx.Client, filters: dict[str, Any], vector: np.ndarray) -> list[int]:
    hits = client.post("/api/search", json={"vector": vector.tolist(), "k": K, **filters})
    hits = hits.raise_for_status().json()
    assert len(hits) == K and all(hit["path"] and len(hit["box"]) == 4 for hit in hits)
    return [hit["region"] for hit in hits]


def measure_starts(store: Path, vectors: np.ndarray, filters: dict[str, dict[str, Any]]) -> Iterator[Row]:
    """Each figure is the median of three new processes."""
    starts = []
    for vector in vectors[:3]:
        started = time.perf_counter()
        with serving(store) as (client, _):
            ask(client, {}, vector)
            starts.append(time.perf_counter() - started)
    seconds = np.median(starts)
    yield Row("From `texstore serve` to the first answer", f"{seconds:.2f} s", "2 s", seconds <= 2)
    for name in ("no filter", "a year", "a concept", "a folder"):
        options = [f"--{key.replace('_', '-')}={value}" for key, value in filters[name].items()]
        runs = [
            run_texstore("search", "--region", one, *options, "--store", store) for one in (5, 500, 50_000)
        ]
        seconds = np.median([run.seconds for run in runs])
        yield Row(f"A cold `texstore search`, {name}", f"{seconds:.2f} s", "1.5 s", seconds <= 1.5)


def measure_other_spaces(client: httpx.Client, photos: list[Path]) -> Iterator[Row]:
    """Their points repeat, so recall would say nothing. An uploaded photo is tried in 76 views."""
    stored = {
        by: [{"json": {"region": 1000 * n, "by": by}} for n in range(20)] for by in ("concept", "photo")
    }
    uploads = [{"params": {"by": "photo"}, "content": photo.read_bytes()} for photo in photos]
    for what, path, requests in [
        ("by concept", "/api/search", stored["concept"]),
        ("by a stored photo", "/api/search", stored["photo"]),
        ("by an uploaded photo", "/api/search/photo", uploads),
    ]:
        replies = [client.post(path, **request).raise_for_status() for request in requests]
        assert all(len(reply.json()) == K for reply in replies)
        median = np.median([1000 * reply.elapsed.total_seconds() for reply in replies])
        yield Row(f"Over HTTP, {what}", f"{median:.0f} ms at the median")


def measure_service(
    store: Path, vectors: np.ndarray, filters: dict[str, dict[str, Any]], truths: Any, photos: list[Path]
) -> Iterator[Row]:
    """One server answers everything. Other queries come first, while it checks the blocks that are new."""
    with serving(store) as (client, server):
        for (name, chosen), truth, share in zip(
            filters.items(), truths["regions"], truths["shares"], strict=True
        ):
            find = functools.partial(ask, client, chosen)
            early, timing = (time_queries(find, vectors[some], truth[some]) for some in (TUNING, REPORTED))
            yield Row(
                f"Over HTTP, {name} ({share:.1%})",
                f"{timing}; before that {early.first:.0f} ms for the first, p95 {early.p95:.0f} ms",
                "0.95, 15 ms",
                timing.recall >= 0.95 and timing.p95 <= 15,
            )
        texstore.open(store).label(0, "snow")
        after = time_queries(functools.partial(ask, client, {}), vectors[:1], truths["regions"][0, :1])
        yield Row("The first search after a commit", f"{after.first:.0f} ms")
        yield from measure_other_spaces(client, photos)
        for path in ("photos?order=added", "photos?contains=sky", "concepts", "folders", "status"):
            client.get(f"/api/{path}").raise_for_status()
        memory = server.memory_info()
        private = (memory.rss - getattr(memory, "shared", 0)) / 1e9  # Linux tells mapped files apart
        what = "The server's private memory after all that, searches by concept and photo, and browsing"
        yield Row(what, f"{private:.2f} GB", "1 GB", private < 1)


def pretend_indexed(snapshot: Snapshot) -> Snapshot:
    """Make a store of any size count as indexed, in seconds, to time the runs that add to it.

    Its segments are empty and its copied columns repeat the first, so do not search it.
    """
    roles, rows = {}, snapshot.rows("regions")
    for by in indexing._list_spaces(snapshot):
        space, layouts = open_space(snapshot, by), np.arange(min(512, snapshot.rows("layouts")))
        cells = Cells.learn(space.place(snapshot, space.list_points(snapshot, layouts), layouts), 256)
        runs = indexing.plan_segments(snapshot, space, cells)
        empty = {
            length: write_piece(snapshot, encode_segment(cells, [], np.zeros(length, bool)))
            for length in {stop - start for start, stop in runs}
        }
        whitening = write_whitening(snapshot, load_default()) if is_whitened(snapshot, by) else None
        basis = (
            name_space(snapshot, by),
            snapshot.version,
            rows,
            whitening,
            write_piece(snapshot, cells._asdict()),
        )
        roles |= Build(*basis, {run: empty[run[1] - run[0]] for run in runs}).roles()
    for table in columns.list_copied_tables(snapshot):
        key = columns.copy_columns(snapshot, table, (0, 8))
        roles |= {
            columns.name_run(snapshot, table, run): key for run in indexing.plan_runs(rows, indexing.LONG)
        }
    return commit(snapshot, "pretend", lambda change: change.manifest.objects.update(roles))[0]


def make_large_store(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    """Make and index the store ``big``, unless an earlier run has."""
    real, store, regions = open_real(data, scratch, quick), scratch / "big", 200_000 if quick else 30_000_000
    if not store.exists():
        build_store(scratch / "real", store, -(-regions * real.rows("layouts") // real.rows("regions")))
        run = run_texstore("index", "--store", store, watch=True)
        yield Row(
            "Index by texture, concept and photo",
            f"{run.seconds:.0f} s; {run.driver_mb:.0f} MB in the driver, {run.worker_mb:.0f} MB in a worker",
        )


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    yield from make_large_store(data, scratch, quick)
    real, store = open_real(data, scratch, quick), scratch / "big"
    snapshot, vectors, filters = Snapshot.open(store), draw_queries(real), list_filters(real)
    size = sum(entry.size for entry in snapshot.storage.walk("objects")) / snapshot.rows("images") / 1000
    what = f"The index of {snapshot.rows('regions'):,} regions of {snapshot.rows('images'):,} photos, on disk"
    yield Row(what, f"{size:.1f} kB a photo")
    key = find_build(snapshot.manifest, name_space(snapshot, "texture")).whitening
    if not (kept := scratch / f"truths-{Path(key).name}").exists():
        np.savez(kept, **find_truths(snapshot, choose_concept(real), read_whitening(snapshot, key), vectors))
    for role, key in snapshot.manifest.objects.items():
        if role.startswith(PREFIX):
            snapshot.storage.read(key)  # into the system's cache
    photos = sorted((data / "coco" / "images").iterdir())[:20]
    with linked_copy(store) as copy, np.load(kept) as truths:
        yield from measure_starts(copy, vectors, filters)
        yield from measure_service(copy, vectors, filters, truths, photos)


if __name__ == "__main__":
    main(measure)
