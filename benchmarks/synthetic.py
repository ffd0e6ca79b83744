"""Build a large store in seconds, by repeating the images of a real one under new names.

Every table holds real values, so all that reads a store works on it; only the photos do not exist. With
`perturb`, each copy of a region gets its own `texture` vector. For the rest, the manifest lists one part
many times, which takes neither time nor disk.

The paths are ``YEAR/album-NN/…``: a year is 10% of the images and an album 0.1%. Dates follow the paths.
"""

import argparse
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import texstore
from texstore.backends import open_storage
from texstore.descriptors.texture_space import DEVIATION_OFFSET, LOG_OFFSETS, SHADE, WSD_WIDTH, spread
from texstore.photos.formats import DECODER
from texstore.search.whitening import load_prior
from texstore.store.commit import Change, commit, read_object, write_object
from texstore.store.manifest import Part, create_store
from texstore.store.parts import write_part
from texstore.store.schema import EXTRACTED, LEDGER, PATCH, State, describe_table, features_table, file_key
from texstore.store.snapshot import Snapshot

FIRST_YEAR, YEARS, ALBUMS = 2015, 10, 100
NOISE = 0.5  # of the usual difference between a real region and its nearest neighbours
PART_BYTES = 2**26  # before compression: large enough that no run sets out to merge the parts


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


def build_store(real: Path, store: Path, images: int, *, perturb: bool = True) -> Snapshot:
    """`real` must have been ingested once, with no masks. The new store has no search index yet."""
    source, storage = Snapshot.open(real), open_storage(store)
    create_store(storage, source.manifest.recipe)
    snapshot = Snapshot.open(store)
    copied = np.arange(images) % source.rows("layouts")
    parts = {
        table: [write_part(storage, table, columns)]
        for table, columns in _make_ledger(source, copied).items()
    }
    for table in source.manifest.tables.keys() - LEDGER:
        rows = images if table == "maps" else int(source.count_rows(copied, _grid_of(source, table)).sum())
        own = perturb and table == features_table("texture")
        parts[table] = list(_repeat_table(source, snapshot, table, rows, own))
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

    return commit(snapshot, "synthetic", fill)[0]


def _grid_of(source: Snapshot, table: str) -> int:
    if table in EXTRACTED:
        return PATCH if table == "patches" else 0
    return source.manifest.sets[table.partition("/")[2]]["grid"] if table.startswith("features/") else 0


def _make_ledger(source: Snapshot, copied: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    count, rng = len(copied), np.random.default_rng(0)
    ids = np.arange(count)
    layouts = {name: source.column("layouts", name)[copied] for name in describe_table("layouts").columns}
    images = {
        name: source.column("images", name)[layouts["image"]] for name in describe_table("images").columns
    }
    images |= {"digest": rng.integers(2**63, size=(count, 2)), "layout": ids, "version": np.full(count, 2)}
    for name, grid in (("first_region", 0), ("first_patch", PATCH)):
        sizes = source.count_rows(copied, grid)
        layouts[name] = np.cumsum(sizes) - sizes
    layouts["image"] = ids
    years, albums = np.divmod(ids * YEARS * ALBUMS // count, ALBUMS)
    paths = [
        f"{FIRST_YEAR + year}/album-{album:02}/IMG_{number:07}.jpg"
        for number, (year, album) in enumerate(zip(years.tolist(), albums.tolist(), strict=True))
    ]
    taken = (np.datetime64(str(FIRST_YEAR)) + years).astype("datetime64[s]").astype(
        np.int64
    ) + albums * 3 * 86400
    same = {"root": 0, "size": 4 * 10**6, "shows": True, "state": State.INDEXED, "reason": ""}
    same |= {"ctime": 0, "inode": 0, "decoder": DECODER}
    files = {name: np.full(count, value) for name, value in same.items()}
    files |= {"stamp": 0 * ids, "drawing": 0 * ids, "replaces": 0 * ids - 1, "image": ids}
    files |= {
        "path": np.array(paths, object),
        "key": np.array([file_key(0, path) for path in paths], np.uint64),
    }
    files |= {"taken": taken, "mtime": taken * 10**9, "content": rng.integers(2**63, size=(count, 2))}
    return {"files": files, "images": images, "layouts": layouts}


def _repeat_table(
    source: Snapshot, snapshot: Snapshot, table: str, rows: int, perturb: bool
) -> Iterator[Part]:
    whole = slice(0, source.rows(table))
    cycle = {name: source.read(table, name, whole) for name in describe_table(table).columns}
    size = sum(part.size for part in source.parts(table)) if table == "maps" else 0
    cycles = math.ceil(PART_BYTES / (8 * size + sum(values.nbytes for values in cycle.values())))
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
    if rows >= step:
        yield from [write(0)] * (rows // step)
    if rows % step:
        yield write(rows // step * step)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Build a large store from a real one.")
    parser.add_argument("real", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("--images", type=int, required=True)
    parser.add_argument("--no-perturb", dest="perturb", action="store_false")
    build_store(**vars(parser.parse_args()))
