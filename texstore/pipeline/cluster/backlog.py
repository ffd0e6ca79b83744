"""Decide which batch goes out next, keep results in order, and track down an item that kills its worker."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from texstore.errors import TexstoreError

log = logging.getLogger(__name__)
HELD_BACK = 16  # times as many results as may be in flight can wait for a slow batch before them


@dataclass(eq=False)
class Slot:
    batch: Any
    deaths: int = 0
    result: Any = None
    done: bool = False


class Backlog:
    def __init__(self, batches: Iterable[Any], on_crash: Callable[[Any], Any] | None) -> None:
        self._fresh, self._on_crash = map(Slot, batches), on_crash
        self._order: deque[Slot] = deque()
        self._again: deque[Slot] = deque()
        self._suspects: deque[Slot] = deque()  # each runs alone

    def take(self, running: int, limit: int) -> Slot | None:
        """Give a batch to send, if one may join those that are running."""
        if self._suspects:
            return None if running else self._suspects[0]
        if running >= limit:
            return None
        if self._again:
            return self._again.popleft()
        if len(self._order) < HELD_BACK * limit and (slot := next(self._fresh, None)):
            self._order.append(slot)
            return slot
        return None

    def finish(self, slot: Slot, result: Any) -> None:
        slot.result, slot.done, slot.batch = result, True, None
        if self._suspects and slot is self._suspects[0]:
            self._suspects.popleft()

    def pop_done(self) -> Slot | None:
        return self._order.popleft() if self._order and self._order[0].done else None

    def mourn(self, slot: Slot) -> None:
        """Take back a batch whose worker died."""
        slot.deaths += 1
        log.warning("A worker died. Its batch will be tried again.")
        if self._suspects and slot is self._suspects[0]:
            if slot.deaths > 3:  # twice alone, in case the first was bad luck
                if self._on_crash is None:
                    raise TexstoreError("A task keeps killing its worker. Give the workers more memory.")
                self.finish(slot, self._on_crash(slot.batch))
        elif slot.deaths == 1:
            self._again.append(slot)
        elif self._on_crash is None or len(slot.batch) == 1:
            self._suspects.append(slot)
        else:
            singles = [Slot([item], deaths=1) for item in slot.batch]
            at = self._order.index(slot)
            del self._order[at]
            for single in reversed(singles):
                self._order.insert(at, single)
            self._again.extend(singles)
