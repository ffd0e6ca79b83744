"""On a worker: read the next photos while one is described, so that a slow drive or S3 idles no core."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from texstore.errors import PassingError
from texstore.pipeline.ingest.guard import start_step, wait_for

AHEAD, AHEAD_BYTES = 3, 2**26  # a larger file is read in its turn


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
