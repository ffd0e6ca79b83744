"""What passes between the driver and the workers of an ingest. None of it is bulky."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from texstore.photos.scan import Found
from texstore.store.manifest import Part
from texstore.store.schema import NO_TIME, State

if TYPE_CHECKING:
    from texstore.photos.annotations.note import Note

T = TypeVar("T")

Digest = tuple[int, int]


class Job(NamedTuple):
    """A photo to take in, with what may spare the worker from decoding or describing it."""

    root: str
    found: Found
    note: Note | None = None
    known: frozenset[Digest] = frozenset()  # file contents that the store has, with this very note
    former: tuple[Digest, int] | None = None  # the pixels and drawing that this path had

    @property
    def stamp(self) -> int:
        return 0 if self.note is None else self.note.stamp


class Seen(NamedTuple):
    """What decoding showed."""

    digest: Digest
    width: int
    height: int
    glimpse: bytes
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
    root: str
    found: Found
    stamp: int
    state: State = State.INDEXED
    reason: str = ""
    content: Digest = (0, 0)
    taken: int = NO_TIME
    drawing: int = 0
    seen: Seen | None = None  # None if the content was known
    layout: Layout | None = None  # None if the pixels and the drawing were known
    scaled: bool = False  # whether its values were scaled from the range that they use

    def __reduce__(self) -> tuple[type[Outcome], tuple[Any, ...]]:
        """The driver unpacks one for every photo, and by position that takes half the time."""
        return Outcome, tuple(getattr(self, name) for name in self.__slots__)


@dataclass
class Delivery:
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
