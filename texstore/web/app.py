"""Put the routes, the page, the OpenAPI reference and the guards together."""

import contextlib
import time
from collections.abc import AsyncIterator
from importlib import resources
from pathlib import PurePath

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import texstore
from texstore.errors import TexstoreError
from texstore.flows.watch import Watch
from texstore.web import browse, changes, images, outlines, pictures, search, state, suggest, teaching
from texstore.web.activity import Monitor
from texstore.web.guards import Guards, Problem, explain_error
from texstore.web.reference import describe_fields, render_reference
from texstore.web.retrain import Retrainer
from texstore.web.service import BODY_BYTES, UPLOAD_BYTES, LiveStore, Service

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

_DESCRIPTION = (
    "Search a store's regions, fetch their features and pictures, and teach it concepts. Every request sees "
    "the newest commit. Boxes are `[x, y, width, height]` in the upright original's pixels. A JSON body may "
    f"have {BODY_BYTES >> 20} MiB, and a photo {UPLOAD_BYTES >> 20} MiB. Send the server's "
    'token as `Authorization: Bearer TOKEN`. An error is a 4xx status with `{"detail": "what to do"}`.'
)
_UPLOADS = {"/api/search/photo", "/api/preview", "/api/preview/regions"}
# Not from `mimetypes`, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def create_app(
    store: str,
    *,
    token: str | None,
    workers: int | None = None,
    scheduler: str | None = None,
    watch: Watch | None = None,
) -> FastAPI:
    service = Service(LiveStore(store), Retrainer(store, workers, scheduler), Monitor(watch))

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await anyio.to_thread.run_sync(service.retrainer.stop)

    app = FastAPI(
        title="texstore",
        version=texstore.__version__,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        redirect_slashes=False,
        responses={"4XX": {"model": Problem, "description": "What went wrong"}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for module in (search, browse, images, outlines, pictures, teaching, suggest, changes, state):
        app.include_router(module.router)
    app.include_router(images.features)
    for kind in (TexstoreError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, explain_error)
    public = {*_add_page(app), "/health", "/openapi.json"}
    schema = app.openapi()  # after the last route, or FastAPI would make it anew
    describe_fields(schema)
    if token:
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    app.add_middleware(Guards, token=token, public=public, uploads=_UPLOADS)
    app.add_middleware(measure_requests, service.metrics)
    return app


def measure_requests(app: ASGIApp, registry: CollectorRegistry) -> ASGIApp:
    """Count and time the requests to each route."""
    ProcessCollector(registry=registry)
    requests = Counter("texstore_http_requests", "Requests", ["route", "status"], registry=registry)
    seconds = Histogram(
        "texstore_http_request_seconds", "Time to answer", ["route"], buckets=_SECONDS, registry=registry
    )

    async def measured(scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def send_noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await app(scope, receive, send_noted)
        finally:
            if scope["type"] == "http":
                route = getattr(scope.get("route"), "name", "none")
                requests.labels(route, status).inc()
                seconds.labels(route).observe(time.perf_counter() - started)

    return measured


def _add_page(app: FastAPI) -> list[str]:
    """Serve the page's files and the API reference, and give their paths."""
    files = {
        f"/page/{file.name}": (file.read_bytes(), _TYPES[suffix])
        for file in (resources.files("texstore.web") / "page").iterdir()
        if (suffix := PurePath(file.name).suffix) in _TYPES
    }
    files["/"] = files.pop("/page/index.html")

    async def get_page(request: Request) -> Response:
        content, media_type = files[request.scope["path"]]
        return Response(content, media_type=media_type)

    def get_reference(request: Request) -> Response:
        scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
        return HTMLResponse(render_reference(app.openapi(), f"{scheme}://{request.url.netloc}"))

    for path in files:
        app.add_route(path, get_page, include_in_schema=False)
    app.add_route("/docs", get_reference, include_in_schema=False)
    return [*files, "/docs"]
