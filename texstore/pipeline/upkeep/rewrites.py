"""Have parts written again on the cluster, and swap them in as they come."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from texstore.pipeline.commits import Batcher
from texstore.pipeline.runner import Runner
from texstore.store.commit import Change, commit
from texstore.store.manifest import Part
from texstore.store.merge import Merge
from texstore.store.snapshot import Handle, Snapshot

SMALL = 256 * 2**20  # fewer bytes are done sooner than a cluster starts


class Rewrite(NamedTuple):
    table: str
    part: Part
    layouts: np.ndarray  # those whose rows change, ascending

    @property
    def parts(self) -> list[Part]:
        return [self.part]


Plan = TypeVar("Plan", Rewrite, Merge)
NewParts = list[Part] | None  # those that take the old ones' place, or None to leave those


def _write(handle: Handle, writer: Callable[[Snapshot, Plan], NewParts], plan: Plan) -> NewParts:
    return writer(handle.open(), plan)


def rewrite_parts(
    snapshot: Snapshot,
    plans: Sequence[Plan],
    writer: Callable[[Snapshot, Plan], NewParts],
    runner: Runner,
    note: str,
) -> tuple[Snapshot, list[Plan]]:
    """Also gives the plans that took effect. Another writer may have replaced the others' parts first."""
    swapped: list[Plan] = []
    revision = snapshot.manifest.revision

    def swap(written: list[tuple[Plan, NewParts]], change: Change) -> list[Plan]:
        if change.manifest.revision != revision:  # an erasure deletes the unlisted parts that it finds
            return []
        return [
            plan
            for plan, new in written
            if new is not None and change.replace_parts(plan.table, plan.parts, new)
        ]

    def record(written: list[tuple[Plan, NewParts]]) -> None:
        nonlocal snapshot
        snapshot, more = commit(snapshot, note, functools.partial(swap, written))
        swapped.extend(more)

    if plans:
        small = sum(part.size for plan in plans for part in plan.parts) < SMALL
        results = runner.map(snapshot, functools.partial(_write, snapshot.handle, writer), plans, small=small)
        with Batcher(record) as batcher:
            for done, written in enumerate(zip(plans, results, strict=True), 1):
                runner.progress("Rewriting parts", done, len(plans))
                batcher.add(written)
    return snapshot, swapped
