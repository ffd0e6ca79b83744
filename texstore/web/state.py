"""Routes: status, concepts, failures, health and metrics."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from texstore.catalogs import Catalog, colour_of, load_catalog
from texstore.errors import NotReadyError, TexstoreError
from texstore.models import load_stored_model
from texstore.store.fields import predicted_concepts
from texstore.store.snapshot import Snapshot
from texstore.store.status import Status, list_failures, read_status
from texstore.web.service import Paged, Served
from texstore.web.teaching import list_labelled

router = APIRouter(tags=["State"])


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
    status = None
    with contextlib.suppress(NotReadyError):
        status = get_status(service)
    return Response(service.metrics.render(status), media_type=CONTENT_TYPE_LATEST)


class Concept(BaseModel):
    name: str
    colour: str
    predicted: bool = Field(description="Whether the model behind the predictions knows it")
    photos: int = Field(description="How many photos contain it")
    labels: int = Field(description="How many regions are labelled with it")


def find_catalog(snapshot: Snapshot) -> Catalog:
    """The catalog that gives concepts their colours."""
    manifest = snapshot.manifest
    if manifest.catalog is not None:
        return Catalog.from_dict(manifest.catalog)
    with contextlib.suppress(TexstoreError):  # colours are no reason to fail
        if manifest.predicted_by and (
            own := load_stored_model(snapshot, manifest.predicted_by).read_catalog()
        ):
            return own
    return load_catalog("holiday")


def _count_labels(snapshot: Snapshot) -> Counter[str]:
    return Counter(snapshot.derive(list_labelled)[1])


@router.get("/api/concepts")
def list_concepts(service: Served) -> list[Concept]:
    """Every concept that is predicted or labelled, the commonest first."""
    store = service.live.newest()
    catalog, predicted = store.snapshot.derive(find_catalog), predicted_concepts(store.snapshot)
    labels = store.snapshot.derive(_count_labels)
    photos = Counter(store.searcher.count_concepts())
    return [
        Concept(
            name=name,
            colour=colour_of(name, catalog),
            predicted=name in predicted,
            photos=photos[name],
            labels=labels[name],
        )
        for name in sorted({*predicted, *labels}, key=lambda name: (-photos[name], name))
    ]
