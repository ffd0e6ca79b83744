"""Drivers and workers that kill themselves in the middle of a given call to the store.

They fork from a server that has imported texstore and loaded its kernels, which takes longer than a trial.
"""

import contextlib
import ctypes
import functools
import io
import json
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import dask
import pytest

from benchmarks.faults.steps import ACTIONS, STEPS, Target
from tests.cluster.processes import sharing_key
from tests.store.miniature import shrink_limits
from texstore.backends.bucket import BucketStorage
from texstore.backends.folder import FolderStorage
from texstore.errors import NotFoundError
from texstore.pipeline import runner
from texstore.pipeline.cluster import local_worker
from texstore.pipeline.cluster.local import LocalCluster

PATIENCE = 600  # seconds, after which a step has hung
MINIATURE = "FAULTS_MINIATURE"  # a variable that tells the drivers to shrink the limits
CHANGES = ("write", "create", "replace", "delete")

forking = multiprocessing.get_context("forkserver")


class Gauge(ctypes.Structure):
    """What a driver, or all the workers, have done. It lies in shared memory, and so outlives them."""

    _fields_ = (
        ("calls", ctypes.c_int),  # to the store
        ("fatal", ctypes.c_int),  # the number of the call that sets off the kill, or 0
        ("delay", ctypes.c_double),  # seconds from that call's start to the kill
        ("struck", ctypes.c_char * 100),  # that call
        ("cue", ctypes.c_int),  # it starts when its rival has made so many calls
        ("pause", ctypes.c_int),  # from this call on, it stands still once, until its rival has committed
        ("pause_in", ctypes.c_char * 10),  # the method to do that in, or nothing for any
        ("killed", ctypes.c_double),
        ("started", ctypes.c_double),
        ("ended", ctypes.c_double),
        ("acknowledged", ctypes.c_int),  # a bit for each action that returned
        ("version", ctypes.c_int),  # the last that it committed
        ("error", ctypes.c_char * 4000),
    )


def make_gauge(**fields: Any) -> Gauge:
    gauge = forking.RawValue(Gauge)
    for name, value in fields.items():
        setattr(gauge, name, value)
    return gauge


def _wait(is_ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_ready() and time.monotonic() < deadline:
        time.sleep(0.005)


def _watch_storage(gauge: Gauge, rival: Gauge, counts: Callable[[str, str], bool]) -> None:
    """Count the calls that `counts` chooses by method and key, and die soon after the fatal one starts."""

    def die() -> None:
        gauge.killed = time.monotonic()
        os.kill(os.getpid(), signal.SIGKILL)

    def watch(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched(storage: Any, what: Any, *more: Any) -> Any:
            name, key = method.__name__, what if isinstance(what, str) else next(iter(what), "")
            # A bucket's `write` puts each object by `replace`.
            if counts(name, key) and not (name == "replace" and key.startswith(("parts/", "objects/"))):
                gauge.calls += 1
                if gauge.calls == gauge.fatal and not gauge.struck:
                    gauge.struck = f"{name} {key.partition('/')[0]}".encode()
                    threading.Timer(gauge.delay, die).start()
                if 0 < gauge.pause <= gauge.calls and gauge.pause_in in (b"", name.encode()):
                    gauge.pause, version = 0, rival.version
                    _wait(lambda: rival.version != version or rival.ended)
            result = method(storage, what, *more)
            if name == "create" and result and key.startswith("manifests/"):
                gauge.version = int(key.removeprefix("manifests/").removesuffix(".json"))
            return result

        return watched

    for kind in (FolderStorage, BucketStorage):
        for name in ("read", *CHANGES):
            setattr(kind, name, watch(getattr(kind, name)))


def _drive(step: str, target: Target, env: dict[str, str], gauge: Gauge, rival: Gauge) -> None:
    os.environ.update(env)  # the cluster's key
    dask.config.refresh()
    logging.disable(logging.WARNING)
    if MINIATURE in env:
        shrink_limits(pytest.MonkeyPatch())
    runner.SECONDS = runner.REST = 0  # every batch is a commit, so that many kills land in one
    # A kill between two changes leaves what a kill just after the first does. Drafts change nothing.
    _watch_storage(gauge, rival, lambda name, key: name in CHANGES and not key.startswith("drafts/"))
    _wait(lambda: rival.calls >= gauge.cue or rival.ended)
    gauge.started = time.monotonic()
    try:
        for number, action in enumerate(STEPS[step]):
            with contextlib.suppress(*[NotFoundError] * action.startswith("label")):
                ACTIONS[action](target)
                gauge.acknowledged |= 1 << number
    except Exception:
        gauge.error = traceback.format_exc().encode()[-3999:]
    gauge.ended = time.monotonic()
    os._exit(0)


class Driver:
    """A process that runs a step as its gauge says. In a race, `rival` is the other driver's gauge."""

    def __init__(self, step: str, target: Target, gauge: Gauge, rival: Gauge | None = None) -> None:
        self.step, self.gauge = step, gauge
        arguments = (step, target, dict(os.environ), gauge, rival or gauge)
        self.process = forking.Process(target=_drive, args=arguments, daemon=True)
        self.process.start()

    def join(self) -> None:
        self.process.join(PATIENCE)
        self.process.kill()
        assert not self.gauge.error, f"{self.step} failed: {self.gauge.error.decode(errors='replace')}"
        assert self.gauge.ended or self.gauge.killed, f"{self.step} hung or crashed"

    @property
    def acknowledged(self) -> tuple[str, ...]:
        return tuple(one for at, one in enumerate(STEPS[self.step]) if self.gauge.acknowledged >> at & 1)


def _work(settings: str, gauge: Gauge) -> None:
    _watch_storage(gauge, gauge, lambda name, key: key.startswith(("parts/", "objects/")))
    sys.argv, sys.stdin = [""], io.StringIO(settings)
    local_worker.main()


@contextlib.contextmanager
def reviving_cluster() -> Iterator[tuple[str, Gauge]]:
    """Give the address and the gauge of two workers that come back when killed, as under a supervisor."""
    forking.set_forkserver_preload(["benchmarks.faults.preload"])
    cluster, gauge, done = LocalCluster(0), make_gauge(), threading.Event()

    def supervise() -> None:
        while not done.is_set():
            worker = forking.Process(target=_work, args=(json.dumps(cluster._settings), gauge), daemon=True)
            worker.start()
            while worker.is_alive() and not done.is_set():
                worker.join(0.5)
        worker.kill()

    threads = [threading.Thread(target=supervise) for _ in range(2)]
    try:
        for thread in threads:
            thread.start()
        with sharing_key(cluster):
            yield cluster.address, gauge
    finally:
        done.set()
        for thread in threads:
            thread.join()
        cluster.close()
