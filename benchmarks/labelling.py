"""Label 10,000 regions one at a time, and compare what commands cost then with their cost after 100."""

import itertools
import shutil
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx

import texstore
from benchmarks.inputs import authorize, run_texstore
from benchmarks.report import Row, best_time, main
from texstore.web.server import serving_http

FEW = 100
CONCEPTS = ["sky", "sea", "sand", "tree", "road", "rock", "snow"]
MOST = 1.5

Work = Callable[[], object]


def list_work(store: Path, client: httpx.Client, regions: list[int]) -> dict[str, Work]:
    opened, fresh = texstore.open(store), itertools.cycle(regions)

    def label() -> None:
        nonlocal opened
        opened = opened.label(next(fresh), "moss")

    def command(*arguments: object) -> None:
        run_texstore(*arguments, "--store", store)

    return {
        "`status`": partial(command, "status"),
        "`search`": partial(command, "search", "--region", regions[0]),
        "`search --contains`": partial(command, "search", "--contains", "sky"),
        "`labels set`": lambda: command("labels", "set", "moss", "--region", next(fresh)),
        "a label from Python": label,
        "a label over HTTP": lambda: client.post(
            "/api/labels", json={"regions": [next(fresh)], "concept": "moss"}
        ).raise_for_status(),
    }


def describe_files(store: Path) -> str:
    sizes = [path.stat().st_size for path in store.rglob("*") if path.is_file()]
    return f"{len(sizes):,} files, {sum(sizes) / 1e6:.1f} MB"


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    many, early, late = 1_000 if quick else 10_000, scratch / "early.zarr", scratch / "late.zarr"
    scenes = sorted((data / "scenes" / "train" / "images").iterdir())
    texstore.ingest(scenes[: many // 10], late)
    opened, unlabelled = texstore.open(late), describe_files(late)
    regions = opened.regions.region.values.tolist()
    for number in range(many):
        if number == FEW:
            shutil.copytree(late, early)
        opened = opened.label(regions[number % len(regions)], CONCEPTS[number % len(CONCEPTS)])
    yield Row(f"The store after {many:,} single labellings", f"{describe_files(late)}; before, {unlabelled}")
    with (
        serving_http(early, port=0) as first,
        serving_http(late, port=0) as second,
        httpx.Client(base_url=first, headers=authorize(), trust_env=False) as early_client,
        httpx.Client(base_url=second, headers=authorize(), trust_env=False) as late_client,
    ):
        before, after = list_work(early, early_client, regions), list_work(late, late_client, regions)
        for name in before:
            turns = [(best_time(before[name], 1), best_time(after[name], 1)) for _ in range(7)]
            old, new = map(statistics.median, zip(*turns, strict=True))
            measured = f"{new / old:.2f}× ({new * 1000:.0f} ms against {old * 1000:.0f} ms)"
            yield Row(f"After {many:,} against after {FEW}: {name}", measured, f"{MOST}×", new <= MOST * old)


if __name__ == "__main__":
    main(measure)
