"""The 128-bit hashes by which a store recognises a file's bytes and an image's pixels."""

from __future__ import annotations

import numpy as np
import xxhash


def digest_of(*pieces: bytes | np.ndarray) -> tuple[int, int]:
    hasher = xxhash.xxh3_128()
    for piece in pieces:
        hasher.update(piece.data if isinstance(piece, np.ndarray) else piece)
    return divmod(hasher.intdigest(), 2**64)


def image_digest(width: int, height: int, pixels: np.ndarray) -> tuple[int, int]:
    """From the upright original's size and the working pixels."""
    return digest_of(np.array([width, height], "<i8"), pixels)
