"""What a person last said of a place holds for every form of that photo, and for no other picture."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import texstore
from tests.archives import make_beach, run_command, save
from tests.labels.albums import find_regions, give_label, make_mask, make_photo, read_labels
from texstore.errors import ConflictError, NotFoundError, UsageError
from texstore.pipeline.examples import live_labels
from texstore.pipeline.ingest.extract import take_reductions
from texstore.regions.maps import encode_shapes
from texstore.store import label_history
from texstore.store.commit import commit
from texstore.store.label_edits import label_regions, undo_edit
from texstore.store.labels import list_labels
from texstore.store.likeness import Look, find_decoded_turn, find_turn

SKY, NONE = ["sky", "", ""], ["", "", ""]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed, name in enumerate("ab"):
        make_photo(seed).save(tmp_path / f"photos/{name}.png")
    return tmp_path / "photos"


@pytest.fixture
def labelled(photos, store, ingest):
    ingest(photos)
    give_label(store, "a.png", 0, "sky")
    return photos


@pytest.fixture
def draw(photos, tmp_path, ingest):
    """Give a.png a mask with a class for each stripe, and ingest it."""
    (tmp_path / "masks").mkdir()
    (tmp_path / "classes.txt").write_text("void\nsky\nsea\nsand\nrock")

    def draw(*classes, **options):
        make_mask(classes).save(tmp_path / "masks/a.png")
        return ingest(photos, masks=tmp_path / "masks", classes=tmp_path / "classes.txt", **options)

    return draw


@pytest.fixture
def rebuild(photos, store, tmp_path, ingest):
    """Export the store's labels, and import them into a new store of the photos as they are then."""

    def rebuild(meanwhile=lambda: None):
        texstore.export_labels(store, out=tmp_path / "labels.jsonl")
        meanwhile()
        ingest(photos, store=tmp_path / "new.zarr")
        texstore.import_labels(tmp_path / "labels.jsonl", tmp_path / "new.zarr")
        return tmp_path / "new.zarr"

    return rebuild


def count_labels(store):
    status = texstore.open(store).status()
    return status.labels, status.unplaced_labels


@pytest.mark.parametrize("concept", ["sea", None])
def test_the_newest_label_holds_for_the_original_and_in_a_new_store(
    labelled, store, ingest, rebuild, concept
):
    texstore.export_labels(store, out=labelled.parent / "old.jsonl")
    make_photo(0, gain=1.2, turns=1).save(labelled / "a.png")
    ingest(labelled)
    give_label(store, "a.png", 0, concept, turns=1)
    new = rebuild(meanwhile=lambda: make_photo(0).save(labelled / "a.png"))
    ingest(labelled)
    for one in (store, new):
        assert texstore.import_labels(labelled.parent / "old.jsonl", one).outdated == 1
        assert read_labels(one, "a.png") == [concept or "", "", ""]
        assert count_labels(one) == (bool(concept), 0)


def test_a_withdrawal_reaches_a_store_that_has_the_label(labelled, store, rebuild, tmp_path):
    new = rebuild()
    give_label(store, "a.png", 0, None)
    assert texstore.export_labels(store, out=tmp_path / "labels.jsonl").written == 0
    assert texstore.import_labels(tmp_path / "labels.jsonl", new).withdrawn == 1
    assert read_labels(new, "a.png") == NONE


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("name", ["a.png", "renamed.jpg"])
def test_labels_follow_a_photo_that_is_edited_and_renamed_at_once(labelled, store, ingest, name, turns):
    (labelled / "a.png").unlink()
    make_photo(0, gain=1.2, scale=2, turns=turns).save(labelled / name, quality=90)
    assert ingest(labelled).unplaced_labels == 0
    assert (read_labels(store, name, turns), read_labels(store, "b.png")) == (SKY, NONE)
    assert count_labels(store) == (1, 0)


def test_labels_follow_a_turn_by_tag(labelled, store, ingest):
    exif = Image.Exif()
    exif[274] = 6
    make_photo(0).save(labelled / "a.png", exif=exif)
    ingest(labelled)
    assert read_labels(store, "a.png", turns=3) == SKY


