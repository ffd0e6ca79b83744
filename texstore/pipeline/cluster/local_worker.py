"""A worker process of the local cluster: ``python -m texstore.pipeline.cluster.local_worker [MODULE...]``.

Its driver sends it its `WorkerSettings` through standard input, which no other account can read. It exits as
soon as the driver is gone.
"""

import asyncio
import faulthandler
import gc
import importlib
import json
import logging
import os
import shutil
import sys
import threading
import time
from typing import Any, NamedTuple, NoReturn

import psutil

from texstore.photos import silence_decoders

STUCK_SECONDS = 300
# Dask's measuring for its dashboard takes a few percent of a core in each process. There is no dashboard.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1m",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class WorkerSettings(NamedTuple):
    address: str
    certificate: str
    key: str
    scratch: str  # the cluster's private folder
    driver: int  # its process id


def without_http(server: type[Any]) -> type[Any]:
    """Derive a scheduler or worker class that opens no HTTP port.

    Dask opens one even with no dashboard, and shows logs and tasks there to anyone, TLS or not.
    """
    return type(server.__name__, (server,), {"start_http_server": lambda *_, **__: None})


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _exit(settings: WorkerSettings) -> NoReturn:
    if not _is_alive(settings.driver):
        shutil.rmtree(settings.scratch, ignore_errors=True)
    os._exit(0)


def _watch(settings: WorkerSettings) -> None:
    # This polls because, on Windows, a thread that blocks on standard input deadlocks the loading of DLLs.
    while _is_alive(settings.driver):
        # A decoder that spins with the GIL held stops this thread too, and the timer then ends the process.
        faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)
        time.sleep(0.5)
    _exit(settings)


async def _work(settings: WorkerSettings) -> None:
    import dask
    from distributed import Security, Worker

    dask.config.set(QUIET)
    pem = settings.certificate
    async with without_http(Worker)(
        settings.address,
        security=Security(True, tls_ca_file=pem, tls_worker_cert=pem, tls_worker_key=settings.key),
        local_directory=settings.scratch,
        nthreads=1,
        host="127.0.0.1",
        dashboard=False,
        memory_limit=0,
    ) as worker:
        await worker.finished()


def main() -> None:
    # Load while the driver starts its scheduler. None of it is garbage, so spare the collector.
    gc.disable()
    for module in ["distributed", *sys.argv[1:]]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    silence_decoders()
    if line := sys.stdin.readline():
        settings = WorkerSettings(*json.loads(line))
        threading.Thread(target=_watch, args=(settings,), daemon=True).start()
        asyncio.run(_work(settings))
        _exit(settings)


if __name__ == "__main__":
    main()
