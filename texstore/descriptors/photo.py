"""The `photo` descriptor: a short vector by which a resized, recompressed or retouched copy is known.

The luma is averaged to 32×32 cells, whatever the photo's proportions, and high-pass filtered along each axis
in turn. That removes what many pictures share: gradients, vignetting, level horizons, frames and the margins
of a page. Each remaining difference d becomes d / (|d| + 8), so faint detail counts nearly as much as strong.
The vector holds the cosine frequencies 1 to 10 along each axis, under a window that fades towards the frame,
where crops, captions and watermarks change a picture most.

The last place holds a constant instead, and the whole has unit length. So a blank picture is (0, …, 0, 1),
far from all others, and Euclidean and cosine distances rank alike.
"""

import itertools
from functools import cache

import numpy as np

from texstore.descriptors.picture import Picture

FREQUENCIES = 10
WIDTH = FREQUENCIES**2
CELLS = 32
FINE_CELLS = 64  # of the reduction from which views are cut
SURROUND = 3.0  # the deviation of the Gaussian that averages a cell's surroundings, in cells
HALF_CONTRAST = 8.0  # grey levels of a difference that counts half as much as the largest
BLANK = 0.8  # the constant; the other values of an ordinary photo have a length of about 7
# The share of each side that a crop keeps, and the number of places along each side at which it is tried.
CROPS = ((0.9, 3), (0.8, 5))


def describe_photo(picture: Picture) -> np.ndarray:
    """Compute the descriptor: float32, (100,), of unit length.

    >>> describe_photo(Picture(np.full((60, 80, 3), 200, np.uint8)))[-3:].round(2) + 0
    array([0., 0., 1.], dtype=float32)
    """
    halve = _average_cells(FINE_CELLS, CELLS)
    return _describe_cells(halve @ picture.derive(_reduce) @ halve.T)[0]


def describe_views(picture: Picture) -> np.ndarray:
    """Give the descriptors that the other forms of a photo would have: float32, (76, 100).

    The first eight rows are those of `turn_vectors`. The others are of upright crops of the photo, and of
    larger photos from which it may have been cropped. Search with all, and rank by the least distance.
    """
    fine, views = picture.derive(_reduce), []
    for share, places in CROPS:
        starts = np.linspace(0, 1 - share, places).tolist()
        inner = [_average_cells(FINE_CELLS, CELLS, start, start + share) for start in starts]
        outer = [_average_cells(FINE_CELLS, CELLS, -start / share, (1 - start) / share) for start in starts]
        for spans in (inner, outer):
            views += [rows @ fine @ columns.T for rows, columns in itertools.product(spans, repeat=2)]
    return np.concatenate([turn_vectors(describe_photo(picture)), _describe_cells(np.array(views))])


def turn_vectors(vectors: np.ndarray) -> np.ndarray:
    """Give the descriptors (…, 100) of photos in all eight mirrorings and quarter turns: (…, 8, 100).

    The first is the photo as it is. No pixels are needed, as mirroring only negates the odd frequencies.
    """
    square = vectors.reshape(-1, FREQUENCIES, FREQUENCIES)
    signs = (-1) ** np.arange(1, FREQUENCIES + 1, dtype=np.int8)
    turned = [
        form * flip
        for form in (square, square.swapaxes(1, 2))
        for flip in (1, signs, signs[:, None], signs * signs[:, None])
    ]
    return np.stack(turned, axis=1).reshape(*vectors.shape[:-1], 8, WIDTH)


def _describe_cells(cells: np.ndarray) -> np.ndarray:
    sharpen, waves = _make_filters()
    contrast = sharpen @ cells @ sharpen.T
    contrast /= np.abs(contrast) + HALF_CONTRAST
    vectors = (waves @ contrast @ waves.T).reshape(-1, WIDTH)
    vectors[:, -1] = BLANK  # no turn moves or negates this place
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@cache
def _make_filters() -> tuple[np.ndarray, np.ndarray]:
    """Matrices for one axis: the high-pass filter, and the windowed cosines, made orthonormal."""
    steps = np.abs(np.subtract.outer(np.arange(CELLS), np.arange(CELLS))) / SURROUND
    blur = np.exp(-(steps**2) / 2) * (steps <= 4)
    angles = np.pi * (np.arange(CELLS) + 0.5) / CELLS
    waves = np.cos(np.outer(np.arange(FREQUENCIES + 1), angles)) * np.sqrt(np.sin(angles))
    left, _, right = np.linalg.svd(waves, full_matrices=False)
    sharpen = np.eye(CELLS) - blur / blur.sum(axis=1, keepdims=True)
    return sharpen.astype(np.float32), (left @ right)[1:].astype(np.float32)


@cache
def _average_cells(count: int, cells: int, start: float = 0, stop: float = 1) -> np.ndarray:
    """The matrix that averages a span of `count` values into `cells`. Beyond 0 and 1 the ends repeat."""
    edges = np.linspace(start * count, stop * count, cells + 1)[:, None]
    limits = np.r_[-np.inf, 1:count, np.inf]
    overlaps = np.maximum(np.minimum(edges[1:], limits[1:]) - np.maximum(edges[:-1], limits[:-1]), 0)
    return (overlaps / overlaps.sum(axis=1, keepdims=True)).astype(np.float32)


def _reduce(picture: Picture) -> np.ndarray:
    from texstore.descriptors.colour import average_luma  # a search by a stored photo loads no Numba

    return average_luma(picture, FINE_CELLS)
