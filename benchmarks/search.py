"""Search among 10 million regions over HTTP, beside bare FAISS and LanceDB on the same points."""

import contextlib
import functools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import httpx
import lancedb
import numpy as np
import psutil
import pyarrow as pa

import texstore
from benchmarks.inputs import authorize, run_texstore
from benchmarks.report import Row, main
from benchmarks.synthetic import build_store, make_real_store, perturb_vectors
from texstore.descriptors.texture_space import spread
from texstore.search.exact import Block
from texstore.search.index import find_build, open_built_space, read_arrays
from texstore.search.spaces import name_space
from texstore.search.whitening import Whitening
from texstore.store.fields import predicted_concepts, read_predictions
from texstore.store.snapshot import Snapshot

K, QUERIES, STEP = 10, 200, 2**18


class Case(NamedTuple):
    name: str
    filters: dict[str, str]  # as texstore takes them
    where: str | None  # as LanceDB does
    marked: np.ndarray
    truth: list[set[int]]


class Timing(NamedTuple):
    recall: float
    first: float  # milliseconds
    p95: float

    def __str__(self) -> str:
        return f"recall@10 {self.recall:.3f}, p95 {self.p95:.1f} ms"


def time_queries(find: Callable[[np.ndarray], Any], queries: np.ndarray, case: Case) -> Timing:
    times, recalls = [], []
    for query, truth in zip(queries, case.truth, strict=False):
        start = time.perf_counter()
        found = find(query)
        times.append(1000 * (time.perf_counter() - start))
        recalls.append(len(truth & set(found)) / K)
    return Timing(float(np.mean(recalls)), times[0], float(np.percentile(times, 95)))


