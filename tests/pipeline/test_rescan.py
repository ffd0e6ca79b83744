import os
import shutil

import pytest
from PIL import Image

import texstore
from tests.archives import make_archive, make_beach, save
from tests.pipeline.rescans import add_comment, assert_same_regions, counts
from texstore.errors import NotFoundError, PassingError, UsageError
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.ingest import run as ingest_module
from texstore.store.labels import unplaced_labels
from texstore.store.status import name_starter


def paths(store):
    images = texstore.open(store).images
    return dict(zip(images.image.values.tolist(), (images.root + "/" + images.path).values, strict=True))


@pytest.fixture
def photos(tmp_path):
    return make_archive(tmp_path / "photos" / "trip", range(3)).parent


@pytest.fixture
def labelled(photos, store, ingest, decoded):
    """The regions of the ingested photos, with the largest of the first labelled."""
    ingest(photos)
    decoded.clear()
    opened = texstore.open(store)
    return opened.label(int(opened.regions_of(0).area.idxmax()), "sky").regions.load()


def test_nothing_changed_starts_no_cluster_and_commits_nothing(photos, store, ingest, monkeypatch):
    (photos / "bad.jpg").write_text("no")
    version = ingest(photos).version
    monkeypatch.setattr(Cluster, "start", None)
    report = texstore.ingest(photos, store)
    assert (counts(report), report.version) == ({"unchanged": 3, "failed": 1}, version)


def test_a_second_run_reads_only_new_photos(photos, ingest, labelled, decoded):
    make_archive(photos, [7])
    os.utime(photos / "trip/beach-0.jpg", (0, 0))
    assert counts(ingest(photos)) == {"added": 1, "unchanged": 3}
    assert decoded == ["beach-7.jpg"]


def test_reports_name_the_new_set_and_the_starter(photos, store, ingest, labelled):
    assert "Computed wsd-grey-8 for 3 stored images." in ingest(photos, sets=["wsd-grey-8"]).summary()
    assert "with the starter model" in texstore.classify(store).summary()[0]
    opened = texstore.open(store)
    assert "predictions are by the starter model" in "".join(opened.status().summary())
    manifest = opened.snapshot.manifest
    manifest.models[manifest.predicted_by]["sets"]["dinov2"] = 1
    assert name_starter(manifest, manifest.predicted_by) == "the dinov2 starter model"


@pytest.mark.parametrize(
    ("old", "new", "moved", "path"),
    [
        ("trip/beach-0.jpg", "best.jpg", 1, "best.jpg"),
        ("trip/beach-0.jpg", "trip/Beach-0.JPG", 1, "trip/Beach-0.JPG"),
        ("trip", "Trip", 3, "Trip/beach-0.jpg"),
    ],
)
def test_a_move_keeps_everything(photos, store, ingest, labelled, decoded, old, new, moved, path):
    (photos / old).rename(photos / new)
    report = ingest(photos)
    assert (report.moved, report.unchanged, report.added, report.missing, decoded) == (
        moved,
        3 - moved,
        0,
        0,
        [],
    )
    assert paths(store)[0] == f"photos/{path}"
    assert_same_regions(store, labelled)
    assert counts(ingest(photos)) == {"unchanged": 3}


@pytest.mark.parametrize(
    "move",
    [os.rename, lambda old, new: (shutil.copytree(old, new, copy_function=shutil.copy), shutil.rmtree(old))],
)
def test_a_moved_root_keeps_everything(photos, tmp_path, store, ingest, labelled, decoded, move):
    move(photos, tmp_path / "Archive")
    assert (counts(ingest(tmp_path / "Archive")), decoded) == ({"moved": 3}, [])
    status = texstore.open(store).status()
    assert (status.files, status.roots) == (3, {"photos": str(tmp_path / "Archive")})
    assert_same_regions(store, labelled)


def test_a_root_that_was_moved_and_rearranged_keeps_everything(
    photos, tmp_path, store, ingest, labelled, decoded
):
    (photos / "trip").rename(tmp_path / "summer")
    photos.rmdir()
    assert (counts(ingest(tmp_path / "summer")), decoded) == ({"moved": 3}, [])
    assert paths(store)[0] == "summer/beach-0.jpg"
    assert_same_regions(store, labelled)


