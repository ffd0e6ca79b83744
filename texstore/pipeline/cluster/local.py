"""A Dask scheduler in this process and worker processes beside it, all on loopback.

Dask's own process workers import the calling script again, which fails without a ``__main__`` guard.
These are plain subprocesses, and are started again if a photo crashes them.
"""

from __future__ import annotations

import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Sequence

from texstore.errors import TexstoreError
from texstore.pipeline.cluster.local_worker import QUIET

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


class LocalCluster:
    def __init__(self, workers: int, preload: Sequence[str] = ()) -> None:
        self._command = [sys.executable, "-P", "-m", "texstore.pipeline.cluster.local_worker", *preload]
        self.processes = [self._spawn() for _ in range(workers)]
        try:
            self._start_scheduler()
        except BaseException:
            self._kill()
            raise
        for process in self.processes:
            self._direct(process)

    def _start_scheduler(self) -> None:
        import dask
        import distributed

        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        # Retrying a task that killed its worker is `Cluster.map`'s job: it knows how to split one.
        settings = QUIET | {"distributed.scheduler.allowed-failures": 0}
        with dask.config.set(settings):
            self._scheduler = distributed.LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        self.address: str = self._scheduler.scheduler_address

    def _spawn(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=KEEP_MEMORY | dict(os.environ) | ONE_THREAD | {"PYTHONPATH": paths},
            start_new_session=True,  # Ctrl-C is the driver's to handle
        )

    def _direct(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), f"{self.address}\n".encode())

    def grow(self, workers: int) -> None:
        while len(self.processes) < workers:
            self.processes.append(self._spawn())
            self._direct(self.processes[-1])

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
                self._direct(self.processes[index])

    def _kill(self) -> None:
        # Workers hold nothing that a commit needs, so they need no orderly stop.
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.communicate()

    def close(self) -> None:
        self._kill()
        self._scheduler.close()
