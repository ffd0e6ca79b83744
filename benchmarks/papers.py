"""The two papers' experiments, beside their published figures. It needs no quiet machine."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import Row, main
from texstore.papers.busch import rebuild_busch
from texstore.papers.greve import rebuild_greve
from texstore.pipeline.runner import running

WLC_TARGET = 0.46  # error in %


def _copy_some(data: Path, scratch: Path) -> Path:
    """Three plates and a few scenes: enough to check that it runs."""
    scenes = [data / "scenes" / "classes.txt"]
    for split in ("train", "val"):
        for photo in sorted((data / "scenes" / split / "images").iterdir())[::25]:
            scenes += [photo, photo.parents[1] / "masks" / f"{photo.stem}.png"]
    for file in [*scenes, *sorted((data / "brodatz").iterdir())[:3]]:
        (scratch / file.relative_to(data)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, scratch / file.relative_to(data))
    return scratch


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    data = _copy_some(data, scratch) if quick else data
    with running():
        for row in rebuild_busch(data).rows:
            what = f"Brodatz error, {row.features} (paper {row.published_error}%)"
            target = (f"at most {WLC_TARGET}%", row.error <= WLC_TARGET) if row.features == "wlc1" else ()
            yield Row(what, f"{row.error:.2f}%", *target)
        for row in rebuild_greve(data).rows:
            if (row.representative, row.affiliation) == ("mean", "sum"):
                paper = row.published_task_rate[0]
                what = f"Greve's task rate, {row.space} {row.grid}, mean, sum (paper {paper}%)"
                yield Row(what, f"{row.task_rate[0]:.1f}%")


if __name__ == "__main__":
    main(measure)
