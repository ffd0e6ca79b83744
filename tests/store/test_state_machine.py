"""The store against a dictionary, under any order of edits, scans, labels, upkeep and stale writers.

And its labels against another dictionary, of what a person last said of each place in each photo.
"""

import io
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from PIL import Image

import texstore
from tests.labels.albums import PLACES, find_regions, make_photo, read_labels
from tests.store.miniature import count_plainly, shrink_limits
from texstore.errors import ConflictError
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.runner import Runner, using
from texstore.store.cleanup import DAY, clean_up
from texstore.store.label_edits import label_regions, undo_edit

NAMES = st.sampled_from(["a.png", "b.png", "sub/a.png", "sub/c.png"])
BROKEN = 0
PICTURES = st.integers(BROKEN, 4)


def encode(picture):
    """Picture n is 32n pixels wide, so its width tells which it is and how many patches it has."""
    if picture == BROKEN:
        return b"broken"
    data = io.BytesIO()
    Image.fromarray(np.random.default_rng(picture).integers(0, 256, (32, 32 * picture), np.uint8)).save(
        data, "png"
    )
    return data.getvalue()


def read(opened):
    """Give each shown picture's image id and label."""
    images, regions = opened.images, opened.features(images=opened.images.image.values, fields=["label"])
    assert (
        np.bincount(opened.patches.image, minlength=99)[images.image].tolist()
        == (images.width // 32).values.tolist()
    )
    return {
        int(w) // 32: (int(i), label)
        for w, i, label in zip(images.width, images.image, regions["label"], strict=True)
    }


class Archive(RuleBasedStateMachine):
    def __init__(self, cluster):
        super().__init__()
        self.runner = Runner(cluster)
        self.folder = Path(tempfile.mkdtemp())
        self.store = self.folder / "store"
        self.disk, self.scanned, self.ids, self.labels, self.pinned = {}, {}, {}, {}, {}
        self.history = []

    def teardown(self):
        shutil.rmtree(self.folder)

    def expected(self):
        return {
            picture: (self.ids[picture], self.labels.get(picture, ""))
            for picture in self.scanned.values()
            if picture
        }

    @initialize()
    def begin(self):
        self.write("anchor.png", 5, scan=True)
        self.stale = texstore.open(self.store)

    @rule(name=NAMES, picture=PICTURES, scan=st.booleans())
    def write(self, name, picture, scan):
        path = self.folder / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(picture))
        self.disk[name] = picture
        if scan:
            self.scan()

    @rule(old=NAMES, new=st.none() | NAMES, scan=st.booleans())
    def move_or_delete(self, old, new, scan):
        if old in self.disk:
            target = self.folder / "bin" if new is None else self.folder / "photos" / new
            target.parent.mkdir(exist_ok=True)
            (self.folder / "photos" / old).replace(target)
            self.disk[new] = self.disk.pop(old)
            self.disk.pop(None, None)
            if "/" in old and not any("/" in name for name in self.disk):
                (self.folder / "photos" / "sub").rmdir()  # an empty folder may be an unmounted drive
        if scan:
            self.scan()

    def scan(self):
        with using(self.runner):
            report = texstore.ingest(self.folder / "photos", self.store, segmenter="whole")
        self.scanned = dict(self.disk)
        assert report.added + report.unchanged + report.moved + report.changed + report.failed == len(
            self.disk
        )
        opened = texstore.open(self.store)
        for name, picture in self.scanned.items():
            if picture:
                image = opened.image_of(self.folder / "photos" / name)
                assert self.ids.setdefault(picture, image) == image
        assert len(set(self.ids.values())) == len(self.ids)
        self.history.append((opened.version, {image for image, _ in self.expected().values()}))

    @rule(picture=PICTURES, concept=st.sampled_from(["sky", "sea", None]))
    def label_through_a_stale_reader(self, picture, concept):
        if picture in self.expected():
            self.stale.label(
                texstore.open(self.store).features(images=self.ids[picture], fields=[])["region"], concept
            )
            self.labels[picture] = concept or ""

    @rule()
    def pin(self):
        opened = texstore.open(self.store)
        opened.pin("kept")
        self.pinned = {opened.version: self.expected()}

    @rule()
    def prune(self):
        texstore.prune(self.store)

    @rule(expire=st.booleans())
    def compact(self, expire):
        texstore.compact(self.store)
        if expire:
            clean_up(texstore.open(self.store).snapshot, now=time.time() + 9 * DAY)

    @precondition(lambda self: self.history)
    @invariant()
    def agrees_with_the_dictionary(self):
        opened = texstore.open(self.store)
        assert read(opened) == self.expected()
        assert {failure["path"] for failure in opened.failures()} == {
            name for name, picture in self.scanned.items() if not picture
        }
        assert opened.status().files == sum(map(bool, self.scanned.values()))
        assert count_plainly(opened.snapshot).items() <= vars(opened.status()).items()
        for version, expected in self.pinned.items():
            assert read(texstore.open(self.store, version=version)) == expected
        version, then = self.history[len(self.history) // 2]
        changes = opened.changes(version)
        assert (then - set(changes.removed_images)) | set(changes.added_images) == self.history[-1][1]


def test_the_store_behaves_as_a_dictionary(scheduler, monkeypatch):
    shrink_limits(monkeypatch)
    with Cluster(scheduler=scheduler) as cluster:
        run_state_machine_as_test(
            lambda: Archive(cluster), settings=settings(max_examples=8, stateful_step_count=20)
        )


PHOTOS = st.integers(0, 1)
CONCEPTS = st.sampled_from(["sky", "sea", "sand"])
ORIGINAL = {"turns": 0, "gain": 1.0, "scale": 1}
FORMS = st.just(ORIGINAL) | st.fixed_dictionaries(
    {"turns": st.integers(0, 3), "gain": st.sampled_from([0.85, 1.2]), "scale": st.integers(1, 2)}
)


class Album(RuleBasedStateMachine):
    """Two photos that are edited, renamed and restored, while a person labels them and keeps backups."""

    def __init__(self, cluster):
        super().__init__()
        self.runner = Runner(cluster)
        self.folder = Path(tempfile.mkdtemp())
        self.photos, self.store = self.folder / "photos", self.folder / "store"
        self.photos.mkdir()
        self.disk = {}  # each photo's name and form
        self.said = {}  # by photo and place: the concept, and a number that tells one saying from another
        self.backups, self.undoable, self.count = [], [], 0

    def teardown(self):
        shutil.rmtree(self.folder)

    def next_number(self):
        self.count += 1
        return self.count

    def scan(self):
        with using(self.runner):
            texstore.ingest(self.photos, self.store)
        self.undoable = []  # the regions may be other ones now

    def write(self, photo, name, form):
        make_photo(photo, **form).save(self.photos / name)
        self.disk[photo] = name, form

    @initialize()
    def begin(self):
        for photo in range(2):
            self.write(photo, f"{photo}.png", ORIGINAL)
        self.scan()
        for photo in range(2):
            self.label(photo, 0, "sky")

    @rule(
        photo=PHOTOS, form=FORMS, way=st.sampled_from(["in place", "renamed", "by a copy", "after a prune"])
    )
    def edit_or_restore(self, photo, form, way):
        old, other = self.disk[photo][0], f"{self.next_number()}-new.png"
        if way == "by a copy":
            self.write(photo, other, form)
            self.scan()
            (self.photos / other).replace(self.photos / old)
            self.disk[photo] = old, form
        else:
            (self.photos / old).unlink()
            if way == "after a prune":
                self.scan()
                texstore.prune(self.store)
            self.write(photo, old if way == "in place" else other, form)
        self.scan()

    @rule(photo=PHOTOS, place=st.sampled_from(PLACES[:2]), concept=st.none() | CONCEPTS)
    def label(self, photo, place, concept):
        opened, (name, form) = texstore.open(self.store), self.disk[photo]
        region = find_regions(opened, name, form["turns"])[place]
        before, number = self.said.get((photo, place)), self.next_number()
        edit = label_regions(opened.snapshot, [region], concept, source=f"person {number}")
        given = self.said[photo, place] = concept and (concept, number)
        self.undoable.append(((photo, place), region, edit, before, given))

    @precondition(lambda self: self.undoable)
    @rule(back=st.integers(1, 3))
    def undo(self, back):
        place, region, (version, after), before, given = self.undoable[-back % len(self.undoable)]
        if self.said[place] in (given, before):
            undo_edit(after, [region], version, after.version, "undo")
            self.said[place] = before
        else:
            with pytest.raises(ConflictError):
                undo_edit(after, [region], version, after.version, "undo")

    @rule(old=CONCEPTS, new=CONCEPTS)
    def rename(self, old, new):
        if places := [place for place, label in self.said.items() if label and label[0] == old]:
            texstore.open(self.store).rename_concept(old, new)
            self.said |= {place: (new, self.said[place][1]) for place in places}

    @rule()
    def back_up(self):
        texstore.export_labels(self.store, out=self.folder / "labels.jsonl")
        self.backups.append(shutil.copy(self.folder / "labels.jsonl", self.folder / f"{self.next_number()}"))

    @precondition(lambda self: self.backups)
    @rule(which=st.integers(0, 9))
    def import_an_old_backup(self, which):
        texstore.import_labels(self.backups[which % len(self.backups)], self.store)

    @rule(photo=PHOTOS, form=FORMS, newest_first=st.booleans())
    def rebuild_from_backups(self, photo, form, newest_first):
        self.back_up()
        self.write(photo, self.disk[photo][0], form)
        self.store = self.folder / f"store-{self.next_number()}"
        self.scan()
        for backup in self.backups[:: -1 if newest_first else 1]:
            assert texstore.import_labels(backup, self.store).unmatched == 0

    @precondition(lambda self: self.disk)
    @invariant()
    def shows_what_was_last_said(self):
        for photo, (name, form) in self.disk.items():
            expected = [(self.said.get((photo, place)) or [""])[0] for place in PLACES]
            assert read_labels(self.store, name, form["turns"]) == expected
        status = texstore.open(self.store).status()
        assert (status.labels, status.unplaced_labels) == (sum(map(bool, self.said.values())), 0)


def test_labels_are_what_a_person_last_said(scheduler, monkeypatch):
    shrink_limits(monkeypatch)
    with Cluster(scheduler=scheduler) as cluster:
        run_state_machine_as_test(
            lambda: Album(cluster), settings=settings(max_examples=5, stateful_step_count=20)
        )
