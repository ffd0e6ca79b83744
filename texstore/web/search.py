"""Routes: search for similar regions and photos, and list copies."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from texstore.errors import UsageError
from texstore.originals import has_reduction, list_copies, read_original
from texstore.reader import Store
from texstore.search import queries
from texstore.search.copies import Copies
from texstore.search.examples import largest_region
from texstore.search.queries import Hit, Hits
from texstore.search.spaces import CONCEPT
from texstore.sources import locate
from texstore.store.fields import name_dimension
from texstore.store.status import count_lacking
from texstore.web.service import (
    BATCH,
    BATCH_BOXES,
    BATCH_HITS,
    HITS,
    PHOTO_BODY,
    Asked,
    Id,
    Paged,
    Served,
    Text,
    Version,
    Versioned,
    read_upload,
)

Share = Annotated[float, Field(ge=0, le=1)]
_BOX = "x, y, width and height in the upright original's pixels. Without one, the largest region"

router = APIRouter(prefix="/api", tags=["Search"])


class Filters(Asked):
    concept: Text | None = Field(None, description="Only regions that are labelled or predicted as this")
    min_confidence: Share | None = None
    min_area: Share | None = Field(None, description="Share of the photo that a region covers")
    max_area: Share | None = None
    under: Text | None = Field(None, description="Only photos in this folder")
    taken_from: Text | None = Field(None, description="A year, month or day: 2019, 2019-07, 2019-07-14")
    taken_to: Text | None = None

    def filters(self) -> dict[str, Any]:
        return {name: value for name in _FILTERS if (value := getattr(self, name)) is not None}


_FILTERS = tuple(Filters.model_fields)


class Ranking(Filters, Versioned):
    by: Text = Field("texture", description="A feature set of the store, or concept for what regions are")
    k: int = Field(10, ge=1, le=HITS, description="How many hits")
    per_photo: int | None = Field(None, ge=1, le=HITS, description="At most so many hits from one photo")
    other_photos: bool = Field(False, description="Leave out the example's own photo")


class Example(Asked):
    region: Id | None = Field(None, description="Give one of region, image and vector")
    image: Id | None = Field(None, description="A stored photo")
    box: list[Id] | None = Field(None, min_length=4, max_length=4, description=f"In that image: {_BOX}")
    vector: list[float] | None = Field(None, min_length=1, description="A row of the searched set")


class Search(Ranking, Example):
    model_config = ConfigDict(json_schema_extra={"examples": [{"region": 0, "k": 20, "min_area": 0.05}]})


class Batch(Ranking):
    queries: list[Example] = Field(min_length=1, max_length=BATCH)

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"queries": [{"region": 0}, {"image": 1}], "k": 5}]}
    )


class UploadSearch(Ranking):
    box: str | None = Field(None, pattern="^[0-9]{1,9}(,[0-9]{1,9}){3}$", description=_BOX)


class CopiesQuery(Paged):
    under: Text | None = Field(None, description="Only groups that have a photo in this folder")


class SearchableSet(BaseModel):
    name: str = Field(description="What to give as `by`")
    level: str = Field(description="What a row describes: image, region or patch")
    meaning: str = Field(description="What the set holds")
    lacking: int = Field(description="How many images lack it, and so cannot be found by it")


def _as_query(store: Store, example: Example) -> queries.Query:
    if [example.region, example.image, example.vector].count(None) != 2:
        raise UsageError("Give exactly one of region, image and vector to search by.")
    if example.image is None:
        if example.box is not None:
            raise UsageError("A box needs the image that it is in. Give image too.")
        return queries.Query(region=example.region, vector=example.vector)
    if example.box is None:
        return queries.Query(region=largest_region(store.snapshot, example.image))
    copies = list_copies(store.snapshot, example.image)
    if has_reduction(store.snapshot, example.image):  # the search then takes that, and not the huge file
        return queries.Query(like=locate(copies[0].root, copies[0].path), box=example.box)
    data, _ = read_original(store.snapshot, example.image, copies)
    return queries.Query(like=data, box=example.box)


def _rank(store: Store, asked: list[queries.Query], ranking: Ranking) -> list[Hits]:
    options = {name: getattr(ranking, name) for name in ("by", "k", "per_photo", "other_photos")}
    return store.search_many(asked, **options, **ranking.filters())


@router.post("/search")
def search(asked: Search, service: Served) -> list[Hit]:
    """The regions most like a stored region, a stored photo, a box in one, or a vector. Nearest first."""
    store = service.live.at(asked.version)
    return _rank(store, [_as_query(store, asked)], asked)[0]


@router.post("/search/batch")
def search_batch(batch: Batch, service: Served) -> list[list[Hit]]:
    """Several searches with the same filters, on one version of the store."""
    boxes = sum(example.box is not None for example in batch.queries)
    if len(batch.queries) * batch.k > BATCH_HITS or boxes > BATCH_BOXES:
        raise UsageError(
            f"The batch asks for {len(batch.queries) * batch.k:,} hits and has {boxes} boxes; the limits are "
            f"{BATCH_HITS:,} and {BATCH_BOXES}. Split it."
        )
    store = service.live.at(batch.version)
    return [*_rank(store, [_as_query(store, example) for example in batch.queries], batch)]


@router.post("/search/photo", openapi_extra=PHOTO_BODY)
async def search_by_photo(
    asked: Annotated[UploadSearch, Query()], request: Request, response: Response, service: Served
) -> list[Hit]:
    """The regions most like an uploaded photo, or a box in it. Nothing is stored.

    The header `Texstore-Example-Box` has the x, y, width and height of the part that was searched by.
    """
    box = None if asked.box is None else [int(number) for number in asked.box.split(",")]
    hits = await read_upload(
        request,
        service,
        lambda data: _rank(service.live.at(asked.version), [queries.Query(like=data, box=box)], asked)[0],
    )
    response.headers["Texstore-Example-Box"] = ",".join(map(str, hits.example_box or ()))
    return hits


@router.get("/search/sets")
def list_sets(service: Served, version: Version = None) -> list[SearchableSet]:
    """What `by` can be in this store."""
    snapshot = service.live.at(version).snapshot
    lacking = snapshot.derive(count_lacking)
    sets = [
        SearchableSet(
            name=name,
            level=name_dimension(entry["grid"]),
            meaning=entry["meaning"],
            lacking=lacking.get(name, 0),
        )
        for name, entry in snapshot.manifest.sets.items()
    ]
    return [
        *sets,
        SearchableSet(name=CONCEPT, level="region", meaning="what the model takes it for", lacking=0),
    ]


@router.get("/copies")
def list_copy_groups(asked: Annotated[CopiesQuery, Query()], service: Served) -> Copies:
    """Groups of identical, resized, recompressed, retouched, mirrored or turned photos, largest first."""
    return service.live.at(asked.version).copies(under=asked.under, offset=asked.offset, limit=asked.limit)
