"""Routes: stored features in bulk, as JSON or Arrow."""

from __future__ import annotations

import json
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Header, Response
from pydantic import ConfigDict, Field

from texstore.errors import UsageError
from texstore.store.fields import row_fields
from texstore.store.schema import PATCH
from texstore.web import limits
from texstore.web.arguments import Asked, Ids, Text
from texstore.web.service import Served

ARROW = "application/vnd.apache.arrow.stream"

router = APIRouter(prefix="/api", tags=["Features"])


class FeatureQuery(Asked):
    images: Ids | None = Field(None, description="Give one kind of id: images, regions or patches")
    regions: Ids | None = None
    patches: Ids | None = None
    of: Literal["regions", "patches"] | None = Field(
        None, description="What a row is: a region, unless this or the kind of id says patches"
    )
    fields: list[Text] | None = Field(None, max_length=100, description="All by default")
    format: Literal["json", "arrow"] | None = Field(None, description="By default, what Accept asks for")

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"regions": [0, 1], "fields": ["box", "area"]}]}
    )


@router.post(
    "/features",
    responses={200: {"content": {"application/json": {"schema": {"type": "object"}}, ARROW: {}}}},
    response_class=Response,
)
def fetch_features(
    query: FeatureQuery, service: Served, accept: Annotated[str, Header(include_in_schema=False)] = ""
) -> Response:
    """Columns by name, in the order of the ids. The first, `region` or `patch`, holds the rows' ids.

    In JSON, a feature that awaits a backfill is null. Arrow is an IPC stream.
    """
    store = service.live.newest()
    arrow = query.format == "arrow" or (query.format is None and ARROW in accept)
    choice = query.model_dump(include={"images", "regions", "patches", "of"})
    ((kind, ids),) = store.features(**choice, fields=[]).items()
    known = row_fields(store.snapshot.manifest, PATCH if kind == "patch" else 0)
    names = list(known if query.fields is None else dict.fromkeys(query.fields))
    values = len(ids) * (1 + sum(known[name].width or 1 for name in names if name in known))
    if values > (limits.ARROW_VALUES if arrow else limits.JSON_VALUES):
        raise UsageError(
            f"That is {values:,} values; the limit is {limits.JSON_VALUES:,} as JSON and "
            f"{limits.ARROW_VALUES:,} as Arrow. Ask for fewer ids or fields, or use `texstore export`."
        )
    columns = store.features(**choice, fields=names)
    if arrow:
        return Response(_encode_arrow(columns), media_type=ARROW)
    plain = {name: _as_lists(column) for name, column in columns.items()}
    return Response(json.dumps(plain, separators=(",", ":")), media_type="application/json")


def _as_lists(column: np.ndarray) -> list:
    if column.dtype.kind == "f" and np.isnan(column).any():
        column = np.where(np.isnan(column), np.array(None), column)
    return column.tolist()


def _encode_arrow(columns: dict[str, np.ndarray]) -> bytes:
    import pyarrow as pa

    from texstore.exports.arrow import to_arrow

    table = pa.table({name: to_arrow(values) for name, values in columns.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()
