"""Nothing is taken for deleted, moved or unchanged on weak evidence."""

import os
import shutil
import threading

import pytest

import texstore
from tests.archives import make_archive, make_beach, save
from tests.pipeline.rescans import assert_same_regions, counts
from texstore.backends import open_storage
from texstore.errors import PassingError
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.ingest import sameness


def paint(path, seed):
    """Write a picture whose size and time are those of any other."""
    save(make_beach(seed, 64, 64)[0], path, format="BMP")
    os.utime(path, ns=(10**18, 10**18))
    return path


def named(store):
    images = texstore.open(store).images
    return dict(zip((images.root + "/" + images.path).values, images.image.values.tolist(), strict=True))


def copy_in_place(folder):
    """Give every file a new inode and change time. The old files stay, so that no inode is used again."""
    shutil.copytree(folder.rename(folder.with_name("former")), folder)


@pytest.fixture
def drive(tmp_path, ingest, decoded):
    for seed in range(12):
        paint(tmp_path / f"drive/{seed}.bmp", seed)
    ingest(tmp_path / "drive")
    decoded.clear()
    return tmp_path / "drive"


@pytest.fixture
def sampled(monkeypatch):
    """The paths that the scan hashed."""
    paths, read = [], sameness.open_file
    monkeypatch.setattr(sameness, "open_file", lambda root, path: paths.append(path) or read(root, path))
    return paths


@pytest.mark.parametrize("copies", [1, 6, 11])
def test_a_copy_of_some_photos_does_not_take_over_an_unplugged_drive(
    drive, tmp_path, store, ingest, decoded, copies
):
    (tmp_path / "best").mkdir()
    for seed in range(copies):
        shutil.copy2(drive / f"{seed}.bmp", tmp_path / "best")
    drive.rename(tmp_path / "unplugged")
    assert (counts(ingest(tmp_path / "best")), decoded) == ({"added": copies}, [])
    assert counts(ingest(tmp_path / "best")) == {"unchanged": copies}
    status = texstore.open(store).status()
    assert (status.roots["drive"], status.files, status.images) == (str(drive), 12 + copies, 12)
    (tmp_path / "unplugged").rename(drive)
    assert counts(ingest(drive)) == {"unchanged": 12}


def test_other_photos_of_the_same_names_and_sizes_do_not_either(drive, tmp_path, store, ingest):
    for seed in range(12):
        paint(tmp_path / f"card/{seed}.bmp", 20 + seed)
    drive.rename(tmp_path / "unplugged")
    assert counts(ingest(tmp_path / "card")) == {"added": 12}
    assert len(named(store)) == 24


def test_a_renamed_root_is_known_by_its_files_though_some_are_deleted(drive, tmp_path, ingest, sampled):
    (drive / "0.bmp").unlink()
    assert (counts(ingest(drive.rename(tmp_path / "new"))), sampled) == ({"moved": 11, "missing": 1}, [])


@pytest.mark.parametrize("left", [None, ".keep", "NOT MOUNTED.txt"])
def test_an_unmounted_subfolder_keeps_its_photos(tmp_path, store, ingest, left):
    photos = make_archive(tmp_path / "photos", [0])
    make_archive(make_archive(photos / "nas", [1]) / "2019", [2])
    version, before = ingest(photos).version, texstore.open(store).regions.load()
    (photos / "nas").rename(tmp_path / "unplugged")
    (photos / "nas").mkdir()
    if left:
        (photos / "nas" / left).touch()
    report = ingest(photos)
    assert (counts(report), report.version) == ({"unchanged": 1}, version)
    assert [(one.path, "has 2 from" in one.reason) for one in report.problems] == [("nas", True)]
    assert texstore.prune(store).files == 0
    assert_same_regions(store, before)
    shutil.rmtree(photos / "nas")
    assert counts(ingest(photos)) == {"unchanged": 1, "missing": 2}


def test_a_folder_whose_photos_were_moved_out_is_no_problem(tmp_path, ingest):
    photos = make_archive(tmp_path / "photos/inbox", [0]).parent
    ingest(photos)
    (photos / "inbox/beach-0.jpg").rename(photos / "sorted.jpg")
    report = ingest(photos)
    assert (counts(report), report.problems) == ({"moved": 1}, [])


def test_a_root_that_vanished_inside_a_new_one_keeps_its_photos(tmp_path, ingest):
    ingest(make_archive(tmp_path / "media/card", [0]))
    shutil.rmtree(tmp_path / "media/card")
    report = ingest(make_archive(tmp_path / "media", [1]))
    assert (counts(report), [one.path for one in report.problems]) == ({"added": 1}, ["card"])


def test_results_name_the_copy_that_is_in_reach(drive, tmp_path, store, ingest):
    def roots():
        opened = texstore.open(store)
        hits = [
            hit for filters in ({}, {"under": str(tmp_path)}) for hit in opened.search(region=0, **filters)
        ]
        return {*(hit.root for hit in hits), *opened.images.root.values}

    ingest(shutil.copytree(drive, tmp_path / "copy"))
    assert roots() == {"drive"}
    drive.rename(tmp_path / "unplugged")
    assert roots() == {"copy"}
    (tmp_path / "unplugged").rename(drive)
    shutil.rmtree(tmp_path / "copy")
    assert roots() == {"drive"}


