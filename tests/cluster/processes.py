"""Start programs as users would, and make sure that they end with the test."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import distributed  # noqa: F401  (its settings must be loaded before they are changed)
import psutil
import pytest

PROGRAMS = Path(sys.executable).parent  # texstore, dask and prefect


def wait_for(condition, seconds=120):
    """Give the first true value of `condition()`. The limit only keeps a broken run from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting after {seconds} s"
        time.sleep(0.1)
    return value


def read_log(process, pattern):
    """Wait until a running process has printed something, and give the match."""

    def search():
        assert process.poll() is None
        return re.search(pattern, process.log.read_text())

    return wait_for(search)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def sharing_key(cluster):
    """Let this process, and those that it starts, use a local cluster by its address."""
    with tempfile.TemporaryDirectory() as folder:
        pem = Path(folder, "dask.pem")
        pem.write_text(cluster.security.tls_client_cert + cluster.security.tls_client_key)
        settings = {f"distributed.comm.tls.{name}": str(pem) for name in ("ca_file", "client.cert")}
        with pytest.MonkeyPatch.context() as patch, dask.config.set(settings):
            for name, value in settings.items():
                patch.setenv(f"DASK_{name.upper().replace('.', '__')}", value)
            yield


class Processes(contextlib.ExitStack):
    """Each process gets a group of its own and a log in `folder`. The logs are printed at the end."""

    def __init__(self, folder, env=None):
        super().__init__()
        self.folder, self.env, self.count = folder, env or {}, 0

    def start(self, *command, env=None, **options):
        self.count += 1
        log = self.folder / f"process-{self.count}.log"
        own = {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
        own["STARTED_IN"] = str(self.folder)
        with log.open("w") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | own | self.env | (env or {}),
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "cwd": self.folder}
                | options,
            )
        process.log = log
        self.callback(self._kill, process)
        return process

    def _kill(self, process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        print(*process.args, "\n", process.log.read_text()[-6000:])

    def start_scheduler(self, *options, host="127.0.0.1", prefix=()):
        """Start a plain `dask scheduler`, which `start_worker` then joins."""
        self.scheduler_file = self.folder / "scheduler.json"
        places = ["--host", host, "--port", 0, "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        self.scheduler = self.start(
            *prefix, "dask", "scheduler", *places, "--scheduler-file", self.scheduler_file, *options
        )

    def start_worker(self, *options, host="127.0.0.1", prefix=(), **more):
        places = ["--host", host, "--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--no-nanny"]
        joins = ["--scheduler-file", self.scheduler_file, "--nthreads", 1]
        return self.start(*prefix, "dask", "worker", *places, *joins, *options, **more)

    def await_workers(self, *workers):
        """Wait until they have joined, and give the scheduler's address."""
        for worker in workers:
            read_log(worker, "Registered to")
        return json.loads(self.scheduler_file.read_text())["address"]


def find_survivors(processes):
    """The command lines of all that descend from these processes, orphans included, by their environment."""
    return [
        " ".join(process.info["cmdline"])
        for process in psutil.process_iter(["cmdline", "environ"])
        if (process.info["environ"] or {}).get("STARTED_IN") == str(processes.folder)
    ]
