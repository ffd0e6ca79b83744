"""A TIFF gives the same pixels in pieces as whole, and a plane the same patches in tiles."""

import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from texstore.backends import open_storage
from texstore.descriptors import tiles
from texstore.descriptors.picture import patch_regions, pool_patches
from texstore.descriptors.sets import feature_set
from texstore.errors import InputError, PassingError
from texstore.photos import tiff
from texstore.photos.decode import decode
from texstore.photos.planes import Selection, WholePlane
from texstore.sources import open_photo, scan

RANDOM = np.random.default_rng(0)
GREY, RGB, BANDS = (RANDOM.integers(0, 2**16, (150, 210, *more), np.uint16) for more in [(), (3,), (6,)])
CHANNELS = RANDOM.integers(0, 2**16, (2, 4, 150, 210), np.uint16)


def write(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


@pytest.fixture
def small_pieces(monkeypatch):
    for name, value in [("LARGE_PIXELS", 0), ("_PIECE_PIXELS", 4000), ("_PIECE_COLUMNS", 100)]:
        monkeypatch.setattr(tiff, name, value)


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">", "rowsperstrip": 40},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"tile": (32, 48), "bigtiff": True},
        {"tile": (64, 64), "compression": "zstd"},
    ],
)
@pytest.mark.parametrize(
    ("samples", "options", "recipe", "expected"),
    [
        (GREY, {}, {}, GREY),
        (RGB, {"photometric": "rgb"}, {}, RGB),
        (np.moveaxis(RGB, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}, {}, RGB),
        (BANDS, {"planarconfig": "contig"}, {"bands": [6, 1, 3]}, BANDS[..., [5, 0, 2]]),
        (np.moveaxis(BANDS, 2, 0), {"planarconfig": "separate"}, {"bands": [4]}, BANDS[..., 3]),
        (CHANNELS[0], {}, {"page": 3}, CHANNELS[0, 2]),
        (
            CHANNELS,
            {"ome": True, "metadata": {"axes": "ZCYX"}},
            {"page": 2, "bands": [4, 2, 1]},
            np.dstack(CHANNELS[1, [3, 1, 0]]),
        ),
    ],
)
def test_pieces_equal_the_whole(small_pieces, layout, samples, options, recipe, expected):
    data = write(samples, **{"photometric": "minisblack"} | options | layout)
    recipe = recipe | {"range": [1000, 60000]}
    whole = decode(data, "a.tif", recipe).pixels
    assert np.abs(whole - ((np.atleast_3d(expected) - 1000.0) * 255 / 59000).clip(0, 255)).max() < 0.51
    plane = tiff.Tiff(io.BytesIO(data), "a.tif", Selection.of(recipe))
    assert plane.is_large
    assert (plane.read(37, 131)[0] == whole[37:131]).all()
    assert np.array_equal(decode(data, "a.tif", recipe, size="full").pixels, whole)


def test_jpeg_tiles_and_a_judged_range_in_pieces(small_pieces):
    data = write((RGB >> 8).astype(np.uint8), tile=(64, 64), compression="jpeg")
    assert np.array_equal(decode(data, "a.tif", size="full").pixels, tifffile.imread(io.BytesIO(data)))
    narrow = decode(write(GREY >> 4, tile=(32, 32)), "a.tif", size="full")
    assert narrow.scaled_from == pytest.approx((0, 4095), abs=2)


def test_overviews_are_no_pages_and_a_missing_page_or_band_is_named():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(GREY)
        writer.write(GREY[::2, ::2], subfiletype=1)
    assert decode(file.getvalue(), "a.tif").unread_pages == 0
    for recipe, words in [({"page": 2}, "page 2"), ({"bands": [3]}, "band 3")]:
        with pytest.raises(InputError, match=f"takes {words}, but the TIFF has only 1"):
            decode(file.getvalue(), "a.tif", recipe)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_range_holds_for_other_formats(dtype):
    file = io.BytesIO()
    Image.fromarray(np.array([[0, 100, 151, 255]], dtype)).save(file, "PNG")
    assert decode(file.getvalue(), "a.png", {"range": [100, 151]}).pixels[0, :, 1].tolist() == [
        0,
        0,
        255,
        255,
    ]


def test_tiles_leave_no_seams(monkeypatch):
    sets = [feature_set(name) for name in ("wlc", "wsd", "wlc-signed-16", "wsd-grey-64")]
    missing = np.zeros(GREY.shape, bool)
    missing[63, 130] = True
    plane = WholePlane((RGB >> 8).astype(np.uint8), missing)
    whole = tiles.compute_patches(plane, sets)
    assert np.isnan(whole["wlc"][:, 0]).nonzero()[0].tolist() == [10]
    monkeypatch.setattr(tiles, "TILE_ROWS", 64)
    monkeypatch.setattr(tiles, "TILE_COLUMNS", 64)
    bands = [tiles.compute_patches(plane, sets, band) for band in [(0, 64), (64, 150)]]
    for name, rows in whole.items():
        np.testing.assert_array_equal(np.vstack([band[name] for band in bands]), rows)


@given(st.integers(2, 20), st.integers(4, 30), st.integers(4, 30))
def test_a_reduced_map_serves_as_its_enlargement_would(factor, rows, columns):
    numbers = (np.add.outer(np.arange(rows), np.arange(columns)) // 7 + 1).astype(np.uint16)
    enlarged = numbers.repeat(factor, 0).repeat(factor, 1)
    holders = patch_regions(numbers, 8, enlarged.shape)
    assert np.array_equal(holders, patch_regions(enlarged, 8))
    values = np.full((holders.size, 2), 3, np.float32)
    values[1:2] = np.nan
    assert set(pool_patches(values, numbers, 8, enlarged.shape).ravel()) <= {0, 3}


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint16])
def test_a_mask_has_the_same_values_in_strips(small_pieces, dtype):
    data = write((GREY % 3).astype(dtype), tile=(32, 32))
    mask = tiff.Tiff(io.BytesIO(data), "a.tif", Selection())
    whole = np.asarray(mask.read_mask(data))
    assert np.array_equal(np.vstack([np.asarray(strip) for strip in mask.read_mask_strips()]), whole)


def test_a_tiff_in_a_bucket_is_read_by_ranges(small_pieces, s3):
    open_storage(s3).write({"a.tif": write(RGB, tile=(32, 32), compression="zlib")})
    (found,) = scan(s3)
    with open_photo(s3, found) as file:
        plane = tiff.Tiff(file, "a.tif", Selection())
        assert np.array_equal(plane.read(40, 150)[0], RGB[40:] >> 8)
        open_storage(s3).replace("a.tif", write(GREY))
        with pytest.raises(PassingError):
            plane.read(0, 40)
