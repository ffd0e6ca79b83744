"""Routes: the concepts that a store knows, from its model, its labels and its catalog."""

from __future__ import annotations

import contextlib
from collections import Counter

from fastapi import APIRouter
from pydantic import BaseModel, Field

from texstore.concepts.catalog import Catalog, colour_of, load_catalog
from texstore.errors import TexstoreError
from texstore.store.models import load_stored_model
from texstore.store.predictions import predicted_concepts
from texstore.store.snapshot import Snapshot
from texstore.web.service import Served
from texstore.web.teaching import list_labelled

router = APIRouter(prefix="/api", tags=["Search"])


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


@router.get("/concepts")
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