def test_a_move_between_roots_and_a_swap_of_names(photos, tmp_path, store, ingest, labelled, decoded):
    (tmp_path / "best").mkdir()
    (photos / "trip/beach-0.jpg").rename(tmp_path / "best/a.jpg")
    (photos / "trip/beach-1.jpg").rename(photos / "trip/x")
    (photos / "trip/beach-2.jpg").rename(photos / "trip/beach-1.jpg")
    (photos / "trip/x").rename(photos / "trip/beach-2.jpg")
    assert (counts(ingest([photos, tmp_path / "best"])), decoded) == ({"moved": 1, "changed": 2}, [])
    assert paths(store) == {0: "best/a.jpg", 1: "photos/trip/beach-2.jpg", 2: "photos/trip/beach-1.jpg"}
    assert_same_regions(store, labelled)


def test_folders_inside_and_around_a_root_make_no_second_entry(photos, tmp_path, store, ingest):
    make_archive(photos / "home", [5])
    ingest(photos / "trip")
    assert counts(ingest([photos, photos / "trip", photos / "trip/beach-1.jpg"])) == {"added": 1, "moved": 3}
    (photos / "home/beach-5.jpg").unlink()
    (tmp_path / "link").symlink_to(photos)
    assert counts(ingest(photos / "trip")) == counts(ingest(tmp_path / "link/trip")) == {"unchanged": 3}
    assert counts(ingest(photos / "trip/beach-1.jpg")) == {"unchanged": 1}
    assert texstore.open(store).status().files == 4


def test_equal_paths_under_two_roots_stay_apart(tmp_path, store, ingest):
    for seed in range(2):
        save(make_beach(seed)[0], tmp_path / f"disk{seed}/DCIM/1.jpg")
    ingest([tmp_path / "disk0/DCIM", tmp_path / "disk1/DCIM"])
    assert paths(store) == {0: "DCIM/1.jpg", 1: "DCIM-2/1.jpg"}
    assert texstore.open(store).image_of(tmp_path / "disk1/DCIM/1.jpg") == 1
    with pytest.raises(UsageError, match="several roots"):
        texstore.open(store).image_of("1.jpg")


def test_odd_names_are_kept_exactly(tmp_path, store, ingest):
    names = [os.fsdecode(b"caf\xe9.jpg"), "cafe\u0301.jpg", "caf\u00e9.jpg", "100% \n.jpg"]
    root = tmp_path / os.fsdecode(b"\xff")
    for seed, name in enumerate(names):
        save(make_beach(seed)[0], root / name)
    assert counts(ingest(root)) == {"added": 4}
    assert counts(ingest(root)) == {"unchanged": 4}
    assert len({texstore.open(store).image_of(root / name) for name in names}) == 4


def test_identical_copies_share_an_image_until_the_last_goes(photos, store, ingest, decoded):
    shutil.copy(photos / "trip/beach-0.jpg", photos / "zcopy.jpg")
    assert counts(ingest(photos)) == {"added": 4}
    assert "zcopy.jpg" not in decoded
    status = texstore.open(store).status()
    assert (status.files, status.images) == (4, 3)
    (photos / "trip/beach-0.jpg").unlink()
    ingest(photos)
    assert paths(store)[0] == "photos/zcopy.jpg"
    (photos / "zcopy.jpg").unlink()
    ingest(photos)
    assert 0 not in paths(store)


def test_a_metadata_edit_keeps_regions_and_labels_also_with_a_move(photos, store, ingest, labelled):
    add_comment(photos / "trip/beach-0.jpg")
    assert counts(ingest(photos)) == {"changed": 1, "unchanged": 2}
    add_comment((photos / "trip/beach-0.jpg").rename(photos / "rated.jpg"))
    assert counts(ingest(photos)) == {"moved": 1, "unchanged": 2}
    assert_same_regions(store, labelled)


def test_a_retouched_photo_is_extracted_again_and_its_labels_carry_over(photos, store, ingest, labelled):
    path = photos / "trip/beach-0.jpg"
    original = path.read_bytes()
    Image.open(path).point(lambda value: value * 0.97).save(path, quality=95)
    assert counts(ingest(photos)) == {"changed": 1, "unchanged": 2}
    opened = texstore.open(store)
    assert 0 not in opened.regions.image
    assert "sky" in opened.regions_of(opened.image_of(path)).label.values
    assert opened.status().unplaced_labels == 0
    path.write_bytes(original)
    ingest(photos)
    assert_same_regions(store, labelled)


