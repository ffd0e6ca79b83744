"""Bring samples of any type, transparency and colour profile to 8-bit sRGB."""

from __future__ import annotations

import functools
import io
import math
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform


_SAMPLE_PIXELS = 500_000  # that the range is judged from
_STRIP_PIXELS = 1_000_000
_OUTLIERS = 0.002  # the share of values at each end that may be hot or dead pixels

_LINEAR, _PQ, _HLG = 8, 16, 18
# From linear BT.2020 and Display P3 to linear sRGB.
_TO_SRGB = {
    9: ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188)),
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0982)),
}


def convert_samples(
    samples: np.ndarray,
    *,
    bits: int | None = None,
    mode: str | None = None,
    inverted: bool = False,
    premultiplied: bool = False,
    limits: tuple[float, float] | None = None,
    no_data: float | None = None,
) -> Image.Image:
    """Make an opaque picture.

    Its `info` has the ``limits`` that became black and white, the same as ``scaled_from`` if they are the
    data's own range, and a ``missing`` mask if any pixel has no data.

    Parameters
    ----------
    samples
        Rows, columns and, optionally, channels. A channel after the colours is alpha.
    bits
        The depth that the file states, if it is less than the type's.
    mode
        "L", "RGB" or "CMYK". By default, one or two channels are grey and more are RGB.
    inverted
        Whether zero is white.
    premultiplied
        Whether the colours have been multiplied by alpha.
    limits
        The values of black and white. By default they are chosen from the type and the data.
    no_data
        The value that marks a pixel as missing, as NaN and the infinities always do.
    """
    samples = np.atleast_3d(np.abs(samples) if samples.dtype.kind == "c" else samples)
    mode = mode or ("L" if samples.shape[2] < 3 else "RGB")
    colours = len(mode)
    bits = bits or 8 * samples.dtype.itemsize
    full = {"f": 1, "b": 1, "u": 2**bits - 1, "i": 2 ** (bits - 1) - 1}[samples.dtype.kind]
    missing = _find_missing(samples[..., :colours], no_data)
    black, white, is_own = *(limits or (0.0, float(full))), False
    is_deep = samples.dtype.kind != "b" and (samples.dtype.kind != "u" or bits > 8)
    if limits is None and mode != "CMYK" and is_deep:
        black, white, is_own = _choose_range(samples[..., :colours], missing, full)

    def scale(strip: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            values: np.ndarray = strip.astype(np.float32 if strip.itemsize <= 2 else np.float64)
            values = np.nan_to_num((values - black) * (255 / (white - black))).clip(0, 255)
        return 255 - values if inverted else values

    pixels = np.empty((*samples.shape[:2], colours), np.uint8)
    step = max(1, _STRIP_PIXELS // samples.shape[1])
    for top in range(0, len(samples), step):
        strip, out = samples[top : top + step], pixels[top : top + step]
        if strip.shape[2] > colours:
            values = scale(strip[..., :colours])
            alpha = np.nan_to_num(strip[..., colours, None] / np.float32(full)).clip(0, 1)
            paper = 0 if mode == "CMYK" else 255
            out[:] = np.rint(
                ((values if premultiplied else values * alpha) + paper * (1 - alpha)).clip(0, 255)
            )
        elif strip.dtype == np.uint8 and (black, white) == (0, 255) and not inverted:
            out[:] = strip
        elif colours > 1 and strip.dtype == np.uint16 and (black, white) == (0, 65535):
            out[:] = strip >> 8  # as Pillow does, and much faster
        elif strip.dtype in (np.uint8, np.uint16) and strip.size > 2**17:  # a table is several times faster
            table = np.rint(scale(np.arange(2**16, dtype=np.uint16))).astype(np.uint8)
            table.take(strip, out=out, mode="wrap")
        else:
            out[:] = np.rint(scale(strip))
    if missing is not None:
        pixels[missing] = 0
    image = Image.frombuffer(mode, (pixels.shape[1], pixels.shape[0]), pixels, "raw", mode, 0, 1)
    image.info["limits"] = (black, white)
    if is_own:
        image.info["scaled_from"] = (black, white)
    if missing is not None:
        image.info["missing"] = missing
    return image


def _find_missing(colours: np.ndarray, no_data: float | None) -> np.ndarray | None:
    """Among 8-bit colours the marking value is an ordinary one too, so there all channels must have it."""
    marks = []
    if colours.dtype.kind == "f":
        marks.append(~np.isfinite(colours).all(axis=2))
    if no_data is not None:
        with np.errstate(over="ignore"):
            marks.append((np.all if colours.itemsize == 1 else np.any)(colours == no_data, axis=2))
    missing = np.any(marks, axis=0)
    return missing if missing.any() else None


def _choose_range(colours: np.ndarray, missing: np.ndarray | None, full: int) -> tuple[float, float, bool]:
    """The values of black and white, and whether they are the data's own rather than a usual pair.

    A usual range keeps a photo's brightness, so it is taken whenever the data make fair use of it.
    """
    step = math.ceil(math.sqrt(colours.shape[0] * colours.shape[1] / _SAMPLE_PIXELS))
    present = ... if missing is None else ~missing[::step, ::step]
    values = colours[::step, ::step][present].astype(np.float64).ravel()
    if not len(values) or (full == 65535 and not (values % 257).any()):  # 8 bits, saved as 16
        return 0, full, False
    low, high = _find_used_range(values)
    # Signed and floating-point types often hold plain 8-bit or 16-bit values.
    usual = [(full, 1 / 4)] if colours.dtype == np.uint16 else [(full, 1 / 4), (255, 1 / 2), (65535, 1 / 2)]
    for white, least_share in sorted(usual):
        fits = low >= -0.05 * white and high <= 1.05 * white
        if fits and (high - low > least_share * white or high == low):
            return 0, white, False
    margin = 0 if high > low else abs(low)  # one value, outside every usual range, becomes mid-grey
    return low - margin, high + margin, True


def _find_used_range(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest value, apart from stray ones far from the rest."""
    # The two extremes can be fill or saturation, over any share of the picture.
    inner = values[(values > values.min()) & (values < values.max())]
    for bulk in (inner, values):
        if len(bulk):
            low, high = np.quantile(bulk, [_OUTLIERS, 1 - _OUTLIERS])
            if high > low:
                near = values[(values >= low - (high - low) / 2) & (values <= high + (high - low) / 2)]
                return float(near.min()), float(near.max())
    return float(values.min()), float(values.max())


def is_flat(image: Image.Image) -> bool:
    """Whether pixels are opaque 8-bit values that can be averaged as they are."""
    return image.mode in ("RGB", "L", "CMYK") and "transparency" not in image.info


def flatten(image: Image.Image) -> Image.Image:
    """Look up a palette, and lay what is transparent on white."""
    if is_flat(image):
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    layer = image.convert("RGBA")
    ground = Image.new("RGB", image.size, "white")
    ground.paste(layer, mask=layer)
    return ground.convert(mode)


def convert_to_srgb(image: Image.Image, profile: object) -> Image.Image:
    if transform := find_transform(profile, image.mode):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def find_transform(profile: object, mode: str) -> ImageCmsTransform | None:
    return _build_transform(profile, mode) if profile and isinstance(profile, bytes) else None


@functools.cache
def make_adobe_rgb_profile() -> bytes:
    """Cameras name Adobe RGB in EXIF, and leave its profile out."""
    import imagecodecs

    return bytes(imagecodecs.cms_profile("adobergb"))


@functools.lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """None for a profile that changes nothing, or that is damaged or made for other channels."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    # sRGB profiles come under many names, so try it on a cube of colours. Skipping it is faster, and gives
    # the same pixels as a copy of the photo that has lost its profile.
    cube = np.indices((6, 6, 6), np.uint8).reshape(3, -1, 1).T * np.uint8(51)
    probe = Image.fromarray(cube).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"), int)
    return transform if np.abs(change).max() > 2 else None


def convert_coded_colours(image: Image.Image, primaries: int, transfer: int) -> Image.Image:
    """Convert from the colour space that a file names by ITU-T H.273 codes in place of a profile."""
    if primaries not in _TO_SRGB and transfer not in (_LINEAR, _PQ, _HLG):
        return image
    code = np.arange(256) / 255
    if transfer == _PQ:  # diffuse white is at 203 of 10,000 cd/m²
        root = code ** (32 / 2523)
        curve = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (8192 / 1305) * 10000 / 203
    elif transfer == _HLG:  # diffuse white is at a signal of 75%
        curve = np.where(
            code <= 0.5, code**2 / 3, (np.exp((code - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
        curve /= 0.265
    elif transfer == _LINEAR:
        curve = code
    else:
        curve = np.where(code <= 0.04045, code / 12.92, ((code + 0.055) / 1.055) ** 2.4)
    light = curve.astype(np.float32)[np.asarray(image)]
    light = (light @ np.array(_TO_SRGB.get(primaries, np.eye(3)), np.float32).T).clip(0)
    if transfer in (_PQ, _HLG):  # roll highlights off, so that they keep some texture
        excess = (light - 0.6).clip(0)
        light += 0.4 * excess / (0.4 + excess) - excess
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray(np.rint(255 * encoded.clip(0, 1)).astype(np.uint8))
