"""The two shipped starters: what they name, which one a store uses, and how they are built."""

import numpy as np
import pytest
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

import texstore
from tests.archives import make_beach, run_command
from texstore.catalogs import build_starter, load_catalog
from texstore.concepts.model import Model
from texstore.descriptors import dinov2
from texstore.descriptors.picture import Picture
from texstore.descriptors.sets import feature_set
from texstore.errors import InputError, UsageError
from texstore.flows import scheduled
from texstore.models import STARTERS, describe_regions, load_model, load_starter
from texstore.regions.segment import segment
from texstore.store.snapshot import Snapshot

NEURAL = "starter-dinov2"


def find_keywords(name, pixels):
    """The concepts that a starter gives to a twentieth of a photo."""
    starter, picture = load_starter(name), Picture(pixels)
    regions = segment(picture)
    best, confidence, _ = starter.name_regions(
        describe_regions(picture, regions, map(feature_set, starter.sets))
    )
    area = np.bincount(regions.numbers.ravel())[1:] / regions.numbers.size
    shares = np.bincount(best, area * (confidence >= starter.threshold))
    return {starter.concepts[column] for column in np.flatnonzero(shares >= 0.05)}


@pytest.mark.parametrize("name", STARTERS)
def test_a_starter_has_the_everyday_concepts_and_the_current_features(name):
    starter = load_starter(name)
    assert starter.concepts == load_catalog("everyday").concepts and len(starter.concepts) == 17
    assert starter.classifier.features == STARTERS[name] == build_starter.STARTERS[name].features
    assert starter.sets == {one: feature_set(one).version for one in STARTERS[name]}
    assert starter.classifier.silent == build_starter.STARTERS[name].silent


def test_the_wavelet_starter_is_right_or_silent():
    assert {"sky", "foliage"} <= find_keywords("starter", load_sample_image("china.jpg"))
    assert find_keywords("starter", data.chelsea()) <= {"animal"}
    assert find_keywords("starter", data.coffee()) <= {"food"}


def test_the_neural_starter_names_things():
    assert {"sky", "foliage", "building"} <= find_keywords(NEURAL, load_sample_image("china.jpg"))
    assert find_keywords(NEURAL, data.chelsea()) == {"animal"}
    assert "person" in find_keywords(NEURAL, data.astronaut())


def test_a_backfill_moves_a_store_to_the_neural_starter_and_a_drop_moves_it_back(plain, beaches, scheduler):
    assert "`texstore backfill dinov2`" in run_command("classify", "--store", plain).stdout
    texstore.backfill(plain, ["dinov2"], scheduler=scheduler)
    report = texstore.classify(plain)
    assert (report.model, report.origin, report.hint) == (load_starter(NEURAL).id, "starter", None)
    regions = texstore.open(plain).regions
    assert report.classified == len(regions.region)
    shown = texstore.show(beaches / "plain" / "beach-100.jpg", plain)
    assert all(regions.concept.sel(region=one["region"]) == one["concept"] for one in shown.regions)
    assert len(texstore.open(plain).search(region=0, by="concept", k=3)) == 3
    texstore.backfill(plain, drop=["dinov2"])
    assert texstore.classify(plain).model == load_starter().id


def test_a_set_that_most_photos_still_lack_is_not_used(tmp_path, store, ingest, scheduler):
    (photos := tmp_path / "photos").mkdir()
    for seed in range(2):
        Image.fromarray(make_beach(seed)[0]).save(photos / f"{seed}.png")
    ingest(photos)
    (photos / "0.png").rename(tmp_path / "away.png")
    assert texstore.backfill(store, ["dinov2"], scheduler=scheduler).images == 1
    assert texstore.classify(store).model == load_starter().id


def test_weights_that_cannot_be_had_change_no_store(plain, beaches, tmp_path, monkeypatch):
    monkeypatch.setenv(dinov2.FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match="cannot read the weights"):
        texstore.backfill(plain, ["dinov2"])
    with pytest.raises(InputError, match="cannot read the weights"):
        texstore.ingest(beaches / "plain", tmp_path / "new.zarr", sets=["dinov2"])
    assert "dinov2" not in Snapshot.open(plain).manifest.sets and not (tmp_path / "new.zarr").exists()


