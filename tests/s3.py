"""S3 servers on loopback. A test that takes `s3` or `s3_endpoint` runs against moto and against SeaweedFS."""

import contextlib
import http.client
import json
import logging
import os
import shutil
import socket
import subprocess
import time
import urllib.parse
import uuid
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

KEY_ID, SECRET = "dummy-key-id", "dummy-secret-key"


class Server(NamedTuple):
    endpoint: str
    pid: int


def pytest_generate_tests(metafunc):
    if "s3_endpoint" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("s3_server")
        metafunc.parametrize("s3_endpoint", only.args if only else ["moto", "seaweedfs"], indirect=True)


@pytest.fixture
def s3_endpoint(request):
    return request.getfixturevalue(getattr(request, "param", "moto")).endpoint


@pytest.fixture(scope="session")
def moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield Server(f"http://127.0.0.1:{server.get_host_and_port()[1]}", os.getpid())
    server.stop()


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is absent; install seaweedfs from conda-forge and put `weed` on the PATH")
    with running_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@contextlib.contextmanager
def running_seaweedfs(folder):
    """A real server, which checks the signature of each request that has one."""
    signed = {"name": "tests", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
    users = [user | {"actions": ["Admin"]} for user in (signed, {"name": "anonymous"})]
    (folder / "s3.json").write_text(json.dumps({"identities": users}))
    with contextlib.ExitStack() as stack:
        ports = {
            f"{service}.{port}": stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for service in ("master", "volume", "filer", "s3")
            for port in ("port", "port.grpc")
        }
    flags = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 1000,  # each bucket takes its own
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
        "dir": folder,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    env |= {"GOGC": "400", "GOMAXPROCS": "1"}  # these spare CPU time
    endpoint, log = f"http://127.0.0.1:{ports['s3.port']}", folder / "log"
    with (
        log.open("wb") as out,
        subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as weed,
    ):
        try:
            while True:
                assert weed.poll() is None, log.read_text()
                with contextlib.suppress(ConnectionError):
                    _put(endpoint, "first-bucket")
                    break
                time.sleep(0.2)
            yield Server(endpoint, weed.pid)
        finally:
            weed.kill()
            for service in ("master", "volume", "filer", "s3"):  # no flag moves these sockets
                Path(f"/tmp/seaweedfs-{service}-grpc-{ports[f'{service}.port.grpc']}.sock").unlink(
                    missing_ok=True
                )


def bucket_settings(endpoint):
    """The environment, with no AWS settings but those for this endpoint."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "NO_PROXY": "127.0.0.1,localhost",
        "no_proxy": "127.0.0.1,localhost",
    }


def _put(endpoint, path, data=b""):
    with contextlib.closing(http.client.HTTPConnection(endpoint.removeprefix("http://"))) as connection:
        connection.request("PUT", "/" + urllib.parse.quote(path), data)
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()


def put_object(url, key, data):
    """Write an object under any key, even one that texstore's client refuses."""
    _put(os.environ["AWS_ENDPOINT_URL"], f"{url.removeprefix('s3://')}/{key}", data)


def make_bucket(endpoint):
    bucket = f"bucket-{uuid.uuid4().hex[:12]}"
    _put(endpoint, bucket)
    return f"s3://{bucket}"


@pytest.fixture
def s3(s3_endpoint):
    """The URL of a fresh bucket."""
    with mock.patch.dict(os.environ, bucket_settings(s3_endpoint), clear=True):
        yield make_bucket(s3_endpoint)
