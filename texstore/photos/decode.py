"""Decode a photo to upright sRGB pixels at the working size."""

from __future__ import annotations

import contextlib
import io
import struct
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from texstore.errors import InputError
from texstore.photos.colour import (
    convert_coded_colours,
    convert_samples,
    convert_to_srgb,
    flatten,
    is_flat,
    make_adobe_rgb_profile,
)
from texstore.photos.exif import TIFF_STARTS, read_metadata, read_tags
from texstore.photos.formats import (
    TURNS,
    check_pixels,
    cut_strips,
    explain_damage,
    find_format,
    open_picture,
    read_jpeg2000,
)
from texstore.photos.jpeg import read_header, read_jpeg
from texstore.photos.names import RAW_SUFFIXES, split_suffix

RAW_NEEDS_EXTRA = "camera RAW needs the rawpy package. Install it with: pip install rawpy"

_ORIENTATION_OF_LIBRAW_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


@dataclass(frozen=True, eq=False)
class Decoded:
    pixels: np.ndarray  # uint8, (rows, columns, 3), upright, sRGB
    width: int  # of the upright original
    height: int
    orientation: int = 1  # the EXIF orientation that was undone
    taken: datetime | None = None  # on the camera's clock, with no time zone
    scaled_from: tuple[float, float] | None = None  # black and white, if the data's own range set them


def decode(data: bytes, name: str, *, size: int = 800) -> Decoded:
    """Decode a file so that its long side is at most `size`.

    A fault in the file is an `InputError` about `name`, and a lack of memory is a `PassingError`.
    """
    with explain_damage(name):
        if _is_raw(data, name):
            return _decode_raw(data, name, size)
        return _decode_picture(data, name, size)


