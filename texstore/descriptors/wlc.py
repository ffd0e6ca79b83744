"""WLC, the wavelet log co-occurrence signature of Busch, Boles and Sridharan."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from texstore.descriptors.bands import quantised_bands
from texstore.descriptors.cooccurrence import describe_patches, describe_runs
from texstore.descriptors.picture import RegionMap, check_whole
from texstore.descriptors.runs import list_runs
from texstore.errors import UsageError


def wlc(plane: ArrayLike, patch: int = 32, quantiser: str = "signed", *, wavelet: str = "haar") -> np.ndarray:
    """Compute the wavelet log co-occurrence signature of each patch of a plane.

    The whole plane goes through four levels of the undecimated wavelet transform, and the 12 bands are
    quantised. In each patch and band, p(i, j) is the share of 8-connected neighbours with levels i and j,
    counted in both orders; μ and H₁ are the mean and entropy of its marginal. The statistics are:

    0. energy, Σ p²
    1. entropy, H = −Σ p ln p
    2. inertia, Σ (i − j)² p
    3. local homogeneity, Σ p / (1 + (i − j)²)
    4. maximum probability, max p
    5. cluster shade, Σ (i + j − 2μ)³ p
    6. cluster prominence, Σ (i + j − 2μ)⁴ p
    7. information measure of correlation, (H − 2H₁) / H₁, or 0 where H₁ = 0

    Parameters
    ----------
    plane : array_like of shape (height, width)
        One channel, on the scale 0 to 255.
    patch : int, default 32
        The side of a patch. Pixels past the last whole patch belong to none.
    quantiser : {"signed", "magnitude", "square", "uniform"}, default "signed"
        The paper's WLC₁, WLC₂, WLC₃, or its baseline.
    wavelet : str, default "haar"
        Any discrete wavelet of PyWavelets.

    Returns
    -------
    numpy.ndarray of float32, shape (rows, columns, 96)
        Ordered by level, band (LH, HL, HH) and statistic.

    References
    ----------
    Busch, Boles and Sridharan, "Logarithmic quantisation of wavelet coefficients for improved texture
    classification performance".

    Examples
    --------
    In this 2×2 patch the first LH band has a row of level −31 over a row of level 0. Of the six pairs of
    neighbours, four join the rows, so the inertia is 31² × 4/6:

    >>> round(float(wlc([[0, 0], [255, 255]], patch=2)[0, 0, 2]), 1)
    640.7
    """
    patch = check_whole("patch", patch, 2, 4096)
    return describe_patches(quantised_bands(plane, quantiser, wavelet=wavelet), patch)


def wlc_regions(
    plane: ArrayLike, regions: RegionMap, quantiser: str = "signed", *, wavelet: str = "haar"
) -> np.ndarray:
    """`wlc` over the pairs of neighbours that lie in one region: float32, (count, 96).

    A region with no such pair, such as one pixel, gets the values of a flat one.
    """
    return cooccurrence_regions(quantised_bands(plane, quantiser, wavelet=wavelet), regions)


def cooccurrence_regions(levels: np.ndarray, regions: RegionMap) -> np.ndarray:
    """The eight statistics of any stack of bands from `quantised_bands`: float32, (count, 8 × bands)."""
    if (
        levels.dtype != np.int8
        or levels.ndim != 3
        or levels.min(initial=0) < -31
        or levels.max(initial=0) > 31
    ):
        raise UsageError(
            f"These {levels.dtype} values of shape {levels.shape} are not a stack of int8 levels "
            "from −31 to 31. Pass bands from quantised_bands."
        )
    return describe_runs(np.ascontiguousarray(levels), list_runs(regions, levels.shape[1:]))
