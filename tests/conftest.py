import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import texstore
from tests.cluster.processes import sharing_key
from texstore.pipeline.cluster.local import LocalCluster

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are not part of the project."""
    folder = Path(os.environ.get("TEXSTORE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set TEXSTORE_TEST_DATA to their folder")
    return folder


@pytest.fixture(autouse=True, scope="session")
def own_settings(tmp_path_factory):
    """Keep the developer's own store, token, Prefect server and AWS account out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "TEXSTORE_STORE",
            "TEXSTORE_TOKEN",
            "PREFECT_API_URL",
            "PREFECT_PROFILE",
            *(name for name in os.environ if name.startswith("AWS_")),
        ):
            patch.delenv(name, raising=False)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def scheduler(own_settings):
    """The address of a real cluster of two worker processes, shared since starting one takes a second."""
    cluster = LocalCluster(2, ["texstore.pipeline.ingest.extract"])
    with sharing_key(cluster):
        yield cluster.address
    cluster.close()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.zarr"


@pytest.fixture
def ingest(store, scheduler):
    """`texstore.ingest` into the test's store, on the shared cluster."""
    return lambda photos, **options: texstore.ingest(
        photos, **{"store": store, "scheduler": scheduler} | options
    )
