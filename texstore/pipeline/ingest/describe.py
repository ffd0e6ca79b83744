"""On a worker: compute pictures' feature sets, one by one or in the batches that a set asks for."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap
from texstore.descriptors.registry import DEFAULT_SETS, feature_set
from texstore.descriptors.sets import FeatureSet, compute_rows
from texstore.errors import InputError, UsageError
from texstore.pipeline.ingest.guard import run_in_time
from texstore.regions.segment import segment

T = TypeVar("T")


@dataclass
class Description:
    """A picture's rows by feature set. Those of the `waiting` sets come when their batch is full."""

    path: str
    picture: Picture
    maps: Sequence[RegionMap]
    waiting: list[FeatureSet]
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    error: Exception | None = None


@functools.cache
def load_kernels() -> None:
    """Compile the kernels or load them, so that this does not count against the first photo's time."""
    picture = Picture(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))
    numbers = np.ones((48, 64), np.uint16)
    numbers[:, 40:] = 2  # one region that holds a patch, and one that holds none
    describe("", picture, [RegionMap(numbers, 2)], list(map(feature_set, DEFAULT_SETS)))
    segment(picture)


def describe(
    path: str, picture: Picture, maps: Sequence[RegionMap], sets: Sequence[FeatureSet]
) -> Description:
    """Compute the sets that take one picture at a time. `finish_batches` does the others."""
    description = Description(path, picture, maps, [one for one in sets if one.batch])
    for one in sets:
        if not one.batch:
            _compute(one, [description])
    description.picture = Picture(picture.pixels)  # without its planes and transforms, which are large
    return description


def finish_batches(
    items: Iterable[tuple[T, Description | None]], sets: Sequence[FeatureSet], timeout: float
) -> Iterator[tuple[T, Description | None]]:
    """Pass the items on once their descriptions are whole, or have an `error`."""
    stream, size = iter(items), max([1, *(one.batch for one in sets)])
    while group := list(itertools.islice(stream, size)):
        for one in sets:
            batch = [own for _, own in group if own and one in own.waiting]
            if len(batch) > 1:
                with contextlib.suppress(Exception):  # then each is tried alone, to find the one at fault
                    _compute_in_time(one, batch, timeout)
            for description in batch:
                try:
                    if one.name not in description.rows:
                        _compute_in_time(one, [description], timeout)
                except Exception as error:
                    description.error = error
        yield from group


def _compute_in_time(one: FeatureSet, batch: list[Description], timeout: float) -> None:
    hung = InputError(batch[0].path, f"feature set {one.name!r} hung on it for {timeout:.0f} s.")
    run_in_time(lambda: _compute(one, batch), timeout * len(batch), hung)


def _compute(one: FeatureSet, batch: list[Description]) -> None:
    try:
        blocks = compute_rows(one, [(own.picture, own.maps) for own in batch])
    except UsageError as error:
        raise InputError(batch[0].path, str(error)) from error
    for description, rows in zip(batch, blocks, strict=True):
        description.rows[one.name] = rows
