"""The store against a dictionary, under any order of edits, scans, labels, upkeep and stale writers."""

import io
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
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
from texstore.pipeline.cluster.client import Cluster
from texstore.pipeline.ingest.run import IngestOptions, ingest_photos
from texstore.pipeline.runner import Runner
from texstore.store.cleanup import DAY, clean_up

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
        if scan:
            self.scan()

    def scan(self):
        report = ingest_photos(
            self.folder / "photos", self.store, IngestOptions(segmenter="whole"), self.runner
        )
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
        for version, expected in self.pinned.items():
            assert read(texstore.open(self.store, version=version)) == expected
        version, then = self.history[len(self.history) // 2]
        changes = opened.changes(version)
        assert (then - set(changes.removed_images)) | set(changes.added_images) == self.history[-1][1]


def test_the_store_behaves_as_a_dictionary(scheduler):
    with Cluster(scheduler=scheduler) as cluster:
        run_state_machine_as_test(
            lambda: Archive(cluster), settings=settings(max_examples=8, stateful_step_count=20)
        )
