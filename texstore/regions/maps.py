"""The stored form of region maps and label shapes: run lengths, deflated, as text.

The words are little-endian uint32: height, width, each run's length in row order, then each run's value.
All their first bytes come first, then their second bytes, and so on.
"""

import base64
import zlib

import numpy as np

from texstore.descriptors.picture import find_runs


def expand_runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """List the ids of some runs: starts (5, 20) and lengths (2, 1) give 5, 6, 20."""
    lengths = np.asarray(lengths, np.int64)
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def _pack(shape: tuple[int, ...], lengths: np.ndarray, values: np.ndarray) -> str:
    words = np.concatenate([shape, lengths, values]).astype("<u4")
    return base64.b64encode(zlib.compress(words.view(np.uint8).reshape(-1, 4).T.tobytes(), 1)).decode()


def encode_map(numbers: np.ndarray) -> str:
    return _pack(numbers.shape, *find_runs(numbers)[1:])


def decode_map(text: str) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(4, -1)
    words = planes.T.ravel().view("<u4")
    lengths, values = words[2:].reshape(2, -1)
    return np.repeat(values.astype(np.uint16), lengths).reshape(words[0], words[1])


def encode_shapes(numbers: np.ndarray, wanted: list[int]) -> list[str]:
    """Encode each wanted region alone, as a map of 0 and 1."""
    starts, lengths, values = find_runs(numbers)
    shapes = []
    for number in wanted:
        own = values == number
        edges = np.column_stack([starts[own], starts[own] + lengths[own]]).ravel()
        spans = np.diff(edges, prepend=0, append=numbers.size)
        shapes.append(_pack(numbers.shape, spans, np.arange(len(spans)) % 2))
    return shapes


def measure_regions(
    numbers: np.ndarray, count: int, width: int, height: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give each region's box in an original of that width and height, and its share of the pixels."""
    starts, lengths, values = find_runs(numbers)
    y, x = np.divmod(starts, numbers.shape[1])
    low, high = np.full((2, count + 1), numbers.size), np.zeros((2, count + 1), np.int64)
    for axis, (first, last) in enumerate([(x, x + lengths), (y, y + 1)]):
        np.minimum.at(low[axis], values, first)
        np.maximum.at(high[axis], values, last)
    original, working = np.array([width, height]), np.array(numbers.shape[::-1])
    corner = low.T[1:] * original // working
    opposite = -(-high.T[1:] * original // working)
    return np.hstack([corner, opposite - corner]), np.bincount(values, lengths, count + 1)[1:] / numbers.size
