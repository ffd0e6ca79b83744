"""Judge whether files are those that the store has, from what a listing shows and a few samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import attrgetter

import numpy as np

from texstore.errors import PathError
from texstore.sources import Found, read_photo
from texstore.store.digests import digest_of
from texstore.store.schema import State
from texstore.store.tables import Tables


def compare_stats(tables: Tables, rows: np.ndarray, photos: Sequence[Found], *names: str) -> np.ndarray:
    """Tell for each photo whether these fields equal those of its row."""
    equal = np.ones(len(rows), bool)
    for name in names:
        stored = tables.column("files", name)[rows]
        equal &= stored == np.fromiter(map(attrgetter(name), photos), stored.dtype, len(photos))
    return equal


def find_same_files(tables: Tables, rows: np.ndarray, photos: Iterable[Found]) -> np.ndarray:
    """Tell for each row whether its very file is among the photos, under any name."""
    listed = {(photo.size, photo.mtime, photo.inode) for photo in photos if photo.inode}
    stored = zip(
        *(tables.column("files", name)[rows].tolist() for name in ("size", "mtime", "inode")), strict=True
    )
    return np.array([one in listed for one in stored], bool)


def are_all_among(tables: Tables, rows: np.ndarray, photos: Iterable[Found]) -> bool:
    """Whether each row has a photo of its size, no photo counting twice."""
    return Counter(tables.column("files", "size")[rows].tolist()) <= Counter(photo.size for photo in photos)


def find_doubtful(
    tables: Tables, root: str, rows: np.ndarray, photos: Sequence[Found], total: int
) -> np.ndarray:
    """Tell which photos must be read. They kept their size and time, but not their inode or change time.

    They are among `total` photos that look unchanged. A new inode alone means a remount, unless it was that
    of a look-alike, as after a swap. A new change time means an edit, unless most photos have new inodes too:
    that is a copy of the archive, if a sample bears it out.
    """
    renumbered = ~compare_stats(tables, rows, photos, "inode")
    # An object in a bucket has no change time, and its "inode" changes only with its content.
    touched = ~compare_stats(tables, rows, photos, "ctime") | (tables.column("files", "ctime")[rows] == 0)
    swapped = renumbered & find_same_files(tables, rows, compress(photos, renumbered))
    copied = touched & renumbered & ~swapped
    if 2 * copied.sum() > total and samples_agree(tables, root, rows[copied], list(compress(photos, copied))):
        touched &= ~copied
    return touched | swapped


def samples_agree(tables: Tables, root: str, rows: np.ndarray, photos: Sequence[Found]) -> bool:
    """Hash a few photos, 16 of 100,000: some from all over, and those that were touched last."""
    indexed = np.flatnonzero(tables.column("files", "state")[rows] == State.INDEXED).tolist()
    count = max(len(indexed).bit_length() // 2, 1)
    step = max(len(indexed) // count, 1)
    latest = sorted(indexed, key=lambda at: photos[at].ctime)[-count:]
    sample = sorted({*indexed[step // 2 :: step], *latest})
    contents = tables.read("files", "content", rows[sample]).tolist()
    try:
        return bool(sample) and all(
            list(digest_of(read_photo(root, photos[at]))) == content
            for at, content in zip(sample, contents, strict=True)
        )
    except PathError:
        return False
