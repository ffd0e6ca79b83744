"""On a worker: read ahead, and keep one photo's failure or hang from stopping its batch."""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from queue import SimpleQueue

from texstore.errors import ChangingError, PassingError, PathError
from texstore.sources.base import run_into
from texstore.store.schema import State

PHOTO_SECONDS = 300.0
CRASHED = (
    "it crashed the worker that opened it. The file is probably damaged, or too big for the worker's memory."
)

# Threads are used again, as a new one often starts on a busy core. By process, as a fork takes none along.
_idle: dict[int, list[SimpleQueue]] = defaultdict(list)

AHEAD, AHEAD_BYTES = 3, 2**26  # a larger file is read in its turn


def run_in_time[R](step: Callable[[], R], seconds: float, error: PathError) -> R:
    return wait_for(start_step(step), seconds, error)


def start_step[R](step: Callable[[], R]) -> Future[R]:
    """Run a step on a thread that, unlike a pool's, cannot keep the process from ending."""
    future: Future[R] = Future()
    try:
        inbox = _idle[os.getpid()].pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    inbox.put((future, step))
    return future


def _serve(inbox: SimpleQueue) -> None:
    while True:
        run_into(*inbox.get())
        _idle[os.getpid()].append(inbox)


def wait_for[R](future: Future[R], seconds: float, error: PathError) -> R:
    """Give up on a step that hangs. Its thread cannot be stopped, and is left behind."""
    if not wait([future], seconds).done:
        raise error
    return future.result()


def explain_failure(error: Exception, path: str) -> tuple[State, str]:
    """Say what became of a photo, and why."""
    if isinstance(error, MemoryError) or isinstance(error.__cause__, MemoryError):
        return State.INTERRUPTED, "the worker ran out of memory. The next run tries again."
    if not isinstance(error, PathError):
        return State.FAILED, f"describing it failed ({type(error).__name__}: {error})."
    reason = error.reason if error.path == path else str(error)
    # A reason can quote a name that is not UTF-8.
    reason = reason.encode(errors="backslashreplace").decode()
    if isinstance(error, ChangingError):
        return State.WAITING, reason
    return State.INTERRUPTED if isinstance(error, PassingError) else State.FAILED, reason


def read_ahead(reads: Iterable[tuple[int, Callable[[], bytes]]]) -> Iterator[Future[bytes]]:
    """Start each read, given with its file's size, a little before its turn. Yield them in order."""
    started: deque[tuple[int, Future[bytes]]] = deque()
    for size, read in reads:
        while started and (len(started) > AHEAD or size + sum(one for one, _ in started) > AHEAD_BYTES):
            yield started.popleft()[1]
        started.append((size, start_step(read)))
    while started:
        yield started.popleft()[1]


def finish_reading(reading: Future[bytes], path: str, seconds: float) -> bytes:
    return wait_for(reading, seconds, PassingError(path, f"reading it took over {seconds:.0f} s."))
