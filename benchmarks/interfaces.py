"""Every feature through every interface that has it, on a small and a large store."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx

import texstore
from benchmarks.inputs import authorize, prefect_settings, run_texstore
from benchmarks.report import Row, best_time, main
from benchmarks.synthetic import build_store, make_real_store
from texstore.web.server import serving_http

Work = Callable[[], object]
Timings = Iterator[tuple[str, str, float]]


def warm(work: Work) -> float:
    work()
    return statistics.median(best_time(work, 1) for _ in range(3))


def time_queries(store: Path, photo: Path, scratch: Path) -> Timings:
    opened = texstore.open(store)
    hundred = opened.features(images=range(7), fields=[])["region"][:100].tolist()
    with (
        serving_http(store, port=0) as url,
        httpx.Client(base_url=f"{url}/api", headers=authorize(), timeout=600, trust_env=False) as client,
    ):

        def post(path: str, **request: object) -> Work:
            return lambda: client.post(path, **request).raise_for_status()

        def get(path: str, **query: object) -> Work:
            return lambda: client.get(path, params=query).raise_for_status()

        features = {
            "status": (["status"], opened.status, get("/status")),
            "search by region": (
                ["search", "--region", 3],
                lambda: opened.search(region=3),
                post("/search", json={"region": 3}),
            ),
            "search by concept": (
                ["search", "--region", 3, "--by", "concept"],
                lambda: opened.search(region=3, by="concept"),
                post("/search", json={"region": 3, "by": "concept"}),
            ),
            "search by a new photo": (
                ["search", "--like", photo],
                lambda: opened.search(like=photo),
                post("/search/photo", content=photo.read_bytes()),
            ),
            "photos by content": (
                ["search", "--contains", "sky:30%"],
                lambda: opened.find_photos(["sky:30%"]),
                get("/photos", contains="sky:30%"),
            ),
            "features of 100 regions": (
                None,
                lambda: opened.features(regions=hundred),
                post("/features", json={"regions": hundred, "format": "arrow"}),
            ),
            "label a region": (
                ["labels", "set", "sky", "--region", 3],
                lambda: opened.label(3, "sky"),
                post("/labels", json={"regions": [3], "concept": "sky"}),
            ),
        }
        for feature, (command, in_python, over_http) in features.items():
            if command:
                yield (
                    feature,
                    "command",
                    warm(lambda command=command: run_texstore(*command, "--store", store)),
                )
            yield feature, "Python", warm(in_python)
            yield feature, "HTTP", warm(over_http)
    for kind in ("parquet", "csv", "zarr", "xmp"):
        yield from time_twice(
            f"export {kind}", "export", store, format=kind, out=scratch / f"{store.name}.{kind}"
        )
    yield from time_twice("show", "show", store, photo, out=scratch / "shown.jpg")
    for step in ("verify", "prune"):
        yield from time_twice(step, step, store)
    yield "index --rebuild", "command", run_texstore("index", "--rebuild", "--store", store).seconds


def time_twice(feature: str, step: str, store: Path, *given: object, **options: object) -> Timings:
    """Time a step that does the same work when it is repeated, by its command and from Python."""
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    command = step.split("_")[::-1]  # export_labels is `labels export`
    yield feature, "command", run_texstore(*command, *given, *words, "--store", store).seconds
    yield feature, "Python", best_time(lambda: getattr(texstore, step)(*given, store=store, **options), 1)


def time_learning(scenes: Path, split: str, scratch: Path, prefect: dict[str, str]) -> Timings:
    photos = scenes / split / "images"
    drawn = {"masks": scenes / split / "masks", "classes": scenes / "classes.txt", "catalog": "holiday"}
    words = [word for name, value in drawn.items() for word in (f"--{name}", value)]
    for front, env in (("command", None), ("flow", prefect), ("Python", None)):
        store = scratch / f"{split}-{front}"
        steps = {
            "ingest": ([photos, *words], partial(texstore.ingest, photos, store, **drawn)),
            **{
                step: ([], partial(getattr(texstore, step), store))
                for step in ("train", "classify", "evaluate")
            },
            "backfill": (["wsd-grey-8"], partial(texstore.backfill, store, ["wsd-grey-8"])),
            "compact": ([], partial(texstore.compact, store)),
        }
        for step, (arguments, in_python) in list(steps.items())[: 3 if env else None]:
            if front == "Python":
                yield step, front, best_time(in_python, 1)
            else:
                yield step, front, run_texstore(step, *arguments, "--store", store, env=env).seconds
    for kind in ("coco", "masks"):
        yield from time_twice(f"export {kind}", "export", store, format=kind, out=scratch / f"{split}.{kind}")
    yield from time_twice("labels export", "export_labels", store, out=scratch / f"{split}.jsonl")
    yield from time_twice("labels import, all present", "import_labels", store, scratch / f"{split}.jsonl")


def time_pictures(photos: Path, store: Path) -> Timings:
    """Each request is for another photo, or its picture would come from memory."""
    texstore.ingest(photos, store)
    texstore.classify(store)
    opened = texstore.open(store)
    regions = [opened.features(images=image, fields=[])["region"][10] for image in range(7)]
    routes = {
        route: [f"/images/{image}/{route}" for image in range(7)]
        for route in ("thumbnail", "overlay", "outlines")
    }
    routes["a region's thumbnail"] = [f"/regions/{region}/thumbnail" for region in regions]
    with (
        serving_http(store, port=0) as url,
        httpx.Client(base_url=f"{url}/api", headers=authorize(), trust_env=False) as client,
    ):
        for route, paths in routes.items():
            yield (
                route,
                "HTTP",
                statistics.median(
                    client.get(path).raise_for_status().elapsed.total_seconds() for path in paths
                ),
            )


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


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    seconds = warm(lambda: run_texstore("--help"))
    yield Row("`texstore --help`", f"{seconds:.2f} s", "0.3 s", seconds <= 0.3)
    small = make_real_store(data, scratch / "small", quick=True)
    photo, stored = min((data / "camera").iterdir()), min((data / "coco" / "images").iterdir())
    seconds = [
        warm(lambda like=like: run_texstore("search", "--like", like, "--store", small))
        for like in (stored, photo)
    ]
    measured = "{:.2f} s by a stored photo, {:.2f} s by a new one".format(*seconds)
    yield Row("`texstore search` on a small store", measured, "1.5 s", max(seconds) <= 1.5)

    images = 3000 if quick else 30_000
    build_store(small, scratch / "large", images)
    run_texstore("index", "--store", scratch / "large")
    sizes = f"{texstore.open(small).status().images} / {images:,} images"
    yield from tabulate(sizes, *(time_queries(store, photo, scratch) for store in (small, scratch / "large")))
    folders = data / "coco" / "images", data / "camera"
    yield from tabulate(
        "web / camera photos", *(time_pictures(folder, scratch / folder.name) for folder in folders)
    )

    splits = ["val"] if quick else ["val", "train"]
    with prefect_settings(scratch) as prefect:
        sizes = " / ".join(
            f"{len(list((data / 'scenes' / split / 'images').iterdir())):,}" for split in splits
        )
        yield from tabulate(
            f"{sizes} scenes", *(time_learning(data / "scenes", split, scratch, prefect) for split in splits)
        )


if __name__ == "__main__":
    main(measure)
