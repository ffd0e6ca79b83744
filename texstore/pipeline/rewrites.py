"""Have parts written again on the cluster, and swap them in as they come. Repair and prune share this."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from texstore.pipeline.commits import Batcher
from texstore.pipeline.runner import Runner
from texstore.store.commit import Change, commit
from texstore.store.manifest import Part
from texstore.store.rewrite import swap_part
from texstore.store.snapshot import Handle, Snapshot

SMALL = 256 * 2**20  # fewer bytes are done sooner than a cluster starts


class Rewrite(NamedTuple):
    table: str
    part: Part
    layouts: np.ndarray  # those whose rows change, ascending


# Gives the parts that take the old one's place, or None to leave it.
Writer = Callable[[Snapshot, Rewrite], list[Part] | None]
Written = tuple[Rewrite, list[Part] | None]


def _write(handle: Handle, writer: Writer, rewrite: Rewrite) -> Written:
    return rewrite, writer(handle.open(), rewrite)


def rewrite_parts(
    snapshot: Snapshot, rewrites: Sequence[Rewrite], writer: Writer, runner: Runner, note: str
) -> tuple[Snapshot, bool]:
    """Also tells whether another writer had replaced any of the parts first, so that work remains."""
    overtaken = False

    def swap(written: list[Written], change: Change) -> list[bool]:
        return [swap_part(change, old.table, old.part, new) for old, new in written if new is not None]

    def record(written: list[Written]) -> None:
        nonlocal snapshot, overtaken
        snapshot, swapped = commit(snapshot, note, functools.partial(swap, written))
        overtaken |= not all(swapped)

    if rewrites:
        small = sum(rewrite.part.size for rewrite in rewrites) < SMALL
        results = runner.map(
            snapshot, functools.partial(_write, snapshot.handle, writer), rewrites, small=small
        )
        with Batcher(record) as batcher:
            for done, written in enumerate(results, 1):
                runner.progress("Rewriting parts", done, len(rewrites))
                batcher.add(written)
    return snapshot, overtaken
