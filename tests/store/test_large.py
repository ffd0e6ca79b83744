"""What only large stores have: lookups, totals and bundles. Small limits stand in for millions of photos."""

import shutil
import time

import numpy as np
import pytest

import texstore
from benchmarks.synthetic import build_store
from tests.archives import contents, make_archive
from tests.pipeline.rescans import counts
from tests.store.miniature import count_plainly, shrink_limits
from texstore.backends import open_storage
from texstore.errors import DamagedError, InputError, PathError
from texstore.pipeline.compact import update_lookups
from texstore.pipeline.ingest import jobs
from texstore.store import bundles, lookups, tables
from texstore.store.cleanup import DAY, clean_up
from texstore.store.commit import commit
from texstore.store.manifest import create_store
from texstore.store.parts import write_part
from texstore.store.schema import TABLES
from texstore.store.snapshot import Snapshot

SMALL = {"width": 64, "height": 64}


@pytest.fixture
def miniature(monkeypatch):
    shrink_limits(monkeypatch)


def make_empty(store):
    create_store(open_storage(store), {})
    return Snapshot.open(store)


@pytest.fixture
def empty(store):
    return make_empty(store)


def add_files(snapshot, sizes, paths=None):
    blank = {name: "" if column.dtype == "str" else 0 for name, column in TABLES["files"].columns.items()}

    def edit(change):
        for size, path in zip(sizes, paths or [""] * len(sizes), strict=True):
            change.add_row("files", **blank | {"size": size, "path": path, "content": (1, 2), "replaces": -1})

    return update_lookups(commit(snapshot, "add", edit)[0])


def assert_finds_as_a_pass_does(snapshot, sizes):
    for wanted in ([0], [3, 3, 2**42 + 3], [7, 99], list(range(9))):
        assert lookups.find_rows(snapshot, "files", "size", wanted).tolist() == [
            row for row, size in enumerate(sizes) if size in wanted
        ]
        newest = sorted(row for one in set(wanted) for row in np.flatnonzero(np.equal(sizes, one))[-2:])
        assert lookups.find_rows(snapshot, "files", "size", wanted, most=2).tolist() == newest


@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_lookups_find_what_a_pass_over_the_column_does(miniature, store, kind, request):
    sizes, snapshot = (
        [],
        make_empty(store if kind == "folder" else request.getfixturevalue("s3") + "/lookups"),
    )
    for count in (1, 18):
        sizes += np.random.default_rng(len(sizes)).choice([0, 1, 3, 3, 3, 7, 2**42 + 2], count).tolist()
        snapshot = add_files(snapshot, sizes[-count:])
        assert_finds_as_a_pass_does(snapshot, sizes)
    runs = [run for run, _ in lookups.list_lookups(snapshot, "files", "size")]
    assert runs == [range(16), range(16, 18)]


@pytest.mark.parametrize("harm", ["delete", "cut", 0, -1])
def test_a_lookup_that_is_not_sound_changes_no_result(miniature, empty, store, harm):
    sizes = [3, 7, 0, 1] * 5
    snapshot = add_files(empty, sizes)
    path = store / lookups.list_lookups(snapshot, "files", "size")[0][1]
    data = bytearray(path.read_bytes())
    path.unlink()
    if harm == "cut":
        path.write_bytes(data[:-9])
    elif harm != "delete":
        data[harm] ^= 0x40
        path.write_bytes(data)
    assert_finds_as_a_pass_does(snapshot, sizes)


def test_only_the_blocks_of_a_folder_are_listed(miniature, empty):
    snapshot = add_files(empty, [0] * 9, ["a/1", "a/2", "a/b/3", "ab/4", "c/5", "c/6", "7", "a/b/c/8", "9"])

    def near(*folder):
        return np.concatenate(list(lookups.find_near_folders(snapshot, [folder]))).tolist()

    assert (near(0, "a/b"), near(0, "c"), near(1, ""), near(0, "")) == (
        [2, 3, 6, 7, 8],
        [4, 5, 8],
        [8],
        [*range(9)],
    )


@pytest.fixture
def bundled(miniature, empty):
    """A table of eleven parts of two rows each."""
    snapshot = empty
    for start in range(0, 22, 2):
        part = write_part(empty.storage, "patches", {"number": np.arange(start, start + 2)})
        snapshot, _ = commit(snapshot, "add", lambda change: change.add_part("patches", part, start))  # noqa: B023
    return snapshot


def test_bundled_parts_are_read_kept_and_merged(bundled, store):
    assert [part.members for part in bundled.listed("patches")] == [8, 1, 1, 1]
    assert bundled.read("patches", "number", [21, 3, 9]).tolist() == [21, 3, 9]
    clean_up(bundled, now=time.time() + 9 * DAY)
    assert bundles.check_bundles(bundled.storage, bundled.manifest) == []
    assert Snapshot.open(store).column("patches", "number").tolist() == [*range(22)]
    assert (texstore.compact(store).merged, len(Snapshot.open(store).listed("patches"))) == (10, 1)
    clean_up(Snapshot.open(store), now=time.time() + 9 * DAY)
    assert len(list((store / "parts").iterdir())) == 1
    assert Snapshot.open(store).column("patches", "number").tolist() == [*range(22)]


