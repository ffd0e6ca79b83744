import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import texstore
from tests.archives import make_archive
from texstore import models as gather
from texstore.errors import InputError, UsageError
from texstore.models import load_starter, read_model
from texstore.pipeline import classify
from texstore.pipeline.runner import Runner, using
from texstore.store.commit import commit
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot


def named(store):
    regions = texstore.open(store).regions
    return regions.concept.values.tolist(), regions.confidence.values.round(4).tolist()


@pytest.fixture
def lda(drawn, tmp_path):
    return texstore.train(drawn, method="lda", out=tmp_path / "lda.npz").out


def test_only_new_regions_are_classified_and_nothing_new_needs_no_commit_or_cluster(plain, ingest, tmp_path):
    first = texstore.classify(plain)
    assert (first.origin, first.classified) == ("starter", len(named(plain)[0]))
    assert set(named(plain)[0]) <= {*load_starter().concepts, "unknown"}
    with using(Runner(cluster=None)):
        again = texstore.classify(plain)
    assert (again.classified, again.version) == (0, first.version)
    added = ingest(make_archive(tmp_path / "more", [200]), store=plain)
    assert texstore.classify(plain).classified == added.regions
    assert "" not in named(plain)[0]


def test_the_threshold_is_kept_and_zero_names_every_region(drawn, plain, tmp_path):
    model = texstore.train(drawn, method="gaussian", out=tmp_path / "g.npz")
    texstore.classify(plain, model=model.out)
    assert "unknown" in named(plain)[0]  # some regions hold no patch
    texstore.classify(plain, min_confidence=0)
    assert texstore.classify(plain).min_confidence == 0
    assert set(named(plain)[0]) <= set(model.concepts)
    with pytest.raises(UsageError, match="min_confidence is 50"):
        texstore.classify(plain, min_confidence=50)


def test_readers_keep_the_old_predictions_until_the_new_are_complete(plain, lda, monkeypatch):
    texstore.classify(plain)
    before = named(plain)
    monkeypatch.setattr(gather, "BATCH_BYTES", 1)

    def interrupt(what, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), using(Runner(progress=interrupt)):
        texstore.classify(plain, model=lda)
    assert named(plain) == before
    assert 0 < texstore.classify(plain, model=lda).classified < len(before[0])
    assert named(plain) != before and "" not in named(plain)[0]


def test_a_gap_in_the_middle_is_filled_to_the_same_values(drawn, lda, scheduler, monkeypatch):
    monkeypatch.setattr(gather, "BATCH_BYTES", 150_000)
    table = predictions_table(texstore.classify(drawn, scheduler=scheduler).model)
    before, snapshot = named(drawn), Snapshot.open(drawn)
    assert len(snapshot.parts(table)) > 2
    commit(snapshot, "cut", lambda change: change.manifest.tables[table].pop(1))
    missing = named(drawn)[0].count("")
    assert texstore.classify(drawn).classified == missing > 0
    assert named(drawn) == before


def test_a_run_that_another_overlaps_leaves_no_gap_and_counts_no_region_twice(plain, lda, monkeypatch):
    stolen = []

    def race(what, done, total):
        if not stolen:  # our one batch is written but not committed; another writer gets half of it in
            monkeypatch.setattr(gather, "BATCH_BYTES", 1)
            other = classify.Classification(plain, Runner())
            other.choose_model(lda)
            other._score(np.arange(3))
            stolen.append(other.report.classified)

    with using(Runner(progress=race)):
        ours = texstore.classify(plain, model=lda).classified
    assert ours and ours + stolen[0] == len(named(plain)[0])
    assert "" not in named(plain)[0]


def test_two_runs_at_once_both_finish(plain, lda):
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda _: texstore.classify(plain, model=lda), range(2)))
    assert sum(report.classified for report in reports) == len(named(plain)[0])


def test_a_deleted_photo_is_not_counted_and_has_predictions_when_it_returns(store, ingest, tmp_path, lda):
    photos = make_archive(tmp_path / "photos", range(2))
    ingest(photos)
    (photos / "beach-0.jpg").unlink()
    ingest(photos)
    assert texstore.classify(store, model=lda).classified == len(named(store)[0])
    ingest(make_archive(photos, [0]))
    assert texstore.open(store).status().images == 2 and "" not in named(store)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": {"size": 400, "segmenter": "graph"}}, "size 400, but the store's recipe has 800"),
        ({"sets": {"scene": 0}}, "version 0 of the feature set 'scene'"),
    ],
)
def test_a_model_of_other_features_is_refused(plain, lda, tmp_path, change, message):
    (tmp_path / "other.npz").write_bytes(replace(read_model(lda), **change).encode())
    with pytest.raises(InputError, match=message):
        texstore.classify(plain, model=tmp_path / "other.npz")
    assert not Snapshot.open(plain).manifest.models


def test_training_and_classifying_do_not_load_the_compiler():
    script = "import sys, texstore.pipeline.evaluate; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
