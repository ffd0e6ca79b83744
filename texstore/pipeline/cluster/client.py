"""Fan batches of work out over a Dask cluster, which starts only when there is some."""

from __future__ import annotations

import contextlib
import logging
import pickle
import queue
import re
import ssl
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from texstore.errors import PassingError, TexstoreError, UsageError
from texstore.pipeline.cluster.fitness import REMEDY, Needs, check_workers, find_fault
from texstore.pipeline.cluster.local import LocalCluster

if TYPE_CHECKING:
    from distributed import Client, Future


log = logging.getLogger(__name__)
HELD_BACK = 16  # times as many results as may be in flight can wait for a slow batch before them


FIRST_WORKER_SECONDS = 120
NO_WORKER_SECONDS = 900
IN_FLIGHT = 2  # batches for each worker thread: one running and one ready


@dataclass(eq=False)
class Slot:
    """One batch, and what has become of it."""

    batch: Any
    deaths: int = 0
    result: Any = None
    done: bool = False


class Backlog:
    """The batches still to send or to hand on, in their order. It finds the item that kills workers."""

    def __init__(self, batches: Iterable[Any], on_crash: Callable[[Any], Any] | None) -> None:
        self._fresh, self._on_crash = map(Slot, batches), on_crash
        self._order: deque[Slot] = deque()
        self._again: deque[Slot] = deque()
        self._suspects: deque[Slot] = deque()  # each runs alone

    def take(self, running: int, limit: int) -> Slot | None:
        """Give a batch to send, if one may join those that are running."""
        if self._suspects:
            return None if running else self._suspects[0]
        if running >= limit:
            return None
        if self._again:
            return self._again.popleft()
        if len(self._order) < HELD_BACK * limit and (slot := next(self._fresh, None)):
            self._order.append(slot)
            return slot
        return None

    def finish(self, slot: Slot, result: Any) -> None:
        slot.result, slot.done, slot.batch = result, True, None
        if self._suspects and slot is self._suspects[0]:
            self._suspects.popleft()

    def pop_done(self) -> Slot | None:
        return self._order.popleft() if self._order and self._order[0].done else None

    def requeue(self, slot: Slot) -> None:
        """Take back a batch whose worker died."""
        slot.deaths += 1
        log.warning("A worker died. Its batch will be tried again.")
        if self._suspects and slot is self._suspects[0]:
            if slot.deaths > 3:  # twice alone, in case the first was bad luck
                if self._on_crash is None:
                    raise TexstoreError("A task keeps killing its worker. Give the workers more memory.")
                self.finish(slot, self._on_crash(slot.batch))
        elif slot.deaths == 1:
            self._again.append(slot)
        elif self._on_crash is None or len(slot.batch) == 1:
            self._suspects.append(slot)
        else:
            singles = [Slot([item], deaths=1) for item in slot.batch]
            at = self._order.index(slot)
            del self._order[at]
            for single in reversed(singles):
                self._order.insert(at, single)
            self._again.extend(singles)


class _PickledTask:
    """A task whose arguments only its worker unpacks. Dask would search them, and so would its scheduler."""

    def __init__(self, needs: bytes, work: bytes, batch: Any) -> None:
        self.needs, self.work, self.batch = needs, work, pickle.dumps(batch)

    def __call__(self) -> Any:
        # A worker that joined in mid-run has missed the check at the start.
        if (needs := pickle.loads(self.needs)) and (fault := find_fault(needs)):
            from distributed import get_worker

            raise TexstoreError(f"Worker {get_worker().address} {fault}\n{REMEDY}")
        return pickle.loads(self.work)(pickle.loads(self.batch))


def check_address(address: str | None) -> str | None:
    """Refuse a scheduler's address that Dask cannot use, without quoting one that may hold a password."""
    if address is not None and re.search("[@?]", address):
        raise UsageError(
            "A scheduler's address may not hold credentials. For tls://, set Dask's distributed.comm.tls."
        )
    if address is not None and not re.fullmatch(r"(\w+://\S+|\S+:\d+)", address):
        raise UsageError(f"{address!r} is not a scheduler's address. Give one such as tcp://host:8786.")
    return address


