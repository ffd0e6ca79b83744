"""Every feature through every interface that has it, on a small and a large store.

Python and HTTP are timed on an open store, and a command from its start. On a machine that is busy with
other work, the figures are the CPU time of all the benchmark's processes, and the first row says so.
"""

import itertools
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
from PIL import Image

import texstore
from benchmarks.inputs import authorize, prefect_settings, run_texstore
from benchmarks.mosaics import read_plates
from benchmarks.report import Row, best_time, main
from benchmarks.retrain import copying
from benchmarks.synthetic import build_store, make_real_store
from texstore.web.server import serving_http

Work = Callable[[], object]
Timings = Iterator[tuple[str, str, float]]
Env = dict[str, str]

IS_BUSY = os.getloadavg()[0] > (os.cpu_count() or 1)
PAGE_ROUTES = "version model concepts months folders activity missing labels search/sets images/0/areas"


def read_clock() -> float:
    if not IS_BUSY:
        return time.perf_counter()
    running = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return running + sum(os.times()[2:4]) + time.process_time()


def once(work: Work) -> float:
    return best_time(work, 1, read_clock) - best_time(lambda: None, 1, read_clock)


def warm(work: Work) -> float:
    work()
    return statistics.median(once(work) for _ in range(3))


def time_queries(store: Path, photo: Path) -> Timings:
    """Time what a person waits for. `store` gains labels."""
    opened = texstore.open(store)
    hundred = opened.features(images=range(7), fields=[])["region"][:100].tolist()
    since = opened.version
    opened = opened.label(hundred[:20], "fog")
    renames = itertools.cycle([("fog", "mist"), ("mist", "fog")])
    with (
        serving_http(store, port=0) as url,
        httpx.Client(base_url=f"{url}/api", headers=authorize(), timeout=600, trust_env=False) as client,
    ):

        def post(path: str, **request: Any) -> Work:
            return lambda: client.post(path, **request).raise_for_status()

        def get(path: str, **query: Any) -> Work:
            return lambda: client.get(f"/{path}", params=query).raise_for_status()

        def ask(*words: object) -> Work:
            return partial(run_texstore, *words, "--store", store)

        def search(**query: Any) -> tuple[Work, ...]:
            query["region"] = 3
            return ask("search", *spell(query)), partial(opened.search, **query), post("/search", json=query)

        def label_and_undo() -> None:
            change: Any = post("/labels", json={"boxes": [{"image": 1, "box": [9] * 4}], "concept": "sky"})()
            post("/labels/undo", json=change.json()["undo"])()

        features: dict[str, Sequence[Work | None]] = {
            "status": (ask("status"), opened.status, get("status")),
            "search by region": search(),
            **{f"search by {by}": search(by=by) for by in ("concept", "photo", "scene")},
            "search --per-photo": search(per_photo=1),
            "search by a new photo": (
                ask("search", "--like", photo),
                lambda: opened.search(like=photo),
                post("/search/photo", content=photo.read_bytes()),
            ),
            "photos by content": (
                ask("search", "--contains", "sky:30%"),
                lambda: opened.find_photos(["sky:30%"]),
                get("photos", contains="sky:30%"),
            ),
            "copies": (ask("copies"), opened.copies, get("copies")),
            "features of 100 regions": (
                None,
                lambda: opened.features(regions=hundred),
                post("/features", json={"regions": hundred, "format": "arrow"}),
            ),
            "changes": (ask("changes", since), lambda: opened.changes(since), get("changes", since=since)),
            **{f"/api/{route}": (None, None, get(route)) for route in PAGE_ROUTES.split()},
            **{
                f"suggestions, {kind}": (None, None, get("suggestions", kind=kind))
                for kind in ("likely", "unsure")
            },
            "an upload's regions": (None, None, post("/preview/regions", content=photo.read_bytes())),
            "label a region": (
                ask("labels", "set", "sky", "--region", 3),
                lambda: opened.label(3, "sky"),
                post("/labels", json={"regions": [3], "concept": "sky"}),
            ),
            "label a box, and undo": (None, None, label_and_undo),
            "labels rename": (
                lambda: ask("labels", "rename", *next(renames))(),
                lambda: opened.rename_concept(*next(renames)),
                lambda: post(
                    "/concepts/rename", json=dict(zip(("concept", "to"), next(renames), strict=True))
                )(),
            ),
        }
        for feature, (command, in_python, over_http) in features.items():
            for front, work in (("command", command), ("Python", in_python), ("HTTP", over_http)):
                if work:  # a command starts afresh each time, so once is enough
                    yield feature, front, (once if work is command else warm)(work)


