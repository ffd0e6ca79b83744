"""The undecimated wavelet transform: 12 bands of the plane's size, as numbers or as quantiser levels.

Bands are ordered by level (1…4), then LH, HL, HH. For Haar, level k takes four means `a b / c d` of
squares of side s = 2^(k−1), which together cover rows y − s + 1 … y + s and likewise columns:
LH = (a + b − c − d) / 2, HL = (a − b + c − d) / 2, HH = (a − b − c + d) / 2. Edges are mirrored.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from texstore.descriptors.compiled import kernel
from texstore.descriptors.lanes import LANES, largest, look_up, store
from texstore.descriptors.picture import RegionMap, check_plane, check_wavelet
from texstore.descriptors.runs import list_runs, run_moments
from texstore.errors import UsageError

LEVELS = 4
BANDS = 3 * LEVELS
REACH = 2 ** (LEVELS - 1)
SATURATION = 255.0  # the magnitude of the highest level
STRIP_BYTES = 2**18  # of one band, so that a strip stays in the CPU's cache
# A table quantises the coefficients. Those of 8-bit pixels are whole numbers of 16 bits. A float64 is looked
# up by its sign, its exponent and 11 bits of its mantissa, which settle the level of all but a few.
DROPPED_BITS = 41
UNSETTLED = 64  # is added to the level of an entry within which that level ends


@dataclass(frozen=True)
class Quantiser:
    """One of Busch et al.'s quantisers of wavelet coefficients.

    With m = min(|x| / 255, 1), the level is round(κ ln(m^power / δ + 1)), κ = (steps − 1) / ln(1/δ + 1).
    Where `delta` is None it is round((steps − 1) m). Halves round up.
    """

    signed: bool
    delta: float | None
    power: int = 1
    steps: int = 32

    def level(self, magnitudes: np.ndarray) -> np.ndarray:
        """The level, from 0 to `steps` − 1, of each magnitude."""
        m = np.minimum(magnitudes / SATURATION, 1)
        if self.delta is not None:
            m = np.log1p(m**self.power / self.delta) / np.log1p(1 / self.delta)
        return np.floor((self.steps - 1) * m + 0.5).astype(np.int64)

    def magnitude(self, levels: np.ndarray) -> np.ndarray:
        """The inverse of `level`: the magnitude that lies exactly on each level."""
        m = levels / (self.steps - 1)
        if self.delta is not None:
            m = (self.delta * np.expm1(m * np.log1p(1 / self.delta))) ** (1 / self.power)
        return SATURATION * m


QUANTISERS = {
    "signed": Quantiser(signed=True, delta=1e-3),
    "magnitude": Quantiser(signed=False, delta=1e-3),
    "square": Quantiser(signed=False, delta=1e-4, power=2),
    "uniform": Quantiser(signed=True, delta=None),
}


def find_quantiser(name: str) -> Quantiser:
    if not isinstance(name, str) or name not in QUANTISERS:
        raise UsageError(f"There is no quantiser {name!r}. Choose from {', '.join(QUANTISERS)}.")
    return QUANTISERS[name]


def wavelet_bands(plane: ArrayLike, *, wavelet: str = "haar") -> np.ndarray:
    """The bands of a plane whose pixels run from 0 to 255: float32, (12, height, width)."""
    return sample_bands(check_plane(plane), 1, wavelet)


def sample_bands(plane: np.ndarray, stride: int, wavelet: str = "haar") -> np.ndarray:
    """`wavelet_bands` of a checked plane, at every `stride`-th row and column. That must divide `REACH`."""
    bands = np.empty((BANDS, *plane[::stride, ::stride].shape), np.float32)
    for level, top, details, unit in _transform(plane, wavelet):
        some = details[:, ::stride, ::stride]
        out = bands[3 * level : 3 * level + 3, top // stride :][:, : some.shape[1]]
        np.multiply(some, np.float32(1 / unit), out=out, casting="same_kind")
    return bands


def quantised_bands(plane: ArrayLike, quantiser: str = "signed", *, wavelet: str = "haar") -> np.ndarray:
    """The bands' quantiser levels: int8, (12, height, width), from −31 (or 0, if unsigned) to 31."""
    plane, rule = check_plane(plane), find_quantiser(quantiser)
    levels = np.empty((BANDS, *plane.shape), np.int8)
    for level, top, details, unit in _transform(plane, wavelet):
        values, start = details.reshape(3, -1), top * plane.shape[1]
        out = levels[3 * level : 3 * level + 3].reshape(3, -1)
        if values.dtype == np.int16:
            _look_up(values.view(np.uint16), _whole_table(rule, unit), out, start)
        else:
            _look_up_floats(
                values, values.view(np.uint64), *_float_table(rule, unit), rule.signed, out, start
            )
    return levels


def band_moments(bands: np.ndarray, regions: RegionMap) -> tuple[np.ndarray, np.ndarray]:
    """Mean and variance, float64 (count, planes), of any stack of planes over each region's own pixels."""
    return run_moments(bands, list_runs(regions, bands.shape[1:]))


def energy_regions(plane: ArrayLike, regions: RegionMap, *, wavelet: str = "haar") -> np.ndarray:
    """Wavelet energy, Busch et al.'s baseline: each band's mean square in each region, (count, 12)."""
    mean, variance = band_moments(wavelet_bands(plane, wavelet=wavelet), regions)
    return (variance + mean**2).astype(np.float32)