class Cluster:
    """The scheduler at an address or, without one, `workers` local processes (one a core by default)."""

    def __init__(self, workers: int | None = None, scheduler: str | None = None) -> None:
        if workers is not None and workers < 1:
            raise UsageError(f"workers is {workers}; it must be at least 1.")
        self._workers = workers
        self._address = check_address(scheduler)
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
        self._client = self._local = self._needs = None

    @property
    def is_ready(self) -> bool:
        """Whether using it costs no start-up. Small jobs are otherwise quicker in the calling process."""
        return self._client is not None or self._address is not None

    def start(self, needs: Needs, *, most: int | None = None, preload: Sequence[str] = ()) -> None:
        """Connect if need be, and check the workers. `most` is how many the job can keep busy."""
        if self._address is None:
            from dask.system import cpu_count  # which heeds a container's quota

            wanted = min(self._workers or cpu_count(), most or 2**31)
            if self._local is None:
                self._local, self.threads = LocalCluster(wanted, preload), wanted
            elif wanted > self.threads:
                self._local.grow(wanted)
                self.threads = wanted
        if self._client is None:
            self._client = self._connect(self._local.address if self._local else self._address)
        if self._local is None and needs != self._needs:
            with self._noticing_loss():
                self._await_workers(time.monotonic(), FIRST_WORKER_SECONDS, block=True)
                check_workers(self._client, needs)
            self._needs = needs

    def _connect(self, address: str | None) -> Client:
        from distributed import Client

        try:
            if local := self._local:
                return Client(
                    address, security=local.security, loop=local.loop, set_as_default=False, timeout=30
                )
            return Client(address, set_as_default=False, timeout=10)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error
            reason = (
                f"cannot connect to a Dask scheduler ({cause}). Check the address, and for tls:// Dask's "
                "distributed.comm.tls settings."
            )
            if isinstance(error, OSError) and cause is error:
                raise PassingError(address, reason) from error
            raise TexstoreError(f"{address}: {reason}") from error

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        """Let go of a scheduler that is gone, so that the next `start` connects anew."""
        try:
            yield
        except (OSError, CancelledError) as error:
            self.__exit__()
            raise PassingError(
                self._address or "The local cluster",
                "the Dask scheduler is gone, or cancelled the work. Run again; what was committed stays.",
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

    def map[T, R](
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
        import cloudpickle
        from distributed import KilledWorker

        assert self._client is not None
        common, backlog = (pickle.dumps(self._needs), cloudpickle.dumps(work)), Backlog(batches, on_crash)
        running: dict[Future, Slot] = {}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        watch = self._watch()
        try:
            while True:
                while slot := backlog.take(len(running), IN_FLIGHT * self.threads):
                    task = _PickledTask(*common, slot.batch)
                    future = self._client.submit(task, key=f"texstore-{uuid.uuid4().hex}")
                    running[future] = slot
                    future.add_done_callback(finished.put)
                if slot := backlog.pop_done():
                    yield slot.result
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
                    backlog.requeue(running.pop(future))
                else:
                    backlog.finish(running.pop(future), result)
        finally:
            for future in running:
                future.release()

    def _fetch(self, future: Future) -> Any:
        if future.status == "lost":
            time.sleep(0.1)
            raise TimeoutError
        try:
            return future.result(timeout=30)
        except CancelledError:
            with self._noticing_loss():
                raise
        except ImportError, AttributeError, TypeError:
            # A worker that joined in mid-run with other code, or none, could not even load the task.
            if self._client is not None and self._needs is not None:
                check_workers(self._client, self._needs)
            raise

    def _watch(self) -> Iterator[None]:
        """Each step replaces dead local workers and, now and then, counts the workers."""
        seen = counted = time.monotonic()
        joined = False
        while True:
            if self._local is not None:
                self._local.revive(patient=joined)
            if time.monotonic() - counted > (2 if joined else 0.1):
                counted = time.monotonic()
                with self._noticing_loss():
                    if self._await_workers(seen, NO_WORKER_SECONDS):
                        seen, joined = counted, True
            yield
