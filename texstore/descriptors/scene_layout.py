"""The columns of the `scene` feature set, in named blocks.

Mirroring a photo from left to right changes no column by more than sampling noise, so a model needs no
mirrored copies. The last two blocks describe the region's map, for models that consult its other regions.
"""

from itertools import accumulate

import numpy as np

VERSION = 2
NEIGHBOURS = 4

BLOCKS = {
    "colour": 11,  # mean and log deviation of luma, two chromas and two log ratios; luma's skew
    "tones": 28,  # histograms of luma (8), saturation (8) and hue (12)
    "wavelet": 52,  # magnitudes and their peakedness in the 12 luma bands, LH's skew, spots, chroma detail
    "directions": 45,  # five histograms of edge direction, by scale and by straightness
    "patterns": 44,  # three histograms of local binary patterns, one of edge strength
    "variation": 67,  # straightness of edges; covariances of texture, colour and height within the region
    "position": 9,
    "shape": 22,
    "around": 96,  # the picture above, beside and below the region, at two or three distances
    "photo": 66,  # the picture level with the region, its four strips, and its spread
    "unassigned": 1,  # the share of the picture that no region covers
    # For each of the neighbours with the longest borders: its row less this region's, then the shares of
    # this region's border on which it lies above, below and beside. Zeros where there are fewer.
    "neighbours": 4 * NEIGHBOURS,
}
WIDTH = sum(BLOCKS.values())
COLUMNS = {
    name: slice(end - BLOCKS[name], end)
    for name, end in zip(BLOCKS, accumulate(BLOCKS.values()), strict=True)
}
ROOT_AREA = COLUMNS["position"].start  # the square root of the region's share of the picture


def own_columns(rows: np.ndarray) -> np.ndarray:
    """The columns that describe the region itself."""
    return rows[:, : COLUMNS["unassigned"].start]


def map_columns(rows: np.ndarray) -> np.ndarray:
    """The columns that place a region in its map: root area, the unassigned share, and its neighbours."""
    return np.hstack([rows[:, ROOT_AREA, None], rows[:, COLUMNS["unassigned"].start :]])
