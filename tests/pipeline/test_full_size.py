"""`--size full`: patches at an image's own resolution, and large TIFFs band by band."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import texstore
from texstore.errors import StoreError, UsageError
from texstore.originals import read_geotags, read_picture
from texstore.photos.planes import LARGE_PIXELS
from texstore.pipeline.ingest import backfill
from texstore.store.parts import round_features
from texstore.store.views import view_grid

SHAPE = (3100, 5430)  # four bands, three tiles wide, and a reduction by three
GEO = [(33550, 12, 3, (10.0, 10.0, 0.0), True), (33922, 12, 6, (0.0, 0.0, 0.0, 5e5, 4e6, 0.0), True)]


def make_plane(shape):
    """Fine noise on the left, and coarse blocks on the right."""
    random = np.random.default_rng(0)
    plane = random.integers(0, 256, shape, np.uint8)
    blocks = (
        random.integers(0, 128, (shape[0] // 8 + 1, shape[1] // 8 + 1), np.uint8).repeat(8, 0).repeat(8, 1)
    )
    plane[:, shape[1] // 2 :] = blocks[: shape[0], shape[1] // 2 : shape[1]]
    return plane


def read_patches(store, name="wlc", image=0):
    return texstore.open(store).features(images=image, of="patches", fields=[name])[name]


def whole_wlc(plane, **options):
    return round_features(texstore.wlc(plane, **options).reshape(-1, 96))


@pytest.fixture(scope="module")
def large(tmp_path_factory, scheduler):
    """A store of one large 16-bit TIFF with a mask, whose first run stopped after two bands."""
    home, plane = tmp_path_factory.mktemp("large"), make_plane(SHAPE)
    assert plane.size > LARGE_PIXELS
    for folder in ("photos", "masks"):
        (home / folder).mkdir()
    tifffile.imwrite(
        home / "photos/a.tif", plane * np.uint16(16), tile=(256, 256), bigtiff=True, extratags=GEO
    )
    mask = np.ones(SHAPE, np.uint8)
    mask[:, SHAPE[1] // 2 :] = 2
    tifffile.imwrite(home / "masks/a.tif", mask, tile=(512, 512), compression="zlib")
    (home / "classes.txt").write_text("void\nfine\ncoarse\n")
    add, asked = backfill.Batcher.add, []

    def stop_after_two_bands(self, result):
        if isinstance(result, backfill.BackfillResult):
            asked.append(result)
            if len(asked) == 3:
                raise KeyboardInterrupt
        add(self, result)

    options = {"size": "full", "range": "0,4080", "masks": home / "masks", "classes": home / "classes.txt"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backfill.Batcher, "add", stop_after_two_bands)
        with pytest.raises(KeyboardInterrupt):
            texstore.ingest(home / "photos", home / "store", scheduler=scheduler, **options)
    stopped = texstore.open(home / "store").snapshot
    report = texstore.ingest(home / "photos", home / "store", scheduler=scheduler)
    return home, plane, stopped, report


@pytest.fixture
def copy(large, store):
    return shutil.copytree(large[0] / "store", store)


def test_patches_of_a_large_tiff_equal_those_of_the_whole_plane(large):
    home, plane, *_ = large
    assert np.array_equal(read_patches(home / "store"), whole_wlc(plane))
    luma = round_features(texstore.wsd(plane).reshape(-1, 11))
    assert np.array_equal(read_patches(home / "store", "wsd")[:, :11], luma)
    snapshot = texstore.open(home / "store").snapshot
    assert (snapshot.patch_shape(0), snapshot.scales([0]).tolist()) == ((96, 169), [1])


def test_a_stopped_run_keeps_its_bands_and_the_next_does_the_rest(large):
    home, _, stopped, report = large
    kept, parts = (one.parts("features/wlc") for one in (stopped, texstore.open(home / "store").snapshot))
    assert (len(kept), len(parts), parts[:2]) == (2, 4, kept)
    assert not stopped.have_rows("features/wlc", np.array([0]), 32)[0]
    assert (report.unchanged, report.lacking) == (1, {})


def test_a_large_mask_gives_regions_at_the_reduction(large):
    store = texstore.open(large[0] / "store")
    assert store.region_map(0).shape == (1034, 1810)
    assert store.regions.label.values.tolist() == ["fine", "coarse"]
    assert store.regions.box.values.tolist() == [[0, 0, 2715, 3100], [2715, 0, 2715, 3100]]
    holders = store.patches.region.values.reshape(96, 169)
    assert (holders == np.r_[[0] * 84, -1, [1] * 84]).all()


def test_a_large_tiff_is_shown_from_the_store(large, copy, monkeypatch):
    snapshot = texstore.open(copy).snapshot
    assert read_geotags(snapshot, 0) == GEO
    monkeypatch.setattr("texstore.originals.read_file", None)
    picture = read_picture(snapshot, 0, 400)
    assert picture.shape == (229, 400, 3)
    assert (picture[:, :190].mean().round(), picture[:, 210:].mean().round()) == pytest.approx(
        (127, 63), abs=2
    )


def test_an_images_patches_as_a_grid(large):
    store = texstore.open(large[0] / "store")
    grid, values = view_grid(store.snapshot, 0, 32), read_patches(large[0] / "store").reshape(96, 169, 96)
    assert grid.wlc.dims == ("row", "column", "wlc_feature")
    for key in [np.s_[:, :, 3], np.s_[5, 7], np.s_[90:, ::-3], np.s_[5, 7, 9], np.s_[:0]]:
        assert np.array_equal(grid.wlc[key].values, values[key])
    assert (grid.region[0, -1], grid.y[1], grid.x[-1]) == (1, 48, 169 * 32 - 16)
    with pytest.raises(UsageError, match="no patches of 16 pixels"):
        view_grid(store.snapshot, 0, 16)


def test_backfill_adds_a_finer_grid_and_a_region_set(large, copy, scheduler):
    report = texstore.backfill(copy, ["wsd-grey-16", "region-energy"], scheduler=scheduler)
    assert (report.images, report.lacking, report.problems) == (1, {}, [])
    store = texstore.open(copy)
    expected = round_features(texstore.wsd(large[1], 16, 4).reshape(-1, 14))
    assert np.array_equal(store.patches_of(image=0, grid=16)["wsd-grey-16"].values, expected)
    assert (store.regions["region-energy"].values > 0).all()


def test_repair_makes_a_band_the_maps_and_the_reduction_again(large, copy, scheduler):
    before = texstore.open(large[0] / "store").snapshot
    for table, at in [("features/wlc", 1), ("maps", 0), ("patches", 0)]:
        shutil.rmtree(copy / before.parts(table)[at].key)
    assert not texstore.verify(copy).ok
    assert texstore.verify(copy, repair=True, scheduler=scheduler).ok
    after = texstore.open(copy).snapshot
    assert np.array_equal(read_patches(copy), read_patches(large[0] / "store"))
    assert after.records("maps", [0]) == before.records("maps", [0])
    assert np.array_equal(after.column("patches", "number"), before.column("patches", "number"))


def test_prune_drops_the_patches_and_the_reduction(large, copy):
    texstore.prune(copy, forget=[large[0] / "photos"])
    snapshot = texstore.open(copy).snapshot
    assert snapshot.read("maps", "reduction", [0])[0] == ""
    assert not snapshot.column("features/wlc", "values").any()
    assert texstore.verify(copy).ok


def test_a_copy_of_a_large_tiff_shares_its_image_and_a_cut_one_fails(large, copy, ingest, tmp_path, decoded):
    (more := tmp_path / "more").mkdir()
    data = (large[0] / "photos/a.tif").read_bytes()
    (more / "copy.tif").write_bytes(data)
    (more / "cut.tif").write_bytes(data[: len(data) // 2])
    report = ingest(more)
    assert (report.added, report.failed, decoded, texstore.open(copy).status().images) == (1, 1, [], 1)
    assert "cut off" in report.problems[0].reason


def test_a_store_of_samples_keeps_every_images_resolution(tmp_path, store, ingest):
    (tmp_path / "samples/fine").mkdir(parents=True)
    Image.fromarray(make_plane((64, 64))).save(tmp_path / "samples/fine/a.png")
    ingest(tmp_path / "samples", folders=True)
    Image.fromarray(plane := make_plane((100, 4200))).save(tmp_path / "long.png")
    ingest(tmp_path / "long.png")
    assert texstore.open(store).status().recipe == {"size": "full", "segmenter": "graph"}
    assert np.array_equal(read_patches(store, image=1), whole_wlc(plane))
    assert texstore.open(store).region_map(1).shape == (34, 1400)


@pytest.mark.parametrize(("dtype", "mark"), [(np.float32, np.nan), (np.int16, -9999)])
def test_pixels_with_no_data_belong_to_no_patch_and_no_region(tmp_path, store, ingest, dtype, mark):
    plane = np.full((96, 160), 200, dtype)
    plane[:, :64], plane[70, 150] = mark, mark
    tags = [(42113, "s", 0, str(mark), True)]
    tifffile.imwrite(tmp_path / "a.tif", plane, extratags=tags)
    tifffile.imwrite(tmp_path / "empty.tif", plane[:, :64], extratags=tags)
    report = ingest([tmp_path / "a.tif", tmp_path / "empty.tif"], range=(0, 255))
    assert ["holds no data" in problem.reason for problem in report.problems] == [True]
    values = read_patches(store).reshape(3, 5, 96)
    lacking = np.array([[1, 1, 0, 0, 0], [1, 1, 0, 0, 0], [1, 1, 0, 0, 1]], bool)
    assert np.isnan(values[lacking]).all()
    assert (values[~lacking] == whole_wlc(np.full((32, 32), 200))).all()  # the holes give no edges
    opened = texstore.open(store)
    assert np.array_equal(opened.region_map(0) < 0, plane != 200)
    assert np.isfinite(opened.regions.texture.values).all()


def test_bands_and_page_are_the_recipes_and_unread_pages_are_reported(tmp_path, store, ingest):
    stack = np.random.default_rng(0).integers(0, 256, (3, 64, 64, 6), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack", planarconfig="contig")
    assert "--bands" in ingest(tmp_path / "a.tif", store=tmp_path / "other").problems[0].reason
    report = ingest(tmp_path / "a.tif", bands="5", page=2)
    assert list(report.unread_pages.values()) == [2]
    assert any("2 further pages" in line for line in report.summary())
    assert np.array_equal(read_patches(store), whole_wlc(stack[1, ..., 4]))
    assert np.array_equal(read_picture(texstore.open(store).snapshot, 0, 64)[..., 0], stack[1, ..., 4])
    assert ingest(tmp_path / "a.tif", bands=5).unchanged == 1
    for other in ({"bands": (1, 2, 3)}, {"page": 1}, {"range": "0,9"}, {"size": "full"}):
        with pytest.raises(StoreError, match="the store's recipe has"):
            ingest(tmp_path / "a.tif", **other)


@pytest.mark.parametrize(
    "option",
    [
        {"size": "huge"},
        {"range": "9,1"},
        {"range": "1"},
        {"range": "0,inf"},
        {"bands": "0"},
        {"bands": "1,2"},
        {"page": 0},
    ],
)
def test_a_wrong_recipe_is_refused(tmp_path, ingest, option):
    with pytest.raises(UsageError, match=f"{next(iter(option))} is .*; it must be"):
        ingest(tmp_path, **option)
