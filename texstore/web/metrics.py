"""Prometheus metrics. Labels are route names and status codes, so that no client can add a series."""

from __future__ import annotations

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from texstore.store.status import Status

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_COUNTS = {
    "files": "Photos in the results",
    "images": "Distinct images in the results",
    "regions": "Regions in the results",
    "classified": "Regions that have a prediction",
    "labels": "Labels in force",
    "failed": "Photos that could not be taken in",
    "waiting": "Photos that were still being written",
    "size": "Bytes in the newest version",
    "version": "The newest version",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("texstore_http_requests", "Requests", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "texstore_http_request_seconds", "Time to answer", ["route"], buckets=_SECONDS, registry=registry
        )
        self._counts = {
            name: Gauge(f"texstore_store_{name}", meaning, registry=registry)
            for name, meaning in _COUNTS.items()
        }

    def render(self, status: Status | None) -> bytes:
        for name, gauge in self._counts.items():
            gauge.set(getattr(status, name, 0))
        return generate_latest(self._registry)


class Measured:
    def __init__(self, app: ASGIApp, *, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, send_noted)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
