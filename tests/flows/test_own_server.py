"""The Prefect servers that texstore starts let no stranger in."""

import json
import os
import sys

import httpx
import psutil
import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tests.cluster.processes import Processes, find_survivors, read_log, wait_for

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these servers need Linux or macOS")

TWO_RUNS = """
import sys, time
from texstore.flows.ingest import ingest

print("added", *(ingest(".", "store.zarr").added for _ in range(2)), flush=True)
time.sleep(3600)
"""


def check_closed(url):
    for route in ("flow_runs/filter", "logs/filter", "deployments/", "block_documents/filter"):
        assert httpx.post(f"{url}/api/{route}", json={}, trust_env=False, timeout=60).status_code == 401
    for route in ("events/in", "events/out", "logs/out"):
        address = f"{url.replace('http', 'ws')}/api/{route}"
        with (
            pytest.raises(WebSocketException),
            connect(address, subprotocols=["prefect"], proxy=None, open_timeout=60) as stream,
        ):
            stream.send(json.dumps({"type": "auth", "token": "a guess"}))
            assert "auth_success" not in stream.recv(60)
            stream.recv(60)


def test_the_server_of_schedules_wants_its_password_and_keeps_its_files_private(prefect_server):
    check_closed(prefect_server.url)
    files = [prefect_server.password_file, prefect_server.password_file.with_name("prefect.db")]
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o600]


def test_runs_with_no_api_share_a_closed_server_that_ends_with_their_process(tmp_path):
    with Processes(tmp_path, {"PREFECT_HOME": str(tmp_path / "prefect")}) as processes:
        script = processes.start(sys.executable, "-c", TWO_RUNS)
        read_log(script, "added 0 0")
        [server] = psutil.Process(script.pid).children()
        [port] = [one.laddr for one in server.net_connections() if one.status == "LISTEN"]
        assert port.ip == "127.0.0.1"
        check_closed(f"http://127.0.0.1:{port.port}")
        password = server.environ()["PREFECT_SERVER_API_AUTH_STRING"]
        assert password not in script.log.read_text() + str(server.cmdline())
        assert "View at" not in script.log.read_text()
        runs = httpx.post(
            f"http://127.0.0.1:{port.port}/api/flow_runs/filter",
            auth=tuple(password.split(":")),
            trust_env=False,
        )
        assert [run["state_type"] for run in runs.json()] == ["COMPLETED"] * 2
        script.kill()
        wait_for(lambda: not find_survivors(processes), 30)
