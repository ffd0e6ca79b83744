"""FAISS's mapped and quantised indexes beside LanceDB, on a million perturbed copies of real vectors.

Each runs in this process with 1,024 cells, gives ids alone, and uses the fewest probes that reach a recall of
0.95, or else 256. That they are tuned on the reported queries flatters them all alike.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import faiss
import lancedb
import numpy as np
import pyarrow as pa

from benchmarks.inputs import folder_bytes, run_python
from benchmarks.report import Row, main
from benchmarks.search import K, choose_concept, draw_queries, open_real, time_queries
from benchmarks.synthetic import perturb_vectors
from texstore.descriptors.texture_space import spread
from texstore.search.whitening import learn_whitening
from texstore.store.fields import read_predictions

CELLS, QUERIES = 1024, 60
Ask = Callable[[bool, int, np.ndarray], list[int]]  # whether to filter, how many probes, and the query


def open_faiss(file: Path, codes: str, points: np.ndarray, marked: np.ndarray) -> Ask:
    index = faiss.index_factory(points.shape[1], f"IVF{CELLS},{codes}")
    index.cp.niter = 8
    index.train(points[: 40 * CELLS])
    index.add(points)
    faiss.write_index(index, str(file))
    index = faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC)
    selector = faiss.IDSelectorBitmap(np.packbits(marked, bitorder="little"))

    def ask(filtered: bool, probes: int, query: np.ndarray) -> list[int]:
        options = faiss.SearchParametersIVF(nprobe=probes, sel=selector if filtered else None)
        return index.search(query[None], K, params=options)[1][0].tolist()

    return ask


def open_lancedb(folder: Path, points: np.ndarray, marked: np.ndarray) -> Ask:
    vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
    rows = pa.table({"region": np.arange(len(points)), "marked": marked.view(np.int8), "vector": vectors})
    table = lancedb.connect(folder).create_table("regions", rows, mode="overwrite")
    table.create_index(
        "vector", config=lancedb.index.IvfSq(num_partitions=CELLS, max_iterations=8, sample_rate=40)
    )
    table.create_index("marked", config=lancedb.index.Bitmap())

    def ask(filtered: bool, probes: int, query: np.ndarray) -> list[int]:
        search = table.search(query).nprobes(probes).refine_factor(2).select(["region", "_distance"]).limit(K)
        search = search.where("marked = 1", prefilter=True) if filtered else search
        return search.to_arrow()["region"].to_pylist()

    return ask


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    real, copies = open_real(data, scratch, quick), 8 if quick else 25
    whitening, everything = learn_whitening(real, real.version), slice(0, real.rows("regions"))
    vectors = real.read("features/texture", "values", everything)
    points = np.vstack(
        [whitening.apply(spread(perturb_vectors(vectors, 2 + copy))) for copy in range(copies)]
    )
    marked = np.tile(read_predictions(real, everything)[0] == choose_concept(real), copies)
    queries = whitening.apply(spread(draw_queries(real)[:QUERIES]))
    truths = (
        faiss.knn(queries, points, K)[1],
        np.flatnonzero(marked)[faiss.knn(queries, points[marked], K)[1]],
    )

    def describe(ask: Ask, size: int) -> str:
        found = []
        for filtered, name in enumerate(("no filter", "a concept")):
            for probes in (4, 8, 16, 32, 64, 128, 256):
                timing = time_queries(
                    functools.partial(ask, bool(filtered), probes), queries, truths[filtered]
                )
                if timing.recall >= 0.95:
                    break
            found.append(f"{name}: {timing} ({probes} probes)")
        return "; ".join([f"{size / len(points):.0f} bytes a vector", *found])

    for codes in ("SQfp16", "SQ8", "SQ4", "PQ48x4fs", "PQ24x4fs"):
        ask = open_faiss(file := scratch / f"{codes}.faiss", codes, points, marked)
        yield Row(f"FAISS {codes}, mapped", describe(ask, file.stat().st_size))
    ask = open_lancedb(scratch / "lancedb", points, marked)
    yield Row("LanceDB IVF_SQ, refined", describe(ask, folder_bytes(scratch / "lancedb")))
    for name in ("faiss", "lancedb"):
        yield Row(f"A new process that imports {name}", f"{run_python('-c', f'import {name}').seconds:.2f} s")


if __name__ == "__main__":
    main(measure)
