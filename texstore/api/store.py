"""Open a store, and put photos and features into it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from texstore.backends import Location, choose_store

if TYPE_CHECKING:
    from texstore.descriptors.sets import FeatureSet
    from texstore.pipeline.compact import CompactReport
    from texstore.pipeline.ingest.reports import BackfillReport, IngestReport
    from texstore.reader import Store


def open(store: Location | None = None, *, version: int | None = None) -> Store:
    """Open a store's newest version, or an earlier one. The default is $TEXSTORE_STORE or ./texstore.zarr."""
    from texstore.reader import Store
    from texstore.store.snapshot import Snapshot

    return Store(Snapshot.open(choose_store(store), version))


def ingest(
    photos: Location | Iterable[Location] = (),
    store: Location | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> IngestReport:
    """Take in what is new or changed in some folders. `options` are the fields of `IngestOptions`."""
    from texstore.pipeline.ingest.run import IngestOptions, ingest_photos
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return ingest_photos(photos, choose_store(store), IngestOptions(**options), runner)


def backfill(
    store: Location | None = None,
    sets: Sequence[str | FeatureSet] = (),
    *,
    drop: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
) -> BackfillReport:
    """Add feature sets, by name or of your own, and compute them for the images that lack them."""
    from texstore.pipeline.ingest.backfill import backfill_sets
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return backfill_sets(choose_store(store), sets, runner, drop=drop)


def compact(
    store: Location | None = None,
    *,
    keep_days: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> CompactReport:
    """Merge small parts, expire old versions, and delete what nothing needs.

    The store remembers `keep_days`, the time for which a replaced version is kept. It is 7 at first.
    """
    from texstore.pipeline.compact import compact_store
    from texstore.pipeline.runner import running

    with running(workers, scheduler) as runner:
        return compact_store(choose_store(store), runner, keep_days=keep_days)