def read_columns(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """What the filters look at, worked out here apart from the code that is measured."""
    ids = np.arange(snapshot.rows("regions"))
    albums = np.unique([path[:13] for path in snapshot.column("files", "path")], return_inverse=True)[1]
    concept = read_predictions(snapshot, slice(0, len(ids)))[0]
    return {
        "region": ids,
        "album": albums.astype(np.int16)[snapshot.layouts_of_rows(ids)],
        "concept": concept,
    }


def make_cases(
    snapshot: Snapshot, columns: dict[str, np.ndarray], points: np.ndarray, queries: np.ndarray
) -> list[Case]:
    album, concept = columns["album"], columns["concept"]
    number = int(np.abs(np.bincount(concept[concept >= 0]) / len(concept) - 0.1).argmin())
    kinds = (
        ("no filter", {}, None, album >= 0),
        (
            "a year",
            {"taken_from": "2018", "taken_to": "2018"},
            "album BETWEEN 300 AND 399",
            album // 100 == 3,
        ),
        # The hard kind: what passes lies together, and mostly far from the query.
        (
            "a concept",
            {"concept": predicted_concepts(snapshot)[number]},
            f"concept = {number}",
            concept == number,
        ),
        ("a folder", {"under": "2018/album-07"}, "album = 307", album == 307),
    )
    cases = []
    for name, filters, where, marked in kinds:
        ids = np.flatnonzero(marked)
        blocks = (Block.of(some, points[some]) for some in np.split(ids, range(STEP, len(ids), STEP)))
        truth = []
        for found in zip(*[list(block.find(queries, K)) for block in blocks], strict=True):
            regions, squares = map(np.concatenate, zip(*found, strict=True))
            truth.append(set(regions[np.argsort(squares)[:K]].tolist()))
        cases.append(
            Case(f"{name} ({marked.mean():.1%})" if filters else name, filters, where, marked, truth)
        )
    return cases


@contextlib.contextmanager
def serving(store: Path) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    command = [sys.executable, "-m", "texstore", "serve", "--store", str(store), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            with httpx.Client(base_url=url, headers=authorize(), timeout=120, trust_env=False) as client:
                yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


def peak_gigabytes(process: psutil.Process) -> float:
    """Linux keeps the peak; elsewhere this is the present size."""
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return process.memory_info().rss / 1e9


def measure_service(store: Path, vectors: np.ndarray, cases: list[Case]) -> Iterator[Row]:
    started = time.perf_counter()
    with serving(store) as (client, server):

        def ask(filters: dict[str, str], vector: np.ndarray) -> list[int]:
            reply = client.post("/api/search", json={"vector": vector.tolist(), "k": K, **filters})
            hits = reply.raise_for_status().json()
            assert len(hits) == K and all(hit["path"] and len(hit["box"]) == 4 for hit in hits)
            return [hit["region"] for hit in hits]

        ask({}, vectors[0])
        yield Row("From `texstore serve` to the first answer", f"{time.perf_counter() - started:.1f} s")
        for case in cases:
            timing = time_queries(functools.partial(ask, case.filters), vectors, case)
            met = timing.recall >= 0.95 and timing.p95 < 25
            yield Row(
                f"Over HTTP, {case.name}", f"{timing}; the first {timing.first:.0f} ms", "0.95, 25 ms", met
            )
        texstore.open(store).label(0, "snow")
        after = time_queries(functools.partial(ask, {}), vectors[:1], cases[0])
        yield Row("The first search after a commit", f"{after.first:.0f} ms")
        reply = client.post("/api/search", json={"region": 5, "by": "concept"}).raise_for_status()
        assert len(reply.json()) == K
        peak = peak_gigabytes(server)
        yield Row("The server's peak memory, with both indexes", f"{peak:.2f} GB", "3 GB", peak < 3)


def measure_faiss(
    centres: np.ndarray, points: np.ndarray, queries: np.ndarray, cases: list[Case]
) -> Iterator[Row]:
    """The same cells and codes in one index, with no paths or boxes, at the first nprobe to reach 0.95."""
    index = faiss.index_factory(points.shape[1], f"IVF{len(centres)},SQfp16")
    index.quantizer.add(centres)
    index.train(points[:STEP])
    index.add(points)

    def ask(options: Any, query: np.ndarray) -> list[int]:
        return index.search(query[None], K, params=options)[1][0].tolist()

    for case in cases:
        bits = np.packbits(case.marked, bitorder="little")
        selector = faiss.IDSelectorBitmap(bits) if case.filters else None
        for nprobe in 2 ** np.arange(3, len(centres).bit_length()):
            options = faiss.SearchParametersIVF(nprobe=int(nprobe), sel=selector)
            timing = time_queries(functools.partial(ask, options), queries, case)
            if timing.recall >= 0.95:
                break
        yield Row(f"Bare FAISS, {case.name}", f"{timing} (nprobe {nprobe})")


def measure_lancedb(
    folder: Path,
    cells: int,
    columns: dict[str, np.ndarray],
    points: np.ndarray,
    queries: np.ndarray,
    cases: list[Case],
) -> Iterator[Row]:
    """IVF_SQ with as many partitions, and bitmap indexes for the filters; nprobes is chosen as for FAISS."""
    vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
    table = lancedb.connect(folder).create_table("regions", pa.table(columns | {"vector": vectors}))
    table.create_index(
        "vector", config=lancedb.index.IvfSq(num_partitions=cells, max_iterations=10, sample_rate=48)
    )
    for name in ("album", "concept"):
        table.create_index(name, config=lancedb.index.Bitmap())

    def ask(where: str | None, nprobes: int, query: np.ndarray) -> list[int]:
        search = (
            table.search(query).nprobes(nprobes).refine_factor(2).select(["region", "_distance"]).limit(K)
        )
        return (search.where(where, prefilter=True) if where else search).to_arrow()["region"].to_pylist()

    for case in cases:
        for nprobes in 2 ** np.arange(4, cells.bit_length()):
            find = functools.partial(ask, case.where, int(nprobes))
            if time_queries(find, queries[:40], case).recall >= 0.95:  # which also fills its cache
                break
        yield Row(
            f"LanceDB in process, {case.name}",
            f"{time_queries(find, queries[:40], case)} (nprobes {nprobes})",
        )


def measure_store(real: Path, scratch: Path, regions: int) -> Iterator[Row]:
    source, store = Snapshot.open(real), scratch / "large.zarr"
    build_store(real, store, -(-regions * source.rows("layouts") // source.rows("regions")))
    seconds = run_texstore("index", "--store", store).seconds
    snapshot = Snapshot.open(store)
    rows, images = snapshot.rows("regions"), snapshot.rows("images")
    size = sum(entry.size for entry in snapshot.storage.walk("objects")) / images / 1000
    what = f"Index {rows:,} regions of {images:,} photos, by texture and concept"
    yield Row(what, f"{seconds:.0f} s; {size:.1f} kB a photo")

    build = find_build(snapshot.manifest, name_space(snapshot, "texture"))
    space, centres = (
        open_built_space(snapshot, "texture", build),
        read_arrays(snapshot, build.cells)["centres"],
    )
    chosen = np.random.default_rng(0).choice(source.rows("regions"), QUERIES, replace=False)
    # New vectors, since a stored one would find itself for free.
    vectors = perturb_vectors(source.read("features/texture", "values", chosen), seed=1)
    queries = Whitening(**read_arrays(snapshot, build.whitening)).apply(spread(vectors))
    columns, points = read_columns(snapshot), space.place(snapshot, np.arange(rows))
    cases = make_cases(snapshot, columns, points, queries)
    yield from measure_service(store, vectors, cases)
    yield Row(
        "`texstore search` on that store",
        f"{run_texstore('search', '--region', 5, '--store', store).seconds:.1f} s",
    )
    yield from measure_faiss(centres, points, queries, cases)
    yield from measure_lancedb(scratch / "lancedb", len(centres), columns, points, queries, cases)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    real = make_real_store(data, scratch / "real.zarr", quick=quick)
    yield from measure_store(real, scratch, 200_000 if quick else 10_000_000)


if __name__ == "__main__":
    main(measure)