def replace(path, seed):
    paint(path.with_suffix(".new"), seed).replace(path)


@pytest.mark.parametrize("edit", [paint, replace])
@pytest.mark.parametrize("edits", [1, 8, 12])
def test_edits_that_keep_size_and_time_are_seen(drive, ingest, decoded, edit, edits):
    for seed in range(edits):
        edit(drive / f"{seed}.bmp", 20 + seed)
    assert (ingest(drive).changed, len(decoded)) == (edits, edits)
    assert counts(ingest(drive)) == {"unchanged": 12}


def test_a_swap_of_names_that_keeps_size_and_time_is_seen(drive, store, ingest):
    before = named(store)
    for old, new in ("0x", "10", "x1"):
        (drive / f"{old}.bmp").rename(drive / f"{new}.bmp")
    assert counts(ingest(drive)) == {"changed": 2, "unchanged": 10}
    assert named(store) == before | {
        "drive/0.bmp": before["drive/1.bmp"],
        "drive/1.bmp": before["drive/0.bmp"],
    }


def test_an_object_that_is_replaced_within_a_second_is_seen(tmp_path, store, s3, monkeypatch):
    from texstore.sources import bucket

    describe = bucket._describe
    first, second = (paint(tmp_path / "a.bmp", seed).read_bytes() for seed in range(2))
    open_storage(s3).write({"a.bmp": first})
    [listed] = bucket.Bucket(s3).list()
    assert counts(texstore.ingest(s3, store, workers=1)) == {"added": 1}
    open_storage(s3).replace("a.bmp", second)
    monkeypatch.setattr(bucket, "_describe", lambda *given: describe(*given)._replace(mtime=listed.mtime))
    assert texstore.ingest(s3, store, workers=1).unchanged == 0


def test_a_copied_archive_is_only_sampled_and_later_edits_are_seen(
    drive, store, ingest, sampled, monkeypatch
):
    copy_in_place(drive)
    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "start", None)
        report = texstore.ingest(drive, store)
        assert counts(report) == {"unchanged": 12} and 0 < len(sampled) <= 4
        sampled.clear()
        assert (texstore.ingest(drive, store).version, sampled) == (report.version, [])
    paint(drive / "3.bmp", 20)
    assert counts(ingest(drive)) == {"changed": 1, "unchanged": 11}


def test_an_edit_right_after_a_copy_is_seen(drive, ingest):
    copy_in_place(drive)
    copied = max(path.stat().st_ctime_ns for path in drive.iterdir())
    while paint(drive / "0.bmp", 20).stat().st_ctime_ns == copied:
        pass  # the file system's clock is coarse
    assert counts(ingest(drive)) == {"changed": 1, "unchanged": 11}


def test_a_remount_that_renumbers_inodes_reads_and_writes_nothing(drive, store, sampled, monkeypatch):
    from texstore.sources import folder

    describe, version = folder._describe, texstore.open(store).version
    monkeypatch.setattr(
        folder, "_describe", lambda path, status: describe(path, status)._replace(inode=status.st_ino + 2**63)
    )
    monkeypatch.setattr(Cluster, "start", None)
    report = texstore.ingest(drive, store)
    assert (counts(report), report.version, sampled) == ({"unchanged": 12}, version, [])


@pytest.fixture
def hang(monkeypatch):
    """Make a function of `os` hang on the paths that have one of some names."""
    released = threading.Event()

    def arrange(function, *names):
        real = getattr(os, function)

        def call(path, **options):
            if isinstance(path, str) and os.path.basename(path) in names:
                released.wait()
            return real(path, **options)

        monkeypatch.setattr(os, function, call)

    yield arrange
    released.set()


@pytest.mark.parametrize("linked", [False, True])
def test_a_folder_that_hangs_is_reported_and_the_rest_goes_on(tmp_path, store, ingest, hang, linked):
    photos = make_archive(tmp_path / "photos", [0, 1])
    make_archive(tmp_path / "far" if linked else photos / "nas", [2])
    if linked:
        (photos / "nas").symlink_to(tmp_path / "far")
    ingest(photos)
    (photos / "beach-1.jpg").unlink()
    hang("stat" if linked else "scandir", "nas")
    report = ingest(photos, timeout=1)
    assert counts(report) == {"unchanged": 1, "missing": 1}
    assert [(one.path, "no answer in 1 s" in one.reason) for one in report.problems] == [("nas", True)]


@pytest.mark.parametrize("names", [["photos"], ["a", "b", "c", "d"]])
def test_a_drive_that_hangs_stops_the_run(tmp_path, store, ingest, hang, names):
    for name in "abcd":
        make_archive(tmp_path / "photos" / name, [0])
    hang("scandir", *names)
    with pytest.raises(PassingError, match=r"no answer in 0\.3 s") as caught:
        ingest(tmp_path / "photos", timeout=0.3)
    assert isinstance(caught.value.__cause__, TimeoutError) and not store.exists()
