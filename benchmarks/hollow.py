"""An ingest whose workers do no work: ``python -m benchmarks.hollow PHOTOS STORE``.

It prints the CPU seconds of the scan, and of the rest. The driver and the scheduler do all that they do in
a real one. The parts that it lists do not exist.
"""

import sys
import time
from unittest import mock

import xxhash

import texstore
from texstore.descriptors.sets import DEFAULT_SETS, feature_set
from texstore.pipeline.ingest.jobs import BatchResult, DecodedImage, Job, Layout, Outcome
from texstore.pipeline.runner import running
from texstore.store.commit import commit
from texstore.store.manifest import Part, new_name
from texstore.store.schema import FINGERPRINT, features_table

REGIONS, PATCHES = 25, 25 * 18
ROWS = {"image": 1, "region": REGIONS, "patch": PATCHES}


def deliver(url: str, recipe: object, sets: object, timeout: float, jobs: list[Job]) -> BatchResult:
    outcomes = []
    for job in jobs:
        digest = divmod(xxhash.xxh3_128_intdigest(job.found.path.encode()), 2**64)
        seen, layout = (
            DecodedImage(digest, 4000, 3000, bytes(64), bytes(FINGERPRINT**2)),
            Layout(800, 600, REGIONS, 0, []),
        )
        outcomes.append(Outcome(job.root, job.found, 0, content=digest, seen=seen, layout=layout))
    rows = {"maps": 1, "regions": REGIONS, "patches": PATCHES}
    rows |= {features_table(name): ROWS[feature_set(name).level] for name in DEFAULT_SETS}
    return BatchResult(
        outcomes, {table: Part(new_name(), 0, each * len(jobs), 2**24) for table, each in rows.items()}
    )


if __name__ == "__main__":
    from benchmarks import hollow

    with (
        mock.patch("texstore.pipeline.ingest.run._extract_on_worker", hollow.deliver),
        mock.patch("texstore.pipeline.index._list_spaces", lambda _: []),
    ):
        started, firsts = time.process_time(), {}
        with running(1, progress=lambda what, *_: firsts.setdefault(what, time.process_time())):
            texstore.ingest(*sys.argv[1:])
        print(firsts["Ingesting"] - started, time.process_time() - firsts["Ingesting"])
    # Or a later rescan would set out to index them.
    snapshot = texstore.open(sys.argv[2]).snapshot
    indexed = [features_table(name) for name in DEFAULT_SETS if feature_set(name).indexed]
    commit(snapshot, "forget", lambda change: [change.manifest.tables.pop(table) for table in indexed])
