"""The newest version of a store, for a server that outlives many commits."""

from __future__ import annotations

import contextlib
import threading
import time

from texstore.errors import TexstoreError
from texstore.reader import Store
from texstore.store.manifest import read_manifest
from texstore.store.snapshot import Snapshot

RECHECK_SECONDS = 2.0


class LiveStore:
    def __init__(self, location: str) -> None:
        self.location = location
        self._store: Store | None = None
        self._checked = 0.0
        self._lock = threading.Lock()

    def newest(self) -> Store:
        """Every commit made before the call is in it. `NotReadyError` while there is no store."""
        known = self._store
        if known is not None and self._was_replaced(known.snapshot):
            known = self._store = None
        found = Store(Snapshot.open(self.location)) if known is None else known.refresh()
        with self._lock:
            # Requests that find the same version share one Store, and with it what it has worked out.
            if self._store is None or found.version > self._store.version:
                self._store = found
            return self._store

    def warm(self) -> None:
        """Load the index before the first search asks for it."""
        with contextlib.suppress(TexstoreError):  # that search will meet the error again, and report it
            self.newest().searcher.warm()

    def _was_replaced(self, snapshot: Snapshot) -> bool:
        """Probing for the next version cannot tell that the store was deleted, or made anew."""
        if time.monotonic() - self._checked < RECHECK_SECONDS:
            return False
        self._checked = time.monotonic()
        try:
            manifest = read_manifest(snapshot.storage, snapshot.version)
        except FileNotFoundError:
            return True
        return manifest is None or manifest.identity != snapshot.manifest.identity
