"""What the tests of a second ingest share."""

import texstore
from texstore.pipeline.ingest.reports import COUNTS


def counts(report):
    return {name: getattr(report, name) for name in COUNTS if getattr(report, name)}


def assert_same_regions(store, before):
    assert texstore.open(store).regions.equals(before)


def add_comment(path):
    data = path.read_bytes()
    path.write_bytes(data[:2] + b"\xff\xfe\x00\x09keyword" + data[2:])
