import errno
import os
import time

import numpy as np
import pytest

import texstore
from tests.archives import contents, make_archive
from texstore.backends import open_storage
from texstore.errors import NotFoundError, StoreError, UsageError
from texstore.store import manifest as manifests
from texstore.store.cleanup import DAY, clean_up, set_retention
from texstore.store.commit import commit, write_object
from texstore.store.parts import write_part
from texstore.store.snapshot import Snapshot


@pytest.fixture
def grown(tmp_path, store, ingest):
    """A store after three runs, and the version that each left."""
    return [
        ingest(make_archive(tmp_path / "photos", [seed], width=64, height=64)).version for seed in range(3)
    ]


def test_compaction_keeps_ids_and_leaves_an_open_reader_whole(store, grown):
    reader, before = texstore.open(store), texstore.open(store).regions.load()
    report = texstore.compact(store)
    assert report.merged > 0 and report.deleted_objects == 0
    assert {len(parts) for parts in texstore.open(store).snapshot.manifest.tables.values()} == {1}
    assert texstore.open(store).regions.equals(before) and reader.regions.equals(before)


def test_small_runs_do_not_pile_up_parts(tmp_path, store, ingest):
    for seed in range(20):
        ingest(make_archive(tmp_path / "photos", [seed], width=64, height=64))
    assert max(map(len, texstore.open(store).snapshot.manifest.tables.values())) < 12
    ingest(tmp_path / "photos", store=tmp_path / "once.zarr")
    assert contents(store) == contents(tmp_path / "once.zarr")


def test_old_versions_expire_unless_pinned_and_their_numbers_stay_taken(store, grown):
    stalled = Snapshot.open(store, grown[1])
    texstore.open(store, version=grown[0]).pin("paper")
    pinned = texstore.open(store, version=grown[0]).patches.load()
    texstore.compact(store)
    before = contents(store)
    assert clean_up(Snapshot.open(store), now=time.time() + 6 * DAY).versions == 0
    assert clean_up(Snapshot.open(store), now=time.time() + 8 * DAY).objects > 0
    assert contents(store) == before
    assert texstore.open(store, version=grown[0]).patches.equals(pinned)
    with pytest.raises(NotFoundError, match="expired"):
        texstore.open(store, version=grown[1])
    newest = texstore.open(store)
    assert newest.changes(grown[1]).added_images.tolist() == [2]
    assert (
        commit(stalled, "late", lambda change: change.manifest.pins.clear())[0].version == newest.version + 1
    )
    clean_up(Snapshot.open(store), now=time.time() + 8 * DAY)
    kept = {
        f"{folder}/{name}" for folder in ("parts", "objects") for name in open_storage(store).names(folder)
    }
    assert kept == set(Snapshot.open(store).manifest.keys())


def test_a_live_writers_parts_are_spared_and_orphans_are_cleared(store, grown):
    snapshot = Snapshot.open(store)
    part = write_part(snapshot.storage, "patches", {"number": np.zeros(3)})
    (store / "parts/.DS_Store").touch()
    clean_up(set_retention(snapshot, 1 / 24), now=time.time() + DAY / 2)
    assert (store / part.key).exists()
    clean_up(snapshot, now=time.time() + 1.1 * DAY)
    assert not (store / part.key).exists()
    with pytest.raises(UsageError, match="at least an hour"):
        texstore.compact(store, keep_days=0)


def test_a_writer_that_stalled_past_clean_up_cannot_commit_its_parts(store, grown, monkeypatch):
    snapshot = Snapshot.open(store)
    key = write_object(snapshot, b"model", ".npz")
    later = time.time() + DAY
    monkeypatch.setattr(manifests.time, "time", lambda: later)
    with pytest.raises(StoreError, match="stood still"):
        commit(snapshot, "late", lambda change: change.add_object("model/a", key))


def test_a_file_system_without_hard_links_is_found_out_at_once(tmp_path, ingest, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StoreError, match="no hard links"):
        ingest(make_archive(tmp_path / "photos", [0]))


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_both_storages_behave_alike(kind, tmp_path, request):
    storage = open_storage(tmp_path / "new" if kind == "folder" else request.getfixturevalue("s3") + "/new")
    assert storage.names("a") == []
    assert storage.create("a/b", b"012345") and not storage.create("a/b", b"other")
    storage.write({"a/c/d": b"x", "ab": b"y"})
    assert [storage.read("a/b", *span) for span in [(), (2,), (1, 3), (-2,), (-9,)]] == [
        b"012345",
        b"2345",
        b"12",
        b"45",
        b"012345",
    ]
    storage.replace("a/b", b"z")
    assert sorted(storage.names("a")) == ["b", "c"]
    assert sorted((entry.key, entry.size) for entry in storage.walk("a")) == [("a/b", 1), ("a/c/d", 1)]
    storage.delete("a")
    storage.delete("a")
    with pytest.raises(FileNotFoundError):
        storage.read("a/b")
    assert storage.read("ab") == b"y"


def test_a_url_with_credentials_is_refused_without_repeating_them():
    with pytest.raises(UsageError) as caught:
        texstore.open("s3://key:hunter2@bucket/store")
    assert "hunter2" not in str(caught.value)


def test_without_credentials_no_s3_client_is_made(monkeypatch):
    monkeypatch.setattr("obstore.store.S3Store", None)
    for attempt in (
        lambda: texstore.open("s3://bucket/store"),
        lambda: texstore.ingest("s3://bucket/photos"),
    ):
        with pytest.raises(UsageError, match="no S3 credentials"):
            attempt()
