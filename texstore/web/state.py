"""Routes: status, failures, health and metrics."""

from __future__ import annotations

import contextlib
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from pydantic import BaseModel, Field

from texstore.errors import NotReadyError, TexstoreError
from texstore.store.status import Status, list_failures, read_status
from texstore.web.service import Paged, Served

router = APIRouter(tags=["State"])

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


class Failure(BaseModel):
    root: str
    path: str
    state: Literal["failed", "waiting"]
    reason: str


class FailurePage(BaseModel):
    total: int
    failures: list[Failure]


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    store: bool = Field(description="False until the first ingest has made the store")


@router.get("/api/status")
def get_status(service: Served) -> Status:
    """What the store holds, as `texstore status --json` gives it."""
    return service.live.newest().snapshot.derive(read_status)


@router.get("/api/failures")
def get_failures(query: Annotated[Paged, Query()], service: Served) -> FailurePage:
    """The photos that failed or wait, with the reasons."""
    failures = service.live.newest().snapshot.derive(list_failures)
    page = failures[query.offset : query.offset + query.limit]
    return FailurePage.model_validate({"total": len(failures), "failures": page})


@router.get("/health")
def check_health(service: Served) -> Health:
    """200 while the server can do its work. It needs no token."""
    try:
        service.live.newest()
    except NotReadyError:
        return Health(store=False)
    except TexstoreError:
        # The error's own message names the store's location, and this route is open to all.
        raise TexstoreError("The store cannot be read. /api/status says why.") from None
    return Health(store=True)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(service: Served) -> Response:
    """Requests, latencies and the store's counts, for Prometheus."""
    status, counts = None, CollectorRegistry()
    with contextlib.suppress(NotReadyError):
        status = get_status(service)
    for name, meaning in _COUNTS.items():
        Gauge(f"texstore_store_{name}", meaning, registry=counts).set(getattr(status, name, 0))
    return Response(
        generate_latest(service.metrics) + generate_latest(counts), media_type=CONTENT_TYPE_LATEST
    )
