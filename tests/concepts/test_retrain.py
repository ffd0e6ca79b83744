"""What later trainings keep of a model, and how a concept or a whole model is got rid of."""

import time

import pytest

import texstore
from tests.archives import make_archive, run_command
from tests.concepts.test_train import current, regions_labelled
from texstore.errors import UsageError
from texstore.flows import scheduled
from texstore.models import load_starter
from texstore.pipeline import examples as splits
from texstore.store.snapshot import Snapshot
from texstore.web.retrain import Retrainer


def retrain_on_schedule(store):
    return scheduled.retrain.plain(store).train


def retrain_on_page(store):
    retrainer = Retrainer(str(store), None, None)
    retrainer.start(Snapshot.open(store))
    while retrainer.progress.state == "running":
        time.sleep(0.02)
    assert retrainer.progress.state == "done", retrainer.progress.report


def train_by_hand(store):
    texstore.train(store)
    texstore.classify(store)


def predicted(store):
    return set(texstore.open(store).regions.concept.values)


def teach_zebra(store):
    regions = texstore.open(store).regions
    region = regions.region.values[regions.area.values.argmax()]
    texstore.open(store).label(region, "zebra")
    train_by_hand(store)
    assert "zebra" in predicted(store)
    return region


@pytest.mark.parametrize("again", [retrain_on_schedule, retrain_on_page])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "gaussian", "representative": "vote", "affiliation": "product", "hold_out": 0},
        {"method": "lda", "hold_out": 0.3},
    ],
)
def test_retraining_keeps_the_method_and_its_options(drawn, again, options):
    texstore.train(drawn, **options)
    before = current(drawn)
    texstore.open(drawn).label(regions_labelled(drawn, "sky")[0], "cloud")
    again(drawn)
    after = current(drawn)
    assert after.id != before.id
    assert (after.method, after.classifier.settings) == (before.method, before.classifier.settings)
    assert after.training["hold_out"] == options["hold_out"]


@pytest.mark.parametrize("again", [retrain_on_schedule, retrain_on_page])
def test_retraining_keeps_a_network_apart_from_the_starter(plain, again):
    texstore.classify(plain)
    texstore.open(plain).label(0, "zebra")
    first = texstore.train(plain, extend=False).model
    texstore.open(plain).label(1, "zebra")
    again(plain)
    assert current(plain).id != first and current(plain).concepts == ("zebra",)


@pytest.mark.parametrize("again", [train_by_hand, retrain_on_schedule, retrain_on_page])
def test_withdrawing_the_only_label_brings_the_starter_back(plain, again):
    texstore.open(plain).label(teach_zebra(plain), None)
    again(plain)
    assert current(plain).id == load_starter().id and "zebra" not in predicted(plain)


def test_a_withdrawn_concept_goes_even_if_the_new_model_scores_worse(drawn, monkeypatch):
    monkeypatch.setattr(splits, "FEWEST_PHOTOS", 1)
    texstore.train(drawn, method="lda", hold_out=0.4)
    opened = texstore.open(drawn)
    taught = current(drawn).has_seen(opened.snapshot.column("images", "digest"))[opened.regions.image.values]
    spoiled = opened.regions.region.values[taught & (opened.regions.label.values == "sea")]
    opened.label(spoiled, "sky")
    assert not retrain_on_schedule(drawn).current
    opened.label(regions_labelled(drawn, "sand"), None)
    assert retrain_on_schedule(drawn).current
    assert "sand" not in {*current(drawn).concepts, *predicted(drawn)}


def test_a_model_outlives_the_photos_that_it_learned_from(tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", range(2))
    ingest(photos)
    image = texstore.open(store).regions.image.sel(region=0).item()
    texstore.open(store).label(0, "zebra")
    model = texstore.train(store, method="lda").model
    (photos / f"beach-{image}.jpg").unlink()
    ingest(photos)
    assert "no labels" in retrain_on_schedule(store).skipped and current(store).id == model


def test_a_reset_keeps_the_labels_and_holds_until_one_changes(plain):
    region = teach_zebra(plain)
    model = current(plain).id
    assert run_command("train", "--store", plain, "--reset", "--json")["dropped"] == model
    assert texstore.classify(plain).origin == "starter" and "zebra" not in predicted(plain)
    assert regions_labelled(plain, "zebra").tolist() == [region]
    assert "starter already" in texstore.train(plain, reset=True).skipped
    assert retrain_on_schedule(plain).skipped
    texstore.open(plain).label(region, "horse")
    assert "horse" in retrain_on_schedule(plain).concepts


def test_a_reset_drops_the_model_of_a_file(drawn, plain, tmp_path):
    texstore.classify(plain, model=texstore.train(drawn, method="lda", out=tmp_path / "m.npz").out)
    assert texstore.train(plain, reset=True).dropped
    assert texstore.classify(plain).origin == "starter"


def test_a_reset_takes_no_option_of_training(plain):
    with pytest.raises(UsageError, match="takes no --hold-out"):
        texstore.train(plain, reset=True, hold_out=0.2)
