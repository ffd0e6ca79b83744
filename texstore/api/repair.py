"""Check a store, repair it, and drop what has left the results."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from texstore.backends import Location, choose_store

if TYPE_CHECKING:
    from texstore.pipeline.prune import PruneReport
    from texstore.pipeline.verify import VerifyReport


def verify(
    store: Location | None = None,
    *,
    repair: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> VerifyReport:
    """Check every stored object, and with `repair` mend it. The report's `ok` says that no damage remains."""
    from texstore.pipeline.repair import verify_store
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return verify_store(choose_store(store), runner, repair=repair)


def prune(
    store: Location | None = None,
    *,
    forget: Location | Iterable[Location] = (),
    dry_run: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> PruneReport:
    """Drop the data of deleted and replaced photos, and of the roots or folders to `forget`. Labels stay."""
    from texstore.pipeline.prune import prune_store
    from texstore.pipeline.runner import running

    places = [forget] if isinstance(forget, str | os.PathLike) else list(forget)
    with running(workers, scheduler) as runner:
        return prune_store(choose_store(store), runner, forget=places, dry_run=dry_run)
