"""Make a Prefect flow of a function that calls pipelines."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
from prefect import Flow, get_run_logger, settings
from prefect.states import Failed

from texstore.backends import absolute, is_url
from texstore.errors import TexstoreError
from texstore.photos.names import shown
from texstore.pipeline.cluster.client import check_address
from texstore.pipeline.runner import running
from texstore.reports import showing_progress

from .own_server import ensuring_server
from .stages import forwarding_logs, publish_summary, run_stage, spelling_out_errors

R = TypeVar("R")

RECORDED_ITEMS = 100  # of a list: a shell's pattern can name more photos than Prefect takes parameters
_CLUSTER = [
    Parameter("workers", Parameter.KEYWORD_ONLY, default=None, annotation=int | None),
    Parameter("scheduler", Parameter.KEYWORD_ONLY, default=None, annotation=str | None),
]


class PipelineFlow(Flow[..., R]):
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
    if isinstance(value, list | tuple | set):
        items = [_record(item) for item in value]
        more = len(items) - RECORDED_ITEMS
        return items[:RECORDED_ITEMS] + ([f"… and {more:,} more"] if more > 0 else [])
    if isinstance(value, str | os.PathLike):
        return shown(absolute(value) if is_url(value) else os.fspath(value))
    return value


@contextlib.contextmanager
def explaining_server_errors() -> Iterator[None]:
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


def pipeline_flow(options: type | None = None) -> Callable[[Callable[..., R]], PipelineFlow[R]]:
    """Decorate `steps(runner, ..., **options)`, which returns a report.

    The flow takes the parameters of `steps` after `runner`, the fields of the dataclass `options`,
    and `workers` and `scheduler`.
    """

    def decorate(steps: Callable[..., R]) -> PipelineFlow[R]:
        name = steps.__name__.replace("_", "-")

        def run(
            *arguments: Any, workers: int | None = None, scheduler: str | None = None, **rest: Any
        ) -> Any:
            try:
                with (
                    forwarding_logs(),
                    spelling_out_errors(),
                    showing_progress() as progress,
                    running(workers, scheduler, progress=progress, run_stage=run_stage) as runner,
                ):
                    report: Any = steps(runner, *arguments, **rest)
                publish_summary(name, report.summary())
            except Exception as error:
                if not isinstance(error, TexstoreError | OSError):
                    get_run_logger().exception("This error was not expected.")
                # Prefect raises this to the caller. An error raised here it would also pickle to disk,
                # with its causes, and those can quote an access key.
                return Failed(data=error, message=shown(str(error)))
            return report

        _, *own = inspect.signature(steps, eval_str=True).parameters.values()
        parameters = (
            [one for one in own if one.kind is not one.VAR_KEYWORD] + _list_fields(options) + _CLUSTER
        )
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(run, attribute, getattr(steps, attribute))
        return PipelineFlow(run, name=f"texstore-{name}", persist_result=False, validate_parameters=False)

    return decorate


def _list_fields(options: type | None) -> list[Parameter]:
    if options is None:
        return []
    types = typing.get_type_hints(options)
    return [
        Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=types[field.name])
        for field in dataclasses.fields(options)
    ]
