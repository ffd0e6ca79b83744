"""What the routes share, and the types of their common arguments."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import anyio
from fastapi import Depends, HTTPException, Path, Request
from pydantic import BaseModel, ConfigDict, Field

from texstore.errors import UsageError
from texstore.web import limits
from texstore.web.live import LiveStore
from texstore.web.metrics import Metrics
from texstore.web.retrain import Retrainer
from texstore.web.thumbnails import Thumbnails

T = TypeVar("T")

PHOTO_BODY = {
    "requestBody": {
        "required": True,
        "description": f"The photo's own bytes, not a form. At most {limits.UPLOAD_BYTES >> 20} MiB.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


@dataclass
class Service:
    live: LiveStore
    retrainer: Retrainer
    thumbnails: Thumbnails = field(default_factory=Thumbnails)
    metrics: Metrics = field(default_factory=Metrics)
    # Commits that race are all kept, but each loser writes its rows again.
    labelling: threading.Lock = field(default_factory=threading.Lock)
    decoders: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(limits.DECODERS))
    uploads: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(limits.UPLOADS_AT_ONCE))


async def _find_service(request: Request) -> Service:  # async, which spares a trip to a thread
    return request.app.state.service


Served = Annotated[Service, Depends(_find_service)]
PathId = Annotated[int, Path(ge=0, le=limits.LARGEST_ID)]
Id = Annotated[int, Field(ge=0, le=limits.LARGEST_ID, strict=True)]
Ids = Annotated[list[Id], Field(min_length=1, max_length=limits.IDS)]
Text = Annotated[str, Field(max_length=limits.TEXT_LENGTH)]


class Asked(BaseModel):
    """A request's arguments. A misspelt one is refused: ignoring a filter would give wrong results."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


async def read_upload(request: Request, service: Service, use: Callable[[bytes], T]) -> T:
    """Call `use` on the body, in a thread. Only a few uploads are in memory at once."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UsageError("Send the photo itself as the body, not in a form: curl --data-binary @photo.jpg.")
    async with service.uploads:
        body = io.BytesIO()
        with anyio.move_on_after(limits.STALL_SECONDS) as patience:
            async for piece in request.stream():
                body.write(piece)
                patience.deadline = anyio.current_time() + limits.STALL_SECONDS
        if patience.cancelled_caught:
            raise HTTPException(408, f"The upload stood still for {limits.STALL_SECONDS} s. Send it again.")
        return await anyio.to_thread.run_sync(use, body.getvalue())


class Paged(Asked):
    offset: int = Field(0, ge=0, le=limits.LARGEST_ID)
    limit: int = Field(100, ge=1, le=limits.HITS)
