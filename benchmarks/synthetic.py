"""Build a large store by repeating the images of a real one under new names. The photos do not exist.

What is true to life: each image has its own rows of `files`, `images` and `layouts`, with its own path, size,
times and hashes. They lie in parts of the sizes that ingests leave, and have real lookups and totals.

What is not: the region maps, regions, patches, features and predictions are the real store's, over and over.
Each of those tables lists one part many times, which takes no disk and flatters every cache. Only with
`perturb` does each copy of a region get its own `texture` vector. There are no fingerprints.

The paths are ``YEAR/album-NN/…``: a year is 10% of the images and an album 0.1%. Dates follow the paths.
"""

import argparse
import math
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import texstore
from texstore.backends import open_storage
from texstore.descriptors.texture_space import DEVIATION_OFFSET, LOG_OFFSETS, SHADE, WSD_WIDTH, spread
from texstore.errors import InputError
from texstore.photos.formats import DECODER
from texstore.pipeline.compact import find_small_size, tidy
from texstore.pipeline.runner import Runner
from texstore.search.whitening import load_prior
from texstore.store.commit import Change, commit, read_object, write_object
from texstore.store.manifest import Part, create_store
from texstore.store.parts import write_part
from texstore.store.schema import EXTRACTED, LEDGER, PATCH, State, describe_table, features_table, file_key
from texstore.store.snapshot import Snapshot
from texstore.store.tables import cut_ids

FIRST_YEAR, YEARS, ALBUMS = 2015, 10, 100
NOISE = 0.5  # of the usual difference between a real region and its nearest neighbours
PART_BYTES = 2**26  # of a compacted part, before compression
LEDGER_ROWS = 2**17  # of a part of files or images: about 8 MB


def make_real_store(data: Path, store: Path, *, quick: bool = False) -> Path:
    """Ingest and classify the photos whose images `build_store` repeats."""
    scenes = data / "scenes" / ("val" if quick else "train") / "images"
    texstore.ingest([scenes, data / "coco" / "images"], store)
    texstore.classify(store)
    return store


def perturb_vectors(vectors: np.ndarray, seed: int) -> np.ndarray:
    """Move `texture` vectors at random, in all the directions in which the scenes' neighbours differ."""
    variances, directions = np.linalg.eigh(load_prior().near)
    mixing = (NOISE * directions * np.sqrt(variances.clip(min=0))).T.astype(np.float32)
    moved = np.random.default_rng(seed).standard_normal(vectors.shape, np.float32) @ mixing
    moved += spread(vectors)
    # The inverse of `spread`.
    offsets = np.zeros(vectors.shape[1], np.float32)
    offsets[:WSD_WIDTH].reshape(-1, 11)[:, :10] = DEVIATION_OFFSET
    offsets[WSD_WIDTH:].reshape(-1, 8)[:, list(LOG_OFFSETS)] = list(LOG_OFFSETS.values())
    logs = np.flatnonzero(offsets)
    moved[:, logs] = np.maximum(np.exp(moved[:, logs]) - offsets[logs], 0)
    shade = moved[:, WSD_WIDTH + SHADE :: 8]
    shade *= shade * shade
    return moved


def build_store(
    real: Path, store: Path, images: int, *, perturb: bool = True, compacted: bool = True
) -> Snapshot:
    """Build a store with no search index yet. Unless `compacted`, it has as many parts as ingests leave."""
    source, storage = Snapshot.open(real), open_storage(store)
    if source.column("layouts", "drawing").any() or source.rows("layouts") != source.rows("images"):
        raise InputError(
            real, "it has drawn or replaced regions. Give a store that was ingested without masks."
        )
    create_store(storage, source.manifest.recipe)
    snapshot = Snapshot.open(store)
    parts: dict[str, list[Part]] = {}
    for ids in cut_ids(range(images), LEDGER_ROWS):
        for table, columns in _make_ledger(source, ids, images).items():
            parts.setdefault(table, []).append(write_part(storage, table, columns))
    for table in source.manifest.tables.keys() - LEDGER:
        rows = images if table == "maps" else int(_first_rows(source, images, _grid_of(source, table)))
        own = perturb and table == features_table("texture")
        parts[table] = list(_repeat_table(source, snapshot, table, rows, own, compacted))
    models = {
        role: write_object(snapshot, read_object(source.storage, key), ".npz")
        for role, key in source.manifest.objects.items()
        if role.startswith("model/")
    }

    def fill(change: Change) -> None:
        for name in ("sets", "catalog", "model", "models", "predicted_by", "min_confidence"):
            setattr(change.manifest, name, getattr(source.manifest, name))
        change.manifest.roots = [{"name": "archive", "location": f"{storage.url}-photos"}]
        change.manifest.objects = models
        for table, written in parts.items():
            starts = np.cumsum([0, *(part.rows for part in written)]).tolist()
            change.manifest.tables[table] = [
                part._replace(start=starts[at]) for at, part in enumerate(written)
            ]

    return tidy(commit(snapshot, "synthetic", fill)[0], Runner(), LEDGER, budget=2**28 - 1)


