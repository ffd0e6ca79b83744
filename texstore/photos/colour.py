"""Bring pixels of any depth, transparency and colour profile to 8-bit sRGB."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform


def is_flat(image: Image.Image) -> bool:
    """Whether pixels are opaque 8-bit values that can be averaged as they are."""
    return image.mode in ("RGB", "L", "CMYK") and "transparency" not in image.info


def find_white(image: Image.Image) -> float:
    """The value of white in a grey picture of more than 8 bits."""
    if image.mode not in ("I", "F"):
        bits = getattr(image, "tag_v2", {}).get(258, (16,))[0]  # a TIFF may have 12
        return 2**bits - 1
    # These types have no agreed range, so take the smallest usual one that holds the values.
    top = float(image.getextrema()[1])  # type: ignore[arg-type]
    if image.mode == "F" and not top > 16:
        return 1  # highlights may pass it
    return next((white for white in (255, 65535, 2**31 - 1) if top <= white), top)


def flatten(image: Image.Image, white: float) -> Image.Image:
    """Scale deep values to 8 bits, look up a palette, and lay what is transparent on white."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32) * np.float32(255 / white))
        return Image.fromarray(np.rint(values.clip(0, 255)).astype(np.uint8))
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


@functools.lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """None for a profile that changes nothing, or that is damaged or made for other channels."""
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")  # type: ignore[arg-type]
    except ImageCms.PyCMSError:
        return None
    # sRGB profiles come under many names, so try it on a cube of colours. Skipping it is faster, and gives
    # the same pixels as a copy of the photo that has lost its profile.
    cube = np.indices((6, 6, 6), np.uint8).reshape(3, -1, 1).T * np.uint8(51)
    probe = Image.fromarray(cube).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"), int)
    return transform if np.abs(change).max() > 2 else None
