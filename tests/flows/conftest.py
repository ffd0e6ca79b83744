import httpx
import pytest

from tests.flows.records import Records
from texstore.flows import turn_off_usage_reports

turn_off_usage_reports()  # before a test imports Prefect


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """A real server, shared since it takes ten seconds to start."""
    from prefect.logging.handlers import APILogWorker

    from texstore.flows.own_server import running_server

    with running_server(tmp_path_factory.mktemp("prefect-server"), 0) as server:
        httpx.get(f"{server.url}/api/health", timeout=300, trust_env=False).raise_for_status()
        yield server
        APILogWorker.drain_all()


@pytest.fixture
def records(prefect_server, monkeypatch):
    """Send this test's flows, in this process and in others, to the shared server, and read it."""
    from prefect import settings

    from texstore.flows import engine

    url, password = (prefect_server.env[name] for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING"))
    monkeypatch.setenv("PREFECT_API_URL", url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", password)
    monkeypatch.setattr(engine, "RETRY_SECONDS", [0.01, 0.01])
    with (
        settings.temporary_settings(
            {settings.PREFECT_API_URL: url, settings.PREFECT_API_AUTH_STRING: password}
        ),
        Records(url, password) as opened,
    ):
        yield opened
