"""Routes: concepts, labels, and retraining on them."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from texstore.catalogs import Catalog, colour_of, load_catalog
from texstore.errors import NotReadyError, TexstoreError
from texstore.models import load_stored_model
from texstore.store import label_history
from texstore.store.fields import predicted_concepts
from texstore.store.labels import active_labels, region_labels
from texstore.store.snapshot import Snapshot
from texstore.web.images import Region, describe_regions
from texstore.web.retrain import Retraining
from texstore.web.service import HITS, Asked, Id, Ids, Paged, Served, Text

SOURCE = "web"

router = APIRouter(prefix="/api", tags=["Teaching"])


class Concept(BaseModel):
    name: str
    colour: str
    predicted: bool = Field(description="Whether the model behind the predictions knows it")
    photos: int = Field(description="How many photos contain it")
    labels: int = Field(description="How many regions are labelled with it")


class Labelling(Asked):
    regions: Ids = Field(max_length=HITS)
    concept: Text | None = Field(
        description="A known or a new concept; `unknown` for none of them; null withdraws their labels"
    )

    model_config = ConfigDict(json_schema_extra={"examples": [{"regions": [0, 1], "concept": "snow"}]})


class Undoing(Asked):
    regions: Ids = Field(max_length=HITS)
    version: Id = Field(description="The version whose labels these regions get back")
    until: Id | None = Field(None, description="The version that the change made; by default, the next one")


class LabelChange(BaseModel):
    regions: list[Region] = Field(description="As they are now, with labels as the store spells them")
    version: int
    undo: Undoing = Field(description="Post this to /api/labels/undo to take the change back")


class LabelQuery(Paged):
    concept: Text | None = None


class LabelPage(BaseModel):
    total: int
    regions: list[Region]


def list_labelled(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    """List the regions in the results that have a label, newest first, and those labels."""
    regions = snapshot.column("labels", "region")[active_labels(snapshot)[::-1]]
    regions = regions[np.sort(np.unique(regions, return_index=True)[1])]
    regions = regions[snapshot.are_live_regions(regions)]
    return regions, region_labels(snapshot, regions)


def _report(edit: label_history.Edit, regions: list[int]) -> LabelChange:
    after = edit.after
    undo = Undoing(regions=regions, version=edit.before, until=after.version)
    return LabelChange(regions=describe_regions(after, np.array(regions)), version=after.version, undo=undo)


def find_catalog(snapshot: Snapshot) -> Catalog:
    """Find the catalog that gives concepts their colours."""
    manifest = snapshot.manifest
    if manifest.catalog is not None:
        return Catalog.from_dict(manifest.catalog)
    with contextlib.suppress(TexstoreError):  # colours are no reason to fail
        if manifest.predicted_by and (
            own := load_stored_model(snapshot, manifest.predicted_by).read_catalog()
        ):
            return own
    return load_catalog("holiday")


@router.get("/concepts")
def list_concepts(service: Served) -> list[Concept]:
    """Every concept that is predicted or labelled, the commonest first."""
    store = service.live.newest()
    catalog, predicted = store.snapshot.derive(find_catalog), predicted_concepts(store.snapshot)
    labels = Counter(store.snapshot.derive(list_labelled)[1])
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


@router.get("/labels")
def list_labels(query: Annotated[LabelQuery, Query()], service: Served) -> LabelPage:
    """The labelled regions, newest first."""
    store = service.live.newest()
    regions, labels = store.snapshot.derive(list_labelled)
    if query.concept is not None:
        regions = regions[labels == query.concept]
    page = regions[query.offset : query.offset + query.limit]
    return LabelPage(total=len(regions), regions=describe_regions(store.snapshot, page))


@router.post("/labels")
def label_regions(labelling: Labelling, service: Served) -> LabelChange:
    """Give regions a concept, in the place of the labels that they had."""
    with service.labelling:
        snapshot = service.live.newest().snapshot
        edit = label_history.label_regions(snapshot, labelling.regions, labelling.concept, SOURCE)
    return _report(edit, labelling.regions)


@router.post("/labels/undo")
def undo_labels(undoing: Undoing, service: Served) -> LabelChange:
    """Take a change of labels back. 409 if any of its regions has been labelled otherwise since."""
    with service.labelling:
        snapshot = service.live.newest().snapshot
        until = min(undoing.version + 1, snapshot.version) if undoing.until is None else undoing.until
        edit = label_history.undo_edit(snapshot, undoing.regions, undoing.version, until, SOURCE)
    return _report(edit, undoing.regions)


@router.post("/retrain", status_code=202)
def start_retraining(service: Served) -> Retraining:
    """Train on the labels and then classify every photo, in the background. 409 while a run is under way."""
    snapshot = service.live.newest().snapshot
    if not len(active_labels(snapshot)):
        raise NotReadyError("There are no labels to learn from. Label some regions first.")
    return service.retrainer.start(snapshot)


@router.get("/retrain")
async def get_retraining(service: Served) -> Retraining:
    """How the latest run stands."""
    return service.retrainer.progress
