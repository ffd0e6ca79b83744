"""Put the routes, the page and the guards together."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import AsyncIterator
from importlib import resources
from pathlib import PurePath

import anyio
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

import texstore
from texstore.errors import TexstoreError
from texstore.web import concepts, features, images, limits, pictures, search, state, teaching
from texstore.web.guards import Guards
from texstore.web.live import LiveStore
from texstore.web.metrics import Measured
from texstore.web.problems import Problem, explain_error
from texstore.web.reference import render_reference
from texstore.web.retrain import Retrainer
from texstore.web.service import Service

_DESCRIPTION = (
    "Search a store's regions, fetch their features and pictures, and teach it concepts. Every request sees "
    "the newest commit. Boxes are `[x, y, width, height]` in the upright original's pixels. A JSON body may "
    f"have {limits.BODY_BYTES >> 20} MiB, and a photo {limits.UPLOAD_BYTES >> 20} MiB. Send the server's "
    'token as `Authorization: Bearer TOKEN`. An error is a 4xx status with `{"detail": "what to do"}`.'
)
# Not from `mimetypes`, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def create_app(
    store: str, *, token: str | None, workers: int | None = None, scheduler: str | None = None
) -> FastAPI:
    service = Service(LiveStore(store), Retrainer(store, workers, scheduler))

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=service.live.warm, daemon=True).start()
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
    for module in (search, concepts, images, features, pictures, teaching, state):
        app.include_router(module.router)
    for kind in (TexstoreError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, explain_error)
    if token:
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    public = {*_add_page(app), "/health", "/openapi.json"}
    app.add_middleware(Guards, token=token, public=public, uploads={"/api/search/photo", "/api/preview"})
    app.add_middleware(Measured, metrics=service.metrics)
    return app


def _add_page(app: FastAPI) -> list[str]:
    """Serve the page's files and the API reference, and give their paths."""
    files = {
        f"/page/{file.name}": (file.read_bytes(), _TYPES[suffix])
        for file in (resources.files("texstore.web") / "page").iterdir()
        if (suffix := PurePath(file.name).suffix) in _TYPES
    }
    files["/"] = files.pop("/page/index.html")
    reference = functools.cache(lambda: render_reference(app.openapi()))

    async def get_page(request: Request) -> Response:
        content, media_type = files[request.scope["path"]]
        return Response(content, media_type=media_type)

    def get_reference(request: Request) -> Response:
        return HTMLResponse(reference())

    for path in files:
        app.add_route(path, get_page, include_in_schema=False)
    app.add_route("/docs", get_reference, include_in_schema=False)
    return [*files, "/docs"]
