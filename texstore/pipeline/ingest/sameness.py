"""Judge from the files' statistics, and a few of their hashes, whether they are those that the store has."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from texstore.errors import PathError
from texstore.sources import Found, open_file
from texstore.store.files import keep_current
from texstore.store.lookups import SIZE_AND_TIME, combine, find_rows
from texstore.store.schema import State, digest_of_file, file_key
from texstore.store.tables import Tables, cut_ids

# A file that looks like a row's: all that a scan must remember of it.
MATCH = np.dtype([("row", np.int64), ("ctime", np.int64), ("inode", np.uint64)])


def read_stat(photos: Sequence[Found], name: str) -> np.ndarray:
    at = Found._fields.index(name)
    return np.array([photo[at] for photo in photos], np.uint64 if name == "inode" else np.int64)


class Paired(NamedTuple):
    """Those of some photos that have a current row, in the order of the rows."""

    tables: Tables
    positions: np.ndarray  # among the photos
    rows: np.ndarray
    found: dict[str, np.ndarray]  # each photo's statistics

    @classmethod
    def of(cls, tables: Tables, root: int, photos: Sequence[Found]) -> Paired:
        keys = np.array([file_key(root, photo.path) for photo in photos], np.uint64)
        rows = keep_current(tables, find_rows(tables, "files", "key", keys))
        _, at, positions = np.intersect1d(tables.pick("files", "key", rows), keys, return_indices=True)
        order = np.argsort(at)
        rows, positions = rows[at[order]], positions[order]
        names = Found._fields[1:]
        found = {name: read_stat(photos if len(rows) else (), name)[positions] for name in names}
        return cls(tables, positions, rows, found)

    def stored(self, name: str) -> np.ndarray:
        return self.tables.pick("files", name, self.rows)

    def have_same(self, *names: str) -> np.ndarray:
        return np.logical_and.reduce([self.stored(name) == self.found[name] for name in names])

    def pack(self, chosen: np.ndarray) -> bytes:
        """Give some of them as `MATCH` records, in the order of the photos."""
        at = np.flatnonzero(chosen)[np.argsort(self.positions[chosen])]
        return np.rec.fromarrays(
            [self.rows[at], self.found["ctime"][at], self.found["inode"][at]], MATCH
        ).tobytes()


def read_photos(tables: Tables, matches: np.ndarray) -> list[Found]:
    """Describe the files of some matches again, as the scan found them."""
    stored = (tables.read("files", name, matches["row"]).tolist() for name in ("path", "size", "mtime"))
    return list(map(Found, *stored, matches["ctime"].tolist(), matches["inode"].tolist(), strict=True))


def find_same_files(tables: Tables, photos: Sequence[Found]) -> np.ndarray:
    """Find the current rows whose very files are among the photos, under any name."""
    sizes, times, inodes = (read_stat(photos, name) for name in ("size", "mtime", "inode"))
    rows = keep_current(tables, find_rows(tables, "files", SIZE_AND_TIME, combine(sizes, times)))
    stored = combine(*(tables.pick("files", name, rows) for name in ("size", "mtime", "inode")))
    return rows[np.isin(stored, combine(sizes, times, inodes)[inodes != 0])]


def are_all_among(tables: Tables, blocks: Iterable[np.ndarray], sizes: np.ndarray) -> bool:
    """Whether each row has one of the ascending sizes, none of which counts twice."""
    taken = np.zeros(len(sizes) + 1, np.int32)  # how many of each size, at that size's first position
    for rows in blocks:
        wanted, counts = np.unique(tables.pick("files", "size", rows), return_counts=True)
        firsts = np.searchsorted(sizes, wanted)
        if (taken[firsts] + counts > np.searchsorted(sizes, wanted, side="right") - firsts).any():
            return False
        taken[firsts] += counts
    return True


def judge_altered(
    tables: Tables, root: str, matches: np.ndarray, total: int
) -> tuple[np.ndarray, np.ndarray]:
    """Tell which files must be read, and which are copies. They kept their size and time, but not the rest.

    They are among `total` photos that look unchanged. A new inode alone means a remount, unless it was that
    of a look-alike, as after a swap. A new change time means an edit, unless most photos have new inodes too:
    that is a copy of the archive, if a sample bears it out.
    """
    renumbered, retimed, timeless, swapped = np.zeros((4, len(matches)), bool)
    identities = np.zeros(len(matches), np.uint64)  # of the files that have new inodes

    def read(at: np.ndarray, *names: str) -> list[np.ndarray]:
        return [tables.pick("files", name, matches["row"][at]) for name in names]

    for at in cut_ids(range(len(matches))):
        size, mtime, ctime, inode = read(at, "size", "mtime", "ctime", "inode")
        now = matches[at]
        renumbered[at], retimed[at], timeless[at] = inode != now["inode"], ctime != now["ctime"], ctime == 0
        identities[at] = combine(size, mtime, now["inode"]) * (renumbered[at] & (now["inode"] != 0))
    identities.sort()
    for at in cut_ids(range(len(matches))):
        former = combine(*read(at, "size", "mtime", "inode"))
        is_met = identities[np.searchsorted(identities, former).clip(max=len(matches) - 1)] == former
        swapped[at] = renumbered[at] & is_met & (former != 0)
    del identities
    # An object in a bucket has no change time, and its "inode" changes only with its content.
    touched = retimed | timeless
    copied = touched & renumbered & ~swapped
    if 2 * copied.sum() > total and samples_agree(tables, root, matches, copied):
        touched &= ~copied
    doubtful = touched | swapped
    # A copy's change times are noted, so that a later edit shows. New inodes alone need no commit.
    return doubtful, retimed & ~doubtful


def samples_agree(tables: Tables, root: str, matches: np.ndarray, chosen: np.ndarray) -> bool:
    """Hash a few of the chosen files, 16 of 100,000: some from all over, and those that were touched last."""
    chosen = chosen.copy()
    for at in cut_ids(range(len(matches))):
        chosen[at] &= tables.pick("files", "state", matches["row"][at]) == State.INDEXED
    indexed = np.flatnonzero(chosen)
    count = max(len(indexed).bit_length() // 2, 1)
    step = max(len(indexed) // count, 1)
    latest = indexed[:0]
    for at in cut_ids(range(len(indexed))):
        latest = np.r_[latest, indexed[at]]
        latest = latest[np.argsort(matches["ctime"][latest], kind="stable")[-count:]]
    rows = matches["row"][np.union1d(indexed[step // 2 :: step], latest)]

    def hash_photo(path: str) -> list[int]:
        with open_file(root, path) as file:
            return list(digest_of_file(file))

    try:
        sample = tables.records("files", rows, ("path", "content"))
        return bool(sample) and all(hash_photo(row["path"]) == row["content"] for row in sample)
    except PathError:
        return False