@pytest.mark.parametrize("name", ["a.png", "edited.png"])
def test_an_edited_copy_takes_the_labels_when_the_original_goes(labelled, store, ingest, name):
    make_photo(0, gain=1.2).save(labelled / "edited.png")
    ingest(labelled)
    give_label(store, "edited.png", 2, "sand")
    (labelled / "a.png").unlink()
    (labelled / "edited.png").rename(labelled / name)
    ingest(labelled)
    assert read_labels(store, name) == ["sky", "", "sand"]


def test_a_photo_that_comes_back_edited_gets_its_labels_even_after_a_prune(labelled, store, ingest):
    (labelled / "a.png").unlink()
    ingest(labelled)
    texstore.prune(store)
    assert count_labels(store) == (1, 1)
    make_photo(0, gain=0.8).save(labelled / "back.png")
    ingest(labelled)
    assert (read_labels(store, "back.png"), count_labels(store)) == (SKY, (1, 0))


def test_another_picture_of_the_same_composition_gets_no_label(photos, store, ingest):
    save(make_beach(0)[0], photos / "a.png")
    ingest(photos)
    give_label(store, "a.png", 0, "sky")
    save(make_beach(1)[0], photos / "a.png")
    assert ingest(photos).unplaced_labels == 1
    assert (read_labels(store, "a.png"), count_labels(store)) == (NONE, (1, 1))


@pytest.mark.parametrize("name", ["0.jpg", "1.jpg"])
def test_the_next_frame_of_a_series_gets_no_label(photos, store, ingest, name):
    for second in range(2):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2020:01:01 12:00:0{second}"
        make_photo(5, gain=1 + second / 20).save(photos / f"{second}.jpg", exif=exif, quality=95)
    ingest(photos)
    give_label(store, "0.jpg", 0, "sky")
    (photos / "0.jpg").unlink()
    (photos / "1.jpg").rename(photos / name)
    ingest(photos)
    assert read_labels(store, name) == NONE


def test_an_import_finds_a_photo_that_was_edited_and_renamed(labelled, rebuild):
    def edit():
        (labelled / "a.png").unlink()
        make_photo(0, gain=1.2, turns=3).save(labelled / "renamed.png")

    assert read_labels(rebuild(edit), "renamed.png", turns=3) == SKY


def test_a_label_that_fits_no_new_region_stays_in_training(draw, photos, store, ingest):
    draw(1, 2, 3, segmenter="whole")
    make_photo(0, gain=1.1).save(photos / "a.png")
    assert ingest(photos).unplaced_labels == 3
    assert len(live_labels(texstore.open(store).snapshot)) == 3


def test_a_label_whose_region_is_split_goes_to_a_part_of_it(draw, photos, store, ingest):
    draw(1, 2, 3)
    make_photo(0, gain=1.1).save(photos / "a.png")
    assert ingest(photos).unplaced_labels == 0
    opened = texstore.open(store)
    regions = opened.region_map(opened.image_of("a.png"))
    for label, (left, right) in zip(
        sorted(list_labels(opened.snapshot), key=lambda one: one["name"]),
        [(140, 196), (56, 140), (0, 56)],
        strict=True,
    ):
        assert left < np.nonzero(regions == label["region"])[1].mean() < right


def test_a_withdrawn_mask_label_stays_withdrawn(draw, store, tmp_path):
    draw(1, 2, 3)
    give_label(store, "a.png", 0, None)
    draw(1, 2, 4)
    assert read_labels(store, "a.png") == ["", "sea", "rock"]
    texstore.export_labels(store, out=tmp_path / "labels.jsonl")
    draw(1, 2, 4, store=tmp_path / "new.zarr")
    texstore.import_labels(tmp_path / "labels.jsonl", tmp_path / "new.zarr")
    assert read_labels(tmp_path / "new.zarr", "a.png") == ["", "sea", "rock"]


