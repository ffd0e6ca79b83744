"""A store and a model of format 1, as they were first written, must open whole in every release."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import texstore
from texstore.store.check import check_part
from texstore.store.commit import commit
from texstore.store.parts import write_part


@pytest.fixture
def released(tmp_path):
    """Two made-up beaches with masks, one label from Python, and a Gaussian model with its predictions."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_a_format_1_store_opens_whole(released):
    opened = texstore.open(released / "store")
    assert texstore.verify(released / "store").ok
    assert opened.images.path.values.tolist() == ["beach-0.jpg", "beach-1.jpg"]
    assert opened.regions.label.values.tolist() == ["sky", "sea", "dune", "sky", "sea", "sand"]
    assert opened.regions.concept.values[[0, 1, 3, 4]].tolist() == ["sky", "sea"] * 2
    assert opened.region_map(0)[[0, 96, 191], 0].tolist() == [0, 1, 2]
    np.testing.assert_array_equal(opened.patches.wsd.values[0, [0, 10]], [0.65625, 1366.0])
    assert [hit.region for hit in opened.search(region=0, k=2)] == [0, int(opened.regions.region[3])]


def test_a_format_1_model_still_predicts(released):
    before = texstore.open(released / "store")
    commit(
        before.snapshot,
        "forget",
        lambda change: change.manifest.tables.pop(f"predictions/{before.status().model}"),
    )
    assert texstore.classify(released / "store", model=released / "model.npz").classified == 6
    assert before.refresh().regions.concept.equals(before.regions.concept)


def test_a_part_of_several_shards_is_sound(released):
    snapshot = texstore.open(released / "store").snapshot
    part = write_part(
        snapshot.storage, "maps", {"regions": ["a"] * 1100, "training": [""] * 1100, "reduction": [""] * 1100}
    )
    finding = check_part(snapshot, "maps", part)
    assert finding.is_sound and "training/c.2" in finding.names
