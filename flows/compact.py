"""The compact flow."""

from texstore.backends import Location, choose_store
from texstore.pipeline.compact import CompactReport, compact_store
from texstore.pipeline.runner import Runner

from .define import pipeline_flow


@pipeline_flow()
def compact(
    runner: Runner, store: Location | None = None, *, keep_days: float | None = None
) -> CompactReport:
    """Merge small parts, and clear orphans and old versions."""
    return compact_store(choose_store(store), runner, keep_days=keep_days)