def test_each_form_of_a_photo_keeps_its_own_mask(draw, photos, store):
    draw(1, 2, 3)
    make_photo(0, gain=1.2).save(photos / "a.png")
    draw(1, 4, 3)
    give_label(store, "a.png", 0, "fog")
    assert read_labels(store, "a.png") == ["fog", "rock", "sand"]
    make_photo(0).save(photos / "a.png")
    draw(1, 2, 3)
    assert (read_labels(store, "a.png"), count_labels(store)) == (["fog", "sea", "sand"], (3, 0))


def test_a_clock_that_was_set_back_changes_nothing(labelled, store, monkeypatch):
    monkeypatch.setattr(label_history, "read_clock", lambda: 5)
    give_label(store, "a.png", 0, "sea")
    assert read_labels(store, "a.png") == ["sea", "", ""]


@pytest.mark.parametrize("later", ["fog", None])
def test_undo_refuses_to_erase_what_was_said_since(labelled, store, later):
    opened = texstore.open(store)
    regions = find_regions(opened, "a.png")[:2]
    before, after = label_regions(opened.snapshot, regions, "sea", "web")
    give_label(store, "a.png", 0, later)
    with pytest.raises(ConflictError, match=f"region {regions[0]} .*{later or 'withdrawn'}"):
        undo_edit(after, regions, before, after.version, "web")
    assert read_labels(store, "a.png") == [later or "", "sea", ""]


def test_a_mask_label_that_undo_restored_still_follows_its_mask(draw, store):
    draw(1, 2, 3)
    before, after = label_regions(texstore.open(store).snapshot, [0], "fog", "web")
    undo_edit(after, [0], before, after.version, "web")
    assert read_labels(store, "a.png") == ["sky", "sea", "sand"]
    draw(4, 2, 3)
    assert read_labels(store, "a.png") == ["rock", "sea", "sand"]


def test_spellings(labelled, store):
    give_label(store, "a.png", 1, "ZEbra")
    give_label(store, "a.png", 1, "zebra")
    give_label(store, "a.png", 2, " Zebra")
    assert read_labels(store, "a.png") == ["sky", "zebra", "zebra"]
    for place, name in enumerate(["cafe\u0301  au\u00a0lait", "CAF\u00c9 au lait ", "Unknown"]):
        give_label(store, "b.png", place, name)
    assert read_labels(store, "b.png") == ["caf\u00e9 au lait", "caf\u00e9 au lait", "unknown"]
    assert texstore.open(store).find_photos(["cafe\u0301 au  lait"]).total == 1


def test_a_rename_outlasts_masks_and_old_backups(draw, store, tmp_path):
    draw(1, 2, 3)
    give_label(store, "b.png", 0, "sea")
    texstore.export_labels(store, out=tmp_path / "old.jsonl")
    assert run_command("labels", "rename", "SEA", "ocean", "--store", store, "--json")["renamed"] == 2
    assert texstore.import_labels(tmp_path / "old.jsonl", store).outdated == 2
    draw(1, 2, 4)
    assert read_labels(store, "a.png") == ["sky", "ocean", "rock"]
    texstore.open(store).rename_concept("ocean", "Ocean").rename_concept("rock", "SKY")
    assert (read_labels(store, "a.png"), read_labels(store, "b.png")[0]) == (["sky", "Ocean", "sky"], "Ocean")
    with pytest.raises(NotFoundError, match="Did you mean 'Ocean'"):
        texstore.open(store).rename_concept("Ocaen", "sea")
    with pytest.raises(UsageError, match="cannot name"):
        texstore.open(store).rename_concept("sky", " ")


