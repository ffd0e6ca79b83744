"""The jobs that an ingest or a backfill sends to its workers, and the results that come back."""

from __future__ import annotations

import itertools
import os
import pickle
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from texstore.errors import PathError
from texstore.photos.formats import DECODER
from texstore.photos.planes import Decoded
from texstore.sources import Found
from texstore.store.files import find_files
from texstore.store.lookups import SIZE_AND_TIME, combine, find_rows
from texstore.store.manifest import Part
from texstore.store.schema import NO_TIME, State
from texstore.store.snapshot import Snapshot

if TYPE_CHECKING:
    from texstore.annotations.annotation import Annotation


Digest = tuple[int, int]

CANDIDATES = 32  # beyond these, a copy is still recognised, but only after it is decoded
CHUNK = 2**16  # photos that a scan holds at once
PIECE = 4096  # items that a spool reads at once
HINTED_BATCHES = 128  # that get their hints together


class Job(NamedTuple):
    """A photo to take in, with what may spare the worker from decoding or describing it."""

    root: str
    found: Found
    annotation: Annotation | None = None
    known: frozenset[Digest] = frozenset()  # file contents that the store has, with this very annotation
    former: tuple[Digest, int] | None = None  # the pixels and drawing that this path had
    reduced: tuple[Digest, Decoded] | None = None  # a large TIFF's content, and its reduction

    @property
    def stamp(self) -> int:
        return 0 if self.annotation is None else self.annotation.stamp


class DecodedImage(NamedTuple):
    """What identifies a decoded image: its hash, its size and two small grey copies."""

    digest: Digest
    width: int
    height: int
    thumbnail: bytes
    fingerprint: bytes


class Layout(NamedTuple):
    """A layout whose rows are in the batch's parts."""

    width: int
    height: int
    regions: int
    training: int
    labels: list[tuple[int, str, str, str]]  # region number, concept, class name, shape


@dataclass(slots=True)
class Outcome:
    """What became of one photo on a worker."""

    root: str
    found: Found
    stamp: int
    state: State = State.INDEXED
    reason: str = ""
    content: Digest = (0, 0)
    taken: int = NO_TIME
    drawing: int = 0
    seen: DecodedImage | None = None  # None if the content was known
    layout: Layout | None = None  # None if the pixels and the drawing were known
    scaled: bool = False  # whether its values were scaled from the range that they use
    unread_pages: int = 0

    def __reduce__(self) -> tuple[type[Outcome], tuple[Any, ...]]:
        """The driver unpacks one for every photo, and by position that takes half the time."""
        return Outcome, tuple(getattr(self, name) for name in self.__slots__)


@dataclass
class BatchResult:
    """A batch's outcomes, and the parts that its worker wrote, by table."""

    outcomes: list[Outcome]
    parts: dict[str, Part] = field(default_factory=dict)


def cut_chunks[T](items: Iterable[T], size: int | None = None) -> Iterator[list[T]]:
    return map(list, itertools.batched(items, size or CHUNK, strict=False))


class Spool[T]:
    """A list that can only grow and be gone through. A long one waits in a temporary file.

    That file has no name, so no one else can write what is unpickled here, and a kill leaves nothing behind.
    """

    def __init__(self) -> None:
        self._held: list[T] = []
        self._file: IO[bytes] | None = None
        self._starts: list[int] = []  # of the pieces in the file
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        for start in self._starts:
            assert self._file is not None
            self._file.seek(start)
            yield from pickle.load(self._file)
        yield from self._held

    def extend(self, items: Sequence[T]) -> None:
        self._held += items
        self._count += len(items)
        if self._count > 2 * CHUNK:
            self._write_held()

    def _write_held(self) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(0, os.SEEK_END)
            for piece in cut_chunks(self._held, PIECE):
                self._starts.append(self._file.tell())
                pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise PathError(
                tempfile.gettempdir(),
                f"cannot keep the list of photos here ({error.strerror}). It takes about 100 bytes a photo. "
                "Free some space, or set TMPDIR to another folder.",
            ) from error
        self._held = []


