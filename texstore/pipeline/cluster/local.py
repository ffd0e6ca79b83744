"""A Dask scheduler in this process and worker processes beside it, all on loopback.

Whoever joins a Dask cluster can run code in it, and loopback is open to every account on the machine. So
each connection is TLS, on which both ends must show a key that is made for this one cluster.

The workers are plain subprocesses, and are started again if a photo crashes them. Those of Dask's
`LocalCluster` import the calling script again, which fails without a ``__main__`` guard. Its
`SubprocessCluster` outlives a killed driver, and refuses Windows. `benchmarks.clusters` compares the three.
"""

import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence

from texstore.errors import TexstoreError
from texstore.pipeline.cluster.local_worker import QUIET, WorkerSettings, without_http

ONE_THREAD = dict.fromkeys(
    [
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
    ],
    "1",
)
# By default glibc hands each photo's arrays back to the kernel and faults them in again, which takes a
# tenth of an ingest, and keeps a heap for each thread.
KEEP_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


@contextlib.contextmanager
def _muting_dask() -> Iterator[set[int]]:
    """Give a set of threads whose Dask messages are dropped. The caller's own use of Dask logs as before."""
    threads: set[int] = set()

    def passes(record: logging.LogRecord) -> bool:
        # A scheduler also times the collector, and reports on it from whichever thread set it off.
        return threading.get_ident() not in threads and record.name != "distributed.gc"

    with contextlib.ExitStack() as stack:
        for name, logger in list(logging.root.manager.loggerDict.items()):
            if name.startswith("distributed") and isinstance(logger, logging.Logger):
                logger.addFilter(passes)
                stack.callback(logger.removeFilter, passes)
        yield threads


class LocalCluster:
    """Running from the start. A client needs its `address` and its `security`, and may share its `loop`."""

    def __init__(self, workers: int, preload: Sequence[str] = ()) -> None:
        self._command = [sys.executable, "-P", "-m", "texstore.pipeline.cluster.local_worker", *preload]
        with contextlib.ExitStack() as stack:
            self.processes = [self._spawn() for _ in range(workers)]
            try:
                self._start_scheduler(stack)
            finally:
                stack.callback(self._kill)
            for process in self.processes:
                self._send_settings(process)
            self.close = stack.pop_all().close

    def _start_scheduler(self, stack: contextlib.ExitStack) -> None:
        import dask
        from distributed import Scheduler, Security
        from distributed.utils import LoopRunner, sync

        self.security = Security.temporary()
        # Dask puts its scratch folder on sys.path, and by default keeps it where another account may own it.
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="texstore-", ignore_cleanup_errors=True)
        )

        muted = stack.enter_context(_muting_dask())

        async def start() -> Scheduler:
            muted.add(threading.get_ident())
            with dask.config.set(QUIET | {"temporary-directory": scratch}):
                return await without_http(Scheduler)(
                    protocol="tls",
                    host="127.0.0.1",
                    port=0,
                    security=self.security,
                    dashboard=False,
                    allowed_failures=0,  # `Cluster.map` retries a task that killed its worker, and splits it
                )

        runner = LoopRunner()
        runner.start()
        stack.callback(runner.stop)
        self.loop = runner.loop
        scheduler = sync(self.loop, start)
        stack.callback(sync, self.loop, scheduler.close)
        self.address: str = scheduler.address
        self._settings = WorkerSettings(
            self.address, self.security.tls_worker_cert, self.security.tls_worker_key, scratch, os.getpid()
        )

    def _spawn(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=KEEP_MEMORY | dict(os.environ) | ONE_THREAD | {"PYTHONPATH": paths},
            start_new_session=True,  # Ctrl-C is the driver's to handle
        )

    def _send_settings(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), f"{json.dumps(self._settings)}\n".encode())

    def grow(self, workers: int) -> None:
        while len(self.processes) < workers:
            self.processes.append(self._spawn())
            self._send_settings(self.processes[-1])

    def revive(self, *, patient: bool = True) -> None:
        """Replace the workers that have died. Before any has joined, a death is not worth repeating."""
        for index, process in enumerate(self.processes):
            if process.poll() is not None:
                if not patient and process.returncode >= 0:
                    raise TexstoreError(
                        f"A worker process exited with status {process.returncode} as it started."
                    )
                process.communicate()
                self.processes[index] = self._spawn()
                self._send_settings(self.processes[index])

    def _kill(self) -> None:
        # Workers hold nothing that a commit needs, so they need no orderly stop.
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.communicate()
