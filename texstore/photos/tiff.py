"""Read the first page of a TIFF. Pillow takes the 8-bit kinds that photos have, and tifffile the rest."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from texstore.errors import InputError
from texstore.photos.colour import convert_samples
from texstore.photos.formats import TURNS, check_pixels, open_picture

_MAX_BYTES = 2**32  # of samples, once decoded
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
_ICC_PROFILE = 34675


def read_tiff(data: bytes, name: str, orientation: int) -> Image.Image:
    """Decode to upright pixels. Call it inside `explain_damage`."""
    page = _open_page(data, name)
    _check_bands(page, name)
    if _suits_pillow(page) and (image := _try_pillow(data, name)):
        return image
    image = _convert(_read_samples(page, data, name), page)
    image.info["icc_profile"] = page.tags.valueof(_ICC_PROFILE)
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def read_tiff_mask(data: bytes, name: str) -> Image.Image:
    """Decode to the values as they are stored, which may be NumPy's usual 64 bits."""
    if image := _try_pillow(data, name):
        return image
    values = _read_samples(_open_page(data, name), data, name)
    if values.shape[2] == 3 and values.dtype == np.uint8:
        return Image.fromarray(values)
    if values.shape[2] > 1:
        raise NotImplementedError(f"a mask of {values.shape[2]} channels of {values.dtype}")
    narrow = values[..., 0].astype(np.float32 if values.dtype.kind == "f" else np.int32)
    if values.dtype.kind != "f" and (narrow != values[..., 0]).any():
        raise InputError(name, "the mask has values of more than 32 bits. Number its regions from 1.")
    return Image.fromarray(narrow)


def _open_page(data: bytes, name: str) -> Any:
    pages = tifffile.TiffFile(io.BytesIO(data)).pages
    if not pages or not (pages.first.imagewidth and pages.first.dataoffsets):
        raise EOFError("its header is not whole")
    check_pixels((pages.first.imagewidth, pages.first.imagelength), name)
    return pages.first


def _suits_pillow(page: Any) -> bool:
    """It cuts deep samples short, misreads some further channels, and prints its lack of WebP."""
    has_odd_channels = page.samplesperpixel > 1 and (
        page.photometric in _GREYS or (page.extrasamples and page.planarconfig == PLANARCONFIG.SEPARATE)
    )
    return page.dtype in (np.uint8, bool) and not has_odd_channels and page.compression != COMPRESSION.WEBP


def _try_pillow(data: bytes, name: str) -> Image.Image | None:
    """Pillow's errors do not tell a layout that it lacks from damage, so tifffile has the last word."""
    with contextlib.suppress(
        OSError, SyntaxError, ValueError, KeyError, TypeError, UserWarning, Image.DecompressionBombError
    ):
        image = open_picture(data, name)
        image.load()
        return image
    return None


def _check_bands(page: Any, name: str) -> None:
    """Three bands of "grey" are taken for RGB, which is how GDAL writes it."""
    bands = page.samplesperpixel - _has_alpha(page)
    if page.photometric in _GREYS and bands not in (1, 3):
        raise InputError(
            name,
            f"the TIFF has {bands} bands, and texstore cannot yet choose among bands. "
            "Save one of them as grey, or three as RGB.",
        )


def _has_alpha(page: Any) -> bool:
    return any(extra in _ALPHAS for extra in page.extrasamples)


def _read_samples(page: Any, data: bytes, name: str) -> np.ndarray:
    """Decode to rows, columns and channels."""
    # tifffile would fill a missing strip with zeros.
    ends = (start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=False))
    if (end := max(ends, default=0)) > len(data):
        raise EOFError(f"it has {len(data):,} bytes, and its header promises {end:,}")
    if not all(page.databytecounts) and not (page.is_tiled or page.is_geotiff):  # maps may be sparse
        raise EOFError("some of its strips were never written")
    if page.dtype is None:
        raise NotImplementedError(f"a TIFF with samples of {page.bitspersample} bits")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise NotImplementedError(f"a TIFF with compression number {int(page.compression)}")
    if page.nbytes > _MAX_BYTES:
        raise InputError(
            name,
            f"its samples fill {page.nbytes / 2**30:.1f} GiB, and the limit is {_MAX_BYTES >> 30}. "
            "Save a smaller copy.",
        )
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # a volume gives its first slice
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)


def _convert(samples: np.ndarray, page: Any) -> Image.Image:
    bits = page.bitspersample if isinstance(page.bitspersample, int) else None
    colours = samples.shape[2] - len(page.extrasamples)
    kind = page.photometric
    if kind in _GREYS or kind == PHOTOMETRIC.CFA:
        mode = "RGB" if samples.shape[2] - _has_alpha(page) == 3 else "L"
    elif kind == PHOTOMETRIC.PALETTE:
        return convert_samples((page.colormap.T >> 8).astype(np.uint8)[samples[..., 0].astype(np.uint16)])
    elif kind == PHOTOMETRIC.SEPARATED and colours == 4:
        mode = "CMYK"
    elif kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.LINEAR_RAW, PHOTOMETRIC.LOGLUV) or (
        kind == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS
    ):
        mode = "RGB"
    elif kind in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) and samples.dtype.kind == "u" and colours == 3:
        top_bytes = np.ascontiguousarray(samples[..., :3] >> (page.bitspersample - 8), np.uint8)
        return Image.frombytes(
            "LAB" if kind == PHOTOMETRIC.CIELAB else "YCbCr", samples.shape[1::-1], top_bytes
        )
    else:
        raise NotImplementedError(
            f"a TIFF of {colours} channels in the colour space {getattr(kind, 'name', kind)}"
        )
    alphas = [colours + place for place, extra in enumerate(page.extrasamples) if extra in _ALPHAS]
    if samples.shape[2] > len(mode) + len(alphas[:1]):
        samples = samples[..., [*range(len(mode)), *alphas[:1]]]
    return convert_samples(
        samples,
        bits=bits,
        mode=mode,
        inverted=kind == PHOTOMETRIC.MINISWHITE,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
    )
