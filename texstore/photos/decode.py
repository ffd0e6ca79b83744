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
from PIL.Image import Resampling

from texstore.errors import InputError
from texstore.photos import shrink
from texstore.photos.colour import (
    convert_coded_colours,
    convert_samples,
    convert_to_srgb,
    find_transform,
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
from texstore.photos.shrink import Extent, Resize, Size, as_image, as_pixels, average_blocks

if TYPE_CHECKING:
    from texstore.photos.tiff import Tiff

RAW_NEEDS_EXTRA = "camera RAW needs the rawpy package. Install it with: pip install rawpy"

_ORIENTATION_OF_LIBRAW_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


def decode(
    data: bytes,
    name: str,
    recipe: Mapping[str, Any] | None = None,
    *,
    size: int | str | None = None,
    resize: Resize = shrink.resize,
) -> Decoded:
    """Decode a file as a store's recipe says, or with a long side of at most `size` (800 by default).

    A fault in the file is an `InputError` about `name`, and a lack of memory is a `PassingError`.
    A caller that has loaded Numba may give its quicker `resize`, for the same pixels.
    """
    size, selection = size or (recipe or {}).get("size", 800), Selection.of(recipe or {})
    side = size if isinstance(size, int) else sys.maxsize
    with explain_damage(name):
        kind = "RAW" if _is_raw(data, name) else find_format(data, name)
        if kind == "TIFF":
            from texstore.photos.tiff import Tiff

            tiff = Tiff(io.BytesIO(data), name, selection)
            if size == FULL and tiff.is_large:
                return Decoded(**tiff.describe(), **reduce_plane(tiff))
            decoded = _decode_tiff(tiff, data, side, resize)
        elif selection.page > 1 or max(selection.bands, default=1) > 3:
            raise InputError(name, "it lacks the recipe's page or bands, which only a TIFF can have.")
        elif kind == "RAW":
            decoded = _select(_decode_raw(data, name, side, resize), selection)
        else:
            decoded = _decode_picture(data, name, kind, side, selection, resize)
        if size == FULL and reduction_of(decoded.shape) > 1:
            return replace(decoded, **reduce_plane(decoded.plane))
        return decoded


def fit_size(width: int, height: int, size: int) -> tuple[int, int]:
    """The working width and height of a photo."""
    scale = min(1.0, size / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _decode_tiff(tiff: Tiff, data: bytes, size: int, resize: Resize) -> Decoded:
    metadata = read_metadata(data)
    image = tiff.read_whole(data, metadata.orientation)
    small, missing = _shrink_data(image, image.info, image.size, fit_size(*image.size, size), resize)
    pixels = _make_srgb(small, image.info, metadata)
    decoded = Decoded(pixels, image.width, image.height, metadata.orientation, metadata.taken)
    scaled_from, unread = image.info.get("scaled_from"), tiff.count_unread_pages()
    return replace(decoded, scaled_from=scaled_from, missing=missing, unread_pages=unread)


def _decode_picture(
    data: bytes, name: str, kind: str, size: int, selection: Selection, resize: Resize
) -> Decoded:
    if kind == "JPEG XL":
        from texstore.photos.jpegxl import restore_jpeg

        if jpeg := restore_jpeg(data):
            kind, data = "JPEG", jpeg
    source: Image.Image | np.ndarray
    if kind == "JPEG":
        header = read_header(data)
        width, height = header.size
        source, info, divisor = read_jpeg(data, header, name, fit_size(width, height, size), selection.limits)
    else:
        source = _read_whole(data, name, kind, selection.limits)
        (width, height), info, divisor = source.size, source.info, 1
    metadata = read_metadata(info.get("exif") or b"", info.get("xmp") or b"")
    extent, target = (width / divisor, height / divisor), fit_size(width, height, size)
    small, missing = _shrink_data(source, info, extent, target, resize)
    pixels = _make_srgb(small, info, metadata)
    if kind in ("HEIF", "JPEG XL"):  # their decoders have turned the pixels already
        orientation = info.get("original_orientation") or metadata.orientation
        orientation = orientation if orientation in TURNS else 1
        decoded = Decoded(pixels, width, height, orientation, metadata.taken, missing=missing)
    else:
        decoded = _turn_upright(pixels, width, height, metadata.orientation, metadata.taken)
    decoded = replace(decoded, scaled_from=info.get("scaled_from"))
    return _select(decoded, selection._replace(limits=None) if "limits" in info else selection)


def _shrink_data(
    source: Image.Image | np.ndarray, info: Mapping[Any, Any], extent: Extent, target: Size, resize: Resize
) -> tuple[np.ndarray, np.ndarray | None]:
    """Shrink a picture that may have holes. Give too which of the pixels then lack most of their data."""
    if (missing := info.get("missing")) is None:
        return _shrink(source, extent, target, resize), None
    pixels = np.atleast_3d(np.array(source))
    fill_missing(pixels, missing)
    shares = shrink.resize(missing[..., None] * np.uint8(255), target, missing.shape[::-1], Resampling.BOX)
    missing = shares[..., 0] > 127
    return _shrink(pixels, extent, target, resize), missing if missing.any() else None


def _shrink(source: Image.Image | np.ndarray, extent: Extent, target: Size, resize: Resize) -> np.ndarray:
    """Average whole blocks while that leaves twice the target, then filter the rest of the way."""
    factor = max(1, int(max(extent) / max(target) / 2))
    if isinstance(source, np.ndarray):
        pixels = average_blocks(source, factor)
    else:
        source.load()
        if factor <= 2 and is_flat(source):  # every Pillow halves alike, and sooner
            pixels = as_pixels(source.reduce(2) if factor == 2 else source)
        else:
            strips = map(flatten, cut_strips(source, factor))
            pixels = np.concatenate([average_blocks(as_pixels(strip), factor) for strip in strips])
    if pixels.shape[1::-1] == target == extent:
        return pixels
    # The bilinear filter is widened by the scale, so it does not alias; the box filter would.
    return resize(pixels, target, (extent[0] / factor, extent[1] / factor), Resampling.BILINEAR)


def _make_srgb(pixels: np.ndarray, info: Mapping[Any, Any], metadata: Metadata) -> np.ndarray:
    """A profile comes first, then colour codes, then the colour space that EXIF names."""
    profile, codes = info.get("icc_profile"), info.get("colour_codes")
    if codes and not profile:
        return np.array(convert_coded_colours(as_image(pixels).convert("RGB"), *codes))
    profile = profile or (metadata.is_adobe_rgb and make_adobe_rgb_profile())
    if pixels.shape[2] == 3 and find_transform(profile, "RGB") is None:
        return np.require(pixels, requirements=["C", "W"])
    return np.array(convert_to_srgb(as_image(pixels), profile))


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
    if codes := image.info.get("nclx_profile"):
        image.info["colour_codes"] = codes["color_primaries"], codes["transfer_characteristics"]
    # Pillow does not report an AVIF's codes. They start the first colour box of its header.
    elif kind == "AVIF" and (box := data.find(b"colrnclx", 0, data.find(b"mdat"))) >= 0:
        image.info["colour_codes"] = struct.unpack_from(">HH", data, box + 8)
    return image


def _turn_upright(
    pixels: np.ndarray, width: int, height: int, orientation: int, taken: datetime | None
) -> Decoded:
    if orientation in TURNS:
        pixels = np.array(as_image(pixels).transpose(TURNS[orientation]))
    if orientation >= 5:
        width, height = height, width
    return Decoded(pixels, width, height, orientation, taken)


def _is_raw(data: bytes, name: str) -> bool:
    """Most RAW files are TIFFs whose first picture is a thumbnail, which a TIFF decoder would take."""
    if split_suffix(name)[1] in RAW_SUFFIXES:
        return bool(data) and not data.startswith(b"\xff\xd8\xff")  # photo services export JPEGs so named
    if not data.startswith(TIFF_STARTS):
        return False
    tags = read_tags(data)
    has_more, is_reduced = Base.SubIFDs in tags, tags.get(Base.NewSubfileType) in (1, 3)
    return Base.DNGVersion in tags or (has_more and is_reduced) or data[8:10] == b"CR"


def _decode_raw(data: bytes, name: str, size: int, resize: Resize) -> Decoded:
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
    small = _shrink(pixels, pixels.shape[1::-1], fit_size(width, height, size), resize)
    pixels = _make_srgb(small, {}, Metadata(1, None, is_adobe_rgb=False))
    return _turn_upright(pixels, width, height, _ORIENTATION_OF_LIBRAW_FLIP[flip & 7], taken)