def test_a_bundle_has_a_spare_and_its_loss_stops_the_clean_up(bundled, store):
    storage, bundle = bundled.storage, bundled.listed("patches")[0]
    for key in (f"{bundle.key}/parts.json", bundle.spare):
        (store / key).write_bytes((store / key).read_bytes().replace(b"parts", b"ports"))
        assert bundles.check_bundles(storage, bundled.manifest, repair=True) == [key]
    assert bundles.check_bundles(storage, bundled.manifest) == []
    storage.delete(bundle.key)
    storage.delete(bundle.spare)
    bundles.check_bundles(storage, bundled.manifest)  # this forgets what was read
    with pytest.raises(DamagedError, match="is missing"):
        bundled.read("patches", "number", [0])
    with pytest.raises(DamagedError, match="nothing was cleaned up"):
        clean_up(bundled, now=time.time() + 9 * DAY)


def test_a_streamed_scan_decides_as_a_whole_one_does(tmp_path, ingest, monkeypatch):
    def live(folder):
        photos, store = make_archive(folder / "photos" / "a", range(4), **SMALL).parent, folder / "store"
        shutil.copy(photos / "a/beach-0.jpg", make_archive(photos / "b", [4], **SMALL) / "copy.jpg")
        reports = [ingest(photos, store=store)]
        (photos / "a/beach-1.jpg").rename(photos / "b/moved.jpg")
        (photos / "a/beach-2.jpg").unlink()
        reports += [ingest(photos / "a", store=store), ingest(photos, store=store)]
        shutil.copytree(photos, folder / "restored")
        shutil.rmtree(photos)
        reports += [ingest(folder / "restored", store=store), ingest(folder / "restored", store=store)]
        opened = texstore.open(store)
        assert count_plainly(opened.snapshot).items() <= vars(opened.status()).items()
        return list(map(counts, reports)), contents(store)

    whole = live(tmp_path / "whole")
    shrink_limits(monkeypatch)
    monkeypatch.setattr("texstore.pipeline.ingest.run.WAVE", 1)
    assert live(tmp_path / "streamed") == whole
    assert whole[0][1:] == [
        {"unchanged": 2, "missing": 2},
        {"moved": 1, "unchanged": 4},
        {"moved": 5},
        {"unchanged": 5},
    ]


def test_a_forgotten_photo_leaves_no_hash_of_its_path(miniature, tmp_path, store, ingest):
    ingest(make_archive(tmp_path / "photos", range(2), **SMALL))
    entry = (Snapshot.open(store).column("files", "key")[:1] << np.uint64(22)).tobytes()

    def is_kept():
        return any(entry in path.read_bytes() for path in (store / "objects").iterdir())

    assert is_kept()
    texstore.prune(store, forget=tmp_path / "photos/beach-0.jpg")
    assert not is_kept() and counts(ingest(tmp_path / "photos")) == {"added": 1, "unchanged": 1}


def test_small_runs_read_no_whole_column(tmp_path, store, ingest, monkeypatch):
    ingest(make_archive(tmp_path / "source", range(2), **SMALL), store=tmp_path / "real")
    texstore.classify(tmp_path / "real")
    monkeypatch.setattr(lookups, "RUNS", (4096, 64))
    monkeypatch.setattr(lookups, "FOLDER_ROWS", 64)
    monkeypatch.setattr(tables, "BLOCK", 256)
    monkeypatch.setattr("texstore.pipeline.index._list_spaces", lambda snapshot: [])
    build_store(tmp_path / "real", store, 4096, perturb=False)
    texstore.open(store).label([0], "fog")
    lengths, read_rows = [], tables.read_rows
    monkeypatch.setattr(tables, "read_rows", lambda *how: lengths.append(len(got := read_rows(*how))) or got)
    album = make_archive(tmp_path / "store.zarr-photos/new", range(2, 5), **SMALL)
    assert counts(ingest(album)) == {"added": 3}
    (album / "beach-2.jpg").unlink()
    assert counts(ingest(album)) == {"missing": 1, "unchanged": 2}
    assert counts(ingest(make_archive(tmp_path / "card", [5], **SMALL))) == {"added": 1}
    texstore.classify(store)
    status = texstore.open(store).status()
    assert (status.images, status.labels, status.classified) == (4099, 1, status.regions)
    assert max(lengths) < 256


def test_a_full_temporary_folder_is_named(miniature, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs.tempfile, "tempdir", str(tmp_path / "absent"))
    spool = jobs.Spool()
    spool.extend([1, 2, 3, 4])
    with pytest.raises(PathError, match=r"absent.*TMPDIR"):
        spool.extend([5])


def test_no_synthetic_store_is_built_from_drawn_regions(tmp_path, store, ingest):
    ingest(
        make_archive(tmp_path / "photos", [0], masks=tmp_path / "masks", **SMALL), masks=tmp_path / "masks"
    )
    with pytest.raises(InputError, match="without masks"):
        build_store(store, tmp_path / "large", 10)
    assert not (tmp_path / "large").exists()
