"""Routes: status, the model in use, failed and missing photos, health and metrics."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from pydantic import BaseModel, Field

from texstore.errors import NotReadyError, TexstoreError
from texstore.store.fields import predicted_concepts
from texstore.store.files import current_files
from texstore.store.schema import State, predictions_table
from texstore.store.snapshot import Snapshot
from texstore.store.status import Status, list_failures, read_status
from texstore.web.activity import Activity
from texstore.web.retrain import Retraining, has_newest_labels
from texstore.web.service import Paged, Served, Service, Version

router = APIRouter(tags=["State"])

MISSING_NAMED = 100  # in the status
_COUNTS = {
    "files": "Photos in the results",
    "images": "Distinct images in the results",
    "regions": "Regions in the results",
    "classified": "Regions that have a prediction",
    "labels": "Labels in force",
    "failed": "Photos that could not be taken in",
    "waiting": "Photos that were still being written",
    "missing": "Photos that were gone at the last ingest",
    "size": "Bytes in the newest version",
    "version": "The newest version",
}


class ModelInUse(BaseModel):
    id: str | None = Field(
        description="The model whose predictions readers get; null before the first classify"
    )
    origin: Literal["starter", "trained", "file"] | None = Field(description="Where it came from")
    method: str | None = Field(description="Its kind of classifier")
    on: Literal["regions", "patches"] = Field(description="What it classifies")
    concepts: list[str] = Field(description="What it can name")
    up_to_date: bool = Field(description="Whether it learned from just the labels that the store has now")
    unclassified: int = Field(description="How many images it has not classified yet")


@dataclass
class ServerStatus(Activity, Status):
    model_in_use: ModelInUse
    retraining: Retraining
    missing_photos: list[str]
    last_change: str
    changed_at: datetime


class Newest(BaseModel):
    store: str | None = Field(
        description="Tells the store from one made later at its place; null if none exists"
    )
    version: int | None = Field(description="The newest version")
    retraining: Retraining


class Failure(BaseModel):
    root: str
    path: str
    state: Literal["failed", "waiting", "missing"] = Field(
        description="What the last ingest made of the photo"
    )
    reason: str


class FailurePage(BaseModel):
    total: int
    failures: list[Failure] = Field(description="One page of the photos")


class Health(BaseModel):
    status: Literal["ok"] = Field(default="ok", description="Anything else is an error reply")
    store: bool = Field(description="False until the first ingest has made the store")


def _find_snapshot(service: Service) -> Snapshot | None:
    with contextlib.suppress(NotReadyError):
        return service.live.newest().snapshot
    return None


@router.get("/api/status")
def get_status(service: Served, version: Version = None) -> ServerStatus:
    """What `texstore status --json` gives, with the sources' state, the runs and the model in use."""
    snapshot = service.live.at(version).snapshot
    missing = _describe_missing(snapshot, slice(MISSING_NAMED))
    return ServerStatus(
        **vars(snapshot.derive(read_status)),
        **vars(get_activity(service)),
        model_in_use=snapshot.derive(_describe_model),
        retraining=service.retrainer.progress,
        missing_photos=[f"{one.root}/{one.path}" for one in missing],
        last_change=snapshot.manifest.note,
        changed_at=datetime.fromtimestamp(snapshot.manifest.time, UTC),
    )


@router.get("/api/activity")
def get_activity(service: Served) -> Activity:
    """The sources and the scheduled runs alone. It answers before the store exists, too."""
    return service.monitor.read(_find_snapshot(service))


@router.get("/api/version")
def get_version(service: Served) -> Newest:
    """The newest version. It costs next to nothing, so poll this to follow the store."""
    retraining, snapshot = service.retrainer.progress, _find_snapshot(service)
    return Newest(
        store=snapshot.manifest.identity if snapshot else None,
        version=snapshot.version if snapshot else None,
        retraining=retraining,
    )


@router.get("/api/model")
def get_model(service: Served, version: Version = None) -> ModelInUse:
    """The model behind the predictions, and whether it lacks labels or photos."""
    return service.live.at(version).snapshot.derive(_describe_model)