def fit_size(width: int, height: int, size: int) -> tuple[int, int]:
    """The working width and height of a photo."""
    scale = min(1.0, size / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _decode_picture(data: bytes, name: str, size: int) -> Decoded:
    kind = find_format(data, name)
    if kind == "JPEG XL":
        from texstore.photos.jpegxl import restore_jpeg

        if jpeg := restore_jpeg(data):
            kind, data = "JPEG", jpeg
    if kind == "JPEG":
        header = read_header(data)
        width, height = header.size
        image, divisor = read_jpeg(data, header, name, fit_size(width, height, size))
    else:
        image, divisor = _read_whole(data, name, kind), 1
        width, height = image.size
    info = image.info
    exif = data if kind == "TIFF" else info.get("exif") or b""
    orientation, taken, is_adobe_rgb = read_metadata(exif, b"" if kind == "TIFF" else info.get("xmp") or b"")

    small = _shrink(image, (width / divisor, height / divisor), fit_size(width, height, size))
    if profile := info.get("icc_profile"):
        small = convert_to_srgb(small, profile)
    elif codes := _find_colour_codes(image, data):
        small = convert_coded_colours(convert_to_srgb(small, None), *codes)
    else:
        small = convert_to_srgb(small, make_adobe_rgb_profile() if is_adobe_rgb else None)

    if kind in ("HEIF", "TIFF", "JPEG XL"):  # their decoders have turned the pixels already
        orientation = info.get("original_orientation") or orientation
        decoded = Decoded(np.array(small), width, height, orientation if orientation in TURNS else 1, taken)
    else:
        decoded = _turn_upright(small, width, height, orientation, taken)
    return replace(decoded, scaled_from=info.get("scaled_from"))


def _read_whole(data: bytes, name: str, kind: str) -> Image.Image:
    """Decode at full size, to 8 bits. The libraries for rarer formats are loaded when one is met."""
    if kind == "TIFF":
        from texstore.photos.tiff import read_tiff

        return read_tiff(data, name, read_metadata(data).orientation)
    if kind == "JPEG XL":
        from texstore.photos.jpegxl import read_jpegxl

        return read_jpegxl(data, name)
    if kind == "JPEG 2000":
        return read_jpeg2000(data, name)
    image = open_picture(data, name)
    if (
        kind == "PNG" and data[24] == 16
    ):  # Pillow would drop the low byte of colours, which may be all they use
        import imagecodecs

        deep = convert_samples(imagecodecs.png_decode(data))
        deep.info |= {key: value for key, value in image.info.items() if key != "transparency"}
        return deep
    return image


def _find_colour_codes(image: Image.Image, data: bytes) -> tuple[int, int] | None:
    if codes := image.info.get("colour_codes"):
        return codes
    if codes := image.info.get("nclx_profile"):
        return codes["color_primaries"], codes["transfer_characteristics"]
    # Pillow does not report an AVIF's codes. They start the first colour box of its header.
    if image.format == "AVIF" and (box := data.find(b"colrnclx", 0, data.find(b"mdat"))) >= 0:
        return struct.unpack_from(">HH", data, box + 8)
    return None


def _turn_upright(
    small: Image.Image, width: int, height: int, orientation: int, taken: datetime | None
) -> Decoded:
    if orientation in TURNS:
        small = small.transpose(TURNS[orientation])
    if orientation >= 5:
        width, height = height, width
    return Decoded(np.array(small), width, height, orientation, taken)


def _shrink(image: Image.Image, extent: tuple[float, float], target: tuple[int, int]) -> Image.Image:
    """Average whole blocks while that leaves twice the target, then filter the rest of the way."""
    image.load()
    factor = max(1, int(max(extent) / max(target) / 2))
    if not is_flat(image):
        strips = [np.asarray(flatten(strip).reduce(factor)) for strip in cut_strips(image, factor)]
        image = Image.fromarray(np.concatenate(strips))
    elif factor > 1:
        image = image.reduce(factor)
    # Pillow widens the bilinear filter by the scale, so it does not alias; the box filter would.
    return image.resize(target, Image.Resampling.BILINEAR, box=(0, 0, extent[0] / factor, extent[1] / factor))


def _is_raw(data: bytes, name: str) -> bool:
    """Most RAW files are TIFFs whose first picture is a thumbnail, which a TIFF decoder would take."""
    if split_suffix(name)[1] in RAW_SUFFIXES:
        return bool(data) and not data.startswith(b"\xff\xd8\xff")  # photo services export JPEGs so named
    if not data.startswith(TIFF_STARTS):
        return False
    tags = read_tags(data)
    has_more, is_reduced = Base.SubIFDs in tags, tags.get(Base.NewSubfileType) in (1, 3)
    return Base.DNGVersion in tags or (has_more and is_reduced) or data[8:10] == b"CR"


def _decode_raw(data: bytes, name: str, size: int) -> Decoded:
    try:
        import rawpy
    except ImportError:
        raise InputError(name, RAW_NEEDS_EXTRA) from None

    taken = read_metadata(data).taken
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            width, height, flip = raw.sizes.width, raw.sizes.height, raw.sizes.flip
            check_pixels((width, height), name)
            # Half size needs no demosaicing. The curve is sRGB's.
            half = max(width, height) >= 2 * size
            pixels = raw.postprocess(half_size=half, use_camera_wb=True, user_flip=0, gamma=(2.4, 12.92))
            if taken is None:
                with contextlib.suppress(Exception):
                    taken = raw.other.timestamp if raw.other.timestamp.year > 1970 else None
    except rawpy.LibRawUnsufficientMemoryError as error:
        raise MemoryError from error
    except rawpy.LibRawError as error:
        reason = "the RAW file is cut off, damaged or from a camera that rawpy does not know."
        raise InputError(name, f"{reason} Export it as JPEG or DNG.") from error
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    small = convert_to_srgb(_shrink(image, image.size, fit_size(width, height, size)), None)
    return _turn_upright(small, width, height, _ORIENTATION_OF_LIBRAW_FLIP[flip & 7], taken)
