"""What the routes share: the limits and types of their arguments, and the newest version of the store."""

from __future__ import annotations

import contextlib
import io
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

import anyio
from fastapi import Depends, HTTPException, Path, Request
from prometheus_client import CollectorRegistry
from pydantic import BaseModel, ConfigDict, Field

from texstore.errors import StoreError, TexstoreError, UsageError
from texstore.reader import Store
from texstore.search.queries import MAX_K
from texstore.store.snapshot import Snapshot
from texstore.web.retrain import Retrainer

UPLOAD_BYTES = 256 * 2**20
BODY_BYTES = 8 * 2**20
HITS = MAX_K  # k, and the rows of one page
BATCH = 256  # queries
BATCH_HITS = 25_600  # queries times k
BATCH_BOXES = 16  # each holds its whole photo in memory
IDS = 10_000
VECTOR_WIDTH = 4_096
JSON_VALUES = 2_000_000  # rows times numbers a row
ARROW_VALUES = 32_000_000
PICTURE_SIDE = 2_048
TEXT_LENGTH = 4_096
LARGEST_ID = 2**53  # JSON readers hold larger integers inexactly
UPLOADS_AT_ONCE = 4  # more wait unread
STALL_SECONDS = 60  # for an upload's next piece, since it holds one of those places
DECODERS = 4  # photos being decoded for pictures; searches never queue behind them

CACHE_BYTES = 64 * 2**20
ENTRY_BYTES = 512  # a key and its bookkeeping

PathId = Annotated[int, Path(ge=0, le=LARGEST_ID)]
Id = Annotated[int, Field(ge=0, le=LARGEST_ID, strict=True)]
Ids = Annotated[list[Id], Field(min_length=1, max_length=IDS)]
Text = Annotated[str, Field(max_length=TEXT_LENGTH)]

T = TypeVar("T")
PHOTO_BODY = {
    "requestBody": {
        "required": True,
        "description": f"The photo's own bytes, not a form. At most {UPLOAD_BYTES >> 20} MiB.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class Asked(BaseModel):
    """A request's arguments. A misspelt one is refused: ignoring a filter would give wrong results."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Paged(Asked):
    offset: int = Field(0, ge=0, le=LARGEST_ID)
    limit: int = Field(100, ge=1, le=HITS)


class LiveStore:
    """Follows a store's commits, from before it exists."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.thumbnails = PictureCache()
        self._store: Store | None = None
        self._lock = threading.Lock()

    def newest(self) -> Store:
        """Give the version that has every commit so far. Raises `NotReadyError` while there is no store."""
        known = self._store
        try:
            found = None if known is None else known.refresh()
        except StoreError:  # the store was deleted, or made anew
            found = self._store = None
            self.thumbnails.clear()
        if found is None:
            found = Store(Snapshot.open(self.location))
        with self._lock:
            # Requests that find the same version share one Store, and with it what it has worked out.
            known = self._store
            if known is None or found.version > known.version:
                if known is not None and found.snapshot.manifest.revision != known.snapshot.manifest.revision:
                    self.thumbnails.clear()  # a photo was erased
                known = self._store = found
            return known

    def warm(self) -> None:
        """Load the index before the first search asks for it."""
        with contextlib.suppress(TexstoreError):  # that search will meet the error again, and report it
            self.newest().searcher.warm()


class PictureCache:
    """Encoded pictures by key. The one that was used longest ago leaves first."""

    def __init__(self, capacity: int = CACHE_BYTES) -> None:
        self._room = capacity
        self._pictures: OrderedDict[Hashable, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self._room += sum(len(picture) + ENTRY_BYTES for picture in self._pictures.values())
            self._pictures.clear()

    def find(self, key: Hashable) -> bytes | None:
        with self._lock:
            if key in self._pictures:
                self._pictures.move_to_end(key)
            return self._pictures.get(key)

    def keep(self, key: Hashable, picture: bytes) -> None:
        with self._lock:
            if key not in self._pictures:
                self._pictures[key] = picture
                self._room -= len(picture) + ENTRY_BYTES
            while self._room < 0:
                self._room += len(self._pictures.popitem(last=False)[1]) + ENTRY_BYTES


@dataclass
class Service:
    """The state of one server. A route gets it through a parameter of type `Served`."""

    live: LiveStore
    retrainer: Retrainer
    metrics: CollectorRegistry = field(default_factory=CollectorRegistry)
    # Commits that race are all kept, but each loser writes its rows again.
    labelling: threading.Lock = field(default_factory=threading.Lock)
    decoders: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(DECODERS))
    uploads: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(UPLOADS_AT_ONCE))


async def _find_service(request: Request) -> Service:  # async, which spares a trip to a thread
    return request.app.state.service


Served = Annotated[Service, Depends(_find_service)]


async def read_upload(request: Request, service: Service, use: Callable[[bytes], T]) -> T:
    """Call `use` on the body, in a thread. Only a few uploads are in memory at once."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UsageError("Send the photo itself as the body, not in a form: curl --data-binary @photo.jpg.")
    async with service.uploads:
        body = io.BytesIO()
        with anyio.move_on_after(STALL_SECONDS) as patience:
            async for piece in request.stream():
                body.write(piece)
                patience.deadline = anyio.current_time() + STALL_SECONDS
        if patience.cancelled_caught:
            raise HTTPException(408, f"The upload stood still for {STALL_SECONDS} s. Send it again.")
        return await anyio.to_thread.run_sync(use, body.getvalue())
