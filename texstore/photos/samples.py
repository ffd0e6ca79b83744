"""Bring an array of samples of any type to an 8-bit picture, without crushing its texture."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image

_SAMPLE_PIXELS = 500_000  # that the range is judged from
_STRIP_PIXELS = 1_000_000
_OUTLIERS = 0.002  # the share of values at each end that may be hot or dead pixels


def convert_samples(
    samples: np.ndarray,
    *,
    bits: int | None = None,
    mode: str | None = None,
    inverted: bool = False,
    premultiplied: bool = False,
) -> Image.Image:
    """Make an opaque picture. Its ``info["scaled_from"]`` is set if the data's own range was used.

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
    """
    samples = np.atleast_3d(np.abs(samples) if samples.dtype.kind == "c" else samples)
    mode = mode or ("L" if samples.shape[2] < 3 else "RGB")
    colours = len(mode)
    bits = bits or 8 * samples.dtype.itemsize
    full = {"f": 1, "b": 1, "u": 2**bits - 1, "i": 2 ** (bits - 1) - 1}[samples.dtype.kind]
    black, white, is_own = 0.0, float(full), False
    if mode != "CMYK" and samples.dtype.kind != "b" and (samples.dtype.kind != "u" or bits > 8):
        black, white, is_own = _choose_range(samples[..., :colours], full)

    pixels = np.empty((*samples.shape[:2], colours), np.uint8)
    step = max(1, _STRIP_PIXELS // samples.shape[1])
    for top in range(0, len(samples), step):
        strip = samples[top : top + step]
        if (
            colours > 1
            and strip.shape[2] == colours
            and strip.dtype == np.uint16
            and (black, white) == (0, 65535)
        ):
            pixels[top : top + step] = strip >> 8  # as Pillow does, and much faster
            continue
        with np.errstate(all="ignore"):
            values: np.ndarray = strip[..., :colours].astype(
                np.float32 if strip.itemsize <= 2 else np.float64
            )
            values = np.nan_to_num((values - black) * (255 / (white - black))).clip(0, 255)
        if inverted:
            values = 255 - values
        if strip.shape[2] > colours:
            alpha = np.nan_to_num(strip[..., colours, None] / np.float32(full)).clip(0, 1)
            paper = 0 if mode == "CMYK" else 255
            values = ((values if premultiplied else values * alpha) + paper * (1 - alpha)).clip(0, 255)
        pixels[top : top + step] = np.rint(values)
    image = Image.frombuffer(mode, (pixels.shape[1], pixels.shape[0]), pixels, "raw", mode, 0, 1)
    if is_own:
        image.info["scaled_from"] = (black, white)
    return image


def _choose_range(colours: np.ndarray, full: int) -> tuple[float, float, bool]:
    """The values of black and white, and whether they are the data's own rather than a usual pair.

    A usual range keeps a photo's brightness, so it is taken whenever the data make fair use of it.
    """
    step = math.ceil(math.sqrt(colours.shape[0] * colours.shape[1] / _SAMPLE_PIXELS))
    values = colours[::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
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
