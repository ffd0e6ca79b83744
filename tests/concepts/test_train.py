import numpy as np
import pytest

import texstore
from tests.archives import make_archive, make_beach, run_command, save
from texstore import models as gather
from texstore.errors import NotReadyError
from texstore.models import KEPT, load_model, load_starter
from texstore.pipeline import examples as splits
from texstore.pipeline import fit
from texstore.pipeline.examples import find_labelled, live_labels, read_examples
from texstore.store.snapshot import Snapshot


def current(store):
    return load_model(Snapshot.open(store))


def regions_labelled(store, concept):
    regions = texstore.open(store).regions
    return regions.region.values[regions.label.values == concept]


def test_each_command_that_comes_too_early_names_the_step_before(plain, tmp_path):
    for command in (texstore.train, texstore.classify, texstore.evaluate):
        with pytest.raises(NotReadyError, match="texstore ingest PHOTOS` first"):
            command(tmp_path / "none")
    for command in (texstore.train, texstore.evaluate):
        with pytest.raises(NotReadyError, match=r"no labels.*--masks"):
            command(plain)
    assert "no labels" in texstore.train(plain, only_if_changed=True).skipped


def test_examples_come_from_the_labels_shapes_for_both_maps(drawn):
    snapshot = Snapshot.open(drawn)
    labelled = find_labelled(snapshot, live_labels(snapshot), ["sky", "SEA"])
    examples = read_examples(snapshot, labelled, ["scene"], training=True)
    assert len(examples.regions.starts) == 2 * 12 + 1
    assert examples.shares[examples.drawn].tolist() == np.tile(np.eye(3), (12, 1)).tolist()
    areas = examples.shares * examples.area[:, None]
    np.testing.assert_allclose(areas[examples.drawn].sum(0), areas[~examples.drawn].sum(0), rtol=1e-4)


def test_an_unmatched_class_is_none_of_the_concepts_unless_the_catalog_ignores_it(
    beaches, store, ingest, tmp_path
):
    (tmp_path / "c.toml").write_text('ignore = ["Sand"]\n[concepts.sky]')
    labels = {"masks": beaches / "masks", "classes": beaches / "classes.txt", "catalog": tmp_path / "c.toml"}
    ingest(beaches / "drawn", exclude=["*-[1-9]*"], **labels)
    snapshot = Snapshot.open(store)
    examples = read_examples(
        snapshot, find_labelled(snapshot, live_labels(snapshot), ["sky"]), [], training=False
    )
    assert examples.shares.tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("method", ["network", "gaussian", "lda"])
def test_a_model_names_the_regions_of_other_photos(drawn, plain, tmp_path, method):
    report = texstore.train(drawn, method=method, out=tmp_path / "models" / "m.npz")
    assert (report.extended, report.current, report.photos) == (False, True, 12)
    assert set(report.concepts) | set(report.left_out) == {"sand", "sea", "sky"}
    assert texstore.classify(plain, model=report.out).model == report.model == current(drawn).id
    regions = texstore.open(plain).regions
    box, concepts = regions.box.values, regions.concept.values
    top = (box[:, 1] + box[:, 3] < 52) & (concepts != "unknown") & (regions.area.values > 0.02)
    assert top.any() and set(concepts[top]) == {"sky"}


def test_a_missing_feature_set_gives_the_command_that_adds_it(drawn, scheduler):
    with pytest.raises(NotReadyError, match="`texstore backfill wsd-rgb-8 --store"):
        texstore.train(drawn, method="gaussian", space="rgb", grid=8)
    texstore.backfill(drawn, ["wsd-rgb-8", "region-wlc-signed", "max-square-ycbcr"], scheduler=scheduler)
    for options in (
        {"method": "gaussian", "space": "rgb", "grid": 8, "representative": "vote"},
        {"method": "gaussian", "representative": "max-square"},
        {"method": "knn", "k": 3},
    ):
        assert texstore.evaluate(drawn, **options).task_rate[0] == 1
        texstore.train(drawn, **options)
        assert texstore.classify(drawn).classified == 36


@pytest.mark.parametrize("method", ["gaussian", "lda"])
def test_an_update_equals_a_full_run(method, tmp_path, store, ingest):
    photos, masks = tmp_path / "photos", tmp_path / "masks"

    def rescan(seeds=()):
        ingest(
            make_archive(photos, seeds, masks=masks, height=256),
            masks=masks,
            classes=tmp_path / "classes.txt",
        )

    def check(read):
        report = texstore.train(store, method=method)
        assert (report.read if report.updated else None) == read
        updated = current(store)
        texstore.train(store, method="gaussian", representative="first")  # its sums are of no use to either
        assert not texstore.train(store, method=method).updated
        full = current(store)
        assert updated.concepts == full.concepts
        np.testing.assert_array_equal(updated.trained_on, full.trained_on)
        for name, array in full.classifier.pack()[1].items():
            if array.dtype == np.float64:
                np.testing.assert_allclose(updated.classifier.pack()[1][name], array, rtol=1e-9, atol=1e-7)
        regions = gather.gather_regions(Snapshot.open(store), [0], full.sets)
        np.testing.assert_allclose(
            updated.classifier.predict(regions), full.classifier.predict(regions), atol=1e-5
        )

    rescan(range(7))
    texstore.train(store, method=method)
    rescan([7])
    check(read=1)
    region = regions_labelled(store, "sky")[0]
    texstore.open(store).label(region, "cloud")
    check(read=1)
    assert "cloud" in current(store).concepts
    texstore.open(store).label(region, None)
    (photos / "beach-5.jpg").unlink()
    rescan()
    check(read=2)
    assert "cloud" not in current(store).concepts
    save(make_beach(0, height=256)[1], masks / "beach-3.png")
    rescan()
    check(read=None)


