import json
import shutil

import numpy as np
import pytest
from PIL import Image

import texstore
from tests.archives import make_archive, make_beach, run_command, save
from texstore.errors import InputError, UsageError
from texstore.store.labels import list_labels


@pytest.fixture(scope="module")
def source(tmp_path_factory, scheduler):
    """A store with three drawn beaches and a person's label, and its exported labels."""
    folder = tmp_path_factory.mktemp("source")
    photos, store = make_archive(folder / "photos", range(3), masks=folder / "masks"), folder / "store.zarr"
    texstore.ingest(
        photos, store, masks=folder / "masks", classes=folder / "classes.txt", scheduler=scheduler
    )
    opened = texstore.open(store)
    opened.label(opened.regions_of(opened.image_of("beach-0.jpg")).region.values[0], "Nebel über")
    assert texstore.export_labels(store, out=folder / "labels.jsonl").written == 9
    return folder


def labels(store):
    return sorted((one["path"], one["name"]) for one in list_labels(texstore.open(store).snapshot))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, lines):
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_the_file_holds_each_labels_pixels(source):
    header, *lines = read_lines(source / "labels.jsonl")
    assert header == {"format": "texstore-labels", "version": 2}
    last = lines[-1]
    assert (last["name"], last["source"], last["photo"]["path"]) == ("Nebel über", "python", "beach-0.jpg")
    inside = np.repeat(np.arange(len(last["shape"]["runs"])) % 2, last["shape"]["runs"])
    assert np.array_equal(inside.reshape(128, 160), make_beach(0)[1] == 1)


def test_into_a_store_of_another_size_with_other_names_and_regions(source, store, ingest, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    shutil.copy(source / "photos/beach-0.jpg", other / "renamed.jpg")
    Image.open(source / "photos/beach-1.jpg").resize((320, 256)).save(other / "beach-1.jpg")
    save(make_beach(5)[0][::-1], other / "beach-2.jpg")
    ingest(other, size=100)
    report = texstore.import_labels(source / "labels.jsonl", store)
    assert (report.placed + report.unplaced, report.unmatched) == (6, 3) and report.placed
    assert [(one.path, one.reason) for one in report.problems] == [
        ("beach-2.jpg", "another picture has this path.")
    ]
    assert ("renamed.jpg", "Nebel über") in labels(store)
    opened = texstore.open(store)
    top = opened.region_map(opened.image_of("renamed.jpg"))[10, 50]
    assert opened.regions.label.sel(region=top) == "Nebel über"
    again = texstore.import_labels(source / "labels.jsonl", store)
    assert (again.present, again.version) == (6, report.version)


def test_unplaced_labels_travel_and_can_be_withdrawn(source, store, ingest, tmp_path):
    ingest(source / "photos", segmenter="whole")
    assert (
        run_command("labels", "import", source / "labels.jsonl", "--store", store, "--json")["unplaced"] == 9
    )
    unplaced = run_command("labels", "list", "--unplaced", "--store", store, "--json")
    assert [one["region"] for one in unplaced] == [None] * 9
    texstore.prune(store, forget=source / "photos" / "beach-1.jpg")
    run_command("labels", "export", "--out", tmp_path / "again.jsonl", "--store", store)
    again, first = (read_lines(path)[1:] for path in (tmp_path / "again.jsonl", source / "labels.jsonl"))
    for line in first:
        if line["photo"]["path"] == "beach-1.jpg":  # of a forgotten photo, only the hashes are left
            line["photo"] |= {"path": "", "glimpse": "00" * 64, "fingerprint": ""}
    assert sorted(again, key=json.dumps) == sorted(first, key=json.dumps)
    run_command("labels", "withdraw", "--label", unplaced[0]["label"], unplaced[1]["label"], "--store", store)
    report = texstore.import_labels(source / "labels.jsonl", store)
    assert (report.present, report.outdated, len(labels(store))) == (7, 2, 7)


def test_the_newest_label_of_a_person_stands(source, store, ingest, tmp_path):
    ingest(source / "photos", masks=source / "masks", classes=source / "classes.txt")
    header, *lines = read_lines(source / "labels.jsonl")

    def bring(name, time):
        label = lines[-1] | {"name": name, "concept": name, "time": time}
        return texstore.import_labels(write_lines(tmp_path / "one.jsonl", [header, label]), store)

    assert bring("haze", "2001-01-01T00:00:00Z").placed == 1, "though the mask was ingested later"
    assert bring("smog", "2001-01-01T00:30:00+01:00").outdated == 1
    assert bring("fog", "2002-01-01T00:00:00Z").placed == 1
    assert [name for path, name in labels(store) if path == "beach-0.jpg"] == ["fog", "sand", "sea"]
    report = texstore.import_labels(write_lines(tmp_path / "drawn.jsonl", [header, *lines[:-1]]), store)
    assert report.present == 8
    assert bring("Sand ", "2002-02-01T00:00:00Z").placed == 1
    assert list_labels(texstore.open(store).snapshot)[-1]["concept"] == "sand"
    (region,) = (
        one["region"] for one in list_labels(texstore.open(store).snapshot) if one["name"] == "Sand "
    )
    done = run_command("labels", "set", " SEA", "--region", region, region + 1, "--store", store, "--json")
    assert (done["concept"], len(done["regions"])) == ("sea", 2)
    texstore.open(store).label(region, None)
    assert bring("mist", "2003-01-01T00:00:00Z").outdated == 1


def test_files_as_editors_save_them_and_faulty_ones(source, store, ingest, tmp_path):
    ingest(source / "photos", masks=source / "masks")
    text, file = (source / "labels.jsonl").read_text(), tmp_path / "labels.jsonl"
    for wrong, message in [
        (text[:-20], "line 10"),
        (text.replace('"runs":[0,', '"runs":[1,'), "runs must add up"),
        (text.replace('Z"', '"'), "line 2, time"),
        (text.replace('"version": 2', '"version": 3'), "version 3"),
        ("path,label\n", "starts with the line"),
        ("", "starts with the line"),
    ]:
        file.write_text(wrong)
        with pytest.raises(InputError, match=message):
            texstore.import_labels(file, store)
    with pytest.raises(UsageError, match="the store has none"):
        texstore.export_labels(store, out=shutil.copy(source / "labels.jsonl", file))
    file.write_bytes(b"\xef\xbb\xbf\r\n" + (text + "\n" + text).replace("\n", "\r\n").encode())
    assert texstore.import_labels(file, store).placed == 9
    assert labels(store) == labels(source / "store.zarr")
