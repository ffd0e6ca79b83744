"""Draw regions, their concepts and a legend over a photo."""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from texstore.catalogs import Catalog, colour_of
from texstore.photos.names import shown

TINT = 0.45
MOST_NAMES = 24
LEAST_WIDTH = 200  # of a picture with a legend
_PAPER, _INK = (250, 250, 248), (30, 32, 36)


def draw_overlay(
    pixels: np.ndarray,
    numbers: np.ndarray,
    concepts: Sequence[str],
    *,
    catalog: Catalog | None = None,
) -> Image.Image:
    """Tint each region in its concept's colour, and outline it. The legend goes underneath.

    `numbers` has the size of `pixels`, and ``concepts[n - 1]`` names its region ``n``. A region that is
    "unknown" or "" keeps the photo's colours.
    """
    names, codes = np.unique(np.array(["", *concepts], object), return_inverse=True)
    colours = np.array([ImageColor.getrgb(colour_of(name, catalog)) for name in names], np.float32)
    tints = np.array([0 if name in ("", "unknown") else TINT for name in names], np.float32)
    named = codes[numbers]
    values = pixels + tints[named, None] * (colours[named] - pixels)
    for borders, strength in ((_find_borders(numbers), 0.25), (_find_borders(named), 0.85)):
        values[borders] += strength * (255 - values[borders])
    picture = Image.fromarray(values.round().astype(np.uint8))
    shares = np.bincount(named.ravel(), minlength=len(names)) / named.size
    listed = [code for code in np.argsort(-shares, kind="stable") if names[code] and shares[code]]
    entries = [(_caption(names[code], shares[code]), colour_of(names[code], catalog)) for code in listed]
    return _add_legend(picture, entries[:MOST_NAMES]) if entries else picture


def single_out(pixels: np.ndarray, inside: np.ndarray) -> Image.Image:
    """Dim a photo but for one region, and outline that."""
    values = np.where(inside[..., None], pixels, pixels * 0.45).astype(np.uint8)
    values[_find_borders(inside)] = (255, 214, 10)
    return Image.fromarray(values)


def _find_borders(numbers: np.ndarray) -> np.ndarray:
    borders = np.zeros(numbers.shape, bool)
    borders[1:] = numbers[1:] != numbers[:-1]
    borders[:, 1:] |= numbers[:, 1:] != numbers[:, :-1]
    return borders


def _caption(name: str, share: float) -> str:
    name = shown(name if len(name) <= 24 else f"{name[:23]}…")
    return f"{name} {share:.0%}" if share >= 0.005 else f"{name} <1%"


@functools.cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, which has many more letters than Pillow's own font."""
    spec = importlib.util.find_spec("matplotlib")  # importing it would take half a second
    assert spec is not None and spec.origin is not None
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _add_legend(picture: Image.Image, entries: Sequence[tuple[str, str]]) -> Image.Image:
    width = max(picture.width, LEAST_WIDTH)
    size = max(11, width // 45)
    font, margin, pitch = load_font(size), round(0.7 * size), round(1.6 * size)
    x, y, places = margin, picture.height + margin, []
    for text, _ in entries:
        length = round(1.4 * size + font.getlength(text))
        if x > margin and x + length > width - margin:
            x, y = margin, y + pitch
        places.append((x, y))
        x += length + size
    page = Image.new("RGB", (width, y + size + margin + 1), _PAPER)
    page.paste(picture, ((width - picture.width) // 2, 0))
    pen = ImageDraw.Draw(page)
    for (x, y), (text, colour) in zip(places, entries, strict=True):
        pen.rounded_rectangle((x, y, x + size, y + size), size // 5, fill=colour, outline=(150, 150, 150))
        pen.text((x + 1.4 * size, y + size / 2), text, _INK, font, anchor="lm")
    return page
