"""The change feed: a mirror that follows it equals a fresh export, and it lists little else."""

import csv
import shutil
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import texstore
from tests.archives import make_archive, make_beach, run_command, save
from tests.exports.stores import make_classified
from texstore.errors import NotFoundError, UsageError
from texstore.store import tables as reading
from texstore.store.cleanup import DAY, clean_up
from texstore.store.snapshot import list_tables

GRIDS = {"image": 0, "region": 0, "patch": 64}


def own_set(level, value):
    """Each value gives other vectors under the same name and version."""

    def compute(picture, regions=None):
        height, width = picture.pixels.shape[:2]
        rows = regions.count if level == "region" else (height // 64) * (width // 64) if GRIDS[level] else 1
        return np.full((rows, 1), float(value))

    return texstore.FeatureSet(f"own_{level}", 1, 1, GRIDS[level], compute=compute, level=level)


def export_rows(store, table, **options):
    """Give an exported table's rows by id, without their nulls: a column that is absent has no values."""
    out = store.parent / "table.parquet"
    report = texstore.export(store, format="parquet", out=out, table=table, **options)
    found = pq.read_table(out)
    rows = {
        row[found.column_names[0]]: {name: value for name, value in row.items() if value is not None}
        for row in found.to_pylist()
    }
    assert len(rows) == len(found) == report.written
    return rows, report


class Mirror:
    def __init__(self, store):
        self.store, self.version, self.tables = store, 0, {}

    def follow(self):
        """Apply the feed, check the result, and give how many rows of each table it listed."""
        opened, counts = texstore.open(self.store), {}
        changes = opened.changes(self.version)
        self.tables = {table: self.tables.get(table, {}) for table in list_tables(opened.snapshot)}
        for table, rows in self.tables.items():
            listed, report = export_rows(self.store, table, since=self.version)
            kinds = {row: values.pop("change") for row, values in listed.items()}
            assert changes.upserts(table).tolist() == [row for row in kinds if kinds[row] == "upsert"]
            assert changes.deletes(table).tolist() == [row for row in kinds if kinds[row] == "delete"]
            for row, values in listed.items():
                if kinds[row] == "upsert":
                    rows[row] = values
                elif row in rows or table in ("images", "regions", "patches"):
                    assert len(values) == 1
                    del rows[row]
            assert rows == export_rows(self.store, table)[0]
            counts[table] = report.written
        self.version = opened.version
        return counts


def expire(store):
    clean_up(texstore.open(store).snapshot, now=time.time() + 9 * DAY)


@pytest.fixture(scope="module")
def original(tmp_path_factory, scheduler):
    """A folder with photos, masks and a classified store, and a copy to restore it from."""
    folder = tmp_path_factory.mktemp("feed") / "user"
    make_classified(folder, scheduler)
    return folder, shutil.copytree(folder, folder.with_name("fresh"))


def restore(original):
    folder, fresh = original
    shutil.rmtree(folder)
    return shutil.copytree(fresh, folder) / "store.zarr"


@pytest.fixture
def store(original):
    return restore(original)


NAMES = st.sampled_from(["beach-0.jpg", "beach-4.jpg", "new.jpg", "sub/new.jpg"])
LEVELS = st.sampled_from(list(GRIDS))


class Archive(RuleBasedStateMachine):
    """One mirror follows every step. Another follows seldom, and so sees many steps as one."""

    def __init__(self, original, scheduler):
        super().__init__()
        self.store, self.run = restore(original), {"scheduler": scheduler}
        self.photos, self.masks = self.store.parent / "photos", self.store.parent / "masks"
        self.eager, self.lazy = Mirror(self.store), Mirror(self.store)

    def teardown(self):
        self.lazy.follow()

    def scan(self):
        classes = self.store.parent / "classes.txt"
        texstore.ingest(self.photos, self.store, masks=self.masks, classes=classes, **self.run)
        self.eager.follow()

    @initialize()
    def begin(self):
        self.lazy.follow()

    @rule()
    def follow_lazily(self):
        self.lazy.follow()

    @rule(name=NAMES, seed=st.sampled_from([0, 1, 7]), gain=st.sampled_from([1, 0.9]))
    def add_copy_or_edit(self, name, seed, gain):
        save((make_beach(seed)[0] * gain).astype(np.uint8), self.photos / name, quality=92)
        self.scan()

    @rule(old=NAMES, new=st.none() | NAMES)
    def move_or_delete(self, old, new):
        if (self.photos / old).exists():
            target = self.store.parent / "bin" if new is None else self.photos / new
            target.parent.mkdir(exist_ok=True)
            (self.photos / old).replace(target)
            self.scan()

    @rule(seed=st.integers(10, 11))
    def redraw(self, seed):
        save(make_beach(seed)[1], self.masks / "beach-2.png")
        self.scan()

    @rule(at=st.integers(0, 9), concept=st.sampled_from(["sky", "fog", None]))
    def label(self, at, concept):
        opened = texstore.open(self.store)
        opened.label(opened.regions.region.values[at], concept)
        self.eager.follow()

    @rule(method=st.sampled_from([None, "gaussian", "network"]), threshold=st.sampled_from([None, 0, 0.9, 1]))
    def classify(self, method, threshold):
        if method:
            texstore.train(self.store, method=method, **self.run)
        texstore.classify(self.store, min_confidence=threshold, **self.run)
        self.eager.follow()

    @rule(level=LEVELS, value=st.none() | st.integers(1, 2))
    def backfill_or_drop(self, level, value):
        one = own_set(level, value)
        if one.name in texstore.open(self.store).status().sets:
            texstore.backfill(self.store, drop=[one.name], **self.run)
        if value:
            texstore.backfill(self.store, [one], **self.run)
        self.eager.follow()

    @rule(forget=st.none() | NAMES)
    def prune(self, forget):
        known = forget in texstore.open(self.store).images.path.values
        texstore.prune(self.store, forget=[self.photos / forget] if known else [], **self.run)
        self.eager.follow()

    @rule(expiring=st.booleans())
    def compact(self, expiring):
        texstore.compact(self.store, **self.run)
        if expiring:
            expire(self.store)
        self.eager.follow()


def test_a_mirror_equals_a_fresh_export_after_any_steps(original, scheduler):
    run_state_machine_as_test(
        lambda: Archive(original, scheduler), settings=settings(max_examples=4, stateful_step_count=12)
    )


def test_a_mirror_that_misses_one_step_of_every_kind(original, scheduler):
    archive = Archive(original, scheduler)
    archive.begin()
    for level in GRIDS:
        archive.backfill_or_drop(level, 1)
    archive.follow_lazily()
    archive.add_copy_or_edit("new.jpg", 0, 1)
    archive.prune(forget="beach-0.jpg")
    archive.add_copy_or_edit("beach-4.jpg", 7, 0.9)
    archive.redraw(10)
    archive.backfill_or_drop("image", 2)
    archive.backfill_or_drop("patch", None)
    archive.classify("network", 0.9)
    archive.compact(expiring=False)
    archive.teardown()


def test_each_step_lists_its_own_rows_and_no_others(store, ingest, scheduler):
    photos, mirror = store.parent / "photos", Mirror(store)
    whole = mirror.follow()

    def follow():
        counts = mirror.follow()
        return counts["images"], counts["regions"], counts["patches"]

    (photos / "beach-0.jpg").rename(photos / "moved.jpg")
    (photos / "beach-1.jpg").touch()
    shutil.copy(photos / "beach-2.jpg", photos / "copy.jpg")
    ingest(photos)
    assert follow() == (1, 3, 20)
    (photos / "beach-2.jpg").unlink()  # its copy names the image from now on
    ingest(photos)
    assert follow() == (1, 3, 20)
    texstore.open(store).label([0, 1], "sky")  # the first is sky already
    assert follow() == (0, 1, 0)
    confidence = texstore.open(store).regions.confidence.values
    texstore.classify(store, min_confidence=1)
    assert follow() == (0, (confidence < 1).sum(), 0) and 0 < (confidence < 1).sum() < len(confidence)
    texstore.compact(store)
    texstore.train(store, method="network")
    assert follow() == (0, 0, 0)
    texstore.backfill(store, [own_set("region", 1)], scheduler=scheduler)
    assert export_rows(store, "regions", since=mirror.version, sets=["texture"])[0] == {}
    assert follow() == (0, whole["regions"], 0)
    texstore.backfill(store, drop=["own_region"], scheduler=scheduler)
    texstore.backfill(store, [own_set("region", 2)], scheduler=scheduler)
    assert follow() == (0, whole["regions"], 0)
    ingest(make_archive(photos, [9]))
    new = follow()
    texstore.backfill(store, [own_set("region", 2)], scheduler=scheduler)
    assert follow() == (0, new[1], 0)
    (photos / "beach-3.jpg").unlink()
    ingest(photos)
    texstore.prune(store)
    assert follow() == (1, 3, 20)


def test_patch_predictions_are_followed(store, scheduler):
    mirror = Mirror(store)
    whole = mirror.follow()
    texstore.train(store, on="patches", scheduler=scheduler)
    texstore.classify(store, min_confidence=0, scheduler=scheduler)
    assert mirror.follow()["patches"] == whole["patches"]
    named = sum(
        row["concept"] not in ("", "unknown") and row["confidence"] < 1
        for row in mirror.tables["patches"].values()
    )
    texstore.classify(store, min_confidence=1, scheduler=scheduler)
    assert mirror.follow()["patches"] == named > 0


def test_only_the_touched_images_rows_are_read(store, monkeypatch):
    before = texstore.open(store)
    before.label(1, "fog")
    read, read_rows = [], reading.read_rows

    def note(storage, part, name, rows):
        read.append((name, len(values := read_rows(storage, part, name, rows))))
        return values

    monkeypatch.setattr(reading, "read_rows", note)
    assert list(export_rows(store, "regions", since=before.version)[0]) == [1]
    assert {rows for name, rows in read if name in ("values", "box", "path")} == {1}
    assert max(rows for name, rows in read if name == "confidence") == 3


def test_an_expired_version_gives_every_row_and_the_deletes(store, ingest):
    mirror = Mirror(store)
    whole, since = mirror.follow(), mirror.version
    texstore.open(store).label(0, "fog")
    (store.parent / "photos" / "beach-3.jpg").unlink()
    ingest(store.parent / "photos")
    expire(store)
    changes = run_command("changes", since, "--store", store, "--json")
    assert changes["expired"] and len(changes["removed_images"]) == 1 and len(changes["changed_images"]) == 5
    assert "has expired" in export_rows(store, "images", since=since)[1].summary()[-1]
    assert mirror.follow() == whole
    with pytest.raises(NotFoundError, match="no version 999"):
        export_rows(store, "images", since=999)


def test_a_version_that_a_repair_undid_is_refused(store, ingest):
    mirror = Mirror(store)
    mirror.follow()
    ingest(make_archive(store.parent / "photos", [9]))
    lost = texstore.open(store).snapshot
    earlier = set(texstore.open(store, version=mirror.version).snapshot.manifest.keys())
    for key in set(lost.manifest.keys()) - earlier:
        lost.storage.delete(key)
    texstore.verify(store, repair=True)
    with pytest.raises(NotFoundError, match="start again from version 0"):
        texstore.open(store).changes(lost.version)
    mirror.follow()


def test_a_mirror_does_not_depend_on_which_drives_are_mounted(store, ingest):
    photos, mirror = store.parent / "photos", Mirror(store)
    ingest(shutil.copytree(photos, photos.with_name("second")))
    mirror.follow()
    photos.rename(photos.with_name("unplugged"))
    assert not any(mirror.follow().values())


def test_deletes_in_each_format(store, ingest, tmp_path):
    before, photos = texstore.open(store), store.parent / "photos"
    gone = before.regions_of(before.image_of("beach-3.jpg")).region.values.tolist()
    (photos / "beach-3.jpg").unlink()
    ingest(photos)
    for table in ("images", "regions"):  # batches of deletes alone
        texstore.export(store, format="csv", out=tmp_path / "t.csv", table=table, since=before.version)
    texstore.open(store).label(0, "fog")
    run_command(
        "export", "--format", "csv", "--out", tmp_path / "t.csv", "--store", store, "--since", before.version
    )
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        first, *others = csv.DictReader(file)
    assert (first["region"], first["label"], first["change"]) == ("0", "fog", "upsert")
    assert [[value for value in row.values() if value] for row in others] == [
        [str(n), "delete"] for n in gone
    ]
    texstore.export(store, format="zarr", out=tmp_path / "out", since=before.version)
    regions, images = (xr.open_zarr(tmp_path / "out", group=group).load() for group in (None, "images"))
    assert regions.change.values.tolist() == ["upsert", "delete", "delete", "delete"]
    assert regions.region.values.tolist() == [0, *gone] and np.isnan(regions.texture[1:]).all()
    assert images.change.values.tolist() == ["delete"] and regions.attrs["since"] == before.version
    with pytest.raises(UsageError, match="--since"):
        texstore.export(store, format="coco", out=tmp_path / "coco.json", since=1)
