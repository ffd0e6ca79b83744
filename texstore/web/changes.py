"""Route: the change feed, a page at a time."""

from __future__ import annotations

import functools
import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from texstore.errors import UsageError
from texstore.store.changes import Feed
from texstore.store.snapshot import Snapshot
from texstore.web.service import IDS, JSON_VALUES, LARGEST_ID, Served, Text, Versioned

if TYPE_CHECKING:
    from texstore.exports.tables import Table

router = APIRouter(prefix="/api", tags=["Photos and regions"])


class ChangeQuery(Versioned):
    since: int = Field(ge=0, le=LARGEST_ID, description="The version that the mirror has; 0 if it is empty")
    table: Text = Field("regions", description="regions, images or patches")
    set: list[Text] = Field([], max_length=100, description="A feature set to include. Repeatable")
    after: int | None = Field(None, ge=0, le=LARGEST_ID, description="The last page's `next`")
    limit: int = Field(1000, ge=1, le=IDS, description="Pages of very wide rows are shorter")


class ChangePage(BaseModel):
    store: str = Field(description="The store's identity. If it differs from the mirror's, start from 0")
    since: int = Field(description="As it was asked")
    version: int = Field(description="Give it as `version` for further pages, and as the next `since`")
    expired: bool = Field(description="Whether `since` has expired, so that every row is an upsert")
    total: int = Field(description="The rows on all pages")
    next: int | None = Field(description="Give it as `after` for the next page; null on the last")
    rows: list[dict[str, Any]] = Field(
        description="As in an exported table. `change` is upsert or delete, and a delete has only its id"
    )


def _open_changes(snapshot: Snapshot, since: int, table: str, sets: tuple[str, ...]) -> Table:
    from texstore.exports.tables import open_tables  # pyarrow, which a server need not load to start

    return open_tables(snapshot, [table], sets, Feed(snapshot, since))[0]


def _remember_changes(snapshot: Snapshot) -> Any:
    """The pages of one answer share the comparison of the two versions."""
    return functools.lru_cache(maxsize=8)(functools.partial(_open_changes, snapshot))


@router.get("/changes", response_model=ChangePage)
def list_changes(query: Annotated[ChangeQuery, Query()], service: Served) -> Response:
    """The rows that were added, changed or removed after version `since`, in the order of their ids."""
    from texstore.exports.tables import to_arrow

    if query.after is not None and query.version is None:
        raise UsageError("With `after`, give the first page's `version` too, so that all pages are of one.")
    snapshot = service.live.at(query.version).snapshot
    table = snapshot.derive(_remember_changes)(query.since, query.table, tuple(query.set))
    start = 0 if query.after is None else int(table.runs.count_below(query.after + 1))
    width = sum(field.width or 1 for field in table.fields.values())
    ids = table.runs.ids(slice(start, start + max(1, min(query.limit, JSON_VALUES // width))))
    columns = {name: to_arrow(values).to_pylist() for name, values in table.read(ids).items()}
    page = {
        "store": snapshot.manifest.identity,
        "since": query.since,
        "version": snapshot.version,
        "expired": bool(table.feed and table.feed.expired),
        "total": len(table.runs),
        "next": int(ids[-1]) if start + len(ids) < len(table.runs) else None,
        "rows": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
    }
    text = json.dumps(page, separators=(",", ":"), default=datetime.isoformat)
    return Response(text, media_type="application/json")