def test_labels_do_not_carry_over_to_another_photo_but_are_listed(photos, store, ingest, labelled):
    save(make_beach(0)[0][::-1], photos / "trip/beach-0.jpg")
    assert ingest(photos).unplaced_labels == 1
    opened = texstore.open(store)
    assert set(opened.regions.label.values) == {""}
    assert opened.snapshot.read("labels", "concept", unplaced_labels(opened.snapshot)).tolist() == ["sky"]


def test_a_deleted_photo_leaves_the_results_and_comes_back_whole(
    photos, tmp_path, store, ingest, labelled, decoded
):
    (photos / "trip/beach-0.jpg").rename(tmp_path / "away.jpg")
    assert counts(ingest(photos)) == {"missing": 1, "unchanged": 2}
    opened = texstore.open(store)
    assert 0 not in opened.images.image and 0 not in opened.regions.image and 0 not in opened.patches.image
    with pytest.raises(NotFoundError, match="deleted"):
        opened.features(regions=[0])
    assert counts(ingest(photos)) == {"unchanged": 2}
    (tmp_path / "away.jpg").rename(photos / "back.jpg")
    assert (counts(ingest(photos)), decoded) == ({"moved": 1, "unchanged": 2}, [])
    assert_same_regions(store, labelled)
    assert texstore.open(store).status().missing == 0


@pytest.mark.parametrize("leaves_folder", [True, False])
def test_an_unmounted_root_changes_nothing(photos, tmp_path, store, ingest, leaves_folder):
    version = ingest(photos).version
    shutil.rmtree(photos / "trip" if leaves_folder else photos)
    with pytest.raises(PassingError, match="mounted"):
        ingest([make_archive(tmp_path / "other", [9]), photos])
    assert texstore.open(store).version == version


def test_photos_that_the_scan_cannot_or_does_not_see_are_not_taken_for_deleted(
    photos, store, ingest, monkeypatch
):
    make_archive(photos, [4])
    make_archive(photos / "private", [5])
    ingest(photos)
    ingest(make_archive(photos / ".hidden", [6]))
    real = os.scandir

    def scandir(path):
        if os.fspath(path).endswith("trip"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    (photos / "trip/beach-0.jpg").unlink()
    monkeypatch.setattr(os, "scandir", scandir)
    report = ingest(photos, exclude=["private"])
    assert counts(report) == {"unchanged": 1}
    assert [(problem.state, problem.path) for problem in report.problems] == [("unreadable", "trip")]
    assert len(paths(store)) == 6


@pytest.fixture
def after_scan(monkeypatch):
    """Do something once, between the scan and the reading."""

    def arrange(action):
        real = ingest_module.cut_waves

        def cut(*arguments):
            monkeypatch.setattr(ingest_module, "cut_waves", real)
            action()
            return real(*arguments)

        monkeypatch.setattr(ingest_module, "cut_waves", cut)

    return arrange


def test_a_file_that_is_being_written_waits(photos, store, ingest, after_scan):
    path = photos / "trip/beach-0.jpg"
    data = path.read_bytes()
    path.write_bytes(data[:500])
    after_scan(lambda: path.write_bytes(data))
    assert counts(ingest(photos)) == {"added": 2, "waiting": 1}
    assert texstore.open(store).status().waiting == 1
    assert counts(ingest(photos)) == {"added": 1, "unchanged": 2}


def test_a_cut_off_file_is_tried_again_when_it_changes(photos, store, ingest, labelled):
    path = photos / "trip/beach-0.jpg"
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2])
    report = ingest(photos)
    assert counts(report) == {"failed": 1, "unchanged": 2}
    assert 0 not in paths(store)
    assert ingest(photos).version == report.version
    path.write_bytes(data)
    assert ingest(photos).failed == 0
    assert_same_regions(store, labelled)


def test_a_passing_error_is_tried_again_on_the_next_run(photos, store, ingest, after_scan):
    path = photos / "trip/beach-0.jpg"
    after_scan(lambda: (path.rename(photos / "aside"), path.symlink_to(path)))
    assert counts(ingest(photos)) == {"added": 2, "failed": 1}
    assert "cannot read" in texstore.open(store).failures()[0]["reason"]
    (photos / "aside").replace(path)
    assert counts(ingest(photos)) == {"added": 1, "unchanged": 2}
    assert texstore.open(store).failures() == []
