"""What to search by, the filters as users write them, and what a search gives."""

import contextlib
import datetime
import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from texstore.backends import Location
from texstore.errors import UsageError
from texstore.names import fold_name

MAX_K = 1000
MAX_BATCH = 1000

Box = tuple[float, float, float, float]

Date = str | int | datetime.date | np.datetime64
Contents = str | Iterable[str] | Mapping[str, float | str]

# Year first, as ISO 8601 and EXIF have it. A time zone is dropped: cameras' clocks have none.
_DATE = re.compile(
    r"(\d{4})(?:[-/.:](\d\d?)(?:[-/.:](\d\d?)"
    r"(?:[T ]+(\d\d?)(?::(\d\d)(?::(\d\d)(?:\.\d+)?)?)? ?(?:Z|[-+]\d\d:?\d\d)?)?)?)?",
    re.ASCII | re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Query:
    """One example to search by, for `Store.search_many`. Give one of `like`, `region` and `vector`.

    Parameters
    ----------
    like : str, path or bytes, optional
        A photo: a file, an ``s3://`` URL, a path as results give it, or a file's bytes. The example is its
        largest region, or by a set of whole images all of it.
    region : int, optional
        The id of a stored region.
    box : sequence of float or str, optional
        A part of `like` to search by: x, y, width and height in the upright original's pixels.
    vector : array_like, optional
        A row of the searched set as the store has it; by concept, a row of the model's set.

    Examples
    --------
    >>> Query("beach.jpg", box=(0, 50, 160, 30))
    Query(like='beach.jpg', region=None, box=(0, 50, 160, 30), vector=None)
    """

    like: Location | bytes | None = None
    region: int | None = None
    box: Sequence[float] | str | None = None
    vector: Any = None

    def __post_init__(self) -> None:
        given = [name for name in ("like", "region", "vector") if getattr(self, name) is not None]
        if len(given) != 1:
            raise UsageError(
                f"Give one example to search by: like, region or vector, not {' and '.join(given) or 'none'}."
            )
        if self.region is not None:
            check_count("region", self.region, -math.inf, math.inf)
        if self.box is not None:
            if self.like is None:
                raise UsageError("A box needs the photo that it is in. Give that as `like`.")
            read_box(self.box)


def read_box(box: Sequence[float] | str) -> Box:
    try:
        x, y, width, height = map(
            float, box.strip("[]() ").replace(",", " ").split() if isinstance(box, str) else box
        )
    except TypeError, ValueError, OverflowError:
        raise UsageError(f"The box is {box!r}; give four numbers of pixels: X,Y,WIDTH,HEIGHT.") from None
    if not (math.isfinite(x + y + width + height) and min(width, height) >= 1):
        raise UsageError(f"The box is {box!r}; its width and height must be at least 1 pixel.")
    return x, y, width, height


def check_count(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise UsageError(f"{name} is {value!r}; it must be a whole number.")
    if not low <= int(value) <= high:
        limits = f"at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise UsageError(f"{name} is {value}; it must be {limits}.")


class Filters(NamedTuple):
    """A search's filters once they are read. Equal ones share their work."""

    concept: str | None = None
    min_confidence: float | None = None
    min_area: float | None = None
    max_area: float | None = None
    under: str | None = None
    taken: tuple[int, int] | None = None  # the first and last second

    @property
    def concerns_regions(self) -> bool:
        """Whether they can keep some regions of a photo and not the others."""
        return self._replace(under=None, taken=None) != Filters()


def read_filters(
    *,
    concept: str | None = None,
    min_confidence: float | str | None = None,
    min_area: float | str | None = None,
    max_area: float | str | None = None,
    under: Location | None = None,
    taken_from: Date | None = None,
    taken_to: Date | None = None,
) -> Filters:
    shares = {"min_confidence": min_confidence, "min_area": min_area, "max_area": max_area}
    sure, low, high = (None if value is None else read_share(name, value) for name, value in shares.items())
    if low is not None and high is not None and low > high:
        raise UsageError(f"min_area is {min_area}, which is more than max_area, {max_area}.")
    taken = None
    if taken_from is not None or taken_to is not None:
        first = -(2**62) if taken_from is None else read_period("taken_from", taken_from)[0]
        last = 2**62 if taken_to is None else read_period("taken_to", taken_to)[1]
        if first > last:
            raise UsageError(f"taken_from is {taken_from}, which is after taken_to, {taken_to}.")
        taken = first, last
    if not isinstance(concept, str | None):
        raise UsageError(f"concept is {concept!r}; give one concept's name.")
    return Filters(concept, sure or None, low, high, None if under is None else os.fspath(under), taken)


def read_share(name: str, value: Any) -> float:
    """Read 0.3, "0.3", "0,3" or "30%"."""
    text = str(value).strip().replace(",", ".")
    share = math.nan
    with contextlib.suppress(ValueError):
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= share <= 1:
        raise UsageError(f"{name} is {value!r}; give a share from 0 to 1, such as 0.3 or 30%.")
    return share


def read_period(name: str, value: Date) -> tuple[int, int]:
    """Give the first and last second of a year, month, day or time, counted from 1970."""
    text = re.sub(r"^([12]\d{3})(\d\d)(\d\d)$", r"\1-\2-\3", str(value).strip())
    if match := _DATE.fullmatch(text):
        fields = [field.zfill(2) for field in match.groups() if field]
        with contextlib.suppress(ValueError):
            start = np.datetime64("-".join(fields[:3]) + ("T" + ":".join(fields[3:])).rstrip("T"))
            end = start + np.ones((), f"timedelta64[{np.datetime_data(start.dtype)[0]}]")
            first, after = np.array([start, end]).astype("datetime64[s]").astype(np.int64).tolist()
            return first, after - 1
    raise UsageError(
        f"{name} is {value!r}, which is not a date with its year first. "
        "Write 2019, 2019-07, 2019-07-14 or 2019-07-14T18:30."
    )


def read_contents(contains: Contents, known: Iterable[str]) -> list[tuple[str, float]]:
    """Read "sea", "sky:30%" or {"sky": 0.3} as concepts, each with the least share of a photo to cover."""
    pairs: list[tuple[str, Any]] = []
    if isinstance(contains, Mapping):
        pairs = list(contains.items())
    else:
        whole = {fold_name(name) for name in known}  # a concept's own name may hold a colon
        for text in [contains] if isinstance(contains, str) else contains:
            concept, colon, share = text.rpartition(":")
            pairs.append((concept, share) if colon and fold_name(text) not in whole else (text, 0))
    return [(concept, read_share(f"The share of {concept!r}", share)) for concept, share in pairs]


@dataclass(frozen=True)
class Hit:
    """A region that is like the example. `concept` is its label if it has one, and else its prediction."""

    region: int
    image: int
    root: str
    path: str
    box: list[int]  # x, y, width and height in the upright original's pixels
    concept: str | None  # None while it is neither labelled nor classified
    confidence: float | None  # 1 for a label
    distance: float
    label: str | None
    copy: bool | None = None  # in a search by photo: whether it is a copy or a crop of the example

    def __str__(self) -> str:
        if self.copy is not None:
            return f"{self.distance:7.3f}  {self.root}/{self.path}{'  copy' * self.copy}"
        certainty = "label" if self.label else f"{self.confidence or 0:.0%}"
        concept = f"  {self.concept} ({certainty})" if self.concept else ""
        box = ",".join(map(str, self.box))
        return f"{self.distance:7.3f}  {self.root}/{self.path}  region {self.region}  box {box}{concept}"


class Hits(list[Hit]):
    """One example's hits, nearest first."""

    example_box: list[int] | None = None  # the part of an example photo that was searched by


@dataclass(frozen=True)
class ListedPhoto:
    """A photo that contains the concepts that were asked for."""

    image: int
    root: str
    path: str
    width: int
    height: int
    taken: str | None  # ISO 8601, on the camera's clock
    shares: dict[str, float]  # how much of it each concept that was asked for covers

    def __str__(self) -> str:
        shares = (
            f"  {name} {f'{share:.0%}' if share >= 0.01 else '<1%'}" for name, share in self.shares.items()
        )
        return f"{self.root}/{self.path}{''.join(shares)}"


@dataclass(frozen=True)
class Photos:
    """One page of the `total` photos that match."""

    total: int
    offset: int
    photos: list[ListedPhoto]

    def summary(self) -> list[str]:
        shown = f"{self.offset + 1:,} to {self.offset + len(self.photos):,}" if self.photos else "None"
        return [*map(str, self.photos), f"{shown} of {self.total:,} matching photos."]
