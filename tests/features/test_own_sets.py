"""A set of the user's own works wherever a built-in one does, at any level."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import texstore
from tests.archives import make_archive, make_beach, save
from texstore.descriptors.picture import Picture, pool_patches
from texstore.descriptors.sets import compute_rows
from texstore.errors import NotReadyError, UsageError
from texstore.pipeline import index as indexing
from texstore.search import index


def make_sets():
    def of_regions(picture, regions):
        return [picture.pixels[regions.numbers == n].mean(axis=0) for n in range(1, regions.count + 1)]

    def of_patches(picture):
        rows, columns = np.array(picture.pixels.shape[:2]) // 16
        return (
            picture.pixels[: rows * 16, : columns * 16]
            .reshape(rows, 16, columns, 16, 3)
            .mean((1, 3))
            .reshape(-1, 3)
        )

    def of_images(pictures):
        return [picture.pixels[::40, ::40].ravel()[:36] for picture in pictures]

    return [
        texstore.FeatureSet("Tint", 1, 3, compute=of_regions),
        texstore.FeatureSet("tiles", 1, 3, grid=16, compute=of_patches),
        texstore.FeatureSet("whole", 1, 36, level="image", batch=4, metric="cosine", compute=of_images),
    ]


@pytest.fixture
def photos(tmp_path):
    return make_archive(tmp_path / "photos", range(6), masks=tmp_path / "masks")


@pytest.fixture
def filled(photos, tmp_path, store, ingest):
    ingest(photos, masks=tmp_path / "masks", classes=tmp_path / "classes.txt", sets=make_sets())
    return texstore.open(store)


def test_every_method_learns_from_any_sets(filled, store, scheduler):
    for method in ("network", "lda", "knn", "gaussian"):
        for features in (["Tint"], ["tiles"], ["Tint", "tiles", "texture"]):
            report = texstore.train(store, method=method, features=features, scheduler=scheduler)
            assert not report.extended
            texstore.classify(store, min_confidence=0, scheduler=scheduler)
            regions = texstore.open(store).regions
            assert (regions.concept == regions.label).mean() > 0.85, (method, features)
    with pytest.raises(UsageError, match="Only the representative `mean`"):
        texstore.train(store, method="gaussian", features=["Tint"], representative="vote")
    with pytest.raises(NotReadyError, match="backfill absent"):
        texstore.train(store, features=["absent"])


def test_a_search_compares_as_the_set_says(filled, photos, tmp_path):
    tints = filled.regions.Tint
    hits = filled.search(region=int(tints.region[0]), by="tint", k=5)
    np.testing.assert_allclose(
        [hit.distance for hit in hits], np.sort(np.linalg.norm(tints - tints[0], axis=1))[:5], atol=1e-3
    )
    assert {hit.label for hit in filled.search(region=hits[0].region, by="tiles", k=3)} == {hits[0].label}

    whole = filled.images.whole.values
    whole = whole / np.linalg.norm(whole, axis=1, keepdims=True)
    hits = filled.search(vector=7 * whole[2], by="whole", k=10, concept="sea")
    assert [hit.image for hit in hits] == np.argsort(np.linalg.norm(whole - whole[2], axis=1)).tolist()
    assert {hit.concept for hit in hits} == {"sea"}
    assert filled.search(like=photos / "beach-4.jpg", by="whole")[0].path == "beach-4.jpg"
    np.testing.assert_array_equal(filled.features(images=[2], of="images")["whole"], filled.images.whole[2:3])

    save(make_beach(9)[0], tmp_path / "new.jpg")
    with pytest.raises(NotReadyError, match="not installed"):
        filled.search(like=tmp_path / "new.jpg", by="Tint")
    with pytest.raises(UsageError, match=r"can be searched by .*Tint"):
        filled.search(region=0, by="absent")


@pytest.mark.parametrize("by", ["Tint", "whole", "wlc"])
def test_the_index_agrees_with_an_exact_search(filled, store, monkeypatch, by):
    monkeypatch.setattr(indexing, "LARGE", 8)
    monkeypatch.setattr(indexing, "SHORT", 8)
    monkeypatch.setattr(index, "FEW", 1)
    region = int(filled.regions.region[4])
    exact = filled.search(region=region, by=by, k=4)
    report = indexing.index_store(store, indexing.Runner(), by=[by])
    assert {space.by: space.method for space in report.spaces}[by] == "faiss"
    found = texstore.open(store).search(region=region, by=by, k=4)
    assert [hit.region for hit in found] == [hit.region for hit in exact]


def test_gaps_are_reported_and_exported_as_nulls(filled, photos, store, ingest, scheduler, tmp_path):
    report = ingest(make_archive(photos, [8]))
    assert report.lacking == {"Tint": 1, "tiles": 1, "whole": 1}
    report = texstore.backfill(store, make_sets()[1:2], scheduler=scheduler)
    assert report.lacking == {"Tint": 1, "whole": 1} and "Tint (1 image)" in "".join(report.summary())
    texstore.export(store, format="parquet", table="images", out=tmp_path / "images.parquet")
    assert pq.read_table(tmp_path / "images.parquet")["whole"].is_null().to_pylist() == [False] * 6 + [True]


def test_a_set_is_dropped_unless_something_needs_it(filled, store, scheduler):
    texstore.train(store, method="lda", features=["Tint"], scheduler=scheduler)
    for name, reason in {"Tint": "model", "scene": "default", "absent": "no feature set"}.items():
        with pytest.raises(UsageError, match=reason):
            texstore.backfill(store, drop=[name])
    assert texstore.backfill(store, drop=["tiles", "whole"]).dropped == ["tiles", "whole"]
    assert "whole" not in texstore.open(store).images and texstore.verify(store).ok
    assert "whole" in texstore.open(store, version=filled.version).images


def test_setup_runs_once_a_worker_and_one_photo_does_not_fail_its_batch(photos, store, ingest, tmp_path):
    save(np.zeros((64, 64, 3), np.uint8), photos / "black.png")
    log = tmp_path / "log"

    def note(text):
        with log.open("a") as file:
            print(text, file=file)

    def compute(factor, pictures):
        note(f"batch {len(pictures)}")
        return [[factor / int(picture.pixels.max())] for picture in pictures]

    own = texstore.FeatureSet(
        "inverse",
        1,
        1,
        level="image",
        batch=3,
        compute=compute,
        setup=lambda: note(f"setup {os.getpid()}") or 2,
    )
    report = ingest(photos, sets=[own])
    assert (report.added, [problem.path for problem in report.problems]) == (6, ["black.png"])
    lines = log.read_text().splitlines()
    setups = [line for line in lines if line.startswith("setup")]
    assert len(setups) == len(set(setups)) and "batch 3" in lines and "batch 4" not in lines
    with pytest.raises(texstore.TexstoreError, match="cannot start: ZeroDivisionError"):
        texstore.backfill(store, [dataclasses.replace(own, name="broken", setup=lambda: 1 / 0)], workers=1)


def test_sets_of_any_level_are_verified_repaired_and_pruned(filled, photos, store, scheduler):
    before = filled.images.whole.values
    for one in make_sets():
        for part in filled.snapshot.parts(f"features/{one.name}"):
            for chunk in Path(store, part.key).glob("values/c.*"):
                chunk.unlink()
    damage = texstore.verify(store).damage
    assert len({photo["path"] for one in damage if "whole" in one.holds for photo in one.photos}) == 6
    report = texstore.verify(store, repair=True, scheduler=scheduler)
    assert report.ok and any("whole is lacking for 6 images" in line for line in report.advice)
    texstore.backfill(store, make_sets(), scheduler=scheduler)
    np.testing.assert_array_equal(texstore.open(store).images.whole, before)

    layout = filled.snapshot.layouts_of_images([filled.image_of("beach-2.jpg")])[0]
    texstore.prune(store, forget=[photos / "beach-2.jpg"], scheduler=scheduler)
    rows = texstore.open(store).snapshot.read("features/whole", "values", np.arange(6))
    assert np.flatnonzero(~rows.any(axis=1)).tolist() == [layout]
    report = texstore.verify(store)
    assert report.ok and not report.advice


@pytest.mark.parametrize(
    "wrong", [{"version": "1"}, {"width": 2.0}, {"batch": -1}, {"level": "patch"}, {"metric": "l1"}], ids=str
)
def test_a_faulty_set_is_refused_by_name(wrong):
    with pytest.raises(UsageError, match="'own'"):
        texstore.FeatureSet(**{"name": "own", "version": 1, "width": 2} | wrong)


def test_a_row_that_cannot_be_prepared_is_refused():
    own = texstore.FeatureSet("own", 1, 1, level="image", compute=lambda picture: [0], prepare=np.log)
    with pytest.raises(UsageError, match="`prepare`"), np.errstate(all="ignore"):
        compute_rows(own, [(Picture(np.zeros((8, 8, 3), np.uint8)), [])])


def test_patches_are_pooled_by_overlap():
    numbers = np.ones((20, 36), np.uint16)
    numbers[:, 8:24], numbers[0, 35] = 2, 3
    pooled = pool_patches(np.array([[0], [10]], np.float32), numbers, 16)
    np.testing.assert_allclose(pooled[:, 0], [10 * 239 / 399, 5, 10], rtol=1e-6)
