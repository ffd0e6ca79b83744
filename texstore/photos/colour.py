"""Bring 8-bit pixels of any transparency and colour profile to sRGB."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_LINEAR, _PQ, _HLG = 8, 16, 18
# From linear BT.2020 and Display P3 to linear sRGB.
_TO_SRGB = {
    9: ((1.6605, -0.5876, -0.0729), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1188)),
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0982)),
}


def is_flat(image: Image.Image) -> bool:
    """Whether pixels are opaque 8-bit values that can be averaged as they are."""
    return image.mode in ("RGB", "L", "CMYK") and "transparency" not in image.info


def flatten(image: Image.Image) -> Image.Image:
    """Look up a palette, and lay what is transparent on white."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    layer = image.convert("RGBA")
    ground = Image.new("RGB", image.size, "white")
    ground.paste(layer, mask=layer)
    return ground.convert(mode)


def convert_to_srgb(image: Image.Image, profile: object) -> Image.Image:
    transform = _build_transform(profile, image.mode) if profile and isinstance(profile, bytes) else None
    if transform is not None:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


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
