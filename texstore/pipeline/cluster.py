"""Fan batches of work out over a Dask cluster, which starts only when there is some."""

from __future__ import annotations

import logging
import os
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from texstore.errors import TexstoreError, UsageError
from texstore.pipeline.fitness import REMEDY, Needs, check_workers, find_fault
from texstore.pipeline.local_cluster import LocalCluster

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")
R = TypeVar("R")

log = logging.getLogger(__name__)

FIRST_WORKER_SECONDS = 120
NO_WORKER_SECONDS = 900
IN_FLIGHT = 2  # batches for each worker thread: one running and one ready
HELD_BACK = 16  # times as many results may wait for a slow batch before them


@dataclass(eq=False)
class _Slot:
    batch: Any
    deaths: int = 0
    result: Any = None
    done: bool = False


def _run_batch(needs: Needs | None, work: Callable[[Any], R], batch: Any) -> R:
    # A worker that joined in mid-run has missed the check at the start.
    if needs is not None and (fault := find_fault(needs)):
        from distributed import get_worker

        raise TexstoreError(f"Worker {get_worker().address} {fault}\n{REMEDY}")
    return work(batch)


class _Sealed:
    """Keeps Dask from searching a task's arguments, item by item, for futures."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self) -> Any:
        return _run_batch(*self.arguments)


class Cluster:
    """The scheduler at an address or, without one, `workers` local processes (one a core by default)."""

    def __init__(self, workers: int | None = None, scheduler: str | None = None) -> None:
        if workers is not None and workers < 1:
            raise UsageError(f"workers is {workers}; it must be at least 1.")
        self._workers = workers
        self._address = scheduler
        self._client: Client | None = None
        self._local: LocalCluster | None = None
        self._needs: Needs | None = None
        self.threads = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._client is not None:
            self._client.close()
        if self._local is not None:
            self._local.close()
        self._client = self._local = None

    @property
    def is_ready(self) -> bool:
        """Whether using it costs no start-up. Small jobs are otherwise quicker in the calling process."""
        return self._client is not None or self._address is not None

    def start(self, needs: Needs, *, most: int | None = None, preload: Sequence[str] = ()) -> None:
        """Connect if need be, and check the workers. `most` is how many the job can keep busy."""
        if self._client is None:
            if self._address is None:
                self.threads = min(self._workers or count_cores(), most or 2**31)
                self._local = LocalCluster(self.threads, preload)
            self._client = self._connect(self._local.address if self._local else self._address)
        if self._local is None and needs != self._needs:
            self._await_workers(time.monotonic(), FIRST_WORKER_SECONDS, block=True)
            check_workers(self._client, needs)
            self._needs = needs

    def _connect(self, address: str | None) -> Client:
        from distributed import Client

        try:
            return Client(address, set_as_default=False, timeout=30 if self._local else 10)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise TexstoreError(
                f"{address}: cannot connect to a Dask scheduler ({error}). Check the address, and for "
                "tls:// Dask's distributed.comm.tls settings."
            ) from error

    def _await_workers(self, since: float, patience: float, *, block: bool = False) -> bool:
        """Count the threads that there are now. True if there are any."""
        assert self._client is not None
        while True:
            threads = sum(self._client.nthreads().values())
            if self._local is None:
                self.threads = max(threads, 1)
            if not threads and time.monotonic() - since > patience:
                raise TexstoreError(
                    f"{self._client.scheduler.address}: no worker for {patience:.0f} s. Start some."
                )
            if threads or not block:
                return threads > 0
            time.sleep(0.2)

    def map(
        self,
        work: Callable[[T], R],
        batches: Iterable[T],
        *,
        on_crash: Callable[[T], R] | None = None,
    ) -> Iterator[R]:
        """Yield `work(batch)` for each batch, in order, with a bounded number in flight. Call `start` first.

        With `on_crash`, batches are lists. One that kills a worker twice is split, and an item that
        also kills one when nothing else is running gets `on_crash([item])` as its result.
        """
        from distributed import KilledWorker

        assert self._client is not None
        fresh = (_Slot(batch) for batch in batches)
        order: deque[_Slot] = deque()
        again: deque[_Slot] = deque()
        suspects: deque[_Slot] = deque()
        running: dict[Future, _Slot] = {}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

        def submit(slot: _Slot) -> None:
            assert self._client is not None
            task = _Sealed(self._needs, work, slot.batch)
            future = self._client.submit(task, key=f"texstore-{uuid.uuid4().hex}")
            running[future] = slot
            future.add_done_callback(finished.put)

        def mourn(slot: _Slot) -> None:
            slot.deaths += 1
            log.warning("A worker died. Its batch will be tried again.")
            if suspects and slot is suspects[0]:
                if slot.deaths > 3:  # twice alone, in case the first was bad luck
                    if on_crash is None:
                        raise TexstoreError("A task keeps killing its worker. Give the workers more memory.")
                    slot.result, slot.done = on_crash(suspects.popleft().batch), True
            elif slot.deaths == 1:
                again.append(slot)
            elif on_crash is None or len(slot.batch) == 1:
                suspects.append(slot)
            else:
                singles = [_Slot([item], deaths=1) for item in slot.batch]
                at = order.index(slot)
                del order[at]
                for single in reversed(singles):
                    order.insert(at, single)
                again.extend(singles)

        watch = self._watch()
        try:
            while True:
                limit = IN_FLIGHT * self.threads
                if suspects and not running:
                    submit(suspects[0])
                while not suspects and len(running) < limit:
                    if again:
                        submit(again.popleft())
                    elif len(order) < HELD_BACK * limit and (slot := next(fresh, None)):
                        order.append(slot)
                        submit(slot)
                    else:
                        break
                if order and order[0].done:
                    yield order.popleft().result
                    continue
                if not running:
                    return
                next(watch)
                try:
                    future = finished.get(timeout=0.2)
                except queue.Empty:
                    continue
                try:
                    result = self._fetch(future)
                except TimeoutError:
                    finished.put(future)  # its worker died with the result, so Dask computes it again
                except KilledWorker:
                    mourn(running.pop(future))
                else:
                    slot = running.pop(future)
                    slot.result, slot.done, slot.batch = result, True, None
                    if suspects and slot is suspects[0]:
                        suspects.popleft()
        finally:
            for future in running:
                future.release()

    def _fetch(self, future: Future) -> Any:
        from concurrent.futures import CancelledError

        try:
            if future.status == "lost":
                time.sleep(0.1)
                raise TimeoutError
            return future.result(timeout=30)
        except CancelledError as error:
            raise TexstoreError(
                "The Dask scheduler is gone, or cancelled the work. Run again; what was committed stays."
            ) from error

    def _watch(self) -> Iterator[None]:
        """Each step replaces dead local workers and, now and then, counts the workers."""
        seen = counted = time.monotonic()
        joined = False
        while True:
            if self._local is not None:
                self._local.revive(patient=joined)
            if time.monotonic() - counted > (2 if joined else 0.1):
                counted = time.monotonic()
                try:
                    if self._await_workers(seen, NO_WORKER_SECONDS):
                        seen, joined = counted, True
                except OSError as error:
                    raise TexstoreError(
                        f"The Dask scheduler is gone ({error}). Run again; what was committed stays."
                    ) from error
            yield


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
