import pytest

from texstore.pipeline.ingest import run as ingest_module


@pytest.fixture
def decoded(monkeypatch):
    """The paths that workers had to decode."""
    found, record = [], ingest_module.record_batches

    def spy(change, deliveries, **options):
        found.extend(one.found.path for delivery in deliveries for one in delivery.outcomes if one.seen)
        return record(change, deliveries, **options)

    monkeypatch.setattr(ingest_module, "record_batches", spy)
    return found
