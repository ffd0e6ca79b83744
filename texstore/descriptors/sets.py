"""`FeatureSet`: the one interface to features, built in or not."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.errors import TexstoreError, UsageError

IMAGE = -1  # the `grid` of a set that has one row for the whole image
METRICS = ("euclidean", "cosine", "whitened")
LARGEST_VALUE = 1e38  # leaves room for rounding up when values are stored

_states: dict[tuple[str, int], Any] = {}  # what each set's `setup` gave in this process
_states_lock = threading.Lock()


@dataclass(frozen=True)
class FeatureSet:
    """A kind of vector, and the way to compute it.

    Parameters
    ----------
    name : str
        Letters, digits, ``-`` and ``_``.
    version : int
        Raise it whenever the same picture would get other values. Stores then drop the old ones.
    width : int
        Values in a row.
    grid : int, optional
        For a set of patches, their side in pixels.
    meaning : str, optional
        One line, which readers get as the array's ``long_name``.
    compute : callable
        ``compute(picture, regions)`` gives a row for each region. ``compute(picture)`` gives a row for each
        patch in reading order, or the image's one row. ``picture.pixels`` is upright uint8 sRGB, and
        ``regions.numbers`` has each pixel's region, from 1 to ``regions.count``.
    level : {"image", "region", "patch"}, optional
        What a row describes. Default: patch if there is a `grid`, and else region.
    setup : callable, optional
        Called once in each process, for example to load a model. Its result is `compute`'s first argument.
    batch : int, optional
        If given, `compute` gets lists of up to this many pictures (and maps), and gives a result for each.
    metric : {"euclidean", "cosine"}, default "euclidean"
        How a search compares rows. With cosine, the distance is that of the rows scaled to length 1.
    prepare : callable, optional
        Turns stored rows into those that searches and models see, for example by taking logarithms.
        Readers need its code too, so only an installed set may have it.
    indexed : bool, default True
        Whether a large store keeps a search index of the set without being asked.
    """

    name: str
    version: int
    width: int
    grid: int = 0
    meaning: str = ""
    compute: Callable[..., Any] | None = None
    _: KW_ONLY
    level: Literal["image", "region", "patch"] | None = None
    setup: Callable[[], Any] | None = None
    batch: int = 0
    metric: str = "euclidean"
    prepare: Callable[[np.ndarray], np.ndarray] | None = None
    indexed: bool = True

    def __post_init__(self) -> None:
        if self.level == "image" and not self.grid:
            object.__setattr__(self, "grid", IMAGE)
        level = "patch" if self.grid > 0 else {0: "region", IMAGE: "image"}.get(self.grid)
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", self.name, re.ASCII):
            raise UsageError(f"{self.name!r} cannot name a feature set: use letters, digits, - and _.")
        if self.width < 1 or level is None or self.level not in (None, level):
            raise UsageError(
                f"Feature set {self.name!r} has width {self.width}, level {self.level} and grid {self.grid}. "
                "It needs a width, and a grid if and only if its level is patch."
            )
        if self.metric not in METRICS:
            raise UsageError(
                f"Feature set {self.name!r} has metric {self.metric!r}: use euclidean or cosine."
            )
        object.__setattr__(self, "level", level)

    def _start(self) -> tuple[Any, ...]:
        """Run `setup` unless this process has, and give the arguments that come first in `compute`."""
        if self.setup is None:
            return ()
        with _states_lock:
            if (self.name, self.version) not in _states:
                try:
                    _states[self.name, self.version] = self.setup()
                except TexstoreError:
                    raise
                except Exception as error:
                    raise TexstoreError(f"Feature set {self.name!r} cannot start: {error!r}.") from error
        return (_states[self.name, self.version],)


def start_sets(sets: Sequence[FeatureSet]) -> None:
    """Set the sets up now, so that this neither counts against a photo's time nor fails the photos."""
    for one in sets:
        one._start()


def compute_rows(
    one: FeatureSet, pictures: Sequence[tuple[Picture, Sequence[RegionMap]]]
) -> list[np.ndarray]:
    """Give each picture's checked float32 rows. Those of a region set come map after map."""
    if one.compute is None:
        raise UsageError(
            f"The code of the feature set {one.name!r} is not here. Install its package, or pass the set."
        )
    calls: list[tuple[Any, ...]] = []
    counts: list[list[int]] = []  # of the rows that each of a picture's calls must give
    for picture, maps in pictures:
        height, width = picture.pixels.shape[:2]
        calls += [(picture,)] if one.grid else [(picture, regions) for regions in maps]
        whole = 1 if one.grid <= 0 else (height // one.grid) * (width // one.grid)
        counts.append([whole] if one.grid else [regions.count for regions in maps])
    results: list[Any] = []
    for start in range(0, len(calls), one.batch or 1):
        if one.batch:
            results.extend(one.compute(*one._start(), *map(list, zip(*calls[start : start + one.batch]))))  # noqa: B905
        else:
            results.append(one.compute(*one._start(), *calls[start]))
    if len(results) != len(calls):
        raise UsageError(f"feature set {one.name!r} gave {len(results)} results for a batch of {len(calls)}.")
    blocks = iter(results)
    return [np.concatenate([_check_rows(one, next(blocks), rows) for rows in own]) for own in counts]


def _check_rows(one: FeatureSet, block: Any, rows: int) -> np.ndarray:
    values = np.asarray(block, np.float32)
    shape = (1, *values.shape) if one.grid == IMAGE and values.ndim == 1 else values.shape
    if shape != (rows, one.width) and (rows or values.size):
        raise UsageError(f"feature set {one.name!r} gave shape {values.shape}, not {(rows, one.width)}.")
    if not (np.abs(values) < LARGEST_VALUE).all():
        raise UsageError(f"feature set {one.name!r} gave a value that is NaN or infinite.")
    return values.reshape(rows, one.width)
