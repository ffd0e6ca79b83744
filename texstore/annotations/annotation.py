"""The one form that every kind of annotation is read into, and that travels to the workers."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from texstore.annotations.classes import ClassList
from texstore.catalogs import Catalog

Size = tuple[int, int]  # width, height


class Figure(NamedTuple):
    """Some geometry, in the annotation's pixels. Doubles are packed, which keeps a large data set small.

    ``polygon``, ``line``: x and y of each point. ``circle``: the centre, and a point on the edge.
    ``runs``: COCO's run lengths. ``packed runs``: COCO's string of them. ``bitmap``: x and y, with a `png`.
    """

    kind: Literal["polygon", "line", "circle", "runs", "packed runs", "bitmap"]
    data: bytes
    png: bytes = b""


class Instance(NamedTuple):
    class_name: str
    figures: tuple[Figure, ...]


class Shapes(NamedTuple):
    """Shapes that may overlap."""

    instances: tuple[Instance, ...]
    size: Size | None = None  # of the photo that they were drawn on, if the file says
    relative: bool = False  # whether coordinates run from 0 to 1


class Mask(NamedTuple):
    """A picture file of values or colours, which the worker reads."""

    folder: str
    path: str
    version: tuple[int, int]  # the file's size and time
    classes: ClassList | None = None
    instances: bool = False  # whether a named value is one region, rather than one for each of its pieces


class Unusable(NamedTuple):
    """An annotation that cannot be used. It fails its own photo, and no other."""

    reason: str


Content = Shapes | Mask | Unusable


@dataclass(frozen=True)
class Annotation:
    """What a person drew on one photo. The `stamp` changes whenever the drawing may have."""

    stamp: int
    photo: str
    source: str
    content: Content
    catalog: Catalog | None = None

    @property
    def file(self) -> tuple[str, str] | None:
        """The folder and path of the mask that a worker must be able to read, if there is one."""
        return (self.content.folder, self.content.path) if isinstance(self.content, Mask) else None


WHOLE_PHOTO = (0, 0, 1, 0, 1, 1, 0, 1)


def pack(numbers: Iterable) -> bytes:
    """Pack numbers, or pairs of them, as doubles."""
    if isinstance(numbers, str | dict):
        raise ValueError(f"{numbers!r:.40} is not a list of numbers")
    values = list(numbers)
    try:
        return array("d", values).tobytes()
    except TypeError:
        flat = (one for value in values for one in (value if isinstance(value, list | tuple) else [value]))
        return array("d", map(float, flat)).tobytes()


def make_box(left: float, top: float, right: float, bottom: float) -> Figure:
    return Figure("polygon", pack((left, top, right, top, right, bottom, left, bottom)))


def take_size(width: object, height: object) -> Size | None:
    """A size as a JSON file states it. Some tools write zero or null for one that they do not know."""
    return (round(float(str(width))), round(float(str(height)))) if width and height else None


# What a value of the wrong type or shape raises while a JSON document is taken apart.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


def describe_fault(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
