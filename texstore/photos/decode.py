"""Decode a photo to upright sRGB pixels at the working size."""

from __future__ import annotations

import contextlib
import io
import struct
import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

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
from texstore.photos.exif import TIFF_STARTS, Metadata, read_metadata, read_tags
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
from texstore.photos.planes import FULL, Decoded, Selection, fill_missing, reduce_plane, reduction_of

if TYPE_CHECKING:
    from texstore.photos.tiff import Tiff

RAW_NEEDS_EXTRA = "camera RAW needs the rawpy package. Install it with: pip install rawpy"

_ORIENTATION_OF_LIBRAW_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


def decode(
    data: bytes, name: str, recipe: Mapping[str, Any] | None = None, *, size: int | str | None = None
) -> Decoded:
    """Decode a file as a store's recipe says, or with a long side of at most `size` (800 by default).

    A fault in the file is an `InputError` about `name`, and a lack of memory is a `PassingError`.
    """
    size, selection = size or (recipe or {}).get("size", 800), Selection.of(recipe or {})
    side = size if isinstance(size, int) else sys.maxsize
    with explain_damage(name):
        kind = "RAW" if _is_raw(data, name) else find_format(data, name)
        if kind == "TIFF":
            from texstore.photos.tiff import open_tiff

            tiff = open_tiff(data, name, selection)
            if size == FULL and tiff.is_large:
                return Decoded(**tiff.describe(), **reduce_plane(tiff))
            decoded = _decode_tiff(tiff, data, side)
        elif selection.page > 1 or max(selection.bands, default=1) > 3:
            raise InputError(name, "it lacks the recipe's page or bands, which only a TIFF can have.")
        elif kind == "RAW":
            decoded = _select(_decode_raw(data, name, side), selection)
        else:
            decoded = _decode_picture(data, name, kind, side, selection)
        if size == FULL and reduction_of(decoded.shape) > 1:
            return replace(decoded, **reduce_plane(decoded.plane))
        return decoded


def fit_size(width: int, height: int, size: int) -> tuple[int, int]:
    """The working width and height of a photo."""
    scale = min(1.0, size / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _decode_tiff(tiff: Tiff, data: bytes, size: int) -> Decoded:
    metadata = read_metadata(data)
    image = tiff.read_whole(data, metadata.orientation)
    pixels, missing = _make_working_pixels(image, image.size, fit_size(*image.size, size), metadata, data)
    decoded = Decoded(np.array(pixels), image.width, image.height, metadata.orientation, metadata.taken)
    scaled_from, unread = image.info.get("scaled_from"), tiff.count_unread_pages()
    return replace(decoded, scaled_from=scaled_from, missing=missing, unread_pages=unread)


def _decode_picture(data: bytes, name: str, kind: str, size: int, selection: Selection) -> Decoded:
    if kind == "JPEG XL":
        from texstore.photos.jpegxl import restore_jpeg

        if jpeg := restore_jpeg(data):
            kind, data = "JPEG", jpeg
    if kind == "JPEG":
        header = read_header(data)
        width, height = header.size
        image, divisor = read_jpeg(data, header, name, fit_size(width, height, size), selection.limits)
    else:
        image, divisor = _read_whole(data, name, kind, selection.limits), 1
        width, height = image.size
    info = image.info
    metadata = read_metadata(info.get("exif") or b"", info.get("xmp") or b"")
    extent, target = (width / divisor, height / divisor), fit_size(width, height, size)
    small, missing = _make_working_pixels(image, extent, target, metadata, data)
    if kind in ("HEIF", "JPEG XL"):  # their decoders have turned the pixels already
        orientation = info.get("original_orientation") or metadata.orientation
        orientation = orientation if orientation in TURNS else 1
        decoded = Decoded(np.array(small), width, height, orientation, metadata.taken, missing=missing)
    else:
        decoded = _turn_upright(small, width, height, metadata.orientation, metadata.taken)
    decoded = replace(decoded, scaled_from=info.get("scaled_from"))
    return _select(decoded, selection._replace(limits=None) if "limits" in info else selection)


def _make_working_pixels(
    image: Image.Image, extent: tuple[float, float], target: tuple[int, int], metadata: Metadata, data: bytes
) -> tuple[Image.Image, np.ndarray | None]:
    """Shrink a picture and convert it to sRGB. Give too which of the pixels then lack most of their data."""
    source, missing = image, image.info.get("missing")
    if missing is not None:
        pixels = np.array(image)
        fill_missing(pixels, missing)
        source = Image.frombytes(image.mode, image.size, pixels)
        missing = np.asarray(Image.fromarray(missing).convert("L").resize(target, Image.Resampling.BOX)) > 127
    small = _shrink(source, extent, target)
    if profile := image.info.get("icc_profile"):
        small = convert_to_srgb(small, profile)
    elif codes := _find_colour_codes(image, data):
        small = convert_coded_colours(convert_to_srgb(small, None), *codes)
    else:
        small = convert_to_srgb(small, make_adobe_rgb_profile() if metadata.is_adobe_rgb else None)
    return small, missing if missing is not None and missing.any() else None


def _select(decoded: Decoded, selection: Selection) -> Decoded:
    """Take a recipe's bands and range from 8-bit RGB."""
    pixels = decoded.pixels
    if selection.bands:
        pixels = pixels.take(np.resize(selection.bands, 3) - 1, axis=2)
    if selection.limits:
        pixels = np.array(convert_samples(pixels, limits=selection.limits))
    return replace(decoded, pixels=pixels)


def _read_whole(data: bytes, name: str, kind: str, limits: tuple[float, float] | None) -> Image.Image:
    """Decode at full size, to 8 bits. The libraries for rarer formats are loaded when one is met."""
    if kind == "JPEG XL":
        from texstore.photos.jpegxl import read_jpegxl

        return read_jpegxl(data, name, limits)
    if kind == "JPEG 2000":
        return read_jpeg2000(data, name, limits)
    image = open_picture(data, name)
    # Pillow would drop the low byte of 16-bit colours, which may be all they use.
    if kind == "PNG" and data[24] == 16:
        import imagecodecs

        deep = convert_samples(imagecodecs.png_decode(data), limits=limits)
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
    if image.size == target == extent:
        return image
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
