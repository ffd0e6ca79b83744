import dataclasses
from unittest import mock

import numpy as np
import pytest
import xarray as xr

import texstore
from tests.archives import contents, make_archive, make_beach, save
from texstore.errors import StoreError, UsageError
from texstore.pipeline.ingest.backfill import Backfill
from texstore.pipeline.ingest.recipe import register_sets, resolve_sets
from texstore.pipeline.ingest.run import Ingestion
from texstore.store.commit import commit
from texstore.store.snapshot import Snapshot


def brightness():
    def compute(picture, regions):
        return [[picture.pixels[regions.numbers == n].mean()] for n in range(1, regions.count + 1)]

    return texstore.FeatureSet("brightness", 1, 1, 0, "mean of the pixels", compute)


@pytest.fixture
def archive(tmp_path):
    photos = make_archive(tmp_path / "photos", range(3), masks=tmp_path / "masks")
    return {"photos": photos, "masks": tmp_path / "masks", "classes": tmp_path / "classes.txt"}


def test_backfill_equals_ingest_and_computes_nothing_else(archive, tmp_path, store, ingest, scheduler):
    sets = ["wsd-grey-8", "max-square-grey", brightness()]
    ingest(archive["photos"])  # layouts that the masks then replace
    ingest(**archive)
    before = texstore.open(store).snapshot.manifest.tables
    assert texstore.backfill(store, sets, scheduler=scheduler).images == 3
    assert before.items() <= texstore.open(store).snapshot.manifest.tables.items()
    assert texstore.backfill(store, sets, scheduler=scheduler).images == 0
    ingest(**archive, store=tmp_path / "direct.zarr", sets=sets)
    assert contents(store) == contents(tmp_path / "direct.zarr")
    filled, direct = (
        xr.open_dataset(one, engine="texstore", group="patches_8")
        for one in (store, tmp_path / "direct.zarr")
    )
    np.testing.assert_array_equal(filled["wsd-grey-8"], direct["wsd-grey-8"])
    assert filled.sizes["patch"] == 3 * 16 * 20
    assert filled.region[0] == texstore.open(store).regions.region[0]


def test_later_ingests_compute_built_in_sets_but_never_stored_code(archive, store, ingest, scheduler):
    ingest(**archive, sets=["region-energy", brightness()])
    ingest(make_archive(archive["photos"], [8]))
    opened = texstore.open(store)
    assert (opened.status().sets["region-energy"], opened.status().sets["brightness"]) == (4, 3)
    assert np.isnan(opened.regions_of(3).brightness).all()
    assert texstore.backfill(store, [brightness()], scheduler=scheduler).images == 1


def test_a_changed_photo_is_reported_and_filled_later(archive, store, ingest, scheduler):
    ingest(**archive)
    path = archive["photos"] / "beach-1.jpg"
    data = path.read_bytes()
    save(make_beach(9)[0], path)
    report = texstore.backfill(store, ["region-energy"], scheduler=scheduler)
    assert (report.images, [problem.path for problem in report.problems]) == (2, ["beach-1.jpg"])
    path.write_bytes(data)
    assert texstore.backfill(store, scheduler=scheduler).images == 1
    assert np.isfinite(texstore.open(store).regions["region-energy"]).all()


def test_vectors_of_two_versions_never_mix(archive, store, ingest, scheduler):
    ingest(**archive, sets=[brightness()])
    ones = dataclasses.replace(
        brightness(), width=2, compute=lambda picture, regions: np.ones((regions.count, 2))
    )
    with pytest.raises(StoreError, match="higher version"):
        texstore.backfill(store, [ones], scheduler=scheduler)
    texstore.backfill(store, [dataclasses.replace(ones, version=2)], scheduler=scheduler)
    assert (texstore.open(store).regions.brightness == 1).all()


@pytest.mark.parametrize(("value", "width", "reason"), [(np.nan, 1, "NaN"), (1, 2, "shape")])
def test_bad_vectors_are_never_stored(archive, store, ingest, scheduler, value, width, reason):
    ingest(**archive)
    bad = dataclasses.replace(brightness(), compute=lambda _, regions: np.full((regions.count, width), value))
    report = texstore.backfill(store, [bad], scheduler=scheduler)
    assert report.images == 0 and reason in report.problems[0].reason


@pytest.mark.parametrize("name", ["wsd", "area", "../up"])
def test_names_are_checked(archive, ingest, name):
    with pytest.raises(UsageError, match="name"):
        ingest(**archive, sets=[dataclasses.replace(brightness(), name=name)])


@pytest.mark.parametrize("step", ["extract wave 1", "backfill"])
def test_a_version_that_is_raised_during_a_run_stops_it(archive, store, ingest, scheduler, step):
    ingest(archive["photos"], sets=[brightness()])
    make_archive(archive["photos"], [8])
    ones = dataclasses.replace(
        brightness(), version=2, compute=lambda _, regions: np.ones((regions.count, 1))
    )
    if step == "backfill":
        ingest(archive["photos"])

    steps, name = (Backfill, "fill") if step == "backfill" else (Ingestion, "extract")
    real = getattr(steps, name)

    def raise_first(*given):
        commit(Snapshot.open(store), "raise", lambda change: register_sets(change, [ones]))
        return real(*given)

    with mock.patch.object(steps, name, raise_first), pytest.raises(StoreError, match="has version 2"):
        texstore.ingest(archive["photos"], store, sets=[brightness()], scheduler=scheduler)
    assert not Snapshot.open(store).parts("features/brightness")
    ingest(archive["photos"], sets=[ones])
    assert (texstore.open(store).regions.brightness == 1).all()


@pytest.mark.parametrize(("steps", "name"), [(Ingestion, "extract"), (Backfill, "fill")])
def test_a_set_that_is_dropped_during_a_run_stays_dropped(archive, store, ingest, steps, name):
    ingest(archive["photos"])
    make_archive(archive["photos"], [8])
    real = getattr(steps, name)

    def drop_first(run, *given):
        Backfill(store, run.runner).drop_sets(["region-energy"])
        return real(run, *given)

    commit(Snapshot.open(store), "add", lambda change: register_sets(change, resolve_sets("region-energy")))
    with mock.patch.object(steps, name, drop_first):
        report = ingest(archive["photos"])
    assert (report.added, report.problems, report.lacking) == (1, [], {})
    assert "region-energy" not in texstore.open(store).status().sets and texstore.verify(store).ok


def test_tags_and_search_by_concept_outlast_their_models_set(archive, store, ingest):
    ingest(**archive, sets=["region-energy"])
    texstore.train(store, method="lda", features=["region-energy"])
    texstore.classify(store)
    tags = texstore.open(store).regions.concept.values
    texstore.train(store, reset=True)
    texstore.backfill(store, drop=["region-energy"])
    opened = texstore.open(store)
    assert (opened.regions.concept == tags).all()
    hits = opened.search(region=0, by="concept", k=3)
    texstore.classify(store)
    later = opened.refresh().search(region=0, by="concept", k=3)
    assert len(hits) == 3 and [hit.distance for hit in hits] == [hit.distance for hit in later]
