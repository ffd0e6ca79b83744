"""Manifests that are lost, or that disagree with the parts: no label on disk is given up."""

import shutil
import time
from pathlib import Path

import pytest

import texstore
from tests.archives import contents, make_archive
from texstore.backends import open_storage
from texstore.errors import DamagedError
from texstore.store import commit as commits
from texstore.store.cleanup import DAY, clean_up
from texstore.store.commit import commit
from texstore.store.manifest import EXPIRED, NEWEST, manifest_key
from texstore.store.parts import write_part
from texstore.store.snapshot import Snapshot


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, scheduler):
    folder = tmp_path_factory.mktemp("labelled")
    texstore.ingest(make_archive(folder / "photos", range(2)), folder / "store", scheduler=scheduler)
    texstore.open(folder / "store").label(0, "haze").label(1, "reef").label(0, "snow")
    return folder / "store"


@pytest.fixture
def copy(labelled, store):
    return shutil.copytree(labelled, store)


@pytest.fixture
def released(tmp_path):
    """A store of format 1, and the manifest that gave its region 2 the label "dune"."""
    shutil.unpack_archive(Path(__file__).parents[1] / "store/format-1.zip", tmp_path)
    manifests = sorted((tmp_path / "store/manifests").iterdir())
    at = max(at for at, path in enumerate(manifests) if b'"note":"label"' in path.read_bytes())
    for later in manifests[at + 1 :]:
        later.unlink()
    return tmp_path / "store", manifests[at]


def labels(store, count=3):
    return texstore.open(store).regions.label.values[:count].tolist()


def newest(store):
    return max((store / "manifests").iterdir())


def flip(path, at=200):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def clean_up_later(store):
    return clean_up(Snapshot.open(store), now=time.time() + 9 * DAY)


def assert_repairs(store):
    assert not texstore.verify(store).ok
    report = texstore.verify(store, repair=True)
    assert report.ok and report.repaired and texstore.verify(store).ok
    return report


@pytest.mark.parametrize("harm", [Path.unlink, flip, truncate])
def test_the_spare_stands_in_for_the_newest_manifest(copy, harm):
    path, whole = newest(copy), newest(copy).read_bytes()
    harm(path)
    assert labels(copy) == ["snow", "reef", ""]
    clean_up_later(copy)
    assert [copy / one.key for one in assert_repairs(copy).repaired] == [path]
    assert path.read_bytes() == whole and labels(copy) == ["snow", "reef", ""]


def test_a_writer_that_was_open_does_not_take_a_deleted_version_again(copy):
    writer = texstore.open(copy)
    texstore.open(copy).label(2, "surf")
    newest(copy).unlink()
    writer.label(1, "kelp")
    assert_repairs(copy)
    assert labels(copy) == ["snow", "kelp", "surf"]


@pytest.mark.parametrize("harm", [Path.unlink, flip, truncate])
def test_labels_come_back_when_the_spare_is_lost_too(copy, harm):
    harm(newest(copy))
    (copy / NEWEST).unlink()
    assert_repairs(copy)
    assert labels(copy) == ["snow", "reef", ""] and texstore.open(copy).status().labels == 2


def test_a_damaged_spare_is_written_again(copy):
    flip(copy / NEWEST)
    assert [one.key for one in assert_repairs(copy).repaired] == [NEWEST]


@pytest.mark.parametrize("harm", [Path.unlink, flip, truncate])
def test_a_format_1_store_gets_its_last_label_back(released, harm):
    store, manifest = released
    harm(manifest)
    assert_repairs(store)
    assert labels(store) == ["sky", "sea", "dune"] and texstore.open(store).status().labels == 6


def test_a_lost_label_outlasts_later_commits_and_clean_ups(released):
    store, manifest = released
    manifest.unlink()
    texstore.open(store).label(0, "haze")
    texstore.compact(store)
    assert clean_up_later(store).objects
    assert labels(store) == ["haze", "sea", "sand"]
    assert_repairs(store)
    assert labels(store) == ["haze", "sea", "dune"]


def test_a_lost_label_does_not_undo_a_later_one(released):
    store, manifest = released
    manifest.unlink()
    texstore.open(store).label(2, "beach")
    assert texstore.verify(store, repair=True).ok and labels(store)[2] == "beach"


@pytest.mark.parametrize("at", [0, 200, -25, -5])
def test_one_wrong_byte_is_mended_when_no_other_version_is_left(released, at):
    store, manifest = released
    whole = manifest.read_bytes()
    for earlier in sorted(manifest.parent.iterdir())[:-1]:
        earlier.write_bytes(EXPIRED)
    flip(manifest, at)
    assert_repairs(store)
    assert manifest.read_bytes() == whole


def test_a_killed_writers_labels_are_no_fault(copy, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(open_storage(copy)), "create", die)
        texstore.open(copy).label(2, "surf")
    assert texstore.verify(copy).ok and labels(copy) == ["snow", "reef", ""]


