"""A worker process of the local cluster: ``python -m texstore.pipeline.cluster.local_worker [MODULE...]``.

It reads the scheduler's address from standard input, and exits when that closes, so it never outlives
its driver.
"""

import asyncio
import faulthandler
import gc
import importlib
import logging
import os
import sys
import threading
import time

STUCK_SECONDS = 300
# Dask's measuring for its dashboard takes a few percent of a core in each process. There is no dashboard.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1m",
    "distributed.scheduler.active-memory-manager.start": False,
}


def _exit_with_driver() -> None:
    while os.read(0, 1024):
        pass
    os._exit(0)


def _exit_if_stuck() -> None:
    # A decoder that spins with the GIL held stops this thread too, and the timer then ends the process.
    while True:
        faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)
        time.sleep(STUCK_SECONDS / 20)


async def _work(address: str) -> None:
    import dask
    from distributed import Worker

    dask.config.set(QUIET)
    async with Worker(
        address,
        nthreads=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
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
    address = sys.stdin.readline().strip()
    if address:
        threading.Thread(target=_exit_with_driver, daemon=True).start()
        threading.Thread(target=_exit_if_stuck, daemon=True).start()
        asyncio.run(_work(address))


if __name__ == "__main__":
    main()