def _describe_model(snapshot: Snapshot) -> ModelInUse:
    model = snapshot.manifest.predicted_by
    entry = snapshot.manifest.models.get(model or "", {})
    return ModelInUse(
        id=model,
        origin=entry.get("origin"),
        method=entry.get("method"),
        on="patches" if entry.get("grid") else "regions",
        concepts=predicted_concepts(snapshot),
        up_to_date=has_newest_labels(snapshot),
        unclassified=int((~snapshot.have_rows(predictions_table(model or ""), snapshot.live_layouts)).sum()),
    )


@router.get("/api/failures")
def get_failures(query: Annotated[Paged, Query()], service: Served) -> FailurePage:
    """The photos that failed or wait, with the reasons."""
    failures = service.live.at(query.version).snapshot.derive(list_failures)
    return FailurePage.model_validate({"total": len(failures), "failures": failures[query.page]})


@router.get("/api/missing")
def get_missing(query: Annotated[Paged, Query()], service: Served) -> FailurePage:
    """The photos that were gone at the last ingest, the most recently lost first."""
    snapshot = service.live.at(query.version).snapshot
    return FailurePage(
        total=len(snapshot.derive(_find_missing)), failures=_describe_missing(snapshot, query.page)
    )


def _find_missing(snapshot: Snapshot) -> np.ndarray:
    is_missing = current_files(snapshot) & (snapshot.column("files", "state") == State.MISSING)
    return np.flatnonzero(is_missing)[::-1]


def _describe_missing(snapshot: Snapshot, page: slice) -> list[Failure]:
    reason = "The file is gone. It keeps its labels if it comes back; `texstore prune` forgets it."
    return [
        Failure(
            root=snapshot.manifest.roots[row["root"]]["name"],
            path=row["path"],
            state="missing",
            reason=reason,
        )
        for row in snapshot.records("files", snapshot.derive(_find_missing)[page], ("root", "path"))
    ]


@router.get("/health")
def check_health(service: Served) -> Health:
    """200 while the server can do its work. It needs no token."""
    try:
        return Health(store=_find_snapshot(service) is not None)
    except TexstoreError:
        # The error's own message names the store's location, and this route is open to all.
        raise TexstoreError("The store cannot be read. /api/status says why.") from None


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(service: Served) -> Response:
    """Requests and latencies, and the figures of `/api/status`, for Prometheus."""
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()

    def put(name: str, meaning: str, value: float | datetime | None, **labels: str) -> None:
        if value is not None:
            if name not in gauges:
                gauges[name] = Gauge(f"texstore_{name}", meaning, labels, registry=registry)
            gauge = gauges[name].labels(**labels) if labels else gauges[name]
            gauge.set(value.timestamp() if isinstance(value, datetime) else value)

    snapshot, activity = _find_snapshot(service), get_activity(service)
    for name, meaning in _COUNTS.items():
        put(f"store_{name}", meaning, getattr(snapshot and snapshot.derive(read_status), name, 0))
    if snapshot is not None:
        model = snapshot.derive(_describe_model)
        put("store_unclassified", "Images that have no predictions yet", model.unclassified)
        put("model_up_to_date", "Whether the model has the newest labels", model.up_to_date)
        if model.id:
            put("model_info", "The model in use", 1, id=model.id, origin=model.origin or "", on=model.on)
    put("problems", "Unreachable sources, and flows whose last run failed", len(activity.problems))
    for source in activity.sources:
        is_up = None if source.state == "checking" else source.state != "unreachable"
        put("source_reachable", "Whether the source can be read", is_up, source=source.name)
        put("source_photos", "Its photos in the results", source.photos, source=source.name)
        put("source_missing", "Its photos that are gone", source.missing, source=source.name)
    for run in [*activity.schedules, *service.retrainer.progress.as_schedule()]:
        last, current = run.last, run.current
        is_well = None if last is None else last.outcome == "completed"
        put("run_last_success", "Whether the last run completed", is_well, flow=run.name)
        put("run_last_timestamp_seconds", "When it ended", last.ended if last else None, flow=run.name)
        put("run_next_timestamp_seconds", "When the next is due", run.next, flow=run.name)
        put("run_active", "Whether a run is under way", current is not None, flow=run.name)
        put("run_progress_ratio", "How far its step is", current.share if current else None, flow=run.name)
    return Response(
        generate_latest(service.metrics) + generate_latest(registry), media_type=CONTENT_TYPE_LATEST
    )
