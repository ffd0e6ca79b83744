"""The Prefect flows, and the `flow` and `task` decorators that they are written with.

These stand for Prefect's own, but import Prefect only when a flow is used as one. So the same function
serves as `texstore.ingest`, as the command and as the flow, and the first two start a second sooner.
"""

import functools
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# While a flow runs: what makes a Prefect task of a function and its name.
task_maker: ContextVar[Callable[..., Any] | None] = ContextVar("task_maker", default=None)


class flow[**P, R]:
    """Make a Prefect flow of a function that returns a report. `plain` is the function itself."""

    plain: Callable[P, R]

    def __init__(self, function: Callable[P, R]) -> None:
        vars(self).update(plain=function, __doc__=function.__doc__, __module__=function.__module__)

    @functools.cached_property
    def real(self) -> Any:
        """Prefect's own `Flow`, to which this object passes everything on."""
        turn_off_usage_reports()
        from .engine import make_flow

        return make_flow(self.plain, self.__module__)

    def __call__(self, *arguments: P.args, **options: P.kwargs) -> R:
        return self.real(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.real, name, value)

    def __reduce__(self) -> str:
        return self.plain.__name__

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Prefect checks with `isinstance` that a deployment's entry point is a flow."""
        return type(self.real)


def task[**P, R](name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function a Prefect task inside a flow, and a plain call elsewhere.

    The name may quote parameters, as in "extract wave {number}". A task is tried again if a drive or a
    network fails, so it must be safe to repeat. Keep its inputs and its result small: Prefect searches them
    item by item, and they are logged. The first parameter, the state of the run, is not logged.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*arguments: P.args, **options: P.kwargs) -> R:
            make = task_maker.get()
            return (make(function, name) if make else function)(*arguments, **options)

        return call

    return decorate


def turn_off_usage_reports() -> None:
    """Do it through the environment, since the servers and runs that Prefect starts are other processes."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")


# Whoever imports a flow is about to use Prefect. The plain functions leave the environment alone.
if "texstore.api" not in sys.modules:
    turn_off_usage_reports()
