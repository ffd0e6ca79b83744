"""What `flow` and `task` do when Prefect is in use: flows, retried tasks, logs and artifacts."""

import contextlib
import errno
import functools
import inspect
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

import httpx
from obstore.exceptions import GenericError
from prefect import Flow, Task, artifacts, get_run_logger, settings
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler, PrefectConsoleHandler
from prefect.runtime import deployment
from prefect.states import Failed

from texstore.backends import absolute, is_url
from texstore.errors import PassingError, PathError, StoreError, TexstoreError
from texstore.options import read_sections
from texstore.photos.names import shown
from texstore.pipeline.cluster.client import check_address
from texstore.reports import showing_progress

from . import task_maker
from .own_server import ensuring_server

RECORDED_ITEMS = 100  # of a list: a shell's pattern can name more photos than Prefect takes parameters
RETRY_SECONDS = [1.0, 5.0]
PROGRESS_SECONDS = 10.0  # between updates of the progress artifact; a shorter run has none
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.EHOSTDOWN, errno.EHOSTUNREACH}


def make_flow(function: Callable[..., Any], module: str) -> PipelineFlow[Any]:
    """Make the flow that deployments find under the function's name in `module`."""
    name = function.__name__.replace("_", "-")

    @functools.wraps(function)
    def run(*arguments: Any, **options: Any) -> Any:
        try:
            with _in_flow_run():
                report = function(*arguments, **options)
            publish_summary(name, report.summary())
        except Exception as error:
            if not isinstance(error, TexstoreError | OSError):
                get_run_logger().exception("This error was not expected.")
            # Prefect raises this to the caller. An error raised here it would also pickle to disk,
            # with its causes, and those can quote an access key.
            return Failed(data=error, message=shown(str(error)))
        return report

    run.__module__ = module
    return PipelineFlow(
        run,
        name=f"texstore-{name}",
        description=read_sections(function)[""],
        persist_result=False,
        validate_parameters=False,
    )


@contextlib.contextmanager
def _in_flow_run() -> Iterator[None]:
    token = task_maker.set(make_task)
    try:
        with _forwarding_logs(), _spelling_out_errors(), showing_progress(ProgressArtifact().update):
            yield
    finally:
        task_maker.reset(token)


class PipelineFlow[R](Flow[..., R]):
    """A flow that finds or starts its server, and keeps credentials out of Prefect's records."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        defaults: dict[Any, Any] = {
            # Prefect has read the environment already if it was imported before this package.
            settings.PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: False,
        }
        with (
            settings.temporary_settings(set_defaults=defaults),
            ensuring_server(),
            explaining_server_errors(),
        ):
            return super().__call__(*arguments, **options)

    def with_options(self, **changes: Any) -> Flow[..., R]:
        changed = super().with_options(**changes)
        changed.__class__ = PipelineFlow  # Prefect makes a plain flow, which would record any URL
        return changed

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Give what Prefect records of a run. A URL with credentials is refused here, before there is one."""
        recorded = {name: _record(value) for name, value in parameters.items() if name != "scheduler"}
        return super().serialize_parameters(
            recorded | {"scheduler": check_address(parameters.get("scheduler"))}
        )


def _record(value: Any) -> Any:
    """Make a value short and printable. A URL with credentials is refused."""
    if isinstance(value, dict):
        return {name: _record(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set):
        items = [_record(item) for item in value]
        more = len(items) - RECORDED_ITEMS
        return items[:RECORDED_ITEMS] + ([f"… and {more:,} more"] if more > 0 else [])
    if isinstance(value, str | os.PathLike):
        return shown(absolute(value) if is_url(value) else os.fspath(value))
    return value


@contextlib.contextmanager
def explaining_server_errors() -> Iterator[None]:
    """Turn a failure to reach the Prefect server into an error that says what to do."""
    try:
        yield
    except (RuntimeError, httpx.HTTPError) as error:
        cause = error if isinstance(error, httpx.HTTPError) else error.__cause__
        if not isinstance(cause, httpx.HTTPError):
            raise
        # Neither the URL nor the error is quoted whole: they can hold a password.
        server = urlsplit(settings.get_current_settings().api.url or "//localhost").netloc.rpartition("@")[2]
        refused = isinstance(cause, httpx.HTTPStatusError)
        fault = f"answered {cause.response.status_code}" if refused else "does not answer"  # type: ignore[attr-defined]
        raise TexstoreError(
            f"The Prefect server at {server} {fault}. Start it, or check PREFECT_API_URL and its credentials."
        ) from None


def make_task[R](function: Callable[..., R], name: str) -> Task[..., R]:
    """Make a task that logs its inputs and its result, since Prefect's UI shows neither by itself."""

    @functools.wraps(function)
    def run(*arguments: Any, **options: Any) -> R:
        _, *inputs = inspect.signature(function).bind(*arguments, **options).arguments.items()
        if given := _drop_unset(dict(inputs)):
            get_run_logger().info("Inputs: %s", _record(given))
        with _spelling_out_errors():
            result = function(*arguments, **options)
        if result is not None:
            get_run_logger().info("Result: %s", _record(result))
        return result

    return Task(
        run,
        name=name.partition(" {")[0],
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=lambda task, task_run, state: may_pass(state.data),
    )


def _drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    inner = {name: _drop_unset(one) if isinstance(one, dict) else one for name, one in options.items()}
    return {name: one for name, one in inner.items() if one not in (None, {}, [])}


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
def _spelling_out_errors() -> Iterator[None]:
    """Prefect cannot record an error that quotes a name which is not UTF-8, and would leave its run open."""
    try:
        yield
    except TexstoreError as error:
        error.args = tuple(str(text).encode(errors="backslashreplace").decode() for text in error.args)
        if isinstance(error, PathError):
            error.path, error.reason = error.args
        raise


class ProgressArtifact:
    """A run's progress bar in Prefect's UI. Its description reads like "Ingesting 1,200/5,000"."""

    def __init__(self) -> None:
        self._id: UUID | None = None
        self._due = time.monotonic() + PROGRESS_SECONDS

    def update(self, what: str, done: int, total: int | None) -> None:
        if not total or not (time.monotonic() >= self._due or (self._id and done == total)):
            return
        percent, description = min(100 * done / total, 100), f"{what} {done:,}/{total:,}"
        with contextlib.suppress(httpx.HTTPError):  # a server that is away must not stop the work
            if self._id is None:
                self._id = artifacts.create_progress_artifact(percent, description=description)  # type: ignore[assignment]
            else:
                artifacts.update_progress_artifact(self._id, percent, description)
        self._due = time.monotonic() + PROGRESS_SECONDS


def publish_summary(flow: str, lines: Sequence[str]) -> None:
    """Keep a run's summary as an artifact."""
    if deployment.id:  # no caller is there to print it
        for line in lines:
            get_run_logger().info("%s", shown(line))
    # As an indented code block, in which nothing that a file's name holds is Markdown or HTML.
    block = "\n".join(f"    {shown(line)}" for line in lines)
    artifacts.create_markdown_artifact(f"# {flow}\n\n{block}\n", key=f"texstore-{flow}")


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
def _forwarding_logs() -> Iterator[None]:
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
