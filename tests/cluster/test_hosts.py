"""A driver, a scheduler and three workers, each in a network namespace that the test makes."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import uuid

import pytest

from tests.archives import contents
from tests.cluster.processes import Processes

HOSTS = ["scheduler", "driver", "killed", "cut", "steady"]
# It stops at the first batch that comes back, so that the faults strike with work under way.
DRIVER = """
import sys
import texstore
from texstore.pipeline.runner import running

def progress(what, done, total):
    if what == "Ingesting" and done and not sys.stdin.closed:
        print("working", flush=True)
        sys.stdin.read()
        sys.stdin.close()

photos, store, address = sys.argv[1:]
with running(scheduler=address, progress=progress):
    print(texstore.ingest([photos], store).added)
"""


class Network:
    """A bridge in the scheduler's namespace joins the hosts. The machine's own network is untouched."""

    def __init__(self):
        self.tag = f"texstore-{uuid.uuid4().hex[:8]}"

    def ip(self, host, *arguments):
        command = ["ip", "-n", f"{self.tag}-{host}", *arguments]
        return subprocess.run(command, check=True, capture_output=True).stdout

    def place(self, host):
        return {
            "host": f"10.77.0.{HOSTS.index(host) + 1}",
            "prefix": ["ip", "netns", "exec", f"{self.tag}-{host}"],
        }


@pytest.fixture
def network():
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need Linux, root and iproute2")
    network = Network()
    with contextlib.ExitStack() as stack:
        for host in HOSTS:
            name = f"{network.tag}-{host}"
            made = subprocess.run(["ip", "netns", "add", name], capture_output=True, text=True)
            if made.returncode:
                pytest.skip(f"cannot make a network namespace: {made.stderr.strip()}")
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            if host == "scheduler":
                network.ip(host, "link", "add", "eth0", "type", "bridge")
            else:
                network.ip("scheduler", "link", "add", host, "type", "veth", "peer", "eth0", "netns", name)
                network.ip("scheduler", "link", "set", host, "master", "eth0", "up")
            network.ip(host, "address", "add", f"{network.place(host)['host']}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                network.ip(host, "link", "set", device, "up")
        yield network


def test_a_run_outlasts_a_killed_worker_and_one_that_is_cut_off(network, many_photos, store, tmp_path):
    photos, expected = many_photos
    # Dask waits 30 s for a silent peer by default, and 11 s at the least.
    impatient = {
        "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
        "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "4s",
    }
    with Processes(tmp_path, impatient) as processes:
        processes.start_scheduler(**network.place("scheduler"))
        workers = {host: processes.start_worker(**network.place(host)) for host in HOSTS[2:]}
        address = processes.await_workers(*workers.values())
        command = [*network.place("driver")["prefix"], sys.executable, "-c", DRIVER, photos, store, address]
        driver = processes.start(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert driver.stdout.readline() == "working\n"

        workers["killed"].kill()
        network.ip("scheduler", "link", "set", "cut", "nomaster")  # its packets vanish, with no error
        output, _ = driver.communicate(timeout=240)

        assert output == "60\n"
        assert workers["steady"].poll() is None
        assert (
            f"Remove worker addr: tcp://{network.place('cut')['host']}" in processes.scheduler.log.read_text()
        )
    assert contents(store) == expected
    # The features went from the workers to the store, not through the driver.
    [link] = json.loads(network.ip("driver", "-json", "-stats", "link", "show", "eth0"))
    stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    assert link["stats64"]["rx"]["bytes"] < stored / 10
