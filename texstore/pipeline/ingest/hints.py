"""Arrange an ingest's jobs so that workers decode nothing that the store has already."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from texstore.photos.formats import DECODER
from texstore.pipeline.ingest.jobs import Job
from texstore.store.files import find_files
from texstore.store.schema import State
from texstore.store.snapshot import Snapshot

CANDIDATES = 32  # beyond these, a copy is still recognised, but only after it is decoded


def cut_waves(jobs: Sequence[Job], size: int) -> Iterator[list[Job]]:
    """Put the files whose size repeats after the others: by then a copy's original is in the store."""
    first = np.zeros(len(jobs), bool)
    first[np.unique([job.found.size for job in jobs], return_index=True)[1]] = True
    rounds = ([jobs[index] for index in np.flatnonzero(wanted).tolist()] for wanted in (first, ~first))
    return (wave[start : start + size] for wave in rounds for start in range(0, len(wave), size))


def with_features(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Keep the files whose image has a layout: all that were ever indexed, unless pruned since."""
    images = snapshot.column("files", "image")
    rows = rows[images[rows] >= 0]
    return rows[snapshot.image_states(images[rows])[0] >= 0]


def add_hints(snapshot: Snapshot, jobs: Sequence[Job]) -> list[Job]:
    if not snapshot.rows("images"):
        return list(jobs)
    sizes = [job.found.size for job in jobs]
    alike = np.isin(snapshot.column("files", "size"), sizes) & (
        snapshot.column("files", "state") == State.INDEXED
    )
    alike &= snapshot.column("files", "decoder") == DECODER
    candidates: dict[Any, list[tuple[tuple[int, int], int]]] = defaultdict(list)
    rows = with_features(snapshot, np.flatnonzero(alike))
    for row in snapshot.records("files", rows[::-1], ("size", "mtime", "content", "stamp")):
        # A move keeps the time of last change, which singles a file out among many of one size.
        for key in (row["size"], (row["size"], row["mtime"])):
            if len(candidates[key]) < CANDIDATES:
                candidates[key].append((tuple(row["content"]), row["stamp"]))

    roots = {root["location"]: index for index, root in enumerate(snapshot.manifest.roots)}
    places = [(roots[job.root], job.found.path) for job in jobs]
    files = find_files(snapshot, places)
    rows = with_features(snapshot, np.array(list(files.values()), np.int64))
    digests = snapshot.read("images", "digest", snapshot.column("files", "image")[rows]).tolist()
    drawings = snapshot.read("files", "drawing", rows).tolist()
    former = {
        row: (tuple(digest), drawing)
        for row, digest, drawing in zip(rows.tolist(), digests, drawings, strict=True)
    }

    def hint(job: Job, place: tuple[int, str]) -> Job:
        size, mtime = job.found.size, job.found.mtime
        options = [*candidates.get(size, ()), *candidates.get((size, mtime), ())]
        # A path that the store has may come back to an earlier annotation, which must then be drawn again.
        known = frozenset(
            content
            for content, stamp in options
            if not job.stamp or (job.stamp == stamp and place not in files)
        )
        return job._replace(known=known, former=former.get(files.get(place, -1)))

    return [
        hint(job, place) if job.found.size in candidates or place in files else job
        for job, place in zip(jobs, places, strict=True)
    ]
