"""What long jobs report with: progress, the photos left out, and users' text made safe for a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TextIO

from texstore.photos.names import shown

LISTED = 10


@dataclass
class Problem:
    root: str
    path: str
    state: str  # failed, waiting or unreadable
    reason: str

    def __str__(self) -> str:
        return f"{self.state}: {self.root}/{self.path}: {self.reason}"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def list_problems(problems: Sequence[object]) -> list[str]:
    more = (
        [f"  … and {len(problems) - LISTED:,} more; --json lists them all."] if len(problems) > LISTED else []
    )
    return [*(f"  {problem}" for problem in problems[:LISTED]), *more]


# What is being done, how many are done, and of how many if that is known.
Progress = Callable[[str, int, int | None], None]
current_progress: ContextVar[Progress] = ContextVar("progress", default=lambda what, done, total: None)


def say(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print lines that may hold users' text, which must not act on the terminal."""
    stream = stream or sys.stdout
    for line in lines:
        print(shown(line).encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)


@contextlib.contextmanager
def showing_progress(also: Progress | None = None) -> Iterator[None]:
    """Show the block's progress on standard error, as a bar or as a log line every ten seconds."""
    starts: dict[str, tuple[float, int]] = {}
    logged = time.monotonic()
    bar: Any = None

    def update(what: str, done: int, total: int | None) -> None:
        nonlocal bar, logged
        if also is not None:
            also(what, done, total)
        now = time.monotonic()
        began, first = starts.setdefault(what, (now, done))
        rate = (done - first) / (now - began) if now > began else 0.0
        text = f"{done:,}" if total is None else f"{done:,}/{total:,}"
        if rate:
            text += f"  {rate:,.1f}/s"
            text += "" if total is None else f"  {timedelta(seconds=round((total - done) / rate))} left"
        if bar or sys.stderr.isatty():  # a bar puts its own stream in the place of standard error
            bar = bar or _start_bar()
            bar.update(bar.task_ids[0], description=what, completed=done, total=total, text=text)
        elif now - logged > 10:
            logged = now
            print(f"{what} {text}", file=sys.stderr, flush=True)

    token = current_progress.set(update)
    try:
        yield
    finally:
        current_progress.reset(token)
        if bar is not None:
            bar.stop()


def _start_bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    bar = Progress(
        "{task.description}",
        BarColumn(),
        "{task.fields[text]}",
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
    bar.add_task("", total=None, text="")
    bar.start()
    return bar
