"""Keep Python's cycle collector from walking a run's millions of small objects again and again."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def pausing_collector() -> Iterator[None]:
    """For a short step that makes many objects."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def sparing_present_objects() -> Iterator[None]:
    """For a long step: the collector goes on, but passes over the objects that exist now."""
    was_frozen = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()
