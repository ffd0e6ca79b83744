"""Kill drivers and workers in mid-work, and race writers. Each store must end as a clean run's does."""

import argparse
import contextlib
import functools
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from benchmarks.faults.processes import MINIATURE, reviving_cluster
from benchmarks.faults.trials import KILLS, RACES, Missed, Trials
from benchmarks.report import Row
from tests.s3 import bucket_settings, make_bucket, running_seaweedfs
from tests.store.miniature import shrink_limits
from texstore.backends import open_storage
from texstore.pipeline.cluster.local import KEEP_MEMORY, ONE_THREAD

PLACES = {"disk": "on disk", "s3": "on S3"}
TRIES = 20  # to land a kill inside a step, or to make two steps overlap


@contextlib.contextmanager
def _running_bucket(scratch: Path) -> Iterator[str]:
    """Give a bucket on loopback. This process, and those that it starts later, reach no other S3 server."""
    (scratch / "seaweedfs").mkdir()
    with running_seaweedfs(scratch / "seaweedfs") as server:
        settings = bucket_settings(server.endpoint)
        os.environ.clear()
        os.environ.update(settings)
        yield make_bucket(server.endpoint)


def _attempt(trials: Trials, name: str, trial: Callable[[], str], keep: Path) -> bool:
    """Run a trial and log its result. The store of one that fails is copied to `keep`."""
    started, trials.target = time.monotonic(), None
    try:
        for misses in range(TRIES):
            with contextlib.suppress(Missed):
                print(f"ok    {name} ({trial()}; {misses} missed; {time.monotonic() - started:.1f} s)")
                return True
        raise Missed(f"{TRIES} tries")
    except Exception:
        print(f"FAIL  {name}\n{traceback.format_exc()}")
        if trials.target:
            storage, kept = open_storage(trials.target.store), keep / Path(trials.target.store).name
            open_storage(kept).write({entry.key: storage.read(entry.key) for entry in storage.walk("")})
            print(f"Its store is kept in {kept}")
        return False
    finally:
        sys.stdout.flush()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--place", choices=PLACES, default="disk", help="s3 starts SeaweedFS on loopback")
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--races", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0, help="it also chooses the kind to start with")
    parser.add_argument("--only", default="", help="a pattern that the names of the trials must match")
    parser.add_argument("--miniature", action="store_true", help="give tiny stores the lookups of large ones")
    parser.add_argument("--keep", type=Path, default=Path("failed-stores"), help="where those go")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        os.environ.update(KEEP_MEMORY | ONE_THREAD | {"XDG_STATE_HOME": str(scratch / "state")})
        os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # killed processes leave it their locks
        if options.miniature:
            os.environ[MINIATURE] = "1"
            shrink_limits(pytest.MonkeyPatch())
        bucket = stack.enter_context(_running_bucket(scratch)) if options.place == "s3" else None
        trials = Trials(scratch, bucket, *stack.enter_context(reviving_cluster()), options.seed)
        kills = [(f"kill {who} of {step}", functools.partial(trials.kill, step, who)) for step, who in KILLS]
        races = [(f"race {race[0]} and {race[1]}", functools.partial(trials.race, *race)) for race in RACES]
        failed = 0
        for what, kinds, count in (("Kills", kills, options.kills), ("Races", races, options.races)):
            turns = itertools.cycle(kind for kind in kinds if re.search(options.only, kind[0]))
            chosen = list(itertools.islice(turns, options.seed * count, (options.seed + 1) * count))
            good = sum(_attempt(trials, name, trial, options.keep) for name, trial in chosen)
            failed += len(chosen) - good
            what += f" {PLACES[options.place]} that end equal to a clean run"
            print(Row(what, f"{good} of {len(chosen)}", "all", good == len(chosen)))
    return min(failed, 1)


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    """Each place gets a process of its own, since a process has only one fork server."""
    for place in PLACES:
        command = [sys.executable, "-m", __name__, "--place", place, *["--kills=9", "--races=5"] * quick]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            for line in run.stdout:
                if line.startswith("| "):
                    what, measured, target, met = map(str.strip, line.split("|")[1:5])
                    yield Row(what, measured, target, met == "yes")
                else:
                    print(line, end="", file=sys.stderr)
