"""What a pipeline runs with. The command line, Python and the flows differ only in this."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.cluster.fitness import Needs
from texstore.reports import Progress
from texstore.store.snapshot import Snapshot

T = TypeVar("T")
R = TypeVar("R")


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
