"""Route: the regions that are most worth labelling next."""

from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from texstore.names import fold_name
from texstore.reader import Store
from texstore.search import queries
from texstore.search.spaces import CONCEPT
from texstore.store.fields import UNCLASSIFIED, predicted_concepts, read_predictions, threshold
from texstore.store.labels import UNKNOWN, region_labels
from texstore.store.snapshot import Snapshot
from texstore.web.images import Region, describe_boxes, describe_regions
from texstore.web.service import Asked, Served, Text
from texstore.web.teaching import list_labelled

EXAMPLES = 16  # the newest labels of a concept, whose neighbours are suggested
LEAST_AREA = 0.01  # a smaller region is hard to judge, and teaches little
RUNS, RUN_IMAGES = 20, 100  # a large store is sampled in runs of images, which are quick to read

router = APIRouter(prefix="/api", tags=["Teaching"])


class SuggestionQuery(Asked):
    kind: Literal["likely", "unsure"] = Field(
        "likely",
        description="Regions like a concept's labels, or those whose confidence is nearest the threshold",
    )
    concept: Text | None = Field(None, description="By default the one last labelled, or for `unsure` any")
    limit: int = Field(48, ge=1, le=200, description="How many regions")


class Suggestions(BaseModel):
    concept: str | None = Field(description="The concept that they are for")
    regions: list[Region] = Field(
        description="Regions that have no label, one a photo, the most promising first"
    )


@router.get("/suggestions")
def suggest_regions(asked: Annotated[SuggestionQuery, Query()], service: Served) -> Suggestions:
    """What to label next."""
    store = service.live.newest()
    snapshot, concept = store.snapshot, asked.concept
    if asked.kind == "likely":
        concept = concept or next(
            (name for name in snapshot.derive(list_labelled).names if name != UNKNOWN), None
        )
        regions = _find_likely(store, concept or "", asked.limit)
    else:
        regions = _find_unsure(snapshot, concept)
    regions = regions[region_labels(snapshot, regions) == ""]
    firsts = np.sort(np.unique(snapshot.layouts_of_rows(regions), return_index=True)[1])
    return Suggestions(concept=concept, regions=describe_regions(snapshot, regions[firsts[: asked.limit]]))


def _find_likely(store: Store, concept: str, limit: int) -> np.ndarray:
    """Give each example's nearest neighbour, then each one's second, and so on."""
    snapshot, labelled = store.snapshot, store.snapshot.derive(list_labelled)
    own = np.isin(
        labelled.names, [name for name in set(labelled.names) if fold_name(name) == fold_name(concept)]
    )
    rows = labelled.rows[own]
    examples = [
        region if region >= 0 else _find_middle(snapshot, row)
        for row, region in zip(
            rows[:EXAMPLES], snapshot.read("labels", "region", rows[:EXAMPLES]).tolist(), strict=True
        )
    ]
    is_learned = fold_name(concept) in map(fold_name, predicted_concepts(snapshot))
    by = CONCEPT if is_learned else "dinov2" if "dinov2" in snapshot.manifest.sets else "texture"
    depth = min(queries.MAX_K, 2 * limit + len(rows))  # the labelled ones are among the nearest
    found = store.search_many(
        [queries.Query(region=one) for one in examples], by=by, k=depth, min_area=LEAST_AREA
    )
    ranked = sorted((place, hit.distance, hit.region) for hits in found for place, hit in enumerate(hits))
    return np.array([region for *_, region in ranked], np.int64)


def _find_middle(snapshot: Snapshot, label: int) -> int:
    """Give the region at the middle of a labelled box."""
    (one,) = describe_boxes(snapshot, np.array([label]))
    (layout,) = snapshot.layouts_of_images([one.image])
    (size,) = snapshot.records("images", [one.image], ("width", "height"))
    numbers, (x, y, width, height) = snapshot.region_map(layout), one.box
    middle = np.multiply(((y + height / 2) / size["height"], (x + width / 2) / size["width"]), numbers.shape)
    return int(snapshot.row_ids([layout])[max(1, numbers[tuple(middle.astype(int))]) - 1])


def _find_unsure(snapshot: Snapshot, concept: str | None) -> np.ndarray:
    live = snapshot.live_layouts
    if len(live) > RUNS * RUN_IMAGES:
        starts = np.random.default_rng(snapshot.version).integers(len(live) - RUN_IMAGES + 1, size=RUNS)
        live = live[np.unique(starts[:, None] + np.arange(RUN_IMAGES))]
    regions = snapshot.row_ids(live)
    best, confidence = read_predictions(snapshot, regions, 0)
    keep = (best != UNCLASSIFIED) & (snapshot.read("regions", "area", regions) >= LEAST_AREA)
    known = [fold_name(name) for name in predicted_concepts(snapshot)]
    if concept is not None and fold_name(concept) != UNKNOWN:
        keep &= np.isin(best, [at for at, name in enumerate(known) if name == fold_name(concept)])
    return regions[keep][np.argsort(np.abs(confidence[keep] - threshold(snapshot)), kind="stable")]