def cut_batches[T](items: Sequence[T], threads: int, total: int) -> Iterator[list[T]]:
    """Long runs get big batches, for few parts. They shrink near the end, so that workers finish together."""
    largest = min(max(total // 600, 64), 256)
    # A large cluster would finish tiny batches faster than its scheduler can hand them out.
    smallest = min(-(-len(items) // threads), max(6, threads // 16))
    start = 0
    while start < len(items):
        size = max(min((len(items) - start) // (2 * threads), largest), smallest)
        yield list(items[start : start + size])
        start += size


def split_heavy[T](batches: Iterable[list[T]], weigh: Callable[[T], float]) -> Iterator[list[T]]:
    """Cut batches until each weighs 1 at most, or has one item. Its worker holds all its rows."""
    for batch in batches:
        start, weight = 0, 0.0
        for at, own in enumerate(map(weigh, batch)):
            if at > start and weight + own > 1:
                yield batch[start:at]
                start, weight = at, 0
            weight += own
        yield batch[start:]


def cut_waves(jobs: Spool[Job], size: int) -> Iterator[list[Job]]:
    """Put the files whose size repeats after the others: by then a copy's original is in the store."""

    def choose(repeats: bool) -> Iterator[Job]:
        met = np.zeros(2**25, bool)  # by size; a larger one may be mistaken for a repeat, which does no harm
        for chunk in cut_chunks(jobs, PIECE):
            sizes = np.array([job.found.size for job in chunk]) % len(met)
            repeated = np.ones(len(chunk), bool)
            distinct, firsts = np.unique(sizes, return_index=True)
            repeated[firsts], met[distinct] = met[distinct], True
            yield from itertools.compress(chunk, (repeated == repeats).tolist())

    for repeats in (False, True):
        yield from cut_chunks(choose(repeats), size)


def find_reusable(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Keep the files that today's decoder has indexed, and whose features are still there."""
    rows = rows[snapshot.pick("files", "state", rows) == State.INDEXED]
    return _with_features(snapshot, rows[snapshot.pick("files", "decoder", rows) == DECODER])


def _with_features(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Keep the files whose image has a layout: all that were ever indexed, unless pruned since."""
    images = snapshot.pick("files", "image", rows)
    return rows[images >= 0][snapshot.image_states(images[images >= 0])[0] >= 0]


def hint_batches(snapshot: Snapshot, batches: Iterable[list[Job]]) -> Iterator[list[Job]]:
    """Do `add_hints` for batches as they are drawn, since hints weigh more than jobs."""
    for some in cut_chunks(batches, HINTED_BATCHES):
        jobs = iter(add_hints(snapshot, list(itertools.chain(*some))))
        yield from (list(itertools.islice(jobs, len(batch))) for batch in some)


def add_hints(snapshot: Snapshot, jobs: Sequence[Job]) -> list[Job]:
    """Tell each job what the store already has, so that its worker decodes and describes nothing twice."""
    if not snapshot.rows("images") or not jobs:
        return list(jobs)
    sizes, times = np.array([job.found[1:3] for job in jobs]).T
    # A move keeps the time of last change, which singles a file out among many of one size.
    rows = np.union1d(
        find_rows(snapshot, "files", "size", sizes, most=CANDIDATES),
        find_rows(snapshot, "files", SIZE_AND_TIME, combine(sizes, times), most=CANDIDATES),
    )
    rows = find_reusable(snapshot, rows)
    candidates: dict[Any, list[tuple[tuple[int, int], int]]] = defaultdict(list)
    columns = (
        snapshot.pick("files", name, rows)[::-1].tolist() for name in ("size", "mtime", "content", "stamp")
    )
    for size, mtime, content, stamp in zip(*columns, strict=True):
        for key in (size, (size, mtime)):
            if len(candidates[key]) < CANDIDATES:
                candidates[key].append((tuple(content), stamp))

    roots = {root["location"]: index for index, root in enumerate(snapshot.manifest.roots)}
    places = [(roots[job.root], job.found.path) for job in jobs]
    files = find_files(snapshot, places)
    rows = _with_features(snapshot, np.array(list(files.values()), np.int64))
    digests = snapshot.read("images", "digest", snapshot.pick("files", "image", rows)).tolist()
    drawings = snapshot.read("files", "drawing", rows).tolist()
    former = {
        row: (tuple(digest), drawing)
        for row, digest, drawing in zip(rows.tolist(), digests, drawings, strict=True)
    }

    def hint(job: Job, place: tuple[int, str]) -> Job:
        size, mtime = job.found.size, job.found.mtime
        options = [*candidates.get(size, ()), *candidates.get((size, mtime), ())]
        # A path that the store has may come back to an earlier annotation, which must then be drawn again.
        known = frozenset(
            content
            for content, stamp in options
            if not job.stamp or (job.stamp == stamp and place not in files)
        )
        return job._replace(known=known, former=former.get(files.get(place, -1)))

    return [
        hint(job, place) if job.found.size in candidates or place in files else job
        for job, place in zip(jobs, places, strict=True)
    ]


class StoredPhoto(NamedTuple):
    """A photo as it was ingested."""

    root: int
    path: str
    size: int
    mtime: int
    content: Digest

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> StoredPhoto:
        return cls(row["root"], row["path"], row["size"], row["mtime"], tuple(row["content"]))


class Gap(NamedTuple):
    """A layout that lacks some sets, or one band of a large layout that does."""

    layout: int
    rows: dict[str, tuple[int, int]]  # by set: the first id, and how many
    photo: StoredPhoto | None  # None for a layout that is never shown again
    band: tuple[int, int] | None = None  # its top and bottom, in pixels
    is_reduced: bool = False  # whether the stored reduction serves, so that the photo is not read whole


@dataclass
class BackfillResult:
    parts: list[tuple[str, Part]] = field(default_factory=list)  # by set, each with its start
    layouts: list[int] = field(default_factory=list)  # one for each gap that was computed
    failures: list[tuple[StoredPhoto, str]] = field(default_factory=list)