def spell(options: dict[str, Any]) -> list[object]:
    """Write keywords as a command's options."""
    words: list[object] = []
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
    return words


def time_step(
    feature: str, step: str, store: Path, *given: Any, flow: Env | None = None, **options: Any
) -> Timings:
    """Time a step by command, with `flow` as a flow, and from Python. Only the last changes `store`."""
    command = [*step.split("_")[::-1], *given, *spell(options)]  # export_labels is `labels export`
    for front, env in [("command", None), *([("flow", flow)] if flow else [])]:
        with copying(store) as copy:
            yield feature, front, once(partial(run_texstore, *command, "--store", copy, env=env))
    arguments, named = ((), {"sets": given}) if step == "backfill" else (given, {})
    yield (
        feature,
        "Python",
        once(partial(getattr(texstore, step), *arguments, store=store, **named, **options)),
    )


def time_upkeep(store: Path, photo: Path, scratch: Path, flow: Env) -> Timings:
    """Time the steps that need no photos, on a store that has labels."""
    out, since = scratch / f"{store.name}-out", texstore.open(store).version - 1
    yield from time_step("export csv", "export", store, format="csv", out=out / "all.csv")
    yield from time_step("export --since", "export", store, format="parquet", out=out / "new", since=since)
    texstore.export(store, format="xmp", out=out / "xmp")
    for sidecar in (out / "xmp").rglob("*.xmp"):
        sidecar.write_bytes(sidecar.read_bytes() + b"\n")  # as another program would edit it
    yield from time_step("export xmp --merge", "export", store, format="xmp", out=out / "xmp", merge=True)
    yield from time_step("show", "show", store, photo, out=out / "shown.jpg")
    yield from time_step("train --features", "train", store, flow=flow, method="lda", features="texture")
    yield from time_step("train --reset", "train", store, flow=flow, reset=True)
    first = texstore.open(store).find_photos(limit=1).photos[0]
    yield from time_step("prune --forget a photo", "prune", store, forget=f"{first.root}/{first.path}")


def time_whole_store(store: Path, scratch: Path) -> Timings:
    for kind in ("parquet", "zarr", "xmp"):
        yield from time_step(
            f"export {kind}", "export", store, format=kind, out=scratch / f"{store.name}.{kind}"
        )
    yield from time_step("verify", "verify", store)
    yield from time_step("index --rebuild", "index", store, rebuild=True)


def time_learning(scenes: Path, split: str, scratch: Path, flow: Env) -> Timings:
    store, labels = scratch / split, scratch / f"{split}.jsonl"
    drawn = {"masks": scenes / split / "masks", "classes": scenes / "classes.txt", "catalog": "holiday"}
    yield from time_step("ingest", "ingest", store, scenes / split / "images", flow=flow, **drawn)
    for step in ("train", "classify", "compact"):
        yield from time_step(step, step, store, flow=flow)
    yield from time_step("evaluate", "evaluate", store)
    yield from time_step("backfill", "backfill", store, "wsd-grey-8", flow=flow)
    for kind in ("coco", "masks"):
        yield from time_step(f"export {kind}", "export", store, format=kind, out=scratch / f"{split}.{kind}")
    yield from time_step("labels export", "export_labels", store, out=labels)
    yield from time_step("labels import, all present", "import_labels", store, labels)


def time_listed(photos: Sequence[Path], store: Path, flow: Env) -> Timings:
    (listing := store.with_suffix(".txt")).write_text("".join(f"{photo}\n" for photo in photos))
    yield from time_step("ingest --from-file", "ingest", store, flow=flow, from_file=listing)
    yield from time_step("backfill dinov2", "backfill", store, "dinov2", flow=flow)
    yield from time_step("classify with dinov2", "classify", store, flow=flow)
    command = partial(run_texstore, "search", "--like", photos[0], "--by", "dinov2", "--store", store)
    yield "search by dinov2", "command", once(command)
    yield (
        "search by dinov2",
        "Python",
        warm(partial(texstore.open(store).search, like=photos[0], by="dinov2")),
    )
    yield from time_step("backfill --drop", "backfill", store, flow=flow, drop="dinov2")


def time_textures(plates: Sequence[Any], folder: Path, flow: Env) -> Timings:
    store = folder / "store"
    for number, plate in enumerate(plates):
        (folder / "samples" / f"plate-{number}").mkdir(parents=True)
        Image.fromarray(plate).save(photo := folder / "samples" / f"plate-{number}" / "sample.png")
    yield from time_step("ingest --folders", "ingest", store, folder / "samples", flow=flow, folders=True)
    yield from time_step("train patches, with their backfill", "train", store, flow=flow)
    yield from time_step("classify patches", "classify", store, flow=flow)
    yield from time_step("evaluate patches", "evaluate", store)
    yield from time_step("show a map", "show", store, photo, out=folder / "shown.jpg")
    yield from time_step("export maps as masks", "export", store, format="masks", out=folder / "masks")
    yield from time_routes(
        store, {f"a map's {one}": f"/images/{{}}/{one}" for one in ("overlay", "areas")}, range(3)
    )


