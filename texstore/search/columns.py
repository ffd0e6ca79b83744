"""The columns that filters and hits are made of, read without ever holding a whole one.

The index has a mapped copy of the narrow columns of regions and predictions, in pieces whose roles are
``index/columns/TABLE/GENERATION/START-STOP-ROWS``. Within a generation a table only gains rows, so a piece is
right as long as the table has just that many rows in its run. Other rows are read from the table, in blocks
of which the last few are kept.
"""

import bisect
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from texstore.search.mapped import LostPieceError, Piece, Pieces, is_piece, write_piece
from texstore.store.fields import UNCLASSIFIED
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot

Span = tuple[int, int]  # the first of a run of rows, and the one after its last

PREFIX = "index/columns/"
# The columns that are copied, by kind of table, each with the value of a row that the table lacks.
COPIED = {"regions": {"box": 0, "area": 0}, "predictions": {"concept": UNCLASSIFIED, "confidence": 0}}
BLOCK_ROWS = {"regions": 2**14, "predictions": 2**16, "files": 2**12}  # about 400 kB at most
KEPT_BLOCKS = 512


class Recent:
    """The last few results of some work. Threads that want the same one wait for the first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: dict[Any, tuple[threading.Lock, list[Any]]] = {}
        self._lock = threading.Lock()

    def get[T](self, key: Any, work: Callable[[], T]) -> T:
        with self._lock:
            lock, result = self._entries[key] = self._entries.pop(key, (threading.Lock(), []))
            if len(self._entries) > self._size:
                del self._entries[next(iter(self._entries))]
        with lock:
            if not result:
                result.append(work())
        return result[0]


def list_copied_tables(snapshot: Snapshot) -> list[str]:
    model = snapshot.manifest.predicted_by
    return ["regions"] if model is None else ["regions", predictions_table(model)]


def name_run(snapshot: Snapshot, table: str, run: Span) -> str:
    """Give the role of a piece with these rows. It changes whenever they do."""
    starts, stops = snapshot.derive(_list_gaps, table).clip(*run)
    rows = run[1] - run[0] - (stops - starts).sum()
    return f"{PREFIX}{table}/{snapshot.manifest.generations.get(table, 0)}/{run[0]}-{run[1]}-{rows}"


def _list_gaps(snapshot: Snapshot, table: str) -> np.ndarray:
    return np.array(snapshot.gaps(table, 2**62)).T


def find_pieces(snapshot: Snapshot, table: str) -> dict[Span, str]:
    """Give the keys of a table's pieces that are right for this version, in order."""
    pattern, pieces = re.compile(rf"{PREFIX}{re.escape(table)}/\d+/(\d+)-(\d+)-\d+"), {}
    for role, key in snapshot.manifest.objects.items():
        if (match := pattern.fullmatch(role)) and is_piece(key):
            run = int(match[1]), int(match[2])
            if role == name_run(snapshot, table, run):
                pieces[run] = key
    return dict(sorted(pieces.items()))


def copy_columns(snapshot: Snapshot, table: str, run: Span) -> str:
    """Write the piece of a table's run, and give its key."""
    fills = COPIED[table.partition("/")[0]]
    return write_piece(
        snapshot, {name: snapshot.read(table, name, slice(*run), fill=fills[name]) for name in fills}
    )


class Columns:
    """Reads the `COPIED` columns of one version, and its files' paths."""

    def __init__(self, snapshot: Snapshot, pieces: Pieces, blocks: Recent) -> None:
        """The versions of a store share `pieces` and `blocks`."""
        self.snapshot, self._pieces, self._blocks = snapshot, pieces, blocks

    def read(self, table: str, name: str, ids: np.ndarray | slice) -> np.ndarray:
        """Give a copy of the rows of some ids, in any order, or of a run of them that is not empty."""
        if isinstance(ids, slice):
            return np.concatenate([*self._take_run(table, name, ids.start, ids.stop)])
        if not len(ids):
            return self.snapshot.read(table, name, ids, fill=0)
        order = np.argsort(ids)
        ascending, found, at = ids[order], [], 0
        while at < len(ids):
            (start, stop), key = self._locate(table, int(ascending[at]))
            end = int(ascending.searchsorted(stop))
            found.append(self._take(table, name, (start, stop), key, ascending[at:end] - start))
            at = end
        return np.concatenate(found)[np.argsort(order)]

    def _take_run(self, table: str, name: str, first: int, end: int) -> Iterator[np.ndarray]:
        while first < end:
            (start, stop), key = self._locate(table, first)
            yield self._take(table, name, (start, stop), key, slice(first - start, end - start))
            first = stop

    def _locate(self, table: str, row: int) -> tuple[Span, str | None]:
        """Give the run of the piece that holds a row, and its key; or else the run of the row's block."""
        pieces = self.snapshot.derive(_list_pieces, table)
        if at := bisect.bisect_right(pieces, row, key=lambda piece: piece[0][0]):
            run, key = pieces[at - 1]
            if row < run[1] and not self._pieces.is_lost(key):
                return run, key
        kind = table.partition("/")[0]
        start, rows = row - row % BLOCK_ROWS[kind], self.snapshot.rows("regions" if kind in COPIED else kind)
        return (start, min(start + BLOCK_ROWS[kind], rows)), None

    def _take(self, table: str, name: str, run: Span, key: str | None, rows: Any) -> np.ndarray:
        def read_block() -> np.ndarray:
            fill = COPIED.get(table.partition("/")[0], {}).get(name)
            return self.snapshot.read(table, name, slice(*run), fill=fill)

        if key is None:
            return self._blocks.get((name_run(self.snapshot, table, run), name), read_block)[rows]
        try:
            return self._pieces.get(key, Piece).read(name, rows)
        except LostPieceError as error:
            self._pieces.give_up(error)
            return read_block()[rows]


def _list_pieces(snapshot: Snapshot, table: str) -> list[tuple[Span, str]]:
    return list(find_pieces(snapshot, table).items())
