"""Run a pipeline's stages as Prefect tasks, and give Prefect its logs and its summary."""

from __future__ import annotations

import contextlib
import errno
import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from obstore.exceptions import GenericError
from prefect import Task, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler, PrefectConsoleHandler
from prefect.runtime import deployment

from texstore.errors import PassingError, PathError, StoreError, TexstoreError
from texstore.photos.names import shown

RETRY_SECONDS = [1.0, 5.0]
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EHOSTDOWN, errno.EHOSTUNREACH}


def may_pass(error: object) -> bool:
    """Whether another try can help: a drive or a network failed, rather than what was asked."""
    if isinstance(error, StoreError):
        return may_pass(error.__cause__ or error.__context__)
    if isinstance(error, OSError):
        return isinstance(error, ConnectionError | TimeoutError) or error.errno in _PASSING
    if isinstance(error, GenericError):  # all of S3's failures but a few, its refusals among them
        return not re.search(r"status code: 40[0-4]", str(error))
    # A drive that hangs has had its time already.
    return isinstance(error, PassingError) and not isinstance(error.__cause__, TimeoutError)


@contextlib.contextmanager
def spelling_out_errors() -> Iterator[None]:
    """Prefect cannot record an error that quotes a name which is not UTF-8, and would leave its run open."""
    try:
        yield
    except TexstoreError as error:
        error.args = tuple(str(text).encode(errors="backslashreplace").decode() for text in error.args)
        if isinstance(error, PathError):
            error.path, error.reason = error.args
        raise


def run_stage(name: str, step: Callable[[], Any], retry: bool) -> Any:
    # Inputs and results go round Prefect, which would search them item by item for its futures.
    results = []

    def stage() -> None:
        with spelling_out_errors():
            results.append(step())

    Task(
        stage,
        name=shown(name),
        task_run_name=shown(name).replace("{", "{{").replace("}", "}}"),
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS) if retry else 0,
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=lambda task, task_run, state: may_pass(state.data),
    )()
    return results[0]


def publish_summary(flow: str, lines: Sequence[str]) -> None:
    if deployment.id:  # no caller is there to print it
        for line in lines:
            get_run_logger().info("%s", shown(line))
    # As an indented code block, in which nothing that a file's name holds is Markdown or HTML.
    block = "\n".join(f"    {shown(line)}" for line in lines)
    create_markdown_artifact(f"# {flow}\n\n{block}\n", key=f"texstore-{flow}")


class _RunLogs(APILogHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if FlowRunContext.get():
            super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        return shown(record.getMessage())


_RUN_LOGS = _RunLogs()


def _drop_traceback(record: logging.LogRecord) -> bool:
    """An error that says what to do needs none."""
    if record.exc_info and isinstance(record.exc_info[1], TexstoreError | OSError):
        record.exc_info = None
    return True


def _erase_bar(record: logging.LogRecord) -> bool:
    """Make room on the terminal for a log line. The progress bar draws itself again below it."""
    if sys.__stderr__ is not None and sys.stderr is not sys.__stderr__ and sys.stderr.isatty():
        sys.__stderr__.write("\r\x1b[2K")
    return True


@contextlib.contextmanager
def forwarding_logs() -> Iterator[None]:
    """Send what texstore logs to the run that it logs in."""
    logging.getLogger("prefect.task_runs").addFilter(_drop_traceback)
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.addFilter(_erase_bar)
    logger = logging.getLogger("texstore")
    logger.addHandler(_RUN_LOGS)
    level = logger.level
    logger.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
