"""The change feed of a large store, for 100 changed photos.

The store is synthetic: `benchmarks.synthetic` says what is true to life in it. It has no search index. Of the
changed photos, 25 are real new ones that are ingested and classified, and 25 are labelled. 25 are moved and
25 deleted by committing the rows that an ingest would, as their files do not exist. Those 75 are spread
evenly over the store. The export has all the regions' feature sets.
"""

import functools
import statistics
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq

import texstore
from benchmarks.inputs import camera_photos, run_texstore, write_variants
from benchmarks.report import Row, main
from benchmarks.synthetic import keep_store
from texstore.pipeline.ingest.record import record_gone
from texstore.store.commit import Change, commit
from texstore.store.schema import file_key
from texstore.store.snapshot import Snapshot


def change_photos(new_photos: Path, snapshot: Snapshot) -> None:
    opened = texstore.open(store := snapshot.storage.url)
    opened.pin("before")
    spread = np.linspace(0, opened.snapshot.rows("images") - 1, 75).astype(np.int64)
    labelled, moved, deleted = spread.reshape(25, 3).T

    def move(change: Change) -> None:
        for row in change.base.records("files", moved):
            path = f"moved/{row['path']}"
            change.add_row("files", **row | {"path": path, "key": file_key(0, path), "replaces": row["id"]})

    opened.label(opened.snapshot.start_rows(labelled), "fog")
    commit(opened.snapshot, "move", move)
    commit(opened.snapshot, "delete", lambda change: record_gone(change, deleted))
    with mock.patch("texstore.pipeline.index._list_spaces", return_value=[]):  # indexing would take minutes
        texstore.ingest(new_photos, store)
        texstore.classify(store)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    change = functools.partial(
        change_photos, write_variants(camera_photos(data, 320), scratch / "new", 25, 0)
    )
    for images in (2_000, 20_000) if quick else (10_000, 1_000_000):
        store, out = keep_store(data, scratch / "feed", images, change), scratch / "changes.parquet"
        since = texstore.open(store).status().pins["before"]
        command = ["export", "--store", store, "--format", "parquet", "--out", out, "--since", since]
        seconds = statistics.median(run_texstore(*command).seconds for _ in range(3))
        assert len(texstore.open(store).changes(since).changed_images) == 25
        yield Row(
            f"`export --since`, 100 changed photos among {images:,}",
            f"{seconds:.2f} s ({pq.read_metadata(out).num_rows:,} regions)",
            "2 s",
            seconds <= 2,
        )


if __name__ == "__main__":
    main(measure)