def time_routes(store: Path, routes: dict[str, str], ids: Sequence[int]) -> Timings:
    """Each request is for another photo, or its picture would come from memory."""
    with (
        serving_http(store, port=0) as url,
        httpx.Client(base_url=f"{url}/api", headers=authorize(), timeout=600, trust_env=False) as client,
    ):

        def fetch(path: str) -> None:
            client.get(path).raise_for_status()

        for feature, route in routes.items():
            yield feature, "HTTP", statistics.median(once(partial(fetch, route.format(one))) for one in ids)


def time_pictures(photos: Path, store: Path) -> Timings:
    texstore.ingest(photos, store)
    texstore.classify(store)
    regions = [texstore.open(store).features(images=image, fields=[])["region"][10] for image in range(7)]
    routes = {route: f"/images/{{}}/{route}" for route in ("thumbnail", "overlay", "outlines")}
    yield from time_routes(store, routes, range(7))
    yield from time_routes(store, {"a region's thumbnail": "/regions/{}/thumbnail"}, regions)


def tabulate(sizes: str, *runs: Timings) -> Iterator[Row]:
    cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for feature, front, seconds in itertools.chain(*runs):
        cells[feature][front].append(
            f"{max(seconds * 1e3, 1):.0f} ms" if seconds < 0.3 else f"{seconds:.1f} s"
        )
    for feature, fronts in cells.items():
        yield Row(
            f"{feature}, {sizes}",
            "; ".join(f"{front} {' / '.join(times)}" for front, times in fronts.items()),
        )


def measure_stores(data: Path, stores: Sequence[Path], scratch: Path, flow: Env) -> Iterator[Row]:
    photo = min((data / "camera").iterdir())
    sizes = " / ".join(f"{texstore.open(store).status().images:,}" for store in stores) + " images"
    yield from tabulate(sizes, *(time_queries(store, photo) for store in stores))
    yield from tabulate(sizes, *(time_upkeep(store, photo, scratch, flow) for store in stores))


def measure_photos(data: Path, scratch: Path, flow: Env) -> Iterator[Row]:
    photos, plates = sorted((data / "coco" / "images").iterdir()), read_plates(data)
    yield from tabulate(
        "4 / 24 plates", *(time_textures(plates[:n], scratch / f"{n}-plates", flow) for n in (4, 24))
    )
    yield from tabulate(
        "10 / 100 photos", *(time_listed(photos[:n], scratch / f"{n}-listed", flow) for n in (10, 100))
    )


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    yield Row("The clock", "CPU time, as the machine is busy" if IS_BUSY else "the wall's")
    seconds = warm(lambda: run_texstore("--help"))
    yield Row("`texstore --help`", f"{seconds:.2f} s", "0.3 s", seconds <= 0.3)
    small, large = make_real_store(data, scratch / "small", quick=True), scratch / "large"
    photo, stored = min((data / "camera").iterdir()), min((data / "coco" / "images").iterdir())
    seconds = [
        warm(partial(run_texstore, "search", "--like", like, "--store", small)) for like in (stored, photo)
    ]
    measured = "{:.2f} s by a stored photo, {:.2f} s by a new one".format(*seconds)
    yield Row("`texstore search` on a small store", measured, "1.5 s", max(seconds) <= 1.5)

    build_store(small, large, images := 3000 if quick else 30_000)
    sizes = f"{texstore.open(small).status().images} / {images:,} images"
    yield from tabulate(sizes, *(time_whole_store(store, scratch) for store in (small, large)))
    folders = data / "coco" / "images", data / "camera"
    yield from tabulate("web / camera photos", *(time_pictures(one, scratch / one.name) for one in folders))
    with prefect_settings(scratch) as flow:
        yield from measure_stores(data, (small, large), scratch, flow)
        yield from measure_photos(data, scratch, flow)
        scenes, splits = data / "scenes", ["val"] if quick else ["val", "train"]
        sizes = " / ".join(f"{len(list((scenes / split / 'images').iterdir())):,}" for split in splits)
        yield from tabulate(
            f"{sizes} scenes", *(time_learning(scenes, split, scratch, flow) for split in splits)
        )


if __name__ == "__main__":
    main(measure)
