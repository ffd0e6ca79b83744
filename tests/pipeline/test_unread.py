"""Files that an ingest passes over, cannot read just now, or must read again."""

import pytest

import texstore
from tests.archives import make_archive, run_command
from tests.pipeline.rescans import assert_same_regions, counts
from texstore.photos.formats import DECODER, explain_damage
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.ingest import extract, record


@pytest.fixture
def in_process(monkeypatch):
    """Do the workers' work here, where it can be patched."""
    monkeypatch.setattr(Cluster, "map", lambda _, work, batches, **__: map(work, batches))


def test_videos_and_other_formats_are_counted_by_suffix(tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", [0])
    for name in ("a.MOV", "b.mov", "c.psd", "left out.mp4", ".hidden.mp4", "notes.txt", "beach-0.xmp"):
        (photos / name).write_text("never opened")
    report = ingest(photos, exclude=["left*"])
    assert (counts(report), report.unsupported) == ({"added": 1}, {"mov": 2, "psd": 1})
    assert any("2 .mov, 1 .psd" in line for line in report.summary())
    report = run_command("ingest", photos, "--store", store, "--json")
    assert report["unsupported"] == {"mov": 2, "psd": 1, "mp4": 1}


def test_a_photo_that_ran_out_of_memory_is_tried_again(tmp_path, ingest, in_process, monkeypatch):
    def starve(data, name, recipe, resize):
        with explain_damage(name):
            raise MemoryError

    photos = make_archive(tmp_path / "photos", [0])
    with monkeypatch.context() as patch:
        patch.setattr(extract, "decode", starve)
        assert "memory" in ingest(photos).problems[0].reason
    assert counts(ingest(photos)) == {"added": 1}


def ingest_as_before(ingest, photos, monkeypatch, decode=extract.decode):
    with monkeypatch.context() as patch:
        patch.setattr(record, "DECODER", DECODER - 1)
        patch.setattr(extract, "decode", decode)
        return ingest(photos)


def test_photos_of_an_earlier_decoder_are_read_again_once(tmp_path, store, ingest, decoded, monkeypatch):
    photos = make_archive(tmp_path / "photos", range(2))
    ingest_as_before(ingest, photos, monkeypatch)
    before = texstore.open(store).label(0, "sky").regions.load()
    decoded.clear()
    report = ingest(photos)
    assert (counts(report), report.reread, len(decoded)) == ({"unchanged": 2}, 2, 2)
    assert any(line.startswith("Read 2 photos again") for line in report.summary())
    assert_same_regions(store, before)
    again = ingest(photos)
    assert (again.reread, again.version, len(decoded)) == (0, report.version, 2)


@pytest.mark.parametrize("spoil", [lambda pixels: pixels // 16, lambda pixels: 255 - pixels])
def test_photos_that_now_decode_otherwise_keep_their_labels(
    tmp_path, store, ingest, in_process, monkeypatch, spoil
):
    def decode_wrongly(data, name, recipe, resize, decode=extract.decode):
        if name == "beach-1.jpg":
            raise ValueError("refused by mistake")
        decoded = decode(data, name, recipe, resize=resize)
        decoded.pixels.setflags(write=True)
        decoded.pixels[:] = spoil(decoded.pixels)
        return decoded

    photos = make_archive(tmp_path / "photos", range(2))
    assert counts(ingest_as_before(ingest, photos, monkeypatch, decode_wrongly)) == {"added": 1, "failed": 1}
    opened = texstore.open(store)
    opened.label(int(opened.regions_of(0).area.idxmax()), "sky")
    assert counts(ingest(photos)) == {"added": 1, "changed": 1}
    opened = texstore.open(store)
    image = opened.image_of(photos / "beach-0.jpg")
    assert image != 0 and "sky" in opened.regions_of(image).label.values
    assert opened.status().unplaced_labels == 0
