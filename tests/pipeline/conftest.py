import pytest

from texstore.pipeline.ingest import run as ingest_module


@pytest.fixture
def decoded(monkeypatch):
    """The paths that workers had to decode."""
    found, record = [], ingest_module.record_batches

    def spy(change, results, **options):
        found.extend(one.found.path for result in results for one in result.outcomes if one.seen)
        return record(change, results, **options)

    monkeypatch.setattr(ingest_module, "record_batches", spy)
    return found
