"""What a pipeline runs with: a cluster, progress, and the batching of its results into commits."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Self

from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.cluster.fitness import Needs
from texstore.reports import Progress, current_progress
from texstore.store.snapshot import Snapshot

SECONDS = 2.0  # between commits, at least
MOST = 50  # results in a commit, which bounds its memory and the time that workers may wait for it
REST = 20  # between commits, this many times what the last one took


class Batcher[T]:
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
            self._record(results)
            now = time.monotonic()
            self._due = now + min(max(SECONDS, REST * (now - started)), 120)


@dataclass
class Runner:
    """The cluster that a run works on, and the function that hears of its progress."""

    cluster: Cluster = field(default_factory=Cluster)
    progress: Progress = lambda what, done, total: None

    def map[T, R](
        self, snapshot: Snapshot, work: Callable[[T], R], batches: Iterable[T], *, small: bool
    ) -> Iterator[R]:
        """Do work that reads only the store: on the cluster, unless starting one would cost more than it."""
        if small and not self.cluster.is_ready:
            return map(work, batches)
        self.cluster.start(Needs.of(snapshot.handle), most=1 if small else None)
        return self.cluster.map(work, batches)


_current: ContextVar[Runner | None] = ContextVar("runner", default=None)


@contextlib.contextmanager
def using(runner: Runner) -> Iterator[Runner]:
    """Let the operations in the block that name no cluster of their own use this runner."""
    token = _current.set(runner)
    try:
        yield runner
    finally:
        _current.reset(token)


@contextlib.contextmanager
def running(
    workers: int | None = None, scheduler: str | None = None, *, progress: Progress | None = None
) -> Iterator[Runner]:
    """Give a runner whose cluster starts when it is needed, and stops at the end of the block.

    A block inside another shares its cluster and its progress, unless it names its own.
    """
    outer = _current.get()
    progress = progress or (outer.progress if outer else current_progress.get())
    if outer and workers is None and scheduler is None:
        with using(replace(outer, progress=progress)) as runner:
            yield runner
    else:
        with Cluster(workers, scheduler) as cluster, using(Runner(cluster, progress)) as runner:
            yield runner
