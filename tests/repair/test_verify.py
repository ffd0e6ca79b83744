import errno
import functools
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import texstore
from tests.archives import contents, make_archive, run_command
from tests.exports.stores import make_classified
from texstore.backends import open_storage
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.repair import verify_store
from texstore.pipeline.runner import Runner
from texstore.store.commit import commit, write_object
from texstore.store.schema import LEDGER
from texstore.store.snapshot import Snapshot


@pytest.fixture(scope="module")
def clean(tmp_path_factory, scheduler):
    folder = tmp_path_factory.mktemp("clean")
    store = make_classified(folder, scheduler)
    photos = make_archive(folder / "photos", [9])
    texstore.ingest(photos, store, scheduler=scheduler)
    (photos / "beach-9.jpg").unlink()
    texstore.ingest(photos, store, scheduler=scheduler)
    opened = texstore.open(store)
    opened.label(opened.regions_of(opened.image_of("beach-4.jpg")).region.values[0], "snow")
    return store, contents(store), texstore.open(store).regions.region.values


@pytest.fixture
def copy(clean, store):
    return shutil.copytree(clean[0], store)


@pytest.fixture(scope="module")
def verify(scheduler):
    with Cluster(None, scheduler) as cluster:
        yield lambda store, **options: verify_store(store, Runner(cluster), **options)


def delete(path, rng=None):
    path.unlink()


def truncate(path, rng):
    path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size)])


