"""Routes: labels, and retraining on them."""

import contextlib
from typing import Annotated, Literal, NamedTuple

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from texstore.catalogs import Catalog, load_catalog
from texstore.errors import NotFoundError, NotReadyError, TexstoreError, UsageError
from texstore.models import load_stored_model
from texstore.names import fold_name
from texstore.store import label_edits
from texstore.store.labels import active_labels, are_shown_boxes, name_labels
from texstore.store.manifest import find_manifest
from texstore.store.snapshot import Snapshot
from texstore.web.images import LabelledBox, Region, describe_boxes, describe_regions
from texstore.web.retrain import Retraining
from texstore.web.service import HITS, Asked, Id, Ids, Paged, Served, Text

SOURCE = "web"

router = APIRouter(prefix="/api", tags=["Teaching"])


class BoxInImage(Asked):
    image: Id
    box: list[Id] = Field(min_length=4, max_length=4)


class Labelling(Asked):
    regions: list[Id] = Field([], max_length=HITS, description="Give either regions or boxes")
    boxes: list[BoxInImage] = Field(
        [], max_length=HITS, description="Rectangles, which need not fit a region"
    )
    concept: Text | None = Field(
        description="A known or a new concept; `unknown` for none of them; null withdraws their labels"
    )

    model_config = ConfigDict(json_schema_extra={"examples": [{"regions": [0, 1], "concept": "example"}]})


class Renaming(Asked):
    concept: Text = Field(description="A concept that has labels")
    to: Text | None = Field(
        description="Its new name, or a concept to merge it into; null withdraws its labels"
    )

    model_config = ConfigDict(json_schema_extra={"examples": [{"concept": "example", "to": "sample"}]})


class Undoing(Asked):
    regions: Ids | None = Field(
        None, max_length=HITS, description="By default, all whose labels changed, and boxes"
    )
    version: Id = Field(description="The version whose labels these regions get back")
    until: Id | None = Field(None, description="The version that the change made; by default, the next one")

    model_config = ConfigDict(json_schema_extra={"examples": [{"version": 1, "until": 1}]})


class LabelChange(BaseModel):
    regions: list[Region] = Field(description="Those that were named in the request, as they are now")
    label: str | None = Field(description="The concept that was given, as the store spells it")
    changed: int = Field(description="How many labels were given or withdrawn")
    version: int
    undo: Undoing = Field(description="Post this to /api/labels/undo to take the change back")


class LabelQuery(Paged):
    concept: Text | None = Field(None, description="Only the labels of this concept")


class LabelPage(BaseModel):
    total: int
    boxes: list[LabelledBox] = Field(description="The boxes on this page. All boxes come before all regions")
    regions: list[Region] = Field(description="The regions on this page")


class RetrainRequest(Asked):
    on: Literal["regions", "patches"] | None = Field(
        None, description="Name regions, or map textures. By default, what suits the model and the labels"
    )
    reset: bool = Field(False, strict=True, description="Go back to the starter instead. The labels stay")

    model_config = ConfigDict(json_schema_extra={"examples": [{"on": "regions"}]})


class ListedLabels(NamedTuple):
    """The labels of boxes and regions in the results, newest first."""

    rows: np.ndarray
    names: np.ndarray
    are_boxes: np.ndarray


def list_labelled(snapshot: Snapshot) -> ListedLabels:
    rows = active_labels(snapshot)[::-1]
    regions, boxes = snapshot.column("labels", "region")[rows], are_shown_boxes(snapshot, rows)
    keep = np.zeros(len(rows), bool)
    keep[np.unique(regions, return_index=True)[1]] = True
    keep = boxes | (keep & snapshot.are_live_regions(regions))
    return ListedLabels(rows[keep], name_labels(snapshot, rows[keep]), boxes[keep])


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
    return load_catalog("everyday")


