import shutil

import pytest

import texstore
from tests.archives import contents, make_archive, make_beach, run_command, save
from texstore.errors import NotFoundError, UsageError
from texstore.pipeline import prune as pruning
from texstore.pipeline.runner import Runner, running
from texstore.store.cleanup import DAY, clean_up
from texstore.store.snapshot import Snapshot


@pytest.fixture
def photos(tmp_path, ingest):
    photos = make_archive(tmp_path / "photos", range(3), masks=tmp_path / "masks")
    ingest(photos, masks=tmp_path / "masks", classes=tmp_path / "classes.txt")
    return photos


def bytes_in(store):
    return sum(
        path.stat().st_size
        for part in Snapshot.open(store).parts("features/scene")
        for path in (store / part.key).rglob("c.*")
    )


def test_deleted_and_replaced_data_goes_and_labels_stay(photos, store, ingest, tmp_path, scheduler):
    first, old = contents(store), texstore.open(store)
    (photos / "beach-0.jpg").rename(tmp_path / "beach-0.jpg")
    save(make_beach(7)[0][::-1], photos / "beach-1.jpg")
    ingest(photos)
    before, size, status = contents(store), bytes_in(store), texstore.open(store).status()

    plan = run_command("prune", "--dry-run", "--json", "--store", store)
    assert (plan["files"], plan["images"], plan["version"]) == (1, 2, status.version)
    report = texstore.prune(store, scheduler=scheduler)
    assert (report.files, report.images, report.size) == (1, 2, plan["size"])
    assert "7 days" in report.summary()[1]
    after = texstore.open(store).status()
    assert (after.missing, after.labels, contents(store)) == (0, status.labels, before)
    assert bytes_in(store) < 0.8 * size
    gone = old.features(images=old.image_of("beach-0.jpg"))
    assert gone["scene"].any(), "the earlier version still has it"
    assert not Snapshot.open(store).read("features/scene", "values", gone["region"]).any()
    assert texstore.prune(store).summary() == ["There is nothing to prune."]
    snapshot = Snapshot.open(store)
    assert snapshot.version == report.version
    assert clean_up(snapshot, now=snapshot.manifest.time + 7 * DAY + 1).objects
    assert texstore.verify(store).ok

    texstore.open(store).label(texstore.open(store).regions.region.values[0], "haze")
    (tmp_path / "beach-0.jpg").rename(photos / "beach-0.jpg")
    assert ingest(photos).added == 1
    back = contents(store)["photos", "beach-0.jpg"]
    assert back["wsd"] == first["photos", "beach-0.jpg"]["wsd"] and "sky" in back["label"]


def test_a_photo_that_failed_keeps_its_image(photos, store, ingest):
    before, data = contents(store), (photos / "beach-0.jpg").read_bytes()
    (photos / "beach-0.jpg").write_bytes(data[:300])
    assert ingest(photos).failed == 1
    assert texstore.prune(store).images == 0
    (photos / "beach-0.jpg").write_bytes(data)
    ingest(photos)
    assert contents(store) == before


def test_forget_needs_no_photos_and_spares_copies(photos, store, ingest, tmp_path, monkeypatch):
    other = tmp_path / "far" / "photos"
    make_archive(other / "trip", [0, 5])
    make_archive(other / "trip 2", [6])
    ingest(other)
    shutil.rmtree(other)
    monkeypatch.chdir(tmp_path / "far")
    with pytest.raises(UsageError, match="full location"):
        texstore.prune(store, forget="photos")
    with pytest.raises(NotFoundError, match="photos-2"):
        texstore.prune(store, forget=other / "tri")
    report = texstore.prune(store, forget=other / "trip")
    assert (report.files, report.images) == (2, 1)
    assert texstore.prune(store, forget="photos-2").files == 1
    assert set(contents(store)) == {("photos", f"beach-{n}.jpg") for n in range(3)}


@pytest.fixture
def deleted(photos, store, ingest, tmp_path):
    """Gives what the store held with beach-0, and a function that puts that photo back."""
    before = contents(store)
    (photos / "beach-0.jpg").rename(tmp_path / "beach-0.jpg")
    ingest(photos)
    return before, lambda: (tmp_path / "beach-0.jpg").rename(photos / "beach-0.jpg")


@pytest.mark.parametrize("stage", ["plan", "prune"])
def test_an_ingest_and_a_compaction_in_the_middle(
    deleted, photos, store, ingest, tmp_path, monkeypatch, stage
):
    before, put_back = deleted
    others = []

    def interfere(*_):
        if not others:
            put_back()
            others.append(ingest(photos, masks=tmp_path / "masks", classes=tmp_path / "classes.txt"))
            texstore.compact(store)

    def plan(*arguments, find=pruning._find_dirty):
        dirty = find(*arguments)
        if stage == "plan":
            interfere()
        return dirty

    monkeypatch.setattr(pruning, "_find_dirty", plan)
    # Progress is told between writing a part and committing it.
    report = pruning.prune_store(store, Runner(progress=interfere))
    assert report.images == (stage == "prune") and others
    assert contents(store) == before
    assert texstore.prune(store, dry_run=True).size == 0


def test_a_prune_in_the_middle_of_an_ingest(deleted, photos, store, ingest, scheduler):
    put_back = deleted[1]
    put_back()

    def prune_once_read(what, done, total):
        if what == "Ingesting" and done:
            assert texstore.prune(store).images == 1

    with running(None, scheduler, progress=prune_once_read):
        assert texstore.ingest([photos], store).waiting == 1
    ingest(photos)
    assert contents(store)["photos", "beach-0.jpg"]["wsd"] == deleted[0]["photos", "beach-0.jpg"]["wsd"]


def test_the_next_prune_finishes_a_stopped_one(deleted, store):
    before = contents(store)

    def stop(what, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pruning.prune_store(store, Runner(progress=stop))
    assert contents(store) == before
    report = texstore.prune(store)
    assert report.size and not report.images
    assert texstore.prune(store, dry_run=True).size == 0 and contents(store) == before