@pytest.mark.parametrize("method", ["lda", "network"])
def test_workers_give_the_model_that_one_process_does(drawn, scheduler, monkeypatch, method):
    texstore.train(drawn, method=method)
    alone = current(drawn)
    texstore.train(drawn, method="gaussian")
    monkeypatch.setattr(gather, "BATCH_BYTES", 100_000)
    monkeypatch.setattr(fit.Snapshot, "region_maps", None)  # the driver must read no examples
    texstore.train(drawn, method=method, scheduler=scheduler)
    regions = gather.gather_regions(Snapshot.open(drawn), [0, 1], ["scene"])
    np.testing.assert_allclose(
        current(drawn).classifier.predict(regions), alone.classifier.predict(regions), atol=0.02
    )


def test_a_sample_is_bounded_and_keeps_rare_concepts(drawn):
    texstore.open(drawn).label(regions_labelled(drawn, "sea")[7], "ice")
    snapshot = Snapshot.open(drawn)
    labelled = find_labelled(snapshot, live_labels(snapshot), ["ice", "sand", "sea", "sky"])
    sample = splits.sample_photos(snapshot, labelled, 9, training=False)
    assert len(sample) == 3 and 0 in sample.columns


def test_a_few_labels_add_to_the_starter(plain):
    regions = texstore.open(plain).regions
    low = regions.region.values[(regions.box.values[:, 1] > 90) & (regions.area.values > 0.01)]
    texstore.open(plain).label(low[:20], "snow")
    report = texstore.train(plain, only_if_changed=True, only_if_better=True)
    assert report.extended and report.current and report.concepts == list(load_starter().concepts)
    texstore.classify(plain)
    assert np.mean(texstore.open(plain).regions.concept.sel(region=low).values == "snow") > 0.8
    assert texstore.train(plain, extend=False).concepts == ["snow"]


def test_masks_of_one_new_concept_add_to_the_starter(beaches, store, ingest, tmp_path):
    (tmp_path / "classes.txt").write_text("void\nvoid\nvoid\nsnow")
    ingest(beaches / "drawn", masks=beaches / "masks", classes=tmp_path / "classes.txt", exclude=["*-[3-9]*"])
    assert texstore.train(store).concepts == list(load_starter().concepts)


def test_the_schedule_skips_unchanged_labels_and_turns_a_worse_model_down(drawn, monkeypatch):
    monkeypatch.setattr(splits, "FEWEST_PHOTOS", 1)
    options = {"method": "lda", "hold_out": 0.4, "only_if_changed": True, "only_if_better": True}
    first = texstore.train(drawn, method="lda", hold_out=0.4)
    assert first.scores["task_rate"][0] == 1 and first.photos + first.scores["photos"] == 12
    assert texstore.train(drawn, **options).skipped

    opened = texstore.open(drawn)
    taught = current(drawn).has_seen(opened.snapshot.column("images", "digest"))[opened.regions.image.values]
    spoiled = opened.regions.region.values[taught & (opened.regions.label.values == "sea")]
    opened.label(spoiled, "sky")
    worse = texstore.train(drawn, **options)
    assert not worse.current and current(drawn).id == first.model
    assert (
        worse.compared["new"] < worse.compared["current"]
        and worse.compared["photos"] == first.scores["photos"]
    )
    assert texstore.train(drawn, **options).skipped

    opened.label(spoiled, "sea")
    assert texstore.train(drawn, **options).current


def test_only_the_last_models_and_the_one_that_readers_use_are_kept(drawn):
    first = texstore.train(drawn, method="lda").model
    texstore.classify(drawn)
    later = [
        texstore.train(drawn, method="gaussian", representative=name).model
        for name in ("first", "mean", "vote", "rank")
    ]
    assert list(Snapshot.open(drawn).manifest.models) == [first, *later[-KEPT:]]
    texstore.classify(drawn)
    texstore.train(drawn, method="gaussian", affiliation="product")
    assert first not in Snapshot.open(drawn).manifest.encode().decode()


def test_the_commands(drawn, tmp_path):
    trained = run_command("train", "--store", drawn, "--method", "lda", "--out", tmp_path / "m.npz", "--json")
    classified = run_command("classify", "--store", drawn, "--min-confidence", "0", "--json")
    assert (classified["classified"], classified["model"]) == (36, trained["model"])
    assert "WARNING: it was trained on all" in run_command("evaluate", "--store", drawn).stdout
    assert "option of --method knn" in run_command("train", "--store", drawn, "-k", "3", status=2).stderr