@pytest.mark.parametrize("meanwhile", ["label", "ingest", "compact"])
def test_a_copy_that_took_the_parts_first(copy, tmp_path, ingest, meanwhile):
    backup, before = tmp_path / "backup", contents(copy)
    shutil.copytree(copy, backup, ignore=shutil.ignore_patterns("manifests"))
    texstore.open(copy).label(2, "surf")
    if meanwhile != "label":
        ingest(make_archive(tmp_path / "more", [5]))
    if meanwhile == "compact":
        texstore.compact(copy)
    shutil.copytree(copy / "manifests", backup / "manifests")
    with pytest.raises(DamagedError, match="nothing was cleaned up"):
        clean_up_later(backup)
    assert "1 label row could not be recovered" in " ".join(assert_repairs(backup).advice)
    assert contents(backup) == before and labels(backup) == ["snow", "reef", ""]
    texstore.open(backup).label(2, "kelp")
    clean_up_later(backup)
    assert texstore.verify(backup).ok and labels(backup) == ["snow", "reef", "kelp"]


@pytest.mark.parametrize("later", [1, 5])
def test_a_copy_that_took_the_manifests_first(copy, tmp_path, monkeypatch, later):
    monkeypatch.setattr(commits, "DRAFT_VERSIONS", 2)
    backup = tmp_path / "backup"
    shutil.copytree(copy / "manifests", backup / "manifests")
    for number in range(later):
        texstore.open(copy).label(2, f"surf {number}")
    shutil.copytree(copy, backup, ignore=shutil.ignore_patterns("manifests"), dirs_exist_ok=True)
    assert texstore.verify(backup).ok == (later == 1)
    assert texstore.verify(backup, repair=True).ok
    assert labels(backup) == ["snow", "reef", "" if later == 1 else "surf 4"]


def test_labels_beyond_a_part_that_is_gone_are_recovered(copy, monkeypatch):
    monkeypatch.setattr(commits, "MOST_FOLDED", 0)
    texstore.open(copy).label(2, "surf").label(3, "kelp").label(3, "weed")
    gone = Snapshot.open(copy).parts("labels")[-3]
    shutil.rmtree(copy / gone.key)
    (copy / gone.spare).unlink()
    assert "1 label row could not be recovered" in assert_repairs(copy).advice[0]
    assert labels(copy, 4) == ["snow", "reef", "", "weed"] and texstore.open(copy).status().labels == 3


@pytest.mark.parametrize("compacted", [False, True])
def test_rows_of_another_version_of_a_feature_set_are_computed_again(copy, compacted, ingest, tmp_path):
    ingest(make_archive(tmp_path / "more", [5]))
    snapshot, before, table = Snapshot.open(copy), contents(copy), "features/wsd"
    old = snapshot.parts(table)[0]
    values = 2 * snapshot.read(table, "values", slice(old.start, old.stop))
    version = snapshot.manifest.sets["wsd"]["version"] - 1
    new = write_part(snapshot.storage, table, {"values": values}, start=old.start, version=version)
    commit(snapshot, "mix", lambda change: change.replace_parts(table, [old], [new]))
    if compacted:
        texstore.compact(copy)
    assert [(one.holds, one.fault) for one in assert_repairs(copy).repaired] == [(table, "outdated")]
    assert contents(copy) == before


def test_a_damaged_format_number_is_not_taken_for_a_newer_format(released):
    store, manifest = released
    manifest.write_bytes(manifest.read_bytes().replace(b'"format":1', b'"format":9'))
    assert_repairs(store)
    assert labels(store)[2] == "dune"


@pytest.mark.s3_server("seaweedfs")
def test_a_lost_newest_manifest_on_s3(labelled, s3):
    source, storage = open_storage(labelled), open_storage(s3)
    storage.write({entry.key: source.read(entry.key) for entry in source.walk("")})

    def harm(key, how):
        data = storage.read(key)
        remains = {"flip": data[:200] + b"~" + data[201:], "cut": data[:100], "empty": b""}
        storage.replace(key, remains[how]) if how in remains else storage.delete(key)

    harms = [("delete", None), ("empty", None), (None, "empty"), ("flip", "delete")]
    for number, (of_newest, of_spare) in enumerate([*harms, ("cut", "cut"), ("delete", "delete")]):
        reader = texstore.open(s3).label(2, f"surf {number}")
        for key, how in ((manifest_key(reader.version), of_newest), (NEWEST, of_spare)):
            if how:
                harm(key, how)
        if not (of_newest and of_spare):  # either stands in for the other
            assert reader.refresh().version == texstore.open(s3).version == reader.version
        report = texstore.verify(s3, repair=True)
        assert report.ok and report.repaired
        assert labels(s3) == ["snow", "reef", f"surf {number}"]
    assert texstore.verify(s3).ok and texstore.open(s3).status().labels == 3