def test_an_export_replaces_no_label_that_the_store_lacks(labelled, store, ingest, tmp_path):
    backup, new = tmp_path / "labels.jsonl", tmp_path / "new.zarr"
    give_label(store, "b.png", 0, "sea")
    texstore.export_labels(store, out=backup)
    kept = backup.read_text()
    ingest(labelled / "b.png", store=new)
    give_label(new, "b.png", 1, "fog")
    for lacking in ("2 labels", "1 label"):
        with pytest.raises(UsageError, match=lacking):
            texstore.export_labels(new, out=backup)
        assert backup.read_text() == kept
        texstore.import_labels(backup, new)
    backup.write_text(kept[:-9])
    with pytest.raises(UsageError, match="cannot be read"):
        texstore.export_labels(store, out=backup)
    backup.write_text(kept)
    give_label(store, "a.png", 0, None)
    give_label(store, "b.png", 0, "lake")
    assert texstore.export_labels(store, out=backup).written == 1


def test_a_version_1_file_is_imported_onto_an_edited_photo(labelled, store, ingest, tmp_path):
    texstore.export_labels(store, out=(file := tmp_path / "labels.jsonl"))
    header, line = map(json.loads, file.read_text().splitlines())
    del line["delay"], line["photo"]["fingerprint"], line["photo"]["taken"], line["photo"]["forms"]
    lines = [header | {"version": 1}, line | {"name": "fog", "concept": "fog"}, line]
    file.write_text("\n".join(map(json.dumps, lines)))
    version = texstore.open(store).version
    assert texstore.import_labels(file, store).placed == 0
    assert read_labels(store, "a.png") == SKY and texstore.open(store).version == version
    make_photo(0, gain=1.1).save(labelled / "a.png")
    shutil.rmtree(store)
    ingest(labelled)
    assert texstore.import_labels(file, store).placed == 1
    assert read_labels(store, "a.png") == SKY


def test_copies_withdrawals_and_undos_of_format_1_keep_their_order(photos, store, ingest, rebuild):
    make_photo(0, gain=1.2).save(photos / "edited.png")
    ingest(photos)
    opened = texstore.open(store)

    def write(change):
        def add(photo, place, name, time, replaces=-1, origin=-1):
            image, region = opened.image_of(photo), find_regions(opened, photo)[place]
            shape = encode_shapes(opened.region_map(image), [region])[0] if name else ""
            row = {"image": image, "region": region, "concept": name, "name": name, "shape": shape}
            row |= {"source": "web", "time": time, "replaces": replaces, "origin": origin}
            return change.add_row("labels", **row, said=0, confirmed=False)

        for place, name in enumerate(["sky", "sea"]):
            copy = add("edited.png", place, name, 100, origin=add("a.png", place, name, 100))
            add("edited.png", place, "", 200, replaces=copy)
        add("edited.png", 1, "sea", 100)  # undo

    commit(opened.snapshot, "label", write)
    (photos / "edited.png").unlink()
    ingest(photos)
    assert [one["name"] for one in list_labels(texstore.open(store).snapshot)] == ["sea"]
    assert read_labels(store, "a.png") == read_labels(rebuild(), "a.png") == ["", "sea", ""]


def look_at(image):
    return Look(*image.size, *take_reductions(np.asarray(image.convert("RGB"))))


def test_two_decodings_of_one_file_are_one_photo_whatever_their_values():
    photo = look_at(make_photo(0))
    for turns in range(4):
        inverted = make_photo(0, turns=turns).point(lambda value: 255 - value)
        assert find_turn(photo, look_at(inverted)) is None
        assert find_decoded_turn(photo, look_at(inverted)) == turns
    assert find_decoded_turn(look_at(make_photo(0, gain=0)), photo) == 0


def test_a_small_picture_with_hard_edges_is_recognised_at_another_size():
    for seed in range(8):
        assert (
            find_turn(look_at(make_photo(seed)), look_at(make_photo(seed, scale=2, gain=1.2, turns=1))) == 1
        )


def test_no_two_scenes_count_as_one_photo(shared_data):
    images = [Image.open(path) for path in sorted((shared_data / "scenes/val").rglob("*.jpg"))[::3]]
    looks = list(map(look_at, images))
    assert len(looks) > 80
    assert all(find_turn(old, new) is None for at, new in enumerate(looks) for old in looks[:at])
    for image, look in zip(images, looks, strict=True):
        assert find_turn(look, look_at(image.point(lambda value: value * 1.15).rotate(90))) == 1
