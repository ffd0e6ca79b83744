"""The cluster that a run starts when it is given no scheduler."""

import contextlib
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from distributed import Client, Security

from tests.cluster.processes import find_survivors, read_log, wait_for
from texstore.pipeline.cluster.local import LocalCluster

# It has no __main__ guard, and its worker is busy for good.
DRIVER = """
import sys, time
from texstore.pipeline.cluster.client import Cluster

def work(batch):
    print("working", repr(sys.path[0]), file=sys.stderr, flush=True)
    time.sleep(3600)

with Cluster(1) as cluster:
    cluster.start(None)
    list(cluster.map(work, [1]))
"""
CALLER = """
import gc, logging, os, signal, sys, warnings
import dask, distributed
from texstore.pipeline.cluster.client import Cluster

def describe():
    loggers = [logging.getLogger(f"distributed{name}") for name in ("", ".scheduler", ".core", ".gc")]
    return repr([
        [(logger.level, logger.filters, logger.propagate) for logger in loggers],
        dask.config.config, os.environ, sys.path, warnings.filters, gc.callbacks, gc.get_freeze_count(),
        signal.getsignal(signal.SIGINT),
    ])

before = describe()
with Cluster(1) as cluster:
    cluster.start(None)
    assert list(cluster.map(abs, [-1])) == [1]
    logging.getLogger("distributed.scheduler").warning("The caller's own message")
assert describe() == before
"""


def list_ports(process):
    return {one.laddr for one in process.net_connections() if one.status == "LISTEN"}


@pytest.fixture(scope="module")
def local():
    """A cluster of one worker, a client of it, and the ports that they opened."""
    before = list_ports(psutil.Process())
    with (
        contextlib.closing(LocalCluster(1)) as cluster,
        Client(cluster.address, security=cluster.security, set_as_default=False) as client,
    ):
        client.wait_for_workers(1, timeout=120)
        ports = list_ports(psutil.Process()) - before | list_ports(psutil.Process(cluster.processes[0].pid))
        yield cluster, client, ports


def is_greeted(port, context):
    """Dask speaks first on a connection that it accepts."""
    with contextlib.suppress(ssl.SSLError, ConnectionError), socket.create_connection(port, 60) as plain:
        if context is None:
            plain.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return b"HTTP" in (reply := plain.recv(4096)) or b"pickle" in reply
        context.verify_mode = ssl.CERT_NONE
        with context.wrap_socket(plain) as secured:
            return bool(secured.recv(1))
    return False


def test_every_port_wants_the_clusters_own_key(local):
    cluster, _, ports = local
    assert [port.ip for port in ports] == ["127.0.0.1"] * 2, "the scheduler's and the worker's, and no HTTP"
    keyless = ssl.create_default_context()
    keyless.check_hostname = False
    own, other = (
        keys.get_connection_args("client")["ssl_context"] for keys in (cluster.security, Security.temporary())
    )
    for port in ports:
        assert [is_greeted(port, context) for context in (None, keyless, other, own)] == [0, 0, 0, 1]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_other_accounts_can_neither_read_the_key_nor_add_to_the_import_path(local):
    cluster, client, _ = local
    worker = psutil.Process(cluster.processes[0].pid)
    secret = cluster.security.tls_worker_key.splitlines()[5]
    assert secret not in str([worker.cmdline(), worker.environ()])
    paths = [*sys.path, *client.submit(lambda: sys.path).result()]
    folders = {Path(path).parents[1] for path in paths if "dask-scratch-space" in path}
    assert folders and all(folder.stat().st_mode & 0o777 == 0o700 for folder in folders)
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert not [file for file in files if secret in file.read_text()]


def test_no_thread_of_a_worker_waits_on_standard_input(local):
    cluster, client, _ = local
    os.write(cluster.processes[0].stdin.fileno(), b"unread")
    assert client.submit(os.read, 0, 6).result(timeout=60) == b"unread"


def test_a_busy_worker_ends_with_its_killed_driver_and_leaves_no_folder(processes, tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    (scratch := tmp_path / "scratch").mkdir()
    driver = processes.start(sys.executable, "driver.py", env={"TMPDIR": str(scratch)})
    assert str(scratch) in read_log(driver, "working (.*)\n")[1]
    driver.kill()  # and not waited for, so it stays a zombie
    wait_for(lambda: not find_survivors(processes), 20)
    assert not list(scratch.iterdir())


def test_the_callers_process_is_left_as_it_was_and_hears_only_its_own_messages():
    done = subprocess.run([sys.executable, "-c", CALLER], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    [line] = done.stderr.splitlines()
    assert line.endswith("The caller's own message")
