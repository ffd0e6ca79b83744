"""Routes: list photos by content or date, and count them by concept, month and folder."""

import functools
from collections import Counter
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from texstore.catalogs import colour_of
from texstore.names import fold_name
from texstore.reader import Store
from texstore.search.queries import ListedPhoto
from texstore.search.searcher import Ranking, read_page
from texstore.sources.base import lineage
from texstore.store.fields import predicted_concepts
from texstore.store.labels import UNKNOWN
from texstore.store.schema import NO_TIME
from texstore.web.search import Filters
from texstore.web.service import Paged, Served, Text, Versioned
from texstore.web.teaching import find_catalog, list_labelled

router = APIRouter(prefix="/api", tags=["Browsing"])


class ConceptQuery(Filters, Versioned):
    pass


class Contents(ConceptQuery):
    contains: list[Text] = Field([], max_length=32, description="Repeat it: contains=sky:30%25&contains=sea")


class PhotoQuery(Paged, Contents):
    order: Literal["share", "taken", "added"] = Field(
        "share",
        description="Largest share first; newest taken first, the undated last; or newest added first",
    )


class FolderQuery(Paged):
    parent: Text = Field("", description="List the folders directly in this one. By default, the roots")
    like: Text | None = Field(None, description="Instead, list the folders whose path holds this text")


class PhotoPage(BaseModel):
    total: int
    photos: list[ListedPhoto] = Field(description="One page of the photos")


class Month(BaseModel):
    month: str | None = Field(description="Such as 2019-07; null for the photos that have no date")
    photos: int
    offset: int = Field(description="Where its photos start in `/api/photos?order=taken`")


class Concept(BaseModel):
    name: str = Field(description="As the store spells it")
    colour: str = Field(description="As #rrggbb")
    predicted: bool = Field(description="Whether the model behind the predictions knows it")
    photos: int = Field(description="How many of the photos that pass the filters contain it")
    labels: int = Field(description="How many regions and boxes of the whole store are labelled with it")


class Folder(BaseModel):
    name: str = Field(description="The last part of its path")
    path: str = Field(description="Its root's name and its path under that: what to give as `under`")
    photos: int = Field(description="How many photos are in it, at any depth")
    has_folders: bool = Field(description="Whether it has folders with photos")


class FolderPage(BaseModel):
    total: int
    folders: list[Folder] = Field(description="One page of the folders, by name")


def _read_dates(store: Store, ranking: Ranking) -> np.ndarray:
    return store.snapshot.column("files", "taken")[ranking.files]


@router.get("/photos")
def list_photos(asked: Annotated[PhotoQuery, Query()], service: Served) -> PhotoPage:
    """Photos by what they contain. With no `contains`, all of them."""
    store = service.live.at(asked.version)
    ranking = store.searcher.rank_photos(asked.contains, **asked.filters())
    if asked.order == "share":
        return PhotoPage(total=len(ranking.images), photos=read_page(store.snapshot, ranking, asked.page))
    keys = ranking.images if asked.order == "added" else _read_dates(store, ranking)
    places = find_largest(keys, ranking.images, asked.page)
    shares = {name: share[places] for name, share in ranking.shares.items()}
    page = Ranking(ranking.images[places], ranking.files[places], shares)
    return PhotoPage(total=len(ranking.images), photos=read_page(store.snapshot, page, slice(0, len(places))))


def find_largest(keys: np.ndarray, ties: np.ndarray, page: slice) -> np.ndarray:
    """Give one page of the positions, by descending `keys` and then `ties`, without sorting them all."""
    first, last = len(keys) - 1 - page.start, max(0, len(keys) - page.stop)
    if first < 0:
        return np.zeros(0, np.int64)
    low, high = np.partition(keys, [last, first])[[last, first]]
    near = np.flatnonzero((keys >= low) & (keys <= high))
    start = page.start - np.count_nonzero(keys > high)
    return near[np.lexsort((ties[near], keys[near]))[::-1][start : start + first - last + 1]]


@router.get("/months")
def list_months(asked: Annotated[Contents, Query()], service: Served) -> list[Month]:
    """The months in which those photos were taken, the newest first."""
    store = service.live.at(asked.version)
    taken = _read_dates(store, store.searcher.rank_photos(asked.contains, **asked.filters()))
    days, counts = np.unique(taken[taken != NO_TIME] // 86_400, return_counts=True)
    photos = Counter[str | None]()
    for month, count in zip(
        days.astype("datetime64[D]").astype("datetime64[M]")[::-1], counts[::-1].tolist(), strict=True
    ):
        photos[str(month)] += count
    photos[None] = len(taken) - photos.total()
    starts = np.cumsum([0, *photos.values()]).tolist()
    return [
        Month(month=month, photos=count, offset=start)
        for (month, count), start in zip(photos.items(), starts, strict=False)
        if count
    ]


@router.get("/concepts")
def list_concepts(asked: Annotated[ConceptQuery, Query()], service: Served) -> list[Concept]:
    """Every concept that is predicted or labelled, the commonest first, and then `unknown`."""
    store = service.live.at(asked.version)
    catalog, predicted = store.snapshot.derive(find_catalog), predicted_concepts(store.snapshot)
    labels = Counter(store.snapshot.derive(list_labelled).names)
    photos = Counter(store.searcher.count_concepts(**asked.filters()))
    return [
        Concept(
            name=name,
            colour=colour_of(name, catalog),
            predicted=name in predicted,
            photos=photos[name],
            labels=labels[name],
        )
        for name in sorted(
            {*predicted, *labels, *photos}, key=lambda name: (name == UNKNOWN, -photos[name], name)
        )
    ]


@router.get("/folders")
def list_folders(asked: Annotated[FolderQuery, Query()], service: Served) -> FolderPage:
    """The folders that have photos: one level of their tree, or those that match some text."""
    store = service.live.at(asked.version)
    photos, children = _build_tree(store)
    if asked.like is None:
        paths = children.get(asked.parent.strip("/"), [])
    else:
        text = fold_name(asked.like.strip("/"))
        paths = sorted(
            (path for path in photos if text in path.casefold()), key=lambda path: (path.count("/"), path)
        )
    return FolderPage(
        total=len(paths),
        folders=[
            Folder(name=path.rpartition("/")[2], path=path, photos=photos[path], has_folders=path in children)
            for path in paths[asked.page]
        ],
    )


@functools.lru_cache(1)
def _build_tree(store: Store) -> tuple[Counter[str], dict[str, list[str]]]:
    """Give each folder's number of photos, and its folders."""
    photos, children = Counter[str](), dict[str, list[str]]()
    for (root, folder), count in store.searcher.count_folders().items():
        for path in lineage(f"{store.snapshot.manifest.roots[root]['name']}/{folder}".rstrip("/")):
            photos[path] += count
    for path in sorted(photos, key=str.casefold):
        children.setdefault(path.rpartition("/")[0], []).append(path)
    return photos, children
