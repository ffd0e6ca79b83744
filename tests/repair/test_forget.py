"""After `prune --forget`, no decoded byte of the store has the photo's path or thumbnail."""

import shutil
import zipfile

import numpy as np
import pytest
import zarr

import texstore
from tests.archives import make_archive, make_beach, save
from texstore.backends.folder import FolderStorage
from texstore.errors import NotFoundError
from texstore.pipeline import prune as pruning
from texstore.store.manifest import new_name


def decoded_bytes(store, scratch):
    """Every file as it is, and every array of every part and spare, listed or not."""
    shutil.rmtree(scratch, ignore_errors=True)
    for spare in store.rglob("*.zip"):
        with zipfile.ZipFile(spare) as archive:
            archive.extractall(scratch / spare.stem)
    found = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    for description in (*store.glob("parts/*/*/zarr.json"), *scratch.glob("*/*/zarr.json")):
        values = np.asarray(zarr.open_array(description.parent, mode="r")[:])
        found.append("\n".join(values.tolist()).encode() if values.dtype.kind in "TO" else values.tobytes())
    return b"\n".join(found)


def thumbnails_of(store, photo):
    opened = texstore.open(store)
    snapshot, image = opened.snapshot, opened.image_of(photo)
    rows = np.flatnonzero(snapshot.column("fingerprints", "image") == image)
    found = [*snapshot.read("images", "glimpse", [image]), *snapshot.read("fingerprints", "cells", rows)]
    return [one.tobytes() for one in found if one.any()]


@pytest.fixture
def secrets(tmp_path, store, ingest):
    """A labelled photo that was renamed and then edited, in a pinned and compacted store."""
    photos = make_archive(tmp_path / "photos", range(2))
    save(make_beach(5)[0], photos / "first-name.jpg")
    ingest(photos)
    found = [b"first-name", b"second-name", *thumbnails_of(store, "first-name.jpg")]
    opened = texstore.open(store)
    opened.label(opened.regions_of(opened.image_of("first-name.jpg")).region.values[0], "haze").pin("paper")
    (photos / "first-name.jpg").rename(photos / "second-name.jpg")
    ingest(photos)
    save(make_beach(5)[0] // 8 * 7, photos / "second-name.jpg")
    ingest(photos)
    found += thumbnails_of(store, "second-name.jpg")
    texstore.compact(store)
    everything = decoded_bytes(store, tmp_path / "scratch")
    assert len(found) >= 4 and all(secret in everything for secret in found)
    return found


def test_nothing_is_left_in_any_version(secrets, store, tmp_path, ingest):
    reader, photo = texstore.open(store), tmp_path / "photos/second-name.jpg"
    reader.searcher.warm()
    labels, other = reader.status().labels, thumbnails_of(store, "beach-0.jpg")
    assert texstore.prune(store, forget=photo).erased == 1
    texstore.export_labels(store, out=store.parent / "labels.jsonl")
    everything = decoded_bytes(store, tmp_path / "scratch") + (store.parent / "labels.jsonl").read_bytes()
    assert [secret for secret in secrets if secret in everything] == []
    assert thumbnails_of(store, "beach-0.jpg") == other
    assert not any("-name" in path for path in reader.refresh().snapshot.column("files", "path"))
    pinned = texstore.open(store, version=reader.status().pins["paper"])
    assert sorted(pinned.images.path.values) == ["", "beach-0.jpg", "beach-1.jpg"]
    assert texstore.verify(store).ok and texstore.open(store).status().labels == labels
    assert texstore.prune(store).summary() == ["There is nothing to prune."]
    assert ingest(photo.parent).added == 1
    assert "haze" in texstore.open(store).regions.label.values


@pytest.mark.parametrize("again", [False, True])
def test_the_next_prune_finishes_a_stopped_erasure(secrets, store, tmp_path, monkeypatch, again):
    def stop(snapshot):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pruning, "delete_traces", stop)
        texstore.prune(store, forget="photos/second-name.jpg")
    if again:
        with pytest.raises(NotFoundError, match="no photo there"):
            texstore.prune(store, forget="photos/second-name.jpg")
    else:
        texstore.prune(store)
    assert texstore.prune(store, dry_run=True).size == 0
    everything = decoded_bytes(store, tmp_path / "scratch")
    assert [secret for secret in secrets if secret in everything] == []


def test_a_copy_that_stays_keeps_the_thumbnail(tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", [0])
    shutil.copy(photos / "beach-0.jpg", photos / "twin.jpg")
    ingest(photos)
    before = thumbnails_of(store, "beach-0.jpg")
    texstore.prune(store, forget=photos / "twin.jpg")
    assert thumbnails_of(store, "beach-0.jpg") == before
    assert b"twin.jpg" not in decoded_bytes(store, tmp_path / "scratch")


def test_a_deleted_photo_is_erased_though_an_ingest_misses_it_meanwhile(
    secrets, store, tmp_path, ingest, monkeypatch
):
    def ingest_first(*given):
        monkeypatch.undo()
        assert ingest(tmp_path / "photos").missing == 1
        return pruning.commit(*given)

    (tmp_path / "photos/second-name.jpg").unlink()
    monkeypatch.setattr(pruning, "commit", ingest_first)
    texstore.prune(store, forget="photos/second-name.jpg")
    everything = decoded_bytes(store, tmp_path / "scratch")
    assert [secret for secret in secrets if secret in everything] == []


def test_a_killed_writers_half_part_is_erased(secrets, store, tmp_path):
    files = texstore.open(store).snapshot.parts("files")[-1]
    half = shutil.copytree(store / files.key / "path", store / "parts" / new_name() / "path")
    texstore.prune(store, forget="photos/second-name.jpg")
    assert not half.exists()


def test_a_merge_that_loses_to_an_erasure_leaves_nothing(secrets, store, tmp_path, ingest, monkeypatch):
    ingest(make_archive(tmp_path / "photos", [3]))
    write = FolderStorage.write

    def erase_first(self, objects):
        if any(key.endswith("/path/c.0") for key in objects):
            monkeypatch.undo()
            texstore.prune(store, forget="photos/second-name.jpg")
        write(self, objects)

    monkeypatch.setattr(FolderStorage, "write", erase_first)
    texstore.compact(store)
    everything = decoded_bytes(store, tmp_path / "scratch")
    assert [secret for secret in secrets if secret in everything] == []
