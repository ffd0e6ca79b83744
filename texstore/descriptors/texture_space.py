"""The fixed transform that makes texture vectors fit for distances and linear methods.

Deviations, energies and cluster moments span orders of magnitude, so a few rough regions would otherwise
decide every distance. The offsets keep flat regions finite, and near to almost flat ones.
"""

import numpy as np

from texstore.errors import UsageError

WSD_WIDTH, WLC_WIDTH = 33, 96
DEVIATION_OFFSET = 0.1
# By place among a band's eight statistics: energy, inertia, maximum probability, cluster prominence.
LOG_OFFSETS = {0: 1e-6, 2: 0.1, 4: 1e-6, 6: 1.0}
SHADE = 5


def spread(vectors: np.ndarray) -> np.ndarray:
    """Texture vectors (…, 129), WSD then WLC, with each value transformed on its own. Float32."""
    vectors = np.asarray(vectors)
    if vectors.shape[-1:] != (WSD_WIDTH + WLC_WIDTH,):
        raise UsageError(f"Texture vectors have 129 values, but these have shape {vectors.shape}.")
    return np.concatenate([spread_wsd(vectors[..., :WSD_WIDTH]), spread_wlc(vectors[..., WSD_WIDTH:])], -1)


def spread_wsd(vectors: np.ndarray, levels: int = 3) -> np.ndarray:
    """WSD values (…, (3 × levels + 2) × channels): logarithms of the deviations; the means stay."""
    out, groups = _copy_in_groups(vectors, 3 * levels + 2)
    groups[..., :-1] = np.log(groups[..., :-1] + np.float32(DEVIATION_OFFSET))
    return out


def prepare_wsd(vectors: np.ndarray, levels: int) -> np.ndarray:
    """As `spread_wsd`, with the means brought to the size of the logarithms, for plain distances."""
    out = spread_wsd(vectors, levels)
    out[..., 3 * levels + 1 :: 3 * levels + 2] /= 32 * 2**levels
    return out


def spread_wlc(vectors: np.ndarray) -> np.ndarray:
    """WLC values (…, 8 × bands): logarithms of energy, inertia, maximum and prominence; shade's cube root."""
    out, groups = _copy_in_groups(vectors, 8)
    for place, offset in LOG_OFFSETS.items():
        groups[..., place] = np.log(groups[..., place] + np.float32(offset))
    groups[..., SHADE] = np.cbrt(groups[..., SHADE])
    return out


def _copy_in_groups(vectors: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    out = np.array(vectors, np.float32, order="C", ndmin=1)
    if out.shape[-1] % size:
        raise UsageError(f"These vectors have {out.shape[-1]} values. Give a multiple of {size}.")
    return out, out.reshape(-1, size)
