import io
import struct
import sys
import zlib
from datetime import datetime

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from texstore.errors import InputError
from texstore.photos.decode import RAW_NEEDS_EXTRA, decode, fit_size
from texstore.photos.exif import parse_time

pillow_heif.register_heif_opener()
pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF data")

FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "GIF", "BMP"]
CORNERS = np.array([[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (230, 230, 40)]], np.uint8)
UPRIGHT = CORNERS.repeat(32, 0).repeat(48, 1)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def save(pixels, kind, **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, kind, **options)
    return file.getvalue()


def make_exif(orientation=1, taken=None):
    exif = Image.Exif()
    exif[274] = orientation
    exif[306] = "2024:01:01 00:00:00"
    if taken:
        exif.get_ifd(0x8769)[36867] = taken
    return exif.tobytes()


def corners(decoded):
    rows, columns = decoded.pixels.shape[:2]
    return decoded.pixels[rows // 4 :: rows // 2, columns // 4 :: columns // 2].astype(int)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *((kind, "RGB", {}) for kind in FORMATS),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (96, 64))]}),
        ("GIF", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (96, 64))]}),
        ("PNG", "P", {}),
        ("PNG", "RGBA", {}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "CMYK", {}),
        ("TIFF", "LAB", {}),
    ],
)
def test_every_format_gives_the_same_picture_whatever_its_name(kind, mode, options):
    image = Image.fromarray(UPRIGHT).convert(mode, palette=Image.Palette.ADAPTIVE)
    decoded = decode(save(image, kind, **options), "a.JPG", size=48)
    assert (decoded.width, decoded.height, decoded.pixels.shape) == (96, 64, (32, 48, 3))
    assert (
        decoded.pixels.dtype == np.uint8
        and decoded.pixels.flags.c_contiguous
        and decoded.pixels.flags.writeable
    )
    assert np.abs(corners(decoded) - CORNERS).max() < 10


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_every_orientation_is_undone_once(kind, orientation):
    decoded = decode(save(STORED[orientation], kind, exif=make_exif(orientation)), "a", size=48)
    assert (decoded.width, decoded.height, decoded.orientation) == (96, 64, orientation)
    assert decoded.pixels.shape == (32, 48, 3)
    assert np.abs(corners(decoded) - CORNERS).max() < 10


def test_profiles_are_converted_and_srgb_or_broken_ones_change_nothing():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    assert (
        np.abs(corners(decode(save(UPRIGHT, "PNG", icc_profile=swapped), "a")) - CORNERS[..., ::-1]).max() < 2
    )
    plain = decode(save(NOISE, "JPEG"), "a", size=40).pixels
    for options in (
        {"icc_profile": srgb},
        {"icc_profile": b"junk"},
        {"exif": make_exif(), "comment": "5 stars"},
    ):
        assert np.array_equal(decode(save(NOISE, "JPEG", **options), "a", size=40).pixels, plain)


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "expected"),
    [
        (12, 13, (234, 51, 35), (255, 0, 0)),  # sRGB's red in Display P3
        (9, 16, (97, 97, 97), (100, 100, 100)),  # a PQ signal of 38% is 26 cd/m², and white 203
        (9, 18, (97, 97, 97), (118, 118, 118)),  # an HLG signal of 38% is 18% grey
    ],
)
def test_coded_colour_spaces_are_converted(primaries, transfer, stored, expected):
    image = Image.new("RGB", (64, 64), stored)
    heif = save(image, "HEIF", color_primaries=primaries, transfer_characteristics=transfer, quality=100)
    avif = save(image, "AVIF", quality=100)
    box = avif.index(b"colrnclx") + 8
    for data in (heif, avif[:box] + struct.pack(">HH", primaries, transfer) + avif[box + 4 :]):
        assert np.abs(corners(decode(data, "a")) - expected).max() < 10


@pytest.mark.parametrize(
    ("kind", "dtype", "white"),
    [("PNG", "<u2", 65535), ("TIFF", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "f4", 1)],
)
def test_deep_values_are_scaled(kind, dtype, white):
    ramp = (np.arange(256) / 255 * white).round(6).astype(dtype)[None]
    assert np.array_equal(decode(save(ramp, kind), "a").pixels[0, :, 1], np.arange(256))


