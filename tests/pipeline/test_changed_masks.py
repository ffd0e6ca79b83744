import os
import shutil

import numpy as np
import pytest

import texstore
from tests.archives import contents, make_archive, make_beach, save
from tests.pipeline.rescans import add_comment, assert_same_regions, counts
from texstore.errors import PassingError


@pytest.fixture
def drawn(tmp_path):
    make_archive(tmp_path / "photos", range(2), masks=tmp_path / "masks")
    return {
        "photos": tmp_path / "photos",
        "masks": tmp_path / "masks",
        "classes": tmp_path / "classes.txt",
    }


def labels(store, image=0):
    return texstore.open(store).regions_of(image).label.values.tolist()


def test_new_and_edited_masks_take_effect(drawn, store, ingest):
    ingest(drawn["photos"])
    assert counts(ingest(**drawn)) == {"changed": 2}
    assert labels(store) == ["sky", "sea", "sand"]
    before = texstore.open(store)
    save(np.minimum(make_beach(0)[1], 2), drawn["masks"] / "beach-0.png")
    os.utime(drawn["masks"] / "beach-1.png", (0, 0))
    assert counts(ingest(**drawn)) == {"changed": 1, "unchanged": 1}
    after = texstore.open(store)
    assert labels(store) == ["sky", "sea"]
    assert after.regions_of(1).equals(before.regions_of(1))
    assert (after.status().labels, after.status().unplaced_labels) == (5, 0)
    changes = after.changes(before.version)
    assert changes.removed_regions.tolist() == before.regions_of(0).region.values.tolist()
    assert (len(changes.added_regions), len(changes.added_images)) == (2, 0)


def test_an_edited_class_list_takes_effect_and_can_be_put_back(drawn, store, ingest):
    ingest(**drawn)
    for name in ("lake", "sea"):
        drawn["classes"].write_text(f"void\nsky\n{name}\nsand")
        ingest(**drawn)
        assert labels(store) == ["sky", name, "sand"]


def test_a_persons_label_outlives_a_redrawing(drawn, store, ingest):
    ingest(**drawn)
    texstore.open(store).label(2, "snow")
    save(np.roll(make_beach(0)[1], 2, axis=1), drawn["masks"] / "beach-0.png")
    ingest(**drawn)
    assert labels(store) == ["sky", "sea", "snow"]
    assert texstore.open(store).status().labels == 6


def test_absent_or_broken_masks_remove_nothing(drawn, store, ingest):
    ingest(**drawn)
    before = contents(store)
    add_comment(drawn["photos"] / "beach-0.jpg")
    ingest(drawn["photos"])
    save(np.ones((5, 7), np.uint8), drawn["masks"] / "beach-0.png")
    (drawn["masks"] / "beach-1.png").unlink()
    (problem,) = ingest(**drawn).problems
    assert "7×5" in problem.reason and "160×128" in problem.reason
    assert contents(store) == before
    shutil.rmtree(drawn["masks"])
    with pytest.raises(PassingError):
        ingest(**drawn)
    assert counts(ingest(drawn["photos"])) == {"unchanged": 2}
    assert contents(store) == before


def test_a_broken_mask_is_not_forgotten_by_a_run_without_masks(drawn, ingest):
    ingest(**drawn)
    save(np.ones((5, 7), np.uint8), drawn["masks"] / "beach-0.png")
    assert [ingest(**drawn).failed, ingest(drawn["photos"]).failed, ingest(**drawn).failed] == [1, 0, 1]


def test_moving_photos_with_their_masks_decodes_nothing(drawn, store, ingest, decoded):
    ingest(**drawn)
    before = texstore.open(store).regions.load()
    decoded.clear()
    (drawn["photos"] / "beach-0.jpg").rename(drawn["photos"] / "best.jpg")
    (drawn["masks"] / "beach-0.png").rename(drawn["masks"] / "best.png")
    assert (counts(ingest(**drawn)), decoded) == ({"moved": 1, "unchanged": 1}, [])
    assert_same_regions(store, before)


def test_of_copies_with_different_masks_the_last_taken_in_wins(drawn, store, ingest):
    shutil.copy(drawn["photos"] / "beach-0.jpg", drawn["photos"] / "copy.jpg")
    save(np.full((128, 160), 2, np.uint8), drawn["masks"] / "copy.png")
    ingest(**drawn)
    assert labels(store) == ["sea"]
    add_comment(drawn["photos"] / "beach-0.jpg")
    ingest(**drawn)
    assert labels(store) == ["sea"]
    save(np.full((128, 160), 3, np.uint8), drawn["masks"] / "beach-0.png")
    ingest(**drawn)
    assert labels(store) == ["sand"]
