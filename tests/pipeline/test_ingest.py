import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import texstore
from tests.archives import contents, make_archive, make_beach, save
from texstore.errors import InputError, PassingError, StoreError, UsageError
from texstore.pipeline import runner as commits
from texstore.store.parts import round_features


def test_stored_patches_are_the_descriptors_of_the_photo(tmp_path, store, ingest):
    pixels = make_beach(0)[0][..., 1]
    save(pixels, tmp_path / "photos/grey.png")
    report = ingest(tmp_path / "photos")
    patches = texstore.open(store).patches
    assert (report.added, report.failed) == (1, 0)
    assert patches.row.values.tolist() == np.repeat(range(4), 5).tolist()
    assert patches.column.values.tolist() == [*range(5)] * 4
    np.testing.assert_array_equal(patches.wlc, round_features(texstore.wlc(pixels).reshape(20, 96)))
    np.testing.assert_allclose(patches.wsd[:, :11], texstore.wsd(pixels).reshape(20, 11), rtol=2**-10)


def test_masks_give_labelled_regions_with_boxes_in_the_original(tmp_path, store, ingest):
    mask = np.zeros((1200, 1600), np.uint8)
    mask[:600], mask[800:1000, 200:600], mask[1100, 1500] = 1, 2, 3
    save(make_beach(0, 1600, 1200)[0], tmp_path / "photos/a.jpg")
    save(mask, tmp_path / "masks/a.png")
    (tmp_path / "classes.txt").write_text("void\nSky\ntree\nkite\n")
    report = ingest(
        tmp_path / "photos", masks=tmp_path / "masks", classes=tmp_path / "classes.txt", catalog="holiday"
    )
    opened = texstore.open(store)
    regions = opened.regions
    assert report.unmatched_classes == {"kite": 1}
    assert regions.label.values.tolist() == ["sky", "foliage", "kite"]
    assert regions.box.values.tolist() == [[0, 0, 1600, 600], [200, 800, 400, 200], [1500, 1100, 2, 2]]
    assert np.isfinite(regions.texture).all() and np.isfinite(regions.scene).all()
    sky, tree, kite = regions.region.values
    held = opened.patches_of(region=tree)
    assert {*zip(held.row.values, held.column.values, strict=True)} == {
        (r, c) for r in (13, 14) for c in range(4, 9)
    }
    assert opened.patches_of(region=kite).sizes["patch"] == 0
    assert opened.region_map(0)[[0, 350, 450], [0, 0, 200]].tolist() == [sky, -1, tree]


def test_one_and_two_workers_give_the_same_store(tmp_path):
    photos = make_archive(tmp_path / "photos", range(12))
    for workers in (1, 2):
        assert texstore.ingest(photos, tmp_path / f"{workers}.zarr", workers=workers).added == 12
    one, two = (texstore.open(tmp_path / f"{workers}.zarr") for workers in (1, 2))
    for table in ("images", "regions", "patches"):
        assert getattr(one, table).equals(getattr(two, table))


def test_commits_come_as_the_run_goes(tmp_path, store, ingest, monkeypatch):
    monkeypatch.setattr(commits, "SECONDS", 0)
    monkeypatch.setattr(commits, "REST", 0)
    report = ingest(make_archive(tmp_path / "photos", range(30), width=64, height=64))
    counts = {texstore.open(store, version=n).status().images for n in range(1, report.version + 1)}
    assert len(counts) > 3 and max(counts) == 30


def test_a_bad_photo_is_recorded_and_the_run_goes_on(tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", range(2))
    (photos / "empty.jpg").touch()
    (photos / "text.png").write_text("not a picture")
    report = ingest(photos)
    assert (report.added, report.failed) == (2, 2)
    failures = texstore.open(store).failures()
    assert [failure["path"] for failure in failures] == ["empty.jpg", "text.png"]
    assert "empty" in failures[0]["reason"]
    assert [problem.reason for problem in ingest(photos).problems] == [
        failure["reason"] for failure in failures
    ]


@pytest.mark.parametrize("size", [(1, 1), (31, 20), (900, 1)])
def test_a_photo_smaller_than_a_patch_gets_a_region(tmp_path, store, ingest, size):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", size, "teal").save(tmp_path / "photos/tiny.png")
    ingest(tmp_path / "photos")
    opened = texstore.open(store)
    assert opened.regions.box.values.tolist() == [[0, 0, *size]]
    assert np.isfinite(opened.regions.texture).all()
    assert opened.patches.wlc.values.shape == (0, 96)
    ingest(make_archive(tmp_path / "photos", [0]))
    assert set(opened.refresh().patches.image.values) == {1}


def test_the_time_taken_is_kept(tmp_path, store, ingest):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2019:07:14 18:30:05"
    save(make_beach(0)[0], tmp_path / "photos/a.jpg", exif=exif)
    save(make_beach(1)[0], tmp_path / "photos/b.jpg")
    ingest(tmp_path / "photos")
    assert texstore.open(store).images.taken.values.astype(str).tolist() == ["2019-07-14T18:30:05", "NaT"]


def test_another_recipe_is_refused_and_none_follows_the_store(tmp_path, store, ingest):
    ingest(make_archive(tmp_path / "photos", [0]), size=96, segmenter="whole")
    with pytest.raises(StoreError, match="recipe has size 96, not 800"):
        ingest(tmp_path / "photos", size=800)
    ingest(make_archive(tmp_path / "photos", [1]))
    assert texstore.open(store).regions.box.values.tolist() == [[0, 0, 160, 128]] * 2
    assert texstore.open(store).region_map(1).shape == (77, 96)


def test_wrong_input_makes_no_store(tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", [0])
    (tmp_path / "notes.txt").touch()
    for error, place, options in [
        (PassingError, tmp_path / "typo", {}),
        (PassingError, photos / "typo.jpg", {}),
        (InputError, tmp_path / "notes.txt", {}),
        (PassingError, photos, {"masks": tmp_path / "typo"}),
        (UsageError, photos, {"sets": ["typo"]}),
        (UsageError, photos, {"segmenter": "typo"}),
    ]:
        with pytest.raises(error, match=r"typo|notes"):
            ingest(place, **options)
    assert not store.exists()


def test_a_store_is_not_made_among_other_files(tmp_path, ingest):
    photos = make_archive(tmp_path / "photos", [0])
    with pytest.raises(StoreError, match="holds other files"):
        ingest(photos, store=photos)
    assert [path.name for path in photos.iterdir()] == ["beach-0.jpg"]


def test_a_store_inside_the_archive_and_on_s3_hold_the_same(tmp_path, ingest, s3):
    photos = make_archive(tmp_path / "photos", range(2))
    ingest(photos, store=photos / "index.zarr")
    texstore.ingest(photos, f"{s3}/index.zarr", workers=1)
    assert contents(f"{s3}/index.zarr") == contents(photos / "index.zarr")


def test_the_python_front_needs_no_main_guard(tmp_path):
    make_archive(tmp_path / "photos", [0])
    (tmp_path / "script.py").write_text("import texstore\nprint(texstore.ingest('photos').added)\n")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")
    assert texstore.open(tmp_path / "texstore.zarr").status().images == 1
