"""Pictures of every depth and layout keep their colours and their texture."""

import io
import struct
from datetime import datetime

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.photos.drawing import areas, draw, put
from tests.photos.test_decode import CORNERS, NOISE, STORED, UPRIGHT, corners, make_exif, save
from texstore.errors import InputError
from texstore.photos.decode import decode

RAMP = np.linspace(0, 1, 64 * 96).reshape(64, 96)
WHITES = {"u1": 255, "<u2": 65535, ">u2": 65535, "i2": 32767, "u4": 2**32 - 1, "f2": 1, "f4": 1, "f8": 1}


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def deepen(pixels, dtype):
    return (pixels / 255 * WHITES[dtype]).round(6).astype(dtype)


def box(kind, content):
    return struct.pack(">I", len(content) + 8) + kind + content


def assert_close(decoded, expected, tolerance=1):
    assert np.abs(decoded.pixels - np.atleast_3d(expected).astype(float)).max() <= tolerance


@pytest.mark.parametrize("dtype", WHITES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "predictor": True},
        {"compression": "zstd", "tile": (32, 32), "bigtiff": True},
    ],
)
def test_tiffs_of_every_type_and_layout(dtype, options):
    colour, grey = deepen(NOISE, dtype), deepen(NOISE[..., 0], dtype)
    planar = {"planarconfig": "separate"}
    for samples, layout, expected in [
        (colour, {"photometric": "rgb"}, NOISE),
        (colour.transpose(2, 0, 1), {"photometric": "rgb"} | planar, NOISE),
        (colour, {"photometric": "minisblack", "planarconfig": "contig"}, NOISE),
        (grey, {}, NOISE[..., 0]),
        (grey, {"photometric": "miniswhite"}, 255 - NOISE[..., 0]),
        (np.stack([grey, grey * 0]), {}, NOISE[..., 0]),  # the first page
    ]:
        decoded = decode(tiff(samples, **layout, **options), "a")
        assert_close(decoded, expected)
        assert decoded.scaled_from is None


@pytest.mark.parametrize("dtype", ["u1", "<u2", "f4"])
@pytest.mark.parametrize("alpha", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(("photometric", "colours"), [("minisblack", 1), ("rgb", 3)])
def test_tiffs_with_alpha_are_laid_on_white(dtype, alpha, planarconfig, photometric, colours):
    colour = NOISE[..., :colours]
    stored = np.dstack([colour * (0.6 if alpha == "assocalpha" else 1), np.full((64, 96), 153)])
    samples = deepen(stored if planarconfig == "contig" else stored.transpose(2, 0, 1), dtype)
    data = tiff(samples, photometric=photometric, extrasamples=[alpha], planarconfig=planarconfig)
    assert_close(decode(data, "a"), colour * 0.6 + 102, 2)


def test_deep_tiffs_in_other_colour_spaces():
    def deep(mode):
        return np.asarray(Image.fromarray(UPRIGHT).convert(mode)).view(np.uint8).astype(np.uint16) * 257

    palette = np.zeros((3, 65536), np.uint16)
    palette[:, 1000:1004] = CORNERS.reshape(4, 3).T.astype(np.uint16) * 257
    indices = np.arange(1000, 1004, dtype=np.uint16).reshape(2, 2).repeat(32, 0).repeat(48, 1)
    for data in (
        tiff(deep("CMYK"), photometric="separated"),
        tiff(deep("LAB"), photometric="cielab"),
        tiff(indices, photometric="palette", colormap=palette),
        tiff(UPRIGHT, compression="jpegxl"),
        tiff(UPRIGHT, compression="jpeg2000"),
    ):
        assert np.abs(corners(decode(data, "a")) - CORNERS).max() < 10


@pytest.mark.parametrize("orientation", STORED)
def test_a_deep_tiff_keeps_its_orientation_and_time(orientation):
    xmp = b'xmp:CreateDate="2006-03-04T05:06"'
    tags = [(274, "H", 1, orientation), (700, "B", len(xmp), xmp)]
    data = tiff(deepen(STORED[orientation], "f4"), photometric="rgb", extratags=tags, bigtiff=True)
    decoded = decode(data, "a")
    assert (decoded.width, decoded.orientation, decoded.taken) == (
        96,
        orientation,
        datetime(2006, 3, 4, 5, 6),
    )
    assert_close(decoded, UPRIGHT)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("bands", [2, 4, 6, 200])
def test_more_bands_than_colour_are_named(dtype, bands):
    for shape, planarconfig in [((9, 8, bands), "contig"), ((bands, 9, 8), "separate")]:
        with pytest.raises(InputError, match=f"has {bands} bands"):
            decode(tiff(np.zeros(shape, dtype), photometric="minisblack", planarconfig=planarconfig), "a")


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("u2", 0, 4095),
        ("u2", 0, 16383),
        ("u2", 30000, 31000),
        ("i2", -1000, 3000),
        ("i8", 10**9, 10**9 + 5000),
        ("f4", 280, 305),
        ("f4", -1, 1),
        ("f4", 0, 10),
        ("f4", 1e-9, 2e-9),
        ("f8", 1e6, 1e6 + 1e-3),
    ],
)
def test_data_are_scaled_from_the_range_that_they_use(dtype, low, high):
    decoded = decode(tiff((low + RAMP * (high - low)).astype(dtype)), "a")
    assert_close(decoded, RAMP * 255)
    assert decoded.scaled_from == pytest.approx((low, high))