def keep_store(data: Path, scratch: Path, images: int, finish: Callable[[Snapshot], object]) -> Path:
    """Give the uncompacted store of this size in `scratch`. If there is none, build it and `finish` it."""
    store, real = scratch / f"store-{images}", scratch / "real"
    if not (done := scratch / f"store-{images}.done").exists():
        shutil.rmtree(store, ignore_errors=True)
        real = real if real.exists() else make_real_store(data, real, quick=True)
        finish(build_store(real, store, images, perturb=False, compacted=False))
        done.touch()
    return store


def _first_rows(source: Snapshot, images: Any, grid: int) -> np.ndarray:
    """Give the id of some new images' first region or patch."""
    cycles, copied = np.divmod(images, source.rows("layouts"))
    return cycles * source.next_row(grid) + source.first_rows(grid)[copied]


def _grid_of(source: Snapshot, table: str) -> int:
    if table in EXTRACTED:
        return PATCH if table == "patches" else 0
    return source.manifest.sets[table.partition("/")[2]]["grid"] if table.startswith("features/") else 0


def _make_ledger(source: Snapshot, ids: np.ndarray, total: int) -> dict[str, dict[str, np.ndarray]]:
    count, rng, copied = len(ids), np.random.default_rng(ids[0]), ids % source.rows("layouts")
    layouts = {name: source.column("layouts", name)[copied] for name in describe_table("layouts").columns}
    images = {
        name: source.column("images", name)[layouts["image"]] for name in describe_table("images").columns
    }
    images |= {"digest": rng.integers(2**63, size=(count, 2)), "layout": ids, "version": np.full(count, 2)}
    images["glimpse"] ^= rng.integers(16, size=images["glimpse"].shape, dtype=np.uint8)
    layouts |= {"first_region": _first_rows(source, ids, 0), "first_patch": _first_rows(source, ids, PATCH)}
    layouts["image"] = ids
    years, albums = np.divmod(ids * YEARS * ALBUMS // total, ALBUMS)
    paths = [
        f"{FIRST_YEAR + year}/album-{album:02}/IMG_{number:07}.jpg"
        for number, year, album in zip(ids.tolist(), years.tolist(), albums.tolist(), strict=True)
    ]
    taken = (np.datetime64(str(FIRST_YEAR)) + years).astype("datetime64[s]").astype(np.int64)
    taken += albums * 3 * 86400
    mtime = taken * 10**9 + rng.integers(86400 * 10**9, size=count)
    same = {"root": 0, "shows": True, "state": State.INDEXED, "reason": "", "decoder": DECODER}
    files = {name: np.full(count, value) for name, value in same.items()}
    files |= {"stamp": 0 * ids, "drawing": 0 * ids, "replaces": 0 * ids - 1, "image": ids}
    files |= {
        "path": np.array(paths, object),
        "key": np.array([file_key(0, path) for path in paths], np.uint64),
    }
    files |= {
        "taken": taken,
        "mtime": mtime,
        "ctime": mtime + rng.integers(10**12, size=count),
        "inode": ids + 1,
    }
    files |= {
        "size": rng.integers(2 * 10**6, 8 * 10**6, count),
        "content": rng.integers(2**63, size=(count, 2)),
    }
    return {"files": files, "images": images, "layouts": layouts}


def _repeat_table(
    source: Snapshot, snapshot: Snapshot, table: str, rows: int, perturb: bool, compacted: bool
) -> Iterator[Part]:
    whole = slice(0, source.rows(table))
    cycle = {name: source.read(table, name, whole) for name in describe_table(table).columns}
    size = sum(part.size for part in source.parts(table)) if table == "maps" else 0
    cycles = math.ceil(PART_BYTES / (8 * size + sum(values.nbytes for values in cycle.values())))
    if not compacted:  # a batch's part, unless that is so small that the ingest merges it
        cycles = math.ceil(find_small_size(table) / sum(part.size for part in source.parts(table)))
    step = cycles * whole.stop

    def write(start: int) -> Part:
        ids = np.arange(min(step, rows - start)) % whole.stop
        columns = {name: values[ids] for name, values in cycle.items()}
        if perturb:
            columns["values"] = perturb_vectors(columns["values"], start)
        return write_part(snapshot.storage, table, columns)

    if perturb:
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(write, range(0, rows, step))
        return
    while rows >= step and (part := write(0)).size < find_small_size(table):  # repeats compress too well
        step *= 2
    if rows >= step:
        yield from [part] * (rows // step)
    if rows % step:
        yield write(rows // step * step)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build a large store from a real one.")
    parser.add_argument("real", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("--images", type=int, required=True)
    parser.add_argument("--no-perturb", dest="perturb", action="store_false")
    build_store(**vars(parser.parse_args()))