def test_transparent_pixels_are_white_whatever_they_hide():
    pixels = np.dstack([NOISE, np.zeros((64, 96), np.uint8)])
    assert (decode(save(pixels, "PNG"), "a", size=10).pixels == 255).all()
    assert (decode(save(Image.new("P", (9, 9)), "PNG", transparency=0), "a").pixels == 255).all()


@given(
    st.integers(1, 3000), st.integers(1, 40), st.sampled_from(["JPEG", "PNG"]), st.sampled_from(["RGB", "L"])
)
def test_any_shape_fits_the_working_size(width, height, kind, mode):
    pixels = decode(save(Image.new(mode, (width, height), "white"), kind), "a", size=100).pixels
    assert pixels.shape[1::-1] == fit_size(width, height, 100)
    assert max(pixels.shape[:2]) == min(100, max(width, height)) and (pixels == 255).all()


@pytest.mark.parametrize("width", [150, 190, 330, 1000])
def test_fine_stripes_do_not_alias(width):
    stripes = np.tile(np.array([0, 255], np.uint8), (8, width // 2))
    assert decode(save(stripes, "PNG"), "a", size=100).pixels[:, 2:-2].std() < 16


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("limit", [100, 5000])  # Pillow refuses the picture, or only warns of it
@pytest.mark.filterwarnings("error")
def test_pillows_own_limit_neither_applies_nor_changes(kind, limit, monkeypatch):
    data = save(UPRIGHT, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert decode(data, "a").width == 96
    assert limit == Image.MAX_IMAGE_PIXELS


def test_too_many_pixels_are_refused_from_the_header():
    data = save(UPRIGHT, "PNG")
    header = b"IHDR" + struct.pack(">II", 20000, 15000) + data[24:29]
    with pytest.raises(InputError, match="20000×15000, past the limit of 260 megapixels"):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:], "a")
    data = save(UPRIGHT, "JPEG").replace(struct.pack(">HH", 64, 96), struct.pack(">HH", 30000, 60000))
    with pytest.raises(InputError, match="60000×30000, past the limit of 600 megapixels"):
        decode(data, "a")


@pytest.mark.parametrize("kind", FORMATS)
def test_cut_off_files_fail(kind):
    data = save(NOISE, kind)
    for length in (12, 40, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(InputError, match=r"^x/a: the file is cut off or damaged"):
            decode(data[:length], "x/a")


def test_a_download_that_stopped_in_a_file_of_full_length_fails():
    data = save(NOISE, "JPEG")
    with pytest.raises(InputError, match="cut off"):
        decode(data[: len(data) // 2].ljust(len(data), b"\0"), "a")
    assert decode(data + bytes(500), "padded by its camera").width == 96


@pytest.mark.parametrize(("data", "reason"), [(b"", "empty"), (b"<html>404</html>", "is not JPEG")])
def test_other_content_fails(data, reason):
    with pytest.raises(InputError, match=reason):
        decode(data, "a.jpg")


def test_the_time_taken_is_kept_and_broken_exif_is_harmless():
    for kind in ("JPEG", "HEIF", "AVIF", "PNG", "WEBP", "TIFF"):
        data = save(UPRIGHT, kind, exif=make_exif(taken="2019:07:14 18:30:05"))
        assert decode(data, "a").taken == datetime(2019, 7, 14, 18, 30, 5), kind
    for exif in (b"Exif\0\0junk", make_exif(6)[:20], make_exif(77)):
        assert decode(save(UPRIGHT, "JPEG", exif=exif), "a").orientation == 1


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("xmp", "year"),
    [
        (b'exif:DateTimeOriginal="2006-03-04T05:06:07"', 2006),
        (b"<photoshop:DateCreated>2006-03-04T05:06:07+01:00</photoshop:DateCreated>", 2006),
        (b"xmp:CreateDate='2007-03-04' exif:DateTimeOriginal='2006-03-04'", 2006),
        (b'xmp:ModifyDate="2006-03-04" photoshop:DateCreated="2006-11"', 2024),
    ],
)
def test_xmp_comes_after_the_time_taken_and_before_the_time_of_an_edit(kind, xmp, year):
    assert decode(save(UPRIGHT, kind, exif=make_exif(), xmp=xmp), "a").taken.year == year
    original = make_exif(taken="2019:07:14 18:30:05")
    assert decode(save(UPRIGHT, kind, exif=original, xmp=xmp), "a").taken.year == 2019


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_values_may_overlap_or_lie_outside(kind):
    entries = [(270, 2, 99, 9999), (271, 2, 24, 62), (274, 3, 1, 3), (306, 2, 20, 70)]
    exif = b"Exif\0\0II*\0\x08\0\0\0\4\0" + b"".join(struct.pack("<HHII", *entry) for entry in entries)
    decoded = decode(save(UPRIGHT, kind, exif=exif + b"\0\0\0\0Maker\0\0\0" + b"2011:04:05 06:07:08\0"), "a")
    assert (decoded.orientation, decoded.taken) == (3, datetime(2011, 4, 5, 6, 7, 8))


@pytest.mark.parametrize(("rules", "expected"), [(b"R03", (53, 161, 60)), (b"R98", (100, 160, 70))])
def test_adobe_rgb_is_known_from_exif(rules, expected):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIII", 8, 1, 0x8769, 4, 1, 26, 0)
    exif += struct.pack(">HHHIHHHHIII", 2, 0xA001, 3, 1, 0xFFFF, 0, 0xA005, 4, 1, 56, 0)
    exif += struct.pack(">HHHI4sI", 1, 1, 2, 4, rules, 0)
    data = save(Image.new("RGB", (8, 8), (100, 160, 70)), "JPEG", exif=exif, quality=100)
    assert np.abs(corners(decode(data, "a")) - expected).max() <= 3


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2019-07-04T08:03:05+02:00", datetime(2019, 7, 4, 8, 3, 5)),
        (b"2019/7/4 8:03\0", datetime(2019, 7, 4, 8, 3)),
        ("2019: 7: 4  8: 3: 5", datetime(2019, 7, 4, 8, 3, 5)),
        ("2019:07:04 24:03:05", datetime(2019, 7, 4, 0, 3, 5)),
        ("2019:07:04", datetime(2019, 7, 4)),
        ("0000:00:00 00:00:00", None),
        ("    :  :     :  :  ", None),
        ("04/07/2019", None),
        (None, None),
    ],
)
def test_odd_times(written, expected):
    assert parse_time(written) == expected


def make_dng(orientation=1):
    """A sensor's picture of the scene, behind a black thumbnail."""
    scene = STORED[orientation].astype(np.uint16) * 200
    mosaic = scene[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = scene[::2, ::2, 0], scene[1::2, 1::2, 2]
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        tags = [
            (50706, "B", 4, (1, 4, 0, 0)),
            (274, "H", 1, orientation),
            (306, "s", 0, "2020:02:03 04:05:06"),
        ]
        tiff.write(np.zeros((8, 12, 3), np.uint8), subfiletype=1, subifds=1, extratags=tags)
        tiff.write(
            mosaic, photometric="cfa", extratags=[(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        )
    return file.getvalue()


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("name", ["a.DNG", "renamed.tif"])
def test_raw_is_developed_and_never_taken_for_its_thumbnail(name, orientation):
    decoded = decode(make_dng(orientation), name, size=48)
    assert (decoded.width, decoded.height, decoded.orientation) == (96, 64, orientation)
    assert decoded.taken == datetime(2020, 2, 3, 4, 5, 6)
    assert corners(decoded).reshape(4, 3)[:3].argmax(axis=1).tolist() == [0, 1, 2]


def test_raw_that_cannot_be_developed_says_why(monkeypatch):
    with pytest.raises(InputError, match="RAW file is cut off"):
        decode(save(UPRIGHT, "TIFF")[:200], "a.nef")
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(InputError) as caught:
        decode(make_dng(), "a.dng")
    assert caught.value.reason == RAW_NEEDS_EXTRA


def test_real_files(shared_data):
    found = {
        file.name: decode(file.read_bytes(), file.name, size=100)
        for file in (shared_data / "formats").iterdir()
    }
    twins = [
        ("kimono.avif", "kimono.rotate90.avif"),
        *(("Landscape_1.jpg", f"Landscape_{n}.jpg") for n in "367"),
    ]
    for one, other in twins:
        assert np.abs(found[one].pixels.astype(int) - found[other].pixels).mean() < 4
    assert (found["IMG_2927.HEIC"].width, found["IMG_2927.HEIC"].taken.year) == (3024, 2020)
