"""Damaged files fail as damaged, and no other file does."""

import io
import re
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import simplejpeg
import skimage.data
import tifffile
from PIL import Image, PngImagePlugin

from tests.photos.test_decode import NOISE, UPRIGHT, save
from texstore.errors import InputError, PassingError
from texstore.photos.decode import decode, fit_size

PHOTO = skimage.data.astronaut()[:300, :403]
END = b"\xff\xd9"
JPEGS = [
    {},
    {"optimize": True},
    {"progressive": True},
    {"restart_marker_rows": 1},
    {"subsampling": 0, "quality": 95},
]


def assert_damaged(data):
    with pytest.raises(InputError, match="cut off or damaged"):
        decode(data, "a", size=100)


def assert_same(data, sound):
    assert np.array_equal(decode(data, "a", size=100).pixels, decode(sound, "a", size=100).pixels)


def zero(data, start, end):
    start, end = int(start * len(data)), int(end * len(data))
    return data[:start] + bytes(end - start) + data[end:]


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("size", [403, 201, 100, 50])
def test_a_jpeg_has_the_pixels_that_pillow_gives(options, mode, size):
    """An image's identity is a hash of them."""
    data = save(Image.fromarray(PHOTO).convert(mode), "JPEG", **options)
    image, target = Image.open(io.BytesIO(data)), fit_size(403, 300, size)
    box = image.draft(None, target)[1]
    expected = image.resize(target, Image.Resampling.BILINEAR, box=box).convert("RGB")
    assert np.array_equal(decode(data, "a", size=size).pixels, expected)


@pytest.mark.parametrize("options", JPEGS)
def test_a_sound_jpeg_is_decoded_once(options, monkeypatch):
    calls, real = [], simplejpeg.decode_jpeg
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda *a, **k: calls.append(1) or real(*a, **k))
    decode(save(PHOTO, "JPEG", **options) + bytes(500), "a")
    assert len(calls) == 1


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.85])
def test_a_jpeg_with_pixels_missing_fails(options, share):
    data = save(PHOTO, "JPEG", **options)
    cut = data[: int(share * len(data))]
    assert_damaged(cut)
    assert_damaged(cut + END)
    assert_damaged(zero(data, share, 1))
    assert_damaged(zero(data, share, 1)[:-2] + END)
    assert_damaged(zero(data, share, share + 0.1))


def test_a_progressive_jpeg_cut_between_scans_fails():
    data = save(PHOTO, "JPEG", progressive=True)
    for scan in list(re.finditer(b"\xff\xda", data))[1:]:
        assert_damaged(data[: scan.start()] + END)


def test_a_hole_in_the_last_scan_of_a_progressive_jpeg_fails():
    data = save(PHOTO, "JPEG", progressive=True, quality=90)
    for start in range(data.rindex(b"\xff\xda") + 50, len(data) - 600, 500):
        assert_damaged(data[:start] + bytes(512) + data[start + 512 :])


