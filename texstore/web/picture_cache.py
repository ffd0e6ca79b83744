"""Keep the latest encoded pictures in bounded memory."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable

CACHE_BYTES = 64 * 2**20
ENTRY_BYTES = 512  # a key and its bookkeeping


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
