"""Give up on a drive or a server that does not answer.

A call into a hung file system cannot be interrupted, and a thread for each call would cost more than a
rescan does. So all the work runs on one thread, and says which call it is in. If one takes too long, that
thread is left behind and the work starts again, with an error in the place of the call.
"""

from __future__ import annotations

import contextvars
import errno
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass
from typing import TypeVar

from texstore.errors import PassingError

P = TypeVar("P", bound=str | os.PathLike[str])
R = TypeVar("R")

MOST_HANGS = 3  # each costs the whole timeout


@dataclass(slots=True)
class _Attempt:
    seconds: float
    hung: tuple[str, ...]  # locations, each with a closing separator
    call: tuple[str | os.PathLike[str], float] | None = None  # what it waits for, and since when
    abandoned: bool = False


_attempt: contextvars.ContextVar[_Attempt | None] = contextvars.ContextVar("attempt", default=None)


def watched(call: Callable[[P], R], place: P) -> R:
    """Give ``call(place)``. Under `run_watched`, raise `TimeoutError` for a place that has hung."""
    attempt = _attempt.get()
    if attempt is None:
        return call(place)
    if attempt.abandoned:
        raise CancelledError
    if attempt.hung and os.path.join(place, "").startswith(attempt.hung):
        raise TimeoutError(errno.ETIMEDOUT, f"no answer in {attempt.seconds:g} s")
    attempt.call = place, time.monotonic()
    try:
        return call(place)
    finally:
        attempt.call = None


def run_watched(work: Callable[[], R], seconds: float) -> R:
    """Do work that changes nothing, and allow each of its `watched` calls so many seconds."""
    hung: list[str] = []
    while len(hung) < MOST_HANGS:
        attempt, future = _Attempt(seconds, tuple(os.path.join(place, "") for place in hung)), Future[R]()
        # Unlike a pool's, this thread cannot keep the process from ending.
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(_run, work, attempt, future), daemon=True).start()
        try:
            while not wait([future], min(seconds / 10, 1)).done:
                if (call := attempt.call) and time.monotonic() - call[1] > seconds:
                    hung.append(os.fspath(call[0]))
                    break
            else:
                return future.result()
        finally:
            attempt.abandoned = True
    raise PassingError(
        hung[0],
        f"it gave no answer in {seconds:g} s, nor did {' and '.join(hung[1:])}. Nothing was changed. "
        "Check the drive or the network, or leave them out with --exclude.",
    ) from TimeoutError()


def _run(work: Callable[[], R], attempt: _Attempt, future: Future[R]) -> None:
    _attempt.set(attempt)
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
