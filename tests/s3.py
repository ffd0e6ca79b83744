"""An S3 server on loopback, for tests."""

import logging
import os
import urllib.request
import uuid
from unittest import mock

import pytest


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


def bucket_settings(endpoint):
    """The environment, with no AWS settings but those for this endpoint."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
    }


def make_bucket(endpoint):
    bucket = f"bucket-{uuid.uuid4().hex[:12]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(f"{endpoint}/{bucket}", method="PUT")).close()
    return f"s3://{bucket}"


@pytest.fixture
def s3(s3_endpoint):
    """The URL of a fresh bucket."""
    with mock.patch.dict(os.environ, bucket_settings(s3_endpoint), clear=True):
        yield make_bucket(s3_endpoint)
