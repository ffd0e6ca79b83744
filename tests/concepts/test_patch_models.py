"""Patch models through the operations: from labels to maps, and what the store's upkeep does to those."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import texstore
from tests.archives import save
from tests.weaves import NAMES, make_border, make_samples, weave
from texstore import models
from texstore.concepts import patch_classifier
from texstore.errors import InputError, NotReadyError, UsageError
from texstore.models import read_model
from texstore.pipeline.runner import running
from texstore.store.schema import patch_predictions_table

PIXELS, TRUTH = make_border((300, 420))


@pytest.fixture(autouse=True)
def shared_cluster(scheduler):
    with running(scheduler=scheduler):
        yield


@pytest.fixture(scope="module")
def obvious(tmp_path_factory, scheduler):
    """The folder in which the four obvious commands have run."""
    home = tmp_path_factory.mktemp("weaves")
    store = home / "store.zarr"
    save(PIXELS, home / "new/border.png")
    save(PIXELS[:9], home / "new/sliver.png")
    for kind, name in enumerate(NAMES):
        save(weave(kind, (64, 64), 7), home / f"new/{name}.png")
    with running(scheduler=scheduler):
        texstore.ingest(make_samples(home / "samples"), store, folders=True)
        report = texstore.train(store, out=home / "model.npz")
        assert (report.on, report.method, report.concepts) == ("patches", "qda", list(NAMES))
        texstore.ingest(home / "new", store)
        assert texstore.classify(store).patches == 3 * 64 + 3 * 16 + 18 * 26
    return home


@pytest.fixture
def mapped(obvious, store):
    return shutil.copytree(obvious / "store.zarr", store)


def export_masks(store):
    texstore.export(store, format="masks", out=store.with_name("masks"))
    return {
        path.name.partition(".")[0]: np.asarray(Image.open(path))
        for path in store.with_name("masks").rglob("*.png")
    }


def assert_right(store):
    masks, reader = export_masks(store), texstore.open(store)
    assert np.mean(masks["border"] == TRUTH) > 0.97
    for number, name in enumerate(NAMES, 1):
        image = reader.image_of(f"new/{name}.png")
        assert (masks[name] == number).all()
        assert set(reader.regions_of(image).concept.values) == {name}
        assert reader.patches_of(image=image).concept.values.tolist() == [name] * 4


def test_the_obvious_commands_name_new_tiles_and_map_larger_images(mapped):
    assert_right(mapped)
    reader = texstore.open(mapped)
    assert set(reader.regions_of(reader.image_of("new/sliver.png")).concept.values) == {"unknown"}
    assert set(reader.patches.concept.values) == set(NAMES) and reader.patches.confidence.median() > 0.9
    fine = reader.patches_of(image=reader.image_of("new/border.png"), grid=16)
    assert np.mean(fine.concept.values == np.array(NAMES)[TRUTH[8:288:16, 8:416:16].ravel() - 1]) > 0.96
    assert reader.search(region=0, by="concept", k=1)[0].concept == "across"


@pytest.mark.parametrize(
    "options", [{"method": "knn", "k": 3}, {"method": "knn", "features": "wlc1"}, {"method": "lda"}]
)
def test_the_other_methods_do_so_too(mapped, options):
    assert texstore.train(mapped, **options).on == "patches"
    texstore.classify(mapped)
    assert_right(mapped)


def test_classify_scores_only_new_patches(mapped, tmp_path):
    version = texstore.open(mapped).version
    again = texstore.classify(mapped)
    assert (again.patches, again.version) == (0, version)
    texstore.ingest(save(weave(2, (48, 80), 9), tmp_path / "more/one.png").parent, mapped)
    assert texstore.open(mapped).patches.concept.values[-2:].tolist() == ["", ""]
    assert texstore.classify(mapped).patches == 15


def test_show_draws_the_map_with_or_without_the_store(obvious, tmp_path):
    photo, expected = obvious / "new/border.png", np.mean(TRUTH == 1)
    stored = texstore.show(photo, obvious / "store.zarr")
    alone = texstore.show(photo, tmp_path / "none.zarr", model=obvious / "model.npz")
    assert len(set(read_model(obvious / "model.npz").read_catalog().colours.values())) == 3
    assert (stored.stored, alone.stored) == (True, False)
    assert stored.shares == alone.shares and stored.shares["across"] == pytest.approx(expected, abs=0.02)
    assert [one["concept"] for one in stored.regions] == [one["concept"] for one in alone.regions]


def test_a_reduced_image_is_read_again_at_the_scale_of_the_model(obvious, store, tmp_path):
    photos = tmp_path / "photos"
    for name, seed in {"border": 1, "gone": 5}.items():
        save(make_border(TRUTH.shape, seed)[0], photos / f"{name}.png")
    texstore.ingest(photos, store, size=200, sets=["wsd-ycbcr-16-l3", "wlc-signed-16"])
    (photos / "gone.png").rename(tmp_path / "gone.png")
    report = texstore.classify(store, model=obvious / "model.npz")
    assert (report.rescaled, report.waiting, len(report.unread)) == (1, 0, 1)
    assert "gone.png" in "\n".join(report.summary())
    masks = export_masks(store)
    assert list(masks) == ["border"] and np.mean(masks["border"] == TRUTH) > 0.95
    (tmp_path / "gone.png").rename(photos / "gone.png")
    assert texstore.classify(store).rescaled == 1


def test_a_model_of_regions_names_nothing_at_another_scale(mapped, obvious, tmp_path):
    texstore.train(mapped, on="regions", method="lda", out=(file := tmp_path / "lda.npz"))
    report, reader = texstore.classify(mapped), texstore.open(mapped)
    assert report.off_scale == 5 and "Left unknown: 5 images" in "".join(report.summary())
    is_new = reader.images.root.sel(image=reader.regions.image.values).values == "new"
    concepts = reader.regions.concept.values
    assert set(concepts[is_new]) == {"unknown"} and set(concepts[~is_new]) == set(NAMES)
    assert "concept" not in reader.patches
    with pytest.raises(InputError, match=r"border\.png: the scale is not"):
        texstore.show(obvious / "new/border.png", mapped)
    texstore.ingest(obvious / "new", other := tmp_path / "other.zarr")
    with pytest.raises(InputError, match="every image of the store"):
        texstore.classify(other, model=file)
    assert texstore.open(other).snapshot.manifest.model is None


def test_a_model_of_photos_has_no_scale(store, tmp_path):
    texstore.ingest(make_samples(tmp_path / "samples"), store, folders=True, size=96)
    texstore.train(store, on="regions", method="lda", features="texture", out=(file := tmp_path / "lda.npz"))
    save(weave(0, (256, 256), 7), tmp_path / "new/large.png")
    texstore.ingest(tmp_path / "new", store)
    assert texstore.classify(store).off_scale == 0
    texstore.ingest(tmp_path / "new", full := tmp_path / "full.zarr", size="full")
    with pytest.raises(InputError, match="trained with size 96"):
        texstore.classify(full, model=file)


def test_a_concept_with_one_image_is_split_by_area(mapped, tmp_path):
    report = texstore.evaluate(mapped, report=tmp_path / "report.html")
    assert (report.on, report.split_by_area, report.scored_on_training_photos) == ("patches", 3, False)
    assert report.pixel_rate > 0.99 and report.summary()[0].startswith("Pixels right")
    # The lowest quarter of this sample is another texture, which only a test on unseen areas can get wrong.
    save(np.vstack([weave(2, (96, 128), 3)[::-1] // 2, weave(0, (32, 128), 3)]), tmp_path / "more/odd/0.png")
    save(weave(1, (128, 128), 4), tmp_path / "more/down/1.png")
    texstore.ingest(tmp_path / "more", mapped, folders=True)
    report = texstore.evaluate(mapped, on="patches")
    assert (report.split_by_area, report.photos, report.trained_on) == (3, 4, 1)
    assert report.per_concept["odd"]["pixel_rate"] < 0.05 < 0.95 < report.per_concept["down"]["pixel_rate"]


def test_masks_teach_patches_and_evaluate_gives_the_figure_of_the_exported_map(store, tmp_path):
    def ingest(seed):
        pixels, truth = make_border(TRUTH.shape, seed)
        save(pixels, tmp_path / f"photos/{seed}.png"), save(truth, tmp_path / f"drawn/{seed}.png")
        texstore.ingest(
            tmp_path / "photos", store, masks=tmp_path / "drawn", classes=tmp_path / "classes.txt"
        )

    (tmp_path / "classes.txt").write_text("background\nacross\ndown\n")
    ingest(1)
    with pytest.raises(UsageError, match="sets of patches"):
        texstore.train(store, on="patches", features="scene")
    texstore.train(store, on="patches")
    ingest(5)
    texstore.classify(store)
    report = texstore.evaluate(store)
    assert report.photos == 1 and report.pixel_rate > 0.97
    assert report.pixel_rate == pytest.approx(np.mean(export_masks(store)["5"] == TRUTH), abs=1e-5)
    assert texstore.train(store).on == "patches"


def test_too_few_concepts_are_an_error_and_absent_photos_are_not(store, tmp_path):
    texstore.ingest(make_samples(tmp_path / "samples"), store, folders=True)
    shutil.rmtree(tmp_path / "samples")
    texstore.train(store)
    assert texstore.classify(store).patches == 3 * 16
    texstore.ingest(make_samples(tmp_path / "tiny", side=12), tmp_path / "tiny.zarr", folders=True)
    with pytest.raises(NotReadyError, match="whole 16-pixel patch"):
        texstore.train(tmp_path / "tiny.zarr")


def test_a_large_geotiff_is_mapped_in_bands_and_exported_in_tiles(mapped, tmp_path, monkeypatch):
    pixels = np.tile(np.hstack([weave(kind, (256, 1024), 2) for kind in range(3)]), (9, 2))[:, :4000]
    pixels = np.vstack([pixels, pixels[:2000, ::-1]]).clip(1)
    truth = np.tile(np.arange(4000) // 1024 % 3 + 1, (len(pixels), 1))
    truth[2304:] = truth[2304:, ::-1]
    pixels[:64, :160] = truth[:64, :160] = 0
    tags = [(33550, 12, 3, (0.5, 0.5, 0.0)), (33922, 12, 6, (0, 0, 0, 4e5, 5e6, 0)), (42113, 2, 0, "0")]
    tags.append((34735, 3, 8, (1, 1, 0, 1, 3072, 0, 1, 32633)))
    (tmp_path / "land").mkdir()
    tifffile.imwrite(tmp_path / "land/wide.tif", pixels, tile=(256, 256), extratags=tags)
    texstore.ingest(tmp_path / "land", mapped)
    monkeypatch.setattr(patch_classifier, "_BAND", 1)
    assert texstore.classify(mapped).patches == 269 * 250
    snapshot = texstore.open(mapped).snapshot
    assert len(snapshot.parts(patch_predictions_table(snapshot.manifest.predicted_by))) == 1 + 5
    export_masks(mapped)
    with tifffile.TiffFile(tmp_path / "masks/land/wide.tif.tif") as file:
        page, mask = file.pages[0], file.asarray()
        assert page.is_tiled and page.tags[33922].value[3:5] == (4e5, 5e6) and 34735 in page.tags
    assert np.mean(mask == truth) > 0.99 and not mask[:64, :160].any() and mask[64:].all()
    monkeypatch.setattr(models, "MOST_PATCHES", 5000)
    reader = texstore.open(mapped)
    regions = reader.regions_of(reader.image_of("land/wide.tif"))
    largest = regions.isel(region=int(regions.area.values.argmax()))
    assert {hit.concept for hit in reader.search(region=int(largest.region), by="concept", k=3)} == {
        largest.concept.item()
    }
    shutil.rmtree(tmp_path / "land")
    assert texstore.show("wide.tif", mapped).shares["down"] == pytest.approx(np.mean(truth == 2), abs=0.01)


def test_upkeep_keeps_repairs_and_drops_patch_predictions(mapped, obvious):
    def read():
        reader = texstore.open(mapped)
        table = patch_predictions_table(reader.snapshot.manifest.predicted_by)
        return reader, table, reader.snapshot.read(table, "scores", slice(0, reader.snapshot.rows(table)))

    reader, table, scores = read()
    next((mapped / reader.snapshot.parts(table)[0].key / "scores").glob("c.*")).write_bytes(b"damage")
    assert not texstore.verify(mapped).ok and texstore.verify(mapped, repair=True).ok
    texstore.compact(mapped)
    np.testing.assert_array_equal(read()[2], scores)

    border = reader.snapshot.row_ids(
        reader.snapshot.layouts_of_images([reader.image_of("new/border.png")]), 16
    )
    texstore.prune(mapped, forget=[obvious / "new/border.png"])
    scores[border] = 0
    np.testing.assert_array_equal(read()[2], scores)
    for method in ("lda", "knn", "gaussian"):
        texstore.train(mapped, method=method)
    texstore.classify(mapped)
    texstore.train(mapped, method="knn", k=3)
    assert table not in texstore.open(mapped).snapshot.manifest.tables and texstore.verify(mapped).ok
