"""What a pipeline runs with: a cluster, progress, and the batching of its results into commits."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.cluster.fitness import Needs
from texstore.reports import Progress
from texstore.store.snapshot import Snapshot

T = TypeVar("T")

SECONDS = 2.0
MOST = 100  # results in a commit, so that the workers of a large cluster never wait for one
REST = 20  # between commits, this many times what the last one took
R = TypeVar("R")


@contextlib.contextmanager
def pausing_collector() -> Iterator[None]:
    """For a short step that makes many objects."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def sparing_present_objects() -> Iterator[None]:
    """For a long step: the collector goes on, but passes over the objects that exist now."""
    was_frozen = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()


class Batcher(Generic[T]):
    """Calls `record` with the results so far, now and then, and at the end even if the run fails."""

    def __init__(self, record: Callable[[list[T]], None]) -> None:
        self._record = record
        self._results: list[T] = []
        self._due = time.monotonic() + SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._flush()

    def add(self, result: T) -> None:
        self._results.append(result)
        if time.monotonic() >= self._due or len(self._results) >= MOST:
            self._flush()

    def _flush(self) -> None:
        # Taken off first: if Ctrl-C comes just after a commit lands, it must not be made again.
        results, self._results = self._results, []
        if results:
            started = time.monotonic()
            with pausing_collector():
                self._record(results)
            now = time.monotonic()
            self._due = now + min(max(SECONDS, REST * (now - started)), 120)


def _call(name: str, step: Callable[[], Any], retry: bool) -> Any:
    return step()


@dataclass
class Runner:
    cluster: Cluster = field(default_factory=Cluster)
    progress: Progress = lambda what, done, total: None
    run_stage: Callable[[str, Callable[[], Any], bool], Any] = _call  # a flow makes a task of each

    def stage(self, name: str, step: Callable[[], R], *, retry: bool = False) -> R:
        """Run one stage. `retry` says that it can safely run again, and that this may help."""
        return self.run_stage(name, step, retry)

    def map(
        self, snapshot: Snapshot, work: Callable[[T], R], batches: Iterable[T], *, small: bool
    ) -> Iterator[R]:
        """Do work that reads only the store: on the cluster, unless starting one would cost more than it."""
        if small and not self.cluster.is_ready:
            return map(work, batches)
        self.cluster.start(Needs.of(snapshot.handle), most=1 if small else None)
        return self.cluster.map(work, batches)


@contextlib.contextmanager
def running(workers: int | None = None, scheduler: str | None = None, **hooks: Any) -> Iterator[Runner]:
    """Give a runner whose cluster starts when it is needed, and stops at the end."""
    with Cluster(workers, scheduler) as cluster:
        yield Runner(cluster, **hooks)