def test_training_moves_to_the_better_features_unless_others_were_asked_for(plain, scheduler):
    def retrain():
        return scheduled.retrain.plain(plain).train

    def base():
        return load_model(Snapshot.open(plain)).training["base"]

    texstore.open(plain).label(0, "zebra")
    texstore.train(plain)
    texstore.backfill(plain, ["dinov2"], scheduler=scheduler)
    assert "`texstore train` will use them" in texstore.classify(plain).hint
    assert "zebra" in retrain().concepts and base() == load_starter(NEURAL).id
    assert retrain().skipped
    assert texstore.train(plain, features=["dinov2"]).extended and base() == load_starter(NEURAL).id
    texstore.train(plain, features=["scene"])
    texstore.open(plain).label(1, "zebra")
    assert retrain().current and base() == load_starter().id
    with pytest.raises(UsageError, match="No starter model"):
        texstore.train(plain, features=["texture"], extend=True)


@pytest.mark.parametrize(("classes", "extends"), [("sky\nsea\nsnow", True), ("sky\nsea\nsand", False)])
def test_holiday_masks_add_to_the_starter_if_it_cannot_name_one(
    beaches, store, ingest, tmp_path, classes, extends
):
    (tmp_path / "classes.txt").write_text(f"void\n{classes}")
    labels = {"masks": beaches / "masks", "classes": tmp_path / "classes.txt", "catalog": "holiday"}
    ingest(beaches / "drawn", exclude=["*-[2-9]*"], **labels)
    assert texstore.train(store).extended == extends


def test_the_starters_are_rebuilt_from_a_folder_of_photos(tmp_path, monkeypatch):
    for seed, source in enumerate(4 * list(build_starter.SOURCES.values())):
        pixels, mask = make_beach(seed, 256, 256)
        (folder := tmp_path / source.folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{seed}.jpg")
        if source.classes:
            (tmp_path / source.classes / "classes.txt").write_text("void\nsky\nsea\nsnow\n")
            folder.with_name("masks").mkdir(exist_ok=True)
            Image.fromarray(mask).save(folder.with_name("masks") / f"{seed}.png")

    def shorten(plan):
        return plan._replace(schedule=plan.schedule._replace(steps=60))

    monkeypatch.setattr(build_starter, "TEACHERS", list(map(shorten, build_starter.TEACHERS)))
    monkeypatch.setattr(
        build_starter, "STARTERS", {name: shorten(plan) for name, plan in build_starter.STARTERS.items()}
    )
    build_starter.write_starters(build_starter.describe_sources(tmp_path, hold_out=True), tmp_path)
    picture = Picture(make_beach(99, 256, 256)[0])
    for name, named in (("starter", {"sky", "water"}), (NEURAL, {"sky", "water", "snow"})):
        model = Model.decode((tmp_path / f"{name}.npz").read_bytes(), name)
        assert len(model.trained_on) == 11
        regions = describe_regions(picture, segment(picture), map(feature_set, model.sets))
        assert {model.concepts[column] for column in model.name_regions(regions)[0]} == named


def test_sea_is_a_name_for_water_in_queries(plain, beaches):
    texstore.classify(plain, min_confidence=0)
    regions = texstore.open(plain).regions
    water = set(regions.region.values[regions.concept.values == "water"].tolist())
    sky = int(regions.region.values[regions.concept.values == "sky"][0])

    def find():
        hits = texstore.open(plain).search(like=(beaches / "drawn" / "beach-0.jpg"), concept="sea", k=1000)
        return {hit.region for hit in hits}

    assert water and find() == water
    texstore.open(plain).label(sky, "sea")
    assert find() == water | {sky}


@pytest.mark.parametrize("name", ["zebra", "horse"])
def test_a_renamed_concept_leaves_a_model_that_adds_to_the_starter(plain, name):
    texstore.open(plain).label(0, "ZEbra")
    texstore.train(plain)
    texstore.open(plain).rename_concept("ZEbra", name)
    assert scheduled.retrain.plain(plain).classify.concepts == [*load_starter().concepts, name]
