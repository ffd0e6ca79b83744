"""Gather workers' results into commits that are frequent, yet take little of a run's time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from texstore.pipeline.collector import pausing_collector

T = TypeVar("T")

SECONDS = 2.0
MOST = 100  # results in a commit, so that the workers of a large cluster never wait for one
REST = 20  # between commits, this many times what the last one took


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