@pytest.mark.parametrize("stray", [np.nan, np.inf, -9999, -3.4e38, 0, 65535])
def test_fill_values_and_hot_pixels_do_not_set_the_range(stray):
    samples = np.vstack([280 + 25 * RAMP, np.full((40, 96), stray)]).astype("f4")
    samples[-1, :5] = [900, 5000, 7000, 8000, 9000]
    assert np.abs(decode(tiff(samples), "a").pixels[:64, :, 0] - RAMP * 255).max() <= 1


def test_a_dark_or_flat_picture_keeps_its_brightness():
    assert_close(decode(tiff(deepen(NOISE // 8, "<u2")), "a"), NOISE // 8)
    assert_close(decode(tiff(np.full((4, 4), 55255, "u2"), photometric="miniswhite"), "a"), 40)
    assert_close(decode(tiff(np.full((4, 4), np.nan, "f4")), "a"), 0)
    assert_close(decode(tiff(np.full((4, 4), -9999, "f4")), "a"), 128)


@pytest.mark.parametrize(
    "encode",
    [
        tiff,
        imagecodecs.png_encode,
        imagecodecs.jpeg2k_encode,
        lambda samples: imagecodecs.jpeg2k_encode(samples, bitspersample=12, codecformat="j2k"),
        lambda samples: imagecodecs.jpegxl_encode(samples, lossless=True),
        lambda samples: imagecodecs.jpegxl_encode(samples, lossless=True, bitspersample=12),
        lambda samples: imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=12),
        imagecodecs.jpegls_encode,
    ],
)
@pytest.mark.parametrize("pixels", [NOISE, NOISE[..., 0]])
def test_twelve_bits_in_any_format(encode, pixels):
    assert_close(decode(bytes(encode((pixels / 255 * 4095).astype("u2"))), "a"), pixels)


@pytest.mark.parametrize("encode", [imagecodecs.jpeg2k_encode, imagecodecs.jpegxl_encode])
def test_jpeg_2000_and_jpeg_xl(encode):
    assert np.abs(corners(decode(bytes(encode(UPRIGHT)), "a", size=48)) - CORNERS).max() < 10
    for clear in (np.zeros((64, 96, 4), np.uint8), np.zeros((64, 96, 2), np.uint16)):
        assert_close(decode(bytes(encode(clear)), "a"), 255)


def test_jpeg_xl_keeps_its_time_and_its_limit():
    start = box(b"JXL ", b"\r\n\x87\n") + box(b"ftyp", b"jxl \0\0\0\0jxl ")
    stream = box(b"jxlc", bytes(imagecodecs.jpegxl_encode(UPRIGHT, usecontainer=False)))
    exif = bytes(4) + make_exif(6, "2019:07:14 18:30:05")[6:]
    for metadata in (box(b"Exif", exif), box(b"brob", b"Exif" + imagecodecs.brotli_encode(exif))):
        decoded = decode(start + metadata + stream, "a")
        assert (decoded.taken.year, decoded.orientation, decoded.width) == (2019, 1, 96)
    square = 2 << 1 | 19999 << 3 | 1 << 21 | 1 << 24
    with pytest.raises(InputError, match="20000×20000, past the limit"):
        decode(b"\xff\x0a" + square.to_bytes(4, "little"), "a")


def test_a_jpeg_packed_as_jpeg_xl_is_the_same_image():
    jpeg = save(NOISE, "JPEG", exif=make_exif(6, "2019:07:14 18:30:05"))
    packed = decode(bytes(imagecodecs.jpegxl_encode_jpeg(jpeg)), "a", size=40)
    assert np.array_equal(packed.pixels, decode(jpeg, "a", size=40).pixels) and packed.taken.year == 2019


@pytest.mark.parametrize("dtype", ["i8", "u8", "f8", "u2"])
def test_a_tiff_mask_keeps_its_values(tmp_path, dtype):
    put(tmp_path / "photos/a.jpg"), put(tmp_path / "classes.txt", "7 sky\n300 sea")
    put(tmp_path / "masks/a.tif", tiff(np.repeat([7, 300], 600).reshape(30, 40).astype(dtype)))
    drawing = draw(tmp_path / "photos", masks=tmp_path / "masks", classes=tmp_path / "classes.txt")
    assert areas(drawing) == [("sky", 600), ("sea", 600)]


def test_ingest_says_what_it_scaled(tmp_path, ingest):
    put(tmp_path / "photos/kelvin.tif", tiff((280 + 25 * RAMP).astype("f4")))
    put(tmp_path / "photos/a.jxl", bytes(imagecodecs.jpegxl_encode(UPRIGHT)))
    put(tmp_path / "photos/b.jp2", bytes(imagecodecs.jpeg2k_encode(NOISE)))
    report = ingest(tmp_path / "photos")
    assert (report.added, report.scaled) == (3, 1)
    assert any("range" in line and "1 photo" in line for line in report.summary())