@router.get("/labels")
def list_labels(query: Annotated[LabelQuery, Query()], service: Served) -> LabelPage:
    """The labelled boxes and regions, newest first."""
    snapshot = service.live.at(query.version).snapshot
    rows, names, boxes = snapshot.derive(list_labelled)
    chosen = np.arange(len(rows)) if query.concept is None else np.flatnonzero(names == query.concept)
    page = chosen[np.argsort(~boxes[chosen], kind="stable")][query.page]
    return LabelPage(
        total=len(chosen),
        boxes=describe_boxes(snapshot, rows[page[boxes[page]]]),
        regions=describe_regions(snapshot, snapshot.read("labels", "region", rows[page[~boxes[page]]])),
    )


@router.post("/labels")
def label_regions(labelling: Labelling, service: Served) -> LabelChange:
    """Give regions or boxes a concept, in the place of the labels that they had."""
    regions, concept = labelling.regions, labelling.concept
    if bool(regions) == bool(labelling.boxes):
        raise UsageError("Give either regions or boxes to label.")
    with service.labelling:
        snapshot = service.live.newest().snapshot
        if regions:
            edit = label_edits.label_regions(snapshot, regions, concept, SOURCE)
        else:
            edit = label_edits.label_boxes(
                snapshot, [(one.image, one.box) for one in labelling.boxes], concept
            )
    return _report(snapshot, edit, regions or None, concept)


@router.post("/concepts/rename")
def rename_concept(renaming: Renaming, service: Served) -> LabelChange:
    """Rename a concept in all its labels, or withdraw them all. The model follows when it is retrained."""
    with service.labelling:
        snapshot = service.live.newest().snapshot
        if renaming.to is not None:
            after, _ = label_edits.rename_concept(snapshot, renaming.concept, renaming.to)
        else:
            rows = active_labels(snapshot)
            rows = rows[
                [fold_name(name) == fold_name(renaming.concept) for name in name_labels(snapshot, rows)]
            ]
            if not len(rows):
                raise NotFoundError(f"No label has the concept {renaming.concept!r}.")
            after = label_edits.withdraw_labels(snapshot, rows.tolist(), SOURCE)
    edit = label_edits.Edit(max(snapshot.version, after.version - 1), after)
    return _report(snapshot, edit, None, renaming.to)


@router.post("/labels/undo")
def undo_labels(undoing: Undoing, service: Served) -> LabelChange:
    """Take a change of labels back; the reply's own `undo` redoes it. 409 if a label has changed since."""
    with service.labelling:
        snapshot = service.live.newest().snapshot
        until = min(undoing.version + 1, snapshot.version) if undoing.until is None else undoing.until
        edit = label_edits.undo_edit(snapshot, undoing.regions, undoing.version, until, SOURCE)
    return _report(snapshot, edit, undoing.regions, None)


def _report(
    before: Snapshot, edit: label_edits.Edit, regions: list[int] | None, concept: str | None
) -> LabelChange:
    after = edit.after
    if before.version != edit.before:  # another writer came between
        before = after.moved_to(find_manifest(after.storage, edit.before))
    old, new = active_labels(before), after.derive(active_labels)
    given, gone = np.setdiff1d(new, old), np.setdiff1d(old, new)
    spelt = [name for name in set(name_labels(after, given)) if fold_name(name) == fold_name(concept or "")]
    return LabelChange(
        regions=describe_regions(after, np.array(regions or [], np.int64)),
        label=next(iter(spelt), concept),
        changed=len(given if concept else gone) or len(given),
        version=after.version,
        undo=Undoing(regions=regions, version=edit.before, until=after.version),
    )


@router.post("/retrain", status_code=202)
def start_retraining(service: Served, asked: RetrainRequest | None = None) -> Retraining:
    """Train on the labels and then classify every photo, in the background. 409 while a run is under way."""
    snapshot, asked = service.live.newest().snapshot, asked or RetrainRequest(on=None, reset=False)
    if not (asked.reset or snapshot.manifest.model or len(active_labels(snapshot))):
        raise NotReadyError("There are no labels to learn from. Label some regions first.")
    return service.retrainer.start(snapshot, on=asked.on, reset=asked.reset)


@router.get("/retrain")
async def get_retraining(service: Served) -> Retraining:
    """How the latest run stands."""
    return service.retrainer.progress