def flip(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


def files_of(store, table, pattern="*/c.*"):
    own = Snapshot.open(store).parts(table)
    return [path for part in own for path in sorted((Path(store) / part.key).glob(pattern))]


def harm_all(paths, seed):
    rng = random.Random(seed)
    for index, path in enumerate(paths):
        (delete, truncate, flip)[(index + seed) % 3](path, rng)


def lose_maps(store):
    harm_all(files_of(store, "maps"), 0)


def assert_whole(store, clean):
    assert contents(store) == clean[1]
    assert np.array_equal(texstore.open(store).regions.region.values, clean[2])
    assert texstore.open(store).status().labels == texstore.open(clean[0]).status().labels


@pytest.mark.parametrize("seed", range(3))
def test_each_harmed_file_is_found_and_no_other(copy, seed):
    """Over the three seeds, every file is deleted, truncated and flipped."""
    snapshot = Snapshot.open(copy)
    paths = [path for key in snapshot.manifest.keys() for path in (copy / key, *(copy / key).rglob("*"))]  # noqa: SIM118
    paths = sorted([*filter(Path.is_file, paths), *(copy / "manifests").glob("0*")])
    harm_all(paths, seed)
    report = texstore.verify(copy)
    assert not report.ok
    assert sorted(copy / damage.key for damage in report.damage) == paths


@pytest.mark.parametrize("seed", range(3))
def test_repair_gives_the_clean_store(copy, clean, verify, seed):
    """Seed 0 takes every chunk of every table at once; the others take a random half of the files."""
    tables = Snapshot.open(copy).manifest.tables
    paths = [path for table in tables for path in files_of(copy, table, "**/*") if path.is_file()]
    if seed:
        paths = random.Random(seed).sample(paths, len(paths) // 2)
    harm_all([*paths, copy / "manifests/0000000002.json"], seed)
    report = verify(copy, repair=True)
    assert report.ok and not report.problems and len(report.repaired) == len(paths) + 1
    assert verify(copy).ok
    assert_whole(copy, clean)


def test_a_spare_and_its_part_mend_each_other(copy, clean, verify):
    snapshot = Snapshot.open(copy)
    spares = [copy / part.spare for table in LEDGER for part in snapshot.parts(table)]
    harm_all(spares, 0)
    assert verify(copy, repair=True).ok
    for part in (part for table in LEDGER for part in snapshot.parts(table)[:1]):
        shutil.rmtree(copy / part.key)
    assert verify(copy, repair=True).version == snapshot.version
    assert_whole(copy, clean)


def test_labels_lost_twice_over_are_not_papered_over(copy, clean, verify):
    part = Snapshot.open(copy).parts("labels")[0]
    delete(copy / part.spare)
    delete(copy / part.key / "shape/c.0")
    report = verify(copy, repair=True)
    assert not report.ok and "backup" in report.advice[-1]
    shutil.copy(clean[0] / part.spare, copy / part.spare)
    assert verify(copy, repair=True).ok


def test_one_bad_chunk_of_a_shard_concerns_its_photos_alone(tmp_path, store, ingest, verify):
    photos = make_archive(tmp_path / "photos", range(6), width=800, height=608)
    ingest(photos)
    texstore.compact(store)
    before = contents(store)
    (shard,) = files_of(store, "features/wlc")
    data = bytearray(shard.read_bytes())
    data[100] ^= 1
    shard.write_bytes(data)
    (damage,) = verify(store).damage
    concerned = {photo["path"] for photo in damage.photos}
    assert len(concerned) == 2  # a chunk has 680 patches, and a photo 475
    first, second = sorted(concerned)
    (photos / first).rename(tmp_path / first)
    report = verify(store, repair=True)
    assert [problem.path for problem in report.problems] == [first]
    assert [(one.fault, one.photos) for one in report.damage] == [
        ("incomplete", [{"root": "photos", "path": first}])
    ]
    (tmp_path / first).rename(photos / first)
    (photos / second).unlink()  # repaired already, so not needed again
    assert verify(store, repair=True).ok
    assert contents(store) == before


def test_maps_with_the_photos_out_of_reach(copy, clean, verify, ingest):
    photos = clean[0].parent / "photos"
    lose_maps(copy)
    away = photos.rename(photos.with_name("away"))
    try:
        report = verify(copy, repair=True)
    finally:
        away.rename(photos)
    assert not report.ok and {f"beach-{n}.jpg" for n in range(4)} <= {one.path for one in report.problems}
    assert verify(copy, repair=True).ok
    ingest(photos)
    repaired = contents(copy)
    for place, fields in clean[1].items():
        assert all(repaired[place][name] == fields[name] for name in ("box", "label", "scene"))


def test_regions_drawn_without_labels_come_back_with_their_masks(tmp_path, store, ingest, verify):
    photos = make_archive(tmp_path / "photos", [0], masks=tmp_path / "masks")
    ingest(photos, masks=tmp_path / "masks")
    texstore.open(store).label(1, "sea")
    before = contents(store)
    lose_maps(store)
    report = verify(store, repair=True)
    assert not report.ok and not report.damage and "mask" in report.problems[0].reason
    assert "region map" in texstore.open(store).failures()[0]["reason"]
    ingest(photos, masks=tmp_path / "masks")
    assert contents(store) == before


def test_damaged_objects_are_dropped(copy, clean, verify):
    snapshot = Snapshot.open(copy)
    key = write_object(snapshot, b"an index", ".bin")
    commit(snapshot, "index", lambda change: change.add_object("index/test", key))
    harm_all([copy / snapshot.manifest.objects[f"model/{snapshot.manifest.model}"], copy / key], 1)
    report = verify(copy, repair=True)
    manifest = Snapshot.open(copy).manifest
    assert report.ok and "texstore train" in report.advice[0]
    assert manifest.model is None and "index/test" not in manifest.objects
    assert_whole(copy, clean)


def test_a_file_that_the_disk_cannot_read_is_damaged(copy, monkeypatch):
    bad = files_of(copy, "features/wsd")[0]

    def open_badly(path, *arguments):
        if path == str(bad):
            raise OSError(errno.EIO, "Input/output error")
        return open(path, *arguments)

    monkeypatch.setattr("texstore.backends.folder.open", open_badly, raising=False)
    assert [(copy / one.key, one.fault) for one in texstore.verify(copy).damage] == [(bad, "damaged")]


def test_on_s3(tmp_path, s3, store, ingest):
    ingest(make_archive(tmp_path / "photos", [0]))
    before, snapshot, storage = contents(store), Snapshot.open(store), open_storage(f"{s3}/store")
    storage.write(
        {str(path.relative_to(store)): path.read_bytes() for path in store.rglob("*") if path.is_file()}
    )
    store = storage.url
    storage.delete(f"{snapshot.parts('files')[0].key}/path/c.0")
    storage.replace(f"{snapshot.parts('regions')[0].key}/box/c.0.0", b"")
    report = texstore.verify(store, repair=True)
    assert report.ok and sorted(one.fault for one in report.repaired) == ["damaged", "missing"]
    assert contents(store) == before


def test_command(copy):
    command = functools.partial(run_command, "verify", "--store", copy)
    harm_all(files_of(copy, "patches"), 0)
    report = command("--json", status=1)
    assert report["ok"] is False
    assert {"root": "photos", "path": "beach-0.jpg"} in [
        photo for one in report["damage"] for photo in one["photos"]
    ]
    assert "is whole" in command("--repair").stdout
    truncate(max((copy / "manifests").iterdir()), random.Random(0))
    report = texstore.verify(copy, repair=True)
    assert report.ok and [one.holds for one in report.repaired] == [f"version {report.version}"]