@pytest.mark.parametrize("options", [{"optimize": True}, {"progressive": True}])
@pytest.mark.parametrize("quality", [30, 75, 100])
def test_regular_patterns_are_not_taken_for_holes(options, quality):
    rows, columns = np.indices((512, 1024))
    patterns = [columns // 4, (rows + columns) // 6, *(columns // side % 2 * 255 for side in (1, 2, 4, 8))]
    for pattern in [*patterns, (rows + columns) % 2 * 255, (rows + columns) % 2 * 9, rows % 8 * 30]:
        for pixels in (pattern.astype(np.uint8), ~pattern.astype(np.uint8)):
            assert decode(save(pixels, "JPEG", quality=quality, **options), "a", size=64).width == 1024


def make_untidy(data):
    """Flaws that cameras leave in sound files, at each of which libjpeg warns."""
    scan = data.index(b"\xff\xda")
    yield data[:scan] + b"junk" + data[scan:]
    yield data.replace(b"JFIF\0\1", b"JFIF\0\2")
    yield data[:-2] + b"padding" * 9 + END
    yield data[:-2] + bytes(999) + END
    yield data[:-2] + bytes(999)
    yield data[:-2]
    if b"\xff\xc2" not in data:
        yield data[: scan + 12] + b"\0" + data[scan + 13 :]  # Samsung's wrong last coefficient


@pytest.mark.parametrize("options", JPEGS)
def test_an_untidy_jpeg_goes_in_unless_it_is_also_cut(options):
    data = save(PHOTO, "JPEG", **options)
    for untidy in make_untidy(data):
        assert_same(untidy, data)
        assert_damaged(untidy[: len(data) // 2] + END)


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("grey", [0, 128, 255])
def test_flat_areas_are_not_taken_for_holes(options, grey):
    """With fitted codes they are long runs of zeros, and mid-grey is what libjpeg paints into a gap."""
    page = np.full((1200, 1600, 3), grey, np.uint8)
    page[600:664, :96] = UPRIGHT
    data = save(page, "JPEG", **options)
    assert bytes(64) in data or not {"optimize", "progressive"} & options.keys()
    assert_same(data[:-2], data)
    assert_same(data + bytes(500), data)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_heic_and_avif_with_pixels_missing_fail(kind):
    data = save(PHOTO, kind, quality=80, exif=b"Exif\0\0II*\0\x08" + bytes(900))
    assert decode(data, "a").width == 403
    for damaged in (data[: len(data) // 2], data[:-1200], zero(data, 0.5, 1), zero(data, 0.4, 0.5)):
        assert_damaged(damaged)
    assert decode(save(Image.new("RGBA", (1024, 1024)), kind), "a").width == 1024


@pytest.mark.parametrize(
    "encode",
    [
        imagecodecs.jpegxl_encode,
        imagecodecs.jpeg2k_encode,
        imagecodecs.png_encode,
        lambda pixels: tifffile.imwrite(file := io.BytesIO(), pixels) or file.getvalue(),
        lambda pixels: tifffile.imwrite(file := io.BytesIO(), pixels, compression="lzw") or file.getvalue(),
    ],
)
@pytest.mark.parametrize("pixels", [NOISE, NOISE.astype(np.uint16) * 201])
def test_other_formats_fail_when_cut(encode, pixels):
    data = bytes(encode(pixels))
    for length in (14, 60, len(data) // 2, len(data) * 9 // 10):
        assert_damaged(data[:length])


@pytest.mark.parametrize(
    "start",
    [
        b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom",
        b"\0\0\0\x14ftypqt  \0\0\0\0qt  ",
        b"\0\0\0\x08wide",
        b"RIFF\0\0\0\0AVI LIST",
        b"\x1aE\xdf\xa3",
    ],
)
def test_a_video_is_called_a_video(start):
    with pytest.raises(InputError, match="the content is a video"):
        decode(start + bytes(100), "a.heic")


def test_no_metadata_costs_a_png_its_place():
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", " " * 3_000_000 + 'xmp:CreateDate="2006-03-04"', zip=True)
    texts.add_text("workflow", "x" * 3_000_000, zip=True)
    plain, data = save(NOISE, "PNG"), save(NOISE, "PNG", pnginfo=texts, icc_profile=bytes(3_000_000))
    assert_same(data, plain)
    assert decode(data, "a").taken.year == 2006
    body = b"zTXtnote\0\0" + zlib.compress(bytes(3_000_000))
    late = struct.pack(">I", len(body) - 4) + body + b"\0\0\0\0"  # with a wrong checksum
    assert_same(plain[:-12] + late + plain[-12:], plain)


def test_a_feature_that_no_decoder_has_is_not_damage():
    tiff = save(NOISE, "TIFF").replace(
        struct.pack("<HHIH", 259, 3, 1, 1), struct.pack("<HHIH", 259, 3, 1, 32909)
    )
    bmp = save(NOISE, "BMP")
    for data in (tiff, bmp[:30] + b"\5" + bmp[31:], b"\x89PNG\r\n\x1a\n\0\0\0\4CgBI"):
        with pytest.raises(InputError, match="does not read this kind of file"):
            decode(data, "a")


@pytest.mark.parametrize("error", [MemoryError(), ValueError("Insufficient memory (case 4)")])
def test_a_lack_of_memory_passes(error, monkeypatch):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(simplejpeg, "decode_jpeg", fail)
    with pytest.raises(PassingError, match="memory ran out"):
        decode(save(NOISE, "JPEG"), "a")


def test_a_vague_error_is_damage_only_if_there_is_memory(monkeypatch):
    data = zero(bytes(imagecodecs.jpeg2k_encode(NOISE)), 0.5, 1)
    assert_damaged(data)
    real = np.empty
    monkeypatch.setattr(np, "empty", lambda shape, *more: real(2**60 if shape == 2**30 else shape, *more))
    with pytest.raises(PassingError, match="memory ran out"):
        decode(data, "a")


def test_real_photos_fail_once_damaged(shared_data):
    files = [*(shared_data / "camera").iterdir(), *(shared_data / "formats").glob("*.[hHa][eEv]*")]
    for file in files:
        data = file.read_bytes()
        assert decode(data, file.name, size=100).width > 100
        assert_damaged(data[: len(data) // 2] + END)
        assert_damaged(zero(data, 0.5, 0.52))
