"""The jobs that an ingest or a backfill sends to its workers, and the results that come back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from texstore.photos.formats import DECODER
from texstore.photos.planes import Decoded
from texstore.sources import Found
from texstore.store.files import find_files
from texstore.store.manifest import Part
from texstore.store.schema import NO_TIME, State
from texstore.store.snapshot import Snapshot

if TYPE_CHECKING:
    from texstore.annotations.annotation import Annotation


T = TypeVar("T")

Digest = tuple[int, int]

CANDIDATES = 32  # beyond these, a copy is still recognised, but only after it is decoded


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


def cut_batches(items: Sequence[T], threads: int, total: int) -> Iterator[list[T]]:
    """Long runs get big batches, for few parts. They shrink near the end, so that workers finish together."""
    largest = min(max(total // 600, 64), 256)
    # A large cluster would finish tiny batches faster than its scheduler can hand them out.
    smallest = min(-(-len(items) // threads), max(6, threads // 16))
    start = 0
    while start < len(items):
        size = max(min((len(items) - start) // (2 * threads), largest), smallest)
        yield list(items[start : start + size])
        start += size


def split_heavy(batches: Iterable[list[T]], weigh: Callable[[T], float]) -> Iterator[list[T]]:
    """Cut batches until each weighs 1 at most, or has one item. Its worker holds all its rows."""
    for batch in batches:
        start, weight = 0, 0.0
        for at, own in enumerate(map(weigh, batch)):
            if at > start and weight + own > 1:
                yield batch[start:at]
                start, weight = at, 0
            weight += own
        yield batch[start:]


def cut_waves(jobs: Sequence[Job], size: int) -> Iterator[list[Job]]:
    """Put the files whose size repeats after the others: by then a copy's original is in the store."""
    first = np.zeros(len(jobs), bool)
    first[np.unique([job.found.size for job in jobs], return_index=True)[1]] = True
    rounds = ([jobs[index] for index in np.flatnonzero(wanted).tolist()] for wanted in (first, ~first))
    return (wave[start : start + size] for wave in rounds for start in range(0, len(wave), size))


def with_features(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """Keep the files whose image has a layout: all that were ever indexed, unless pruned since."""
    images = snapshot.column("files", "image")
    rows = rows[images[rows] >= 0]
    return rows[snapshot.image_states(images[rows])[0] >= 0]


def add_hints(snapshot: Snapshot, jobs: Sequence[Job]) -> list[Job]:
    """Tell each job what the store already has, so that its worker decodes and describes nothing twice."""
    if not snapshot.rows("images"):
        return list(jobs)
    sizes = [job.found.size for job in jobs]
    alike = np.isin(snapshot.column("files", "size"), sizes) & (
        snapshot.column("files", "state") == State.INDEXED
    )
    alike &= snapshot.column("files", "decoder") == DECODER
    candidates: dict[Any, list[tuple[tuple[int, int], int]]] = defaultdict(list)
    rows = with_features(snapshot, np.flatnonzero(alike))
    for row in snapshot.records("files", rows[::-1], ("size", "mtime", "content", "stamp")):
        # A move keeps the time of last change, which singles a file out among many of one size.
        for key in (row["size"], (row["size"], row["mtime"])):
            if len(candidates[key]) < CANDIDATES:
                candidates[key].append((tuple(row["content"]), row["stamp"]))

    roots = {root["location"]: index for index, root in enumerate(snapshot.manifest.roots)}
    places = [(roots[job.root], job.found.path) for job in jobs]
    files = find_files(snapshot, places)
    rows = with_features(snapshot, np.array(list(files.values()), np.int64))
    digests = snapshot.read("images", "digest", snapshot.column("files", "image")[rows]).tolist()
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
