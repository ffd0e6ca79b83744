"""An ingest whose workers do no work: ``python -m benchmarks.hollow PHOTOS STORE python|command``.

The driver and the scheduler do all that they do in a real one, except to index and to merge the workers'
parts, which do not exist. It prints their CPU seconds, the garbage collector's share, and the peak memory.
The command collects garbage more seldom than Python does by default.
"""

import gc
import json
import resource
import sys
import time
from unittest import mock

import xxhash

import texstore
from texstore.descriptors.sets import DEFAULT_SETS, feature_set
from texstore.pipeline.ingest.jobs import BatchResult, DecodedImage, Job, Layout, Outcome
from texstore.pipeline.runner import running
from texstore.store.commit import Change, commit
from texstore.store.manifest import Part, new_name
from texstore.store.schema import FINGERPRINT, features_table

REGIONS, PATCHES = 25, 25 * 18
ROWS = {"image": 1, "region": REGIONS, "patch": PATCHES}


def deliver(url: str, recipe: object, sets: object, timeout: float, jobs: list[Job]) -> BatchResult:
    outcomes = []
    for job in jobs:
        digest = divmod(xxhash.xxh3_128_intdigest(job.found.path.encode()), 2**64)
        seen = DecodedImage(digest, 4000, 3000, bytes(64), bytes(FINGERPRINT**2))
        layout = Layout(800, 600, REGIONS, 0, [])
        outcomes.append(Outcome(job.root, job.found, 0, content=digest, seen=seen, layout=layout))
    rows = {"maps": 1, "regions": REGIONS, "patches": PATCHES}
    rows |= {features_table(name): ROWS[feature_set(name).level] for name in DEFAULT_SETS}
    return BatchResult(
        outcomes, {table: Part(new_name(), 0, each * len(jobs), 2**24) for table, each in rows.items()}
    )


def ingest(photos: str, store: str, front: str) -> dict[str, float]:
    from benchmarks import hollow  # workers cannot import it as __main__

    started, firsts, collecting = time.process_time(), {}, 0.0

    def time_collection(phase: str, _: object) -> None:
        nonlocal collecting
        collecting += time.thread_time() * (1 if phase == "stop" else -1)

    if front == "command":
        gc.set_threshold(50_000)
    gc.callbacks.append(time_collection)
    with (
        mock.patch("texstore.pipeline.ingest.run._extract_on_worker", hollow.deliver),
        mock.patch("texstore.pipeline.index._list_spaces", lambda _: []),
        running(1, progress=lambda what, *_: firsts.setdefault(what, (time.process_time(), collecting))),
    ):
        report = texstore.ingest(photos, store)
    ended = time.process_time()
    scanned, in_scan = firsts.get("Ingesting", (ended, collecting))
    return {
        "added": report.added,
        "unchanged": report.unchanged,
        "scan": scanned - started,
        "collecting in the scan": in_scan,
        "rest": ended - scanned,
        "collecting in the rest": collecting - in_scan,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024)
        / 1e6,
    }


def stop_indexing(change: Change) -> None:
    """Or a later rescan would set out to index parts that do not exist."""
    for entry in change.manifest.sets.values():
        entry["indexed"] = False


if __name__ == "__main__":
    print(json.dumps(ingest(*sys.argv[1:])))
    commit(texstore.open(sys.argv[2]).snapshot, "stop indexing", stop_indexing)
