"""What a commit may rely on: its own store, its own parts, and a cost that does not grow."""

import shutil
import time

import pytest

import texstore
from tests.archives import make_archive
from texstore.backends.folder import FolderStorage
from texstore.errors import NotFoundError, StoreError, UsageError
from texstore.pipeline.compact import tidy
from texstore.pipeline.runner import Runner
from texstore.store import cleanup
from texstore.store import commit as commits
from texstore.store.cleanup import DAY, clean_up
from texstore.store.commit import commit
from texstore.store.manifest import NEWEST, keep_spare
from texstore.store.snapshot import Snapshot


@pytest.fixture
def photos(tmp_path, ingest):
    photos = make_archive(tmp_path / "photos", range(2))
    ingest(photos)
    return photos


def files_in(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


@pytest.mark.parametrize("lead", [-1, 0, 2])
def test_an_open_store_neither_writes_to_nor_reads_its_successor(photos, store, ingest, lead):
    opened = texstore.open(store).label(0, "haze")
    shutil.rmtree(store)
    ingest(photos)
    while texstore.open(store).version < opened.version + lead:
        texstore.open(store).label(1, f"reef {texstore.open(store).version}")
    before = files_in(store)
    for attempt in (
        lambda: opened.pin("old"),
        lambda: opened.label(1, "snow"),
        opened.refresh,
        lambda: opened.features(regions=0, fields=["texture"]),
    ):
        with pytest.raises(StoreError, match="deleted or replaced"):
            attempt()
    assert files_in(store) == before


def test_a_store_that_is_replaced_during_an_edit_is_left_alone(photos, store, ingest):
    def edit(change):
        shutil.rmtree(store)
        ingest(photos)
        change.manifest.pins["old"] = 1

    with pytest.raises(StoreError, match="deleted or replaced"):
        commit(Snapshot.open(store), "pin", edit)
    assert texstore.open(store).status().pins == {} and texstore.verify(store).ok


def test_a_deleted_store_is_not_made_again_by_a_commit(photos, store):
    opened = texstore.open(store)
    shutil.rmtree(store)
    with pytest.raises(StoreError, match="deleted or replaced"):
        opened.pin("old")
    assert not store.exists()


def test_a_win_that_is_reported_as_a_loss_counts_once(photos, store, monkeypatch):
    opened, create = texstore.open(store), FolderStorage.create
    monkeypatch.setattr(FolderStorage, "create", lambda *given: create(*given) and False)
    labelled = opened.label(0, "haze")
    assert labelled.version == opened.version + 1 and labelled.snapshot.rows("labels") == 1
    assert texstore.verify(store).ok


def test_a_slow_writer_does_not_leave_an_old_spare(photos, store):
    slow = Snapshot.open(store)
    texstore.open(store).label(0, "haze").label(1, "reef")
    keep_spare(slow.storage, slow.manifest)
    assert (store / NEWEST).read_bytes() == max((store / "manifests").iterdir()).read_bytes()


def test_the_daily_clean_up_keeps_the_days_that_were_asked_for(photos, store, monkeypatch):
    first = texstore.open(store).version
    assert texstore.compact(store, keep_days=30).keep_days == texstore.compact(store).keep_days == 30
    with pytest.raises(UsageError, match="at least an hour"):
        texstore.compact(store, keep_days=float("nan"))
    now = time.time()
    monkeypatch.setattr(cleanup.time, "time", lambda: now + 29 * DAY)
    tidy(Snapshot.open(store), Runner())
    assert texstore.open(store, version=first).status().images == 2
    monkeypatch.setattr(cleanup.time, "time", lambda: now + 31 * DAY)
    tidy(Snapshot.open(store), Runner())
    with pytest.raises(NotFoundError, match="expired"):
        texstore.open(store, version=first)


def test_a_reader_is_told_that_its_version_has_expired(photos, store, ingest):
    ingest(make_archive(photos, [2]))
    reader = texstore.open(store)
    texstore.compact(store)
    clean_up(Snapshot.open(store), now=time.time() + 8 * DAY)
    for attempt in (reader.status, lambda: reader.patches.wsd.values, lambda: reader.search(region=0)):
        with pytest.raises(NotFoundError, match=f"version {reader.version} has expired"):
            attempt()
    assert reader.refresh().status().images == 3


def test_single_labels_do_not_pile_up_parts(photos, store, monkeypatch):
    monkeypatch.setattr(commits, "FEW_LABELS", 16)
    monkeypatch.setattr(commits, "DRAFT_VERSIONS", 3)
    opened = texstore.open(store)
    first, before = opened.version, len(list((store / "parts").glob("*.zip")))
    for number in range(60):
        opened = opened.label(number % 2, f"concept {number}")
        assert len(opened.snapshot.parts("labels")) <= 4
    assert opened.version == first + 60
    assert len(list((store / "parts").glob("*.zip"))) - before <= 14
    for count in (2, 31, 60):
        then = texstore.open(store, version=first + count).features(regions=[0, 1], fields=["label"])
        assert set(then["label"]) == {f"concept {count - 2}", f"concept {count - 1}"}
    assert texstore.verify(store).ok


def test_batches_of_labels_do_not_pile_up_parts_either(photos, store, monkeypatch):
    monkeypatch.setattr(commits, "FEW_LABELS", 1)
    opened = texstore.open(store)
    for number in range(16):
        opened = opened.label([0, 1], f"concept {number}")
    assert len(opened.snapshot.parts("labels")) <= 5
