"""S3 services that differ from the ideal, and the variables that say how to reach one."""

import os
import socket

import psutil
import pytest

import texstore
from tests.archives import make_archive, passes_in_a_fork
from tests.cluster.flaky_s3 import flaky_s3
from tests.s3 import put_object
from texstore.backends import open_storage
from texstore.backends.bucket import is_addressable, list_objects
from texstore.errors import StoreError, UsageError
from texstore.sources import read_file

ODD = ["a//b.jpg", "a/./c.jpg", "a/../d.jpg", "a/delete\x7f.jpg", "t\tab/e.jpg", "/f.jpg", "Icon\r"]
only_moto = pytest.mark.s3_server("moto")


@pytest.fixture
def closed_port():
    """An endpoint of our own at which nothing answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_seaweedfs_listens_on_loopback_only(seaweedfs):
    connections = psutil.Process(seaweedfs.pid).net_connections()
    addresses = {end.ip for one in connections for end in (one.laddr, one.raddr) if end}
    assert addresses == {"127.0.0.1"}


def test_a_put_that_won_but_lost_its_reply_has_won(s3, s3_endpoint, monkeypatch):
    with flaky_s3(s3_endpoint, monkeypatch) as proxy:
        storage = open_storage(s3)
        assert all(storage.create(f"key-{number}", b"ours") for number in range(3))
        assert not storage.create("key-0", b"theirs")
    assert proxy.failures["create"] >= 3
    assert [entry.key for entry in open_storage(s3).walk("")] == ["key-0", "key-1", "key-2"]


def test_a_put_that_meets_one_under_way_has_not_lost(s3, s3_endpoint, monkeypatch):
    with flaky_s3(s3_endpoint, monkeypatch) as proxy:
        proxy.conflicts = 2
        assert open_storage(s3).create("key", b"ours")
    assert (proxy.conflicts, open_storage(s3).read("key")) == (0, b"ours")


@only_moto
def test_a_bucket_that_ignores_conditions_is_read_but_never_committed_to(
    s3, s3_endpoint, ingest, tmp_path, monkeypatch
):
    photos = make_archive(tmp_path / "photos", [0])
    texstore.ingest(photos, f"{s3}/old", workers=1)
    before = sorted(open_storage(s3).walk(""))
    with flaky_s3(s3_endpoint, monkeypatch) as proxy:
        proxy.ignores_conditions = True
        with pytest.raises(StoreError, match="ignores `If-None-Match`"):
            ingest(photos, store=f"{s3}/new")
        with pytest.raises(StoreError, match="ignores `If-None-Match`"):
            texstore.open(f"{s3}/old").pin("kept")
        assert texstore.open(f"{s3}/old").status().files == 1
    assert sorted(open_storage(s3).walk("")) == before


@only_moto  # SeaweedFS tidies the slashes and dots of a key
@pytest.mark.parametrize("odd", ODD)
def test_an_odd_key_fails_no_listing(s3, odd):
    root, plain = f"{s3}/my store", ["a/1 + 1%20é.jpg", "a/z/2.jpg", "b.jpg"]
    storage = open_storage(root)
    storage.write(dict.fromkeys(plain, b"data"))
    put_object(root, odd, b"data")
    assert [entry["path"] for entry in list_objects(root)] == sorted([*plain, odd])
    assert not is_addressable(odd) and all(map(is_addressable, plain))
    assert [(entry.key, entry.size) for entry in storage.walk("")] == [(key, 4) for key in plain]
    assert sorted(storage.names("")) == ["a", "b.jpg"]
    assert sorted(storage.names("a")) == ["1 + 1%20é.jpg", "z"]
    storage.delete("a")
    assert [entry.key for entry in storage.walk("")] == ["b.jpg"]


@pytest.mark.s3_server("seaweedfs")  # moto cannot serve these
@pytest.mark.parametrize("odd", ["line\nfeed.jpg", "bell\x07.jpg"])
def test_a_control_character_fails_no_signed_listing(s3, odd):
    for key in (odd, "plain.jpg"):
        put_object(s3, key, b"data")
    assert [entry["path"][-4:] for entry in list_objects(s3)] == [".jpg", ".jpg"]
    assert "plain.jpg" in open_storage(s3).names("")


@only_moto
def test_a_listing_goes_on_from_where_an_odd_key_stopped_it(s3, s3_endpoint, monkeypatch):
    keys = [f"{number:04d}.jpg" for number in range(1010)]
    open_storage(s3).write({key: b"x" * (key < "0990") for key in keys})
    put_object(s3, "1005//odd.jpg", b"")
    with flaky_s3(s3_endpoint, monkeypatch) as proxy:
        proxy.page, proxy.period = 500, 5
        assert [entry["path"] for entry in list_objects(s3)] == sorted([*keys, "1005//odd.jpg"])


@only_moto
def test_the_endpoint_for_s3_comes_before_the_general_one(s3, s3_endpoint, closed_port, monkeypatch):
    put_object(s3, "a//b", b"")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3_endpoint)
    for general in (closed_port, closed_port.replace("http", "https")):
        monkeypatch.setenv("AWS_ENDPOINT_URL", general)
        assert [entry["path"] for entry in list_objects(s3)] == ["a//b"]


@only_moto
def test_requests_go_through_the_proxy(s3, s3_endpoint, closed_port, monkeypatch):
    put_object(s3, "a//b", b"")
    with flaky_s3(s3_endpoint, monkeypatch) as proxy, monkeypatch.context() as patch:
        patch.setenv("AWS_PROXY_URL", os.environ["AWS_ENDPOINT_URL"])
        patch.setenv("AWS_ENDPOINT_URL", closed_port)
        assert [entry["path"] for entry in list_objects(s3)] == ["a//b"]
    assert proxy.requests["list"] == 2  # one by each client


@only_moto
def test_plain_http_can_be_forbidden(s3, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "false")
    with pytest.raises(StoreError):
        open_storage(s3).names("")


@only_moto
@pytest.mark.parametrize(
    ("variables", "allowed"),
    [
        ({"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9"}, True),
        ({"AWS_ENDPOINT_URL": "https://127.0.0.1:9"}, False),
        ({"AWS_ENDPOINT_URL": "https://127.0.0.1:9", "AWS_ALLOW_HTTP": "true"}, "true"),
    ],
)
def test_plain_http_is_allowed_by_the_endpoint_or_the_variable(s3, monkeypatch, variables, allowed):
    monkeypatch.setattr("obstore.store.S3Store", lambda bucket, **options: options)
    del os.environ["AWS_ENDPOINT_URL"]
    os.environ.update(variables)  # the fixture restores the environment
    assert open_storage(s3)._bucket["client_options"]["allow_http"] == allowed


@only_moto
def test_a_wrong_variable_or_prefix_is_a_clear_error(s3, monkeypatch):
    with pytest.raises(UsageError, match="a prefix may not hold"):
        open_storage(f"{s3}/a//b")
    monkeypatch.setenv("AWS_PROXY_URL", "http://ana:hunter2@127.0.0.1:no-port")
    with pytest.raises(UsageError, match="variable is wrong") as caught:
        open_storage(s3)
    assert "hunter2" not in str(caught.value)


def test_a_range_beyond_the_end_reads_as_it_does_on_disk(s3, tmp_path):
    for storage in (open_storage(tmp_path), open_storage(s3)):
        storage.write({"empty": b"", "short": b"ab"})
        for key, data in (("empty", b""), ("short", b"ab")):
            for start, stop in ((0, 1), (-4, None), (2, None), (1, 5), (3, 5)):
                assert storage.read(key, start, stop) == data[start:stop]


def test_a_fork_of_a_process_that_has_used_a_bucket_is_told_so(s3):
    def use_the_bucket():
        for use in (lambda: storage.read("a"), lambda: open_storage(s3), lambda: read_file(s3, "a")):
            with pytest.raises(UsageError, match="forked from one that had used S3"):
                use()

    (storage := open_storage(s3)).replace("a", b"data")
    assert read_file(s3, "a") == b"data"
    assert passes_in_a_fork(use_the_bucket) and storage.read("a") == b"data"
