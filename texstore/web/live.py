"""The newest version of a store, for a server that outlives many commits."""

from __future__ import annotations

import contextlib
import threading

from texstore.errors import StoreError, TexstoreError
from texstore.reader import Store
from texstore.store.snapshot import Snapshot
from texstore.web.picture_cache import PictureCache


class LiveStore:
    def __init__(self, location: str) -> None:
        self.location = location
        self.thumbnails = PictureCache()
        self._store: Store | None = None
        self._lock = threading.Lock()

    def newest(self) -> Store:
        """Every commit made before the call is in it. `NotReadyError` while there is no store."""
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
