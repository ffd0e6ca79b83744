"""Images at their own resolution: read band by band, with their missing pixels, and reduced for regions.

A *plane* is an image's working pixels. It may be far too large to hold, so it gives bands of whole rows.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Protocol

import numpy as np
import xxhash

FULL = "full"  # the size at which images keep their own resolution
REDUCED = 2048  # at that size, the longest side that regions are found and described at
LARGE_PIXELS = 2**24  # at that size, a TIFF of more is read piece by piece, by all workers
BAND_ROWS, BAND_PIXELS = 1024, 2**25  # at most

Band = tuple[np.ndarray, np.ndarray | None]  # uint8 of one channel or three, and the pixels with no data


class Selection(NamedTuple):
    """Which of a file's values a recipe takes. Bands and pages count from 1."""

    limits: tuple[float, float] | None = None  # the values of black and white
    bands: tuple[int, ...] = ()
    page: int = 1

    @classmethod
    def of(cls, recipe: Mapping[str, Any]) -> Selection:
        limits = recipe.get("range")
        return cls(limits and tuple(limits), tuple(recipe.get("bands") or ()), recipe.get("page") or 1)


class Plane(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    def read(self, top: int, bottom: int) -> Band: ...


class WholePlane(NamedTuple):
    """A plane that is in memory."""

    pixels: np.ndarray
    missing: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def read(self, top: int, bottom: int) -> Band:
        return self.pixels[top:bottom], None if self.missing is None else self.missing[top:bottom]


@dataclass(frozen=True, eq=False)
class Decoded:
    """A photo's pixels: at the working size or, if that is full and over `REDUCED`, a reduction of them."""

    pixels: np.ndarray  # uint8, (rows, columns, 3), upright, sRGB
    width: int  # of the upright original
    height: int
    orientation: int = 1  # the EXIF orientation that was undone
    taken: datetime | None = None  # on the camera's clock, with no time zone
    scaled_from: tuple[float, float] | None = None  # black and white, if the data's own range set them
    missing: np.ndarray | None = None  # which of `pixels` have no data, if any
    unread_pages: int = 0
    band_hashes: bytes = b""  # of the full-size pixels, if `pixels` is a reduction
    full: Plane | None = None  # those pixels, while they are at hand

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the working size, which the patch grid divides."""
        return (self.height, self.width) if self.band_hashes else (len(self.pixels), self.pixels.shape[1])

    @property
    def plane(self) -> Plane:
        assert self.full or not self.band_hashes
        return self.full or WholePlane(self.pixels, self.missing)

    @property
    def digest(self) -> tuple[int, int]:
        """What identifies the image in a store: a hash of the original's size and the working pixels."""
        hasher = xxhash.xxh3_128(np.array([self.width, self.height], "<i8").data)
        hasher.update(self.band_hashes or self.pixels.data)
        if self.missing is not None:
            hasher.update(self.missing.tobytes())
        return divmod(hasher.intdigest(), 2**64)


class ReducedBand(NamedTuple):
    pixels: np.ndarray
    missing: np.ndarray
    hash: bytes


def reduction_of(shape: Sequence[int]) -> int:
    """Give the whole factor by which a full-size image is reduced for its regions: 1 up to `REDUCED`."""
    return -(-max(shape) // REDUCED)


def cut_bands(shape: Sequence[int], unit: int, *, margin: int = 0) -> list[tuple[int, int]]:
    """Give the top and bottom of each band, at multiples of `unit`.

    Bands that will be read with a `margin` end that much earlier, which spares decoding a row of tiles.
    """
    rows = min(BAND_ROWS, 1 << (BAND_PIXELS // shape[1] | 1).bit_length() - 1)
    rows = max(2, rows // unit) * unit
    return list(itertools.pairwise([0, *range(rows - margin, shape[0] - margin, rows), shape[0]]))


def reduce_band(plane: Plane, top: int, bottom: int) -> ReducedBand:
    """Average the blocks of one of ``cut_bands(plane.shape, reduction_of(plane.shape))``."""
    (pixels, missing), factor = plane.read(top, bottom), reduction_of(plane.shape)
    hasher = xxhash.xxh3_128(np.ascontiguousarray(pixels).data)
    from texstore.photos.shrink import average_blocks  # a search by a stored photo loads no Pillow

    small = average_blocks(pixels, factor)
    lacking = np.zeros(small.shape[:2], bool)
    if missing is not None:
        hasher.update(np.ascontiguousarray(missing).data)
        lacking = average_blocks(missing[..., None] * np.uint8(255), factor)[..., 0] > 127
    return ReducedBand(small.repeat(3 // small.shape[2], axis=2), lacking, hasher.digest())


def join_bands(bands: Sequence[ReducedBand]) -> dict[str, Any]:
    """Give the fields of a `Decoded` that hold a reduction."""
    pixels, missing, hashes = zip(*bands, strict=True)
    return {
        "pixels": np.concatenate(pixels),
        "missing": np.concatenate(missing) if any(map(np.any, missing)) else None,
        "band_hashes": b"".join(hashes),
    }


def reduce_plane(plane: Plane) -> dict[str, Any]:
    """Do all of `reduce_band` and `join_bands` in this process."""
    bands = cut_bands(plane.shape, reduction_of(plane.shape))
    return join_bands([reduce_band(plane, *band) for band in bands]) | {"full": plane}


def fill_missing(pixels: np.ndarray, missing: np.ndarray) -> None:
    """Extend the data 15 pixels into its holes. Black there would give the patches nearby a false edge."""
    empty = missing.copy()
    for values, holes in ((pixels, empty), (pixels.swapaxes(0, 1), empty.T)):
        for step in (1, 2, 4, 8):
            for target, source in itertools.permutations((np.s_[:, step:], np.s_[:, :-step])):
                edge = np.nonzero(holes[target] > holes[source])
                values[target][edge] = values[source][edge]
                holes[target][edge] = False
