"""Decode a photo to upright sRGB pixels at the working size."""

from __future__ import annotations

import contextlib
import io
import struct
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import Image, ImageFile

from texstore.errors import InputError
from texstore.photos.colour import convert_coded_colours, convert_to_srgb, find_white, flatten, is_flat
from texstore.photos.exif import read_exif, read_taken
from texstore.photos.formats import TIFF_STARTS, TURNS, check_pixels, cut_strips, explain_damage, open_picture
from texstore.photos.names import RAW_SUFFIXES, split_suffix

RAW_NEEDS_EXTRA = "camera RAW needs the rawpy package. In texstore's source folder, run: pip install '.[raw]'"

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
    """Decode a file so that its long side is at most `size`. Any failure is an `InputError` about `name`."""
    with explain_damage(name):
        if _is_raw(data, name):
            return _decode_raw(data, name, size)
        return _decode_picture(open_picture(data, name), data, size)


def fit_size(width: int, height: int, size: int) -> tuple[int, int]:
    """The working width and height of a photo."""
    scale = min(1.0, size / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _decode_picture(image: ImageFile.ImageFile, data: bytes, size: int) -> Decoded:
    width, height = image.size
    target = fit_size(width, height, size)
    extent: tuple[float, float] = image.size
    if image.format == "JPEG" and (drafted := image.draft(None, target)):
        extent = drafted[1][2:]
    elif image.format == "PNG":
        image.load()  # its EXIF may follow the pixels, and `read_exif` would hide a failure to load them
    orientation, taken = read_exif(image)
    small = convert_to_srgb(_shrink(image, extent, target), image.info.get("icc_profile"))
    if not image.info.get("icc_profile") and (codes := _find_colour_codes(image, data)):
        small = convert_coded_colours(small, *codes)
    if image.format in ("HEIF", "TIFF"):  # their decoders have turned the pixels already
        orientation = image.info.get("original_orientation") or orientation
        return Decoded(np.array(small), width, height, orientation if orientation in TURNS else 1, taken)
    return _turn_upright(small, width, height, orientation, taken)


def _find_colour_codes(image: Image.Image, data: bytes) -> tuple[int, int] | None:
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
        white = find_white(image)
        strips = [np.asarray(flatten(strip, white).reduce(factor)) for strip in cut_strips(image, factor)]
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
    with contextlib.suppress(Exception):
        tags = _read_tiff_tags(data)
        is_dng, has_more, is_reduced = 50706 in tags, 330 in tags, tags.get(254, 0) & 1
        return bool(is_dng or (has_more and is_reduced) or data[8:10] == b"CR")
    return False


def _read_tiff_tags(data: bytes) -> Image.Exif:
    tags = Image.Exif()
    tags.load(data)
    return tags


def _decode_raw(data: bytes, name: str, size: int) -> Decoded:
    try:
        import rawpy
    except ImportError:
        raise InputError(name, RAW_NEEDS_EXTRA) from None

    taken = None
    with contextlib.suppress(Exception):
        taken = read_taken(_read_tiff_tags(data))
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
    except rawpy.LibRawError as error:
        reason = "the RAW file is cut off, damaged or from a camera that rawpy does not know."
        raise InputError(name, f"{reason} Export it as JPEG or DNG.") from error
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    small = convert_to_srgb(_shrink(image, image.size, fit_size(width, height, size)), None)
    return _turn_upright(small, width, height, _ORIENTATION_OF_LIBRAW_FLIP[flip & 7], taken)
