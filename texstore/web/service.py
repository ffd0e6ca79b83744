"""What the routes share: the limits and types of their arguments, and the newest version of the store."""

import functools
import io
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

import anyio
from fastapi import Depends, HTTPException, Path, Query, Request
from prometheus_client import CollectorRegistry
from pydantic import BaseModel, ConfigDict, Field

from texstore.errors import StoreError, UsageError
from texstore.reader import Store
from texstore.search.queries import MAX_K
from texstore.store import thumbnails
from texstore.store.manifest import find_manifest
from texstore.store.snapshot import Snapshot
from texstore.web.activity import Monitor
from texstore.web.retrain import Retrainer

UPLOAD_BYTES = 256 * 2**20
BODY_BYTES = 8 * 2**20
HITS = MAX_K  # k, and the rows of one page
BATCH = 256  # queries
BATCH_HITS = 25_600  # queries times k
BATCH_BOXES = 16  # each holds its whole photo in memory
IDS = 10_000
JSON_VALUES = 2_000_000  # rows times numbers a row
ARROW_VALUES = 32_000_000
PICTURE_SIDE = 2_048
TEXT_LENGTH = 4_096
LARGEST_ID = 2**53  # JSON readers hold larger integers inexactly
UPLOADS_AT_ONCE = 4  # more wait unread
STALL_SECONDS = 60  # for an upload's next piece, since it holds one of those places
DECODERS = 4  # photos being decoded for pictures; searches never queue behind them

EARLIER_VERSIONS = 4  # that stay open

PathId = Annotated[int, Path(ge=0, le=LARGEST_ID)]
Id = Annotated[int, Field(ge=0, le=LARGEST_ID, strict=True)]
Ids = Annotated[list[Id], Field(min_length=1, max_length=IDS)]
Text = Annotated[str, Field(max_length=TEXT_LENGTH)]
_VERSION = "Read this version of the store, and not the newest"
Version = Annotated[int | None, Query(ge=1, le=LARGEST_ID, description=_VERSION)]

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


class Versioned(Asked):
    version: int | None = Field(None, ge=1, le=LARGEST_ID, description=_VERSION)


class Paged(Versioned):
    offset: int = Field(0, ge=0, le=LARGEST_ID)
    limit: int = Field(100, ge=1, le=HITS)

    @property
    def page(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


class LiveStore:
    """Follows a store's commits, from before it exists."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._store: Store | None = None
        self._lock = threading.Lock()
        self._earlier = functools.lru_cache(EARLIER_VERSIONS)(self._open_earlier)
        self._unswept = thumbnails.SWEEP_AFTER  # so the first picture that is kept starts a sweep

    def newest(self) -> Store:
        """Give the version that has every commit so far. Raises `NotReadyError` while there is no store."""
        known = self._store
        try:
            found = None if known is None else known.refresh()
        except StoreError:  # the store was deleted, or made anew
            found = self._store = None
            if known is not None:
                thumbnails.erase_thumbnails(known.snapshot, everything=True)
        if found is None:
            found = Store(Snapshot.open(self.location))
        with self._lock:
            # Requests that find the same version share one Store, and with it what it has worked out.
            known = self._store
            if known is None or found.version > known.version:
                # A photo may have been forgotten by another account, or on another machine.
                if found.snapshot.manifest.revision != (known.snapshot.manifest.revision if known else 0):
                    thumbnails.erase_thumbnails(found.snapshot)
                known = self._store = found
            return known

    def at(self, version: int | None) -> Store:
        """Give the store at a version that has not expired, or with None the newest."""
        newest = self.newest()
        if version is None or version == newest.version:
            return newest
        snapshot = newest.snapshot
        find_manifest(snapshot.storage, version)  # it may have expired since it was opened
        return self._earlier(version, snapshot.manifest.identity, snapshot.manifest.revision)

    def _open_earlier(self, version: int, identity: str, revision: int) -> Store:
        """`identity` and `revision` key the cache, so that nothing which was erased is served."""
        return Store(Snapshot.open(self.location, version))

    def keep_thumbnail(self, snapshot: Snapshot, image: int, tag: str, picture: bytes) -> None:
        thumbnails.keep_thumbnail(snapshot, image, tag, picture)
        if (newest := self.newest().snapshot).manifest.revision != snapshot.manifest.revision:
            thumbnails.erase_thumbnails(newest)  # its photo may have been forgotten while it was drawn
        self._unswept += len(picture)
        if self._unswept > thumbnails.SWEEP_AFTER:
            self._unswept = 0
            thumbnails.sweep_thumbnails()


@dataclass
class Service:
    """The state of one server. A route gets it through a parameter of type `Served`."""

    live: LiveStore
    retrainer: Retrainer
    monitor: Monitor
    metrics: CollectorRegistry = field(default_factory=CollectorRegistry)
    # Commits that race are all kept, but each loser writes its rows again.
    labelling: threading.Lock = field(default_factory=threading.Lock)
    decoders: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(DECODERS))
    uploads: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(UPLOADS_AT_ONCE))


async def _find_service(request: Request) -> Service:  # async, which spares a trip to a thread
    return request.app.state.service


Served = Annotated[Service, Depends(_find_service)]


async def read_upload[T](request: Request, service: Service, use: Callable[[bytes], T]) -> T:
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