def _transform(plane: np.ndarray, wavelet: str) -> Iterator[tuple[int, int, np.ndarray, int]]:
    """Yield (level from 0, top row, details, unit): a strip of three bands is `details / unit`."""
    if wavelet != "haar":
        check_wavelet(wavelet)
    if plane.size:
        yield from _haar_strips(plane) if wavelet == "haar" else _other_wavelet(plane, wavelet)


def _haar_strips(plane: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, int]]:
    height, width = plane.shape
    # Sums in place of means keep 8-bit pixels whole, and they just fit 16 bits.
    dtype = np.int16 if plane.dtype == np.uint8 else np.float64
    padded = np.pad(plane, (REACH - 1, REACH), mode="symmetric")
    rows = max(4 * REACH, STRIP_BYTES // (width * np.dtype(dtype).itemsize) & -REACH)
    for top in range(0, height, rows):
        sums = padded[top : top + rows + 2 * REACH - 1].astype(dtype)
        spare = np.empty_like(sums)
        details = np.empty((3, min(rows, height - top), width), dtype)
        for level in range(LEVELS):
            _haar_level(sums, 2**level, details, spare)
            yield level, top, details, 2 * 4**level
            sums, spare = spare, sums


def _other_wavelet(plane: np.ndarray, wavelet: str) -> Iterator[tuple[int, int, np.ndarray, int]]:
    import pywt

    height, width = plane.shape
    margin = pywt.Wavelet(wavelet).dec_len * REACH
    padding = [(margin, margin + -side % 2**LEVELS) for side in plane.shape]
    smooth = np.pad(plane.astype(np.float64), padding, mode="symmetric")
    for level in range(LEVELS):
        [(smooth, details)] = pywt.swt2(smooth, wavelet, level=1, start_level=level)
        start = margin - 2**level + 1
        inside = np.stack([band[start : start + height, start : start + width] for band in details])
        yield level, 0, inside, 2**level


@cache
def _whole_table(rule: Quantiser, unit: int) -> np.ndarray:
    """The level of every int16 coefficient, by its bits read as unsigned."""
    levels = rule.level(np.arange(255 * unit + 1) / unit)
    table = np.zeros(2**16, np.int8)
    table[: len(levels)] = levels
    table[: -len(levels) : -1] = -levels[1:] if rule.signed else levels[1:]
    return table


@cache
def _float_table(rule: Quantiser, unit: int) -> tuple[np.ndarray, np.ndarray]:
    """The level of every float64 coefficient, by its leading bits, and the magnitude at which each ends."""
    ends = unit * rule.magnitude(np.arange(rule.steps - 1) + 0.5)
    keys = ends.view(np.uint64) >> DROPPED_BITS
    positive, negative = table = np.zeros((2, 2 ** (63 - DROPPED_BITS)), np.int8)
    for level, (first, last) in enumerate(zip(keys, [*keys[1:], None], strict=True), 1):
        positive[first:last], negative[first:last] = level, -level if rule.signed else level
        table[:, first] = UNSETTLED + level - 1
    return table.ravel(), ends


@kernel
def _haar_level(sums: np.ndarray, side: int, details: np.ndarray, wider: np.ndarray) -> None:
    """From the sums of the squares of one side at each padded pixel: details, and sums of twice the side."""
    start, width, number = REACH - side, details.shape[2], details.dtype.type
    for y in range(details.shape[1]):
        a, b = sums[start + y, start:], sums[start + y, REACH:]
        c, d = sums[REACH + y, start:], sums[REACH + y, REACH:]
        lh, hl, hh = details[0, y], details[1, y], details[2, y]
        for x in range(width):
            upper, lower = number(a[x] - b[x]), number(c[x] - d[x])  # or Numba would widen them
            lh[x], hl[x], hh[x] = (a[x] + b[x]) - (c[x] + d[x]), upper + lower, upper - lower
    if side < REACH:
        for y in range(sums.shape[0] - 2 * side + 1):
            a, b, c, d = sums[y, 0:], sums[y, side:], sums[y + side, 0:], sums[y + side, side:]
            for x in range(sums.shape[1] - 2 * side + 1):
                wider[y, x] = (a[x] + b[x]) + (c[x] + d[x])


@kernel
def _look_up(values: np.ndarray, table: np.ndarray, levels: np.ndarray, start: int) -> None:
    size = values.shape[1]
    for band in range(3):
        keys, out = values[band], levels[band, start:]
        for at in range(0, size & -LANES, LANES):
            store(out, at, look_up(table, keys, at, 0))
        for i in range(size & -LANES, size):
            out[i] = table[keys[i]]


@kernel
def _look_up_floats(
    values: np.ndarray, bits: np.ndarray, table: np.ndarray, ends: np.ndarray, signed: bool,
    levels: np.ndarray, start: int,
) -> None:  # fmt: skip
    size = values.shape[1]
    for band in range(3):
        keys, out = bits[band], levels[band, start:]
        for at in range(0, size, LANES):
            if at + LANES <= size:
                found = look_up(table, keys, at, DROPPED_BITS)
                store(out, at, found)
                if largest(found) < UNSETTLED:
                    continue
            for i in range(at, min(at + LANES, size)):
                out[i] = level = table[keys[i] >> np.uint64(DROPPED_BITS)]
                if level >= UNSETTLED:
                    level = level - UNSETTLED + (abs(values[band, i]) >= ends[level - UNSETTLED])
                    out[i] = -level if signed and values[band, i] < 0 else level
