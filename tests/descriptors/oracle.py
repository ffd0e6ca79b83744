"""The descriptors written plainly on NumPy, PyWavelets and scikit-image. It shares no code with texstore.

The tests compare values with it, and the benchmark compares times.
"""

import numpy as np
import pywt
from skimage.feature import graycomatrix

ANGLES = np.arange(4) * np.pi / 4


def cut(planes, patch):
    """(…, height, width) -> (…, rows, columns, patch, patch)"""
    *lead, height, width = planes.shape
    rows, columns = height // patch, width // patch
    whole = planes[..., : rows * patch, : columns * patch]
    return whole.reshape(*lead, rows, patch, columns, patch).swapaxes(-3, -2)


def wsd(plane, patch=32, levels=3, wavelet="haar", dtype=np.float64):
    """All patches in one batch."""
    smooth, values = cut(plane, patch).astype(dtype, order="C"), []
    for level in range(levels):
        smooth, details = pywt.dwt2(smooth, wavelet, mode="periodization")
        values += [band.std(axis=(2, 3)) / 2**level for band in details]
    return np.stack([*values, smooth.std(axis=(2, 3)) / 2 ** (levels - 1), smooth.mean(axis=(2, 3))], -1)


def wsd_region(plane, mask, levels=3):
    """Each pixel of the mask takes the coefficients of its block."""
    smooth = np.pad(plane.astype(float), [(0, -side % 2**levels) for side in plane.shape], mode="symmetric")
    (y, x), values = np.nonzero(mask), []
    for level in range(levels):
        smooth, details = pywt.dwt2(smooth, "haar")
        y, x = y // 2, x // 2
        values += [band[y, x].std() / 2**level for band in details]
    return np.array([*values, smooth[y, x].std() / 2 ** (levels - 1), smooth[y, x].mean()])


def bands(plane, dtype=np.float64):
    height, width = plane.shape
    means, out = np.pad(plane.astype(dtype), (7, 8), mode="symmetric"), []
    for s in (1, 2, 4, 8):
        a, b, c, d = means[:-s, :-s], means[:-s, s:], means[s:, :-s], means[s:, s:]
        for band in (a + b - c - d) / 2, (a - b + c - d) / 2, (a - b - c + d) / 2:
            out.append(band[8 - s : 8 - s + height, 8 - s : 8 - s + width])
        means = (a + b + c + d) / 4
    return np.stack(out)


def quantise(x, quantiser):
    """Levels from 0, and how many there can be."""
    m = np.minimum(np.abs(x) / 255, 1)
    if quantiser == "uniform":
        level = 31 * m
    else:
        delta, power = (1e-4, 2) if quantiser == "square" else (1e-3, 1)
        level = 31 / float(np.log(1 / delta + 1)) * np.log(m**power / delta + 1)
    level = np.floor(level + 0.5)
    if quantiser in ("signed", "uniform"):
        return (np.sign(x) * level + 31).astype(np.uint8), 63
    return level.astype(np.uint8), 32


def count(levels, size):
    """The four directions pooled, in both orders."""
    counts = graycomatrix(levels, [1], ANGLES, levels=size).sum(axis=(2, 3))
    return counts + counts.T


def statistics(counts):
    i, j = np.nonzero(counts)
    p = counts[i, j] / counts.sum()
    marginal = counts.sum(axis=1) / counts.sum()
    marginal = marginal[marginal > 0]
    entropy, marginal_entropy = -p @ np.log(p), -marginal @ np.log(marginal)
    gap, z = (i - j) ** 2, i + j - 2 * (p @ i)
    correlation = (entropy - 2 * marginal_entropy) / marginal_entropy if marginal_entropy else 0
    cubes = z * z * z
    return [p @ p, entropy, p @ gap, p @ (1 / (1 + gap)), p.max(), p @ cubes, p @ (cubes * z), correlation]


def wlc(plane, patch=32, quantiser="signed", dtype=np.float64):
    levels, size = quantise(bands(plane, dtype), quantiser)
    tiles = np.moveaxis(cut(levels, patch), 0, 2)
    values = [statistics(count(tile, size)) for tile in tiles.reshape(-1, patch, patch)]
    return np.reshape(values, (*tiles.shape[:2], 96))


def wlc_region(plane, mask, quantiser="signed"):
    """Pixels outside the mask get a level of their own, whose counts are dropped."""
    levels, size = quantise(bands(plane), quantiser)
    counts = [count(np.where(mask, band, size).astype(np.uint8), size + 1)[:size, :size] for band in levels]
    return np.ravel([statistics(c if c.any() else np.ones((1, 1))) for c in counts])
