"""Compare texstore's local cluster with the two that Dask can start. Only texstore's uses TLS here."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.report import Row, main

LOOPBACK = 'n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"'
QUICKEST = f'{LOOPBACK}, scheduler_kwargs={{"dashboard": False}}'
CLUSTERS = {
    "texstore": "local.LocalCluster(2, [MODULE])",
    "Dask's LocalCluster": f"__import__('distributed').LocalCluster({QUICKEST})",
    "Dask's SubprocessCluster": f"__import__('distributed.deploy.subprocess').deploy.subprocess"
    f".SubprocessCluster({QUICKEST}, worker_class='distributed.Worker')",
}
DRIVER = """
import time
from texstore.pipeline.cluster import local
MODULE = "texstore.pipeline.ingest.extract"

if __name__ == "__main__":
    cluster = {}
    from distributed import Client
    address = getattr(cluster, "address", None) or cluster.scheduler_address
    client = Client(address, security=cluster.security)
    client.wait_for_workers(2)
    client.run(exec, f"import {{MODULE}}")
    print(flush=True)
    time.sleep(600)
"""


def start_and_kill(script: Path) -> tuple[float, float, int]:
    """Give the seconds and CPU seconds until two workers can ingest, and how many outlive a killed driver."""
    started = time.perf_counter()
    with psutil.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as driver:
        assert driver.stdout.readline()
        seconds, family = time.perf_counter() - started, driver.children(recursive=True)
        cpu = sum(sum(process.cpu_times()[:2]) for process in [driver, *family])
        driver.kill()
    time.sleep(3)
    survivors = 0
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            survivors += process.status() != psutil.STATUS_ZOMBIE
            process.kill()
    return seconds, cpu, survivors


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    for name, call in CLUSTERS.items():
        (script := scratch / "driver.py").write_text(DRIVER.format(call))
        runs = [start_and_kill(script) for _ in range(1 if quick else 5)]
        seconds, cpu, survivors = map(statistics.median, zip(*runs, strict=True))
        yield Row(f"{name}: two workers ready", f"{seconds:.1f} s, {cpu:.1f} CPU s")
        yield Row(f"{name}: processes that outlive a killed driver", f"{survivors}")


if __name__ == "__main__":
    main(measure)
