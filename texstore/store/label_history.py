"""Change labels, so that they hold throughout a photo's history. `labels` reads the result.

A photo's *history* is the images that it has had, as it was retouched, resized or turned. A label is a
*statement* about a place in the photo, and so is a withdrawal. Of the statements about one place, the last
holds, on every image of the history. So labelling, ingest and import all do the same: they open a `History`,
add statements, images or layouts to it, and call `settle` to write the rows.
"""

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from texstore.descriptors.picture import resize_map
from texstore.regions.maps import decode_map, encode_shapes
from texstore.store.commit import Change
from texstore.store.labels import (
    BOX,
    DRAWN,
    ByImage,
    Firsts,
    current_rows,
    find_histories,
)
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids, Tables

MIN_OVERLAP = 0.5  # intersection over union, for two shapes to be the same place
MIN_WITHIN = 0.8  # the share of a region that must lie in a shape, to count as a part of it
GRID = (256, 256)  # on which two statements' shapes are compared
SECOND = 10**6  # in the unit of `Statement.said`
BATCH = 256  # histories that are read at once


class Statement(NamedTuple):
    """A label, or without a name a withdrawal. They sort so that each outranks those before it."""

    firm: bool  # given by a person; this outranks a drawing, which has only the time of its ingest
    said: int  # when it was given or last restored, in microseconds
    concept: str
    name: str
    source: str
    time: int
    shape: str
    image: int  # on which it was made
    row: int = -1  # in the labels table

    @property
    def content(self) -> tuple[object, ...]:
        """The fields that it shares with its copies on the history's other images."""
        return self[:7]

    def turn(self, turns: int) -> Statement:
        """Turn its shape anticlockwise by quarters."""
        if turns % 4 == 0 or not self.shape:
            return self
        return self._replace(shape=encode_shapes(np.rot90(decode_map(self.shape), turns), [1])[0])


class Regions(NamedTuple):
    """An image's current layout, for labels to be placed on."""

    first: int
    drawn: bool
    read_map: Callable[[], np.ndarray]
    is_new: bool = False


class Histories:
    """The histories of a store's images, while a change adds to them."""

    def __init__(self, change: Change) -> None:
        self.change = change
        firsts, turns = change.base.derive(find_histories)
        self.firsts, self.turns = Firsts(firsts.images, firsts.values), ByImage(turns.images, turns.values)
        order = np.argsort(firsts.values, kind="stable")  # history after history
        self._joined, self._joined_to = firsts.images[order], firsts.values[order]
        self._grown: dict[int, list[int]] = {}  # the histories that this change has added images to

    def images(self, image: int) -> list[int]:
        """All the images of an image's history, the first one first."""
        first = int(self.firsts[image])
        start, stop = np.searchsorted(self._joined_to, [first, first + 1])
        return self._grown.get(first) or [first, *self._joined[start:stop].tolist()]

    def are_linked(self, images: Ids) -> np.ndarray:
        """Tell which images share their history with another."""
        firsts = self.firsts[images]
        return np.isin(firsts, self._joined_to) | np.isin(firsts, list(self._grown))

    def join(self, image: int, earlier: int, turns: int) -> None:
        """Record that an image is a form of an earlier one, turned anticlockwise by some quarters."""
        first = int(self.firsts[earlier])
        if self.firsts[image] == first:
            return
        moving = self.images(image)
        self._grown[first] = self.images(first) + moving
        turned = (self.turns[moving] - self.turns[image] + self.turns[earlier] + turns) % 4
        for one, turn in zip(moving, turned.tolist(), strict=True):
            self.firsts.changed[one], self.turns.changed[one] = first, turn
            self.change.add_row("histories", image=one, first=first, turn=turn)

    def read(self, images: Iterable[int], new_layouts: Mapping[int, Regions] = {}) -> Iterator[History]:
        """Open the histories of some images."""
        base = self.change.base
        firsts = np.unique(self.firsts[list(images)])
        owners = self.firsts[base.column("labels", "image")]
        rows = np.flatnonzero(np.isin(owners, firsts) & current_rows(base))
        # A label comes before its copies, so that it is the one that is copied further.
        rows = rows[np.lexsort((base.column("labels", "origin")[rows] >= 0, owners[rows]))]
        owners = owners[rows]
        for start in range(0, len(firsts), BATCH):
            batch = firsts[start : start + BATCH].tolist()
            members = [self.images(first) for first in batch]
            stored = [one for one in itertools.chain(*members) if one not in new_layouts]
            layouts = {**_read_layouts(base, stored), **new_layouts}
            opened = {own[0]: History({one: int(self.turns[one]) for one in own}, layouts) for own in members}
            ids = rows[np.searchsorted(owners, batch[0]) : np.searchsorted(owners, batch[-1], "right")]
            regions, origins = (base.read("labels", name, ids).tolist() for name in ("region", "origin"))
            for one, region, origin in zip(read_statements(base, ids), regions, origins, strict=True):
                if one.shape:
                    opened[int(self.firsts[one.image])].load(one, region, is_copy=origin >= 0)
            yield from opened.values()


def _read_layouts(snapshot: Snapshot, images: list[int]) -> dict[int, Regions]:
    layouts = snapshot.image_states(images)[0]
    rows = snapshot.records("layouts", layouts[layouts >= 0], ("image", "first_region", "drawing"))
    return {
        row["image"]: Regions(
            row["first_region"], row["drawing"] != 0, functools.partial(snapshot.region_map, row["id"])
        )
        for row in rows
    }


class History:
    """All the statements about one photo, with each shape turned to lie on the history's first image."""

    def __init__(self, turns: Mapping[int, int], layouts: Mapping[int, Regions]) -> None:
        self.turns = turns  # of each of its images
        self.layouts = {image: layouts[image] for image in turns if image in layouts}
        self.statements: list[Statement] = []
        self._stored: dict[int, list[tuple[Statement, int]]] = defaultdict(list)  # by image, with regions
        self._regions: dict[tuple[int, str], int] = {}  # by image and shape, where that is known

    def load(self, statement: Statement, region: int, *, is_copy: bool) -> None:
        statement = statement.turn(-self.turns[statement.image])
        self._stored[statement.image].append((statement, region))
        if statement.firm or not is_copy:
            self.statements.append(statement)

    def add(self, statement: Statement, region: int | None = None) -> Statement:
        """Add a statement whose shape lies on its own image, and on `region` if that is known."""
        statement = statement.turn(-self.turns[statement.image])._replace(row=-1)
        self.statements.append(statement)
        if region is not None:
            self._regions[statement.image, statement.shape] = region
        return statement

    def next_moment(self) -> int:
        """Give the time for a new statement: after all the others, even if a clock was wrong."""
        return max([read_clock(), *(one.said + 1 for one in self.statements)])

    def withdraw_drawing(self, image: int) -> None:
        """Withdraw the labels that an image's drawing gave, even those that an undo has since restored."""
        said = self.next_moment()
        for at, one in enumerate(self.statements):
            if one.source == DRAWN and one.name:
                gone = make_statement(image, one.shape, "", "", DRAWN, said)
                self.statements[at] = gone if one.image == image else one._replace(firm=False)

    def standing(self, image: int) -> list[Statement]:
        """List the statements that hold on an image. One that has a drawing ignores the others' drawings."""
        drawn = image in self.layouts and self.layouts[image].drawn
        return find_standing(one for one in self.statements if one.firm or one.image == image or not drawn)

    def settle(self, change: Change) -> dict[int, dict[Statement, int]]:
        """Give every image a row for each label that holds, and retire its other rows.

        Returns, by image, the statements that got new rows there, each with its region or -1.
        """
        placed: dict[int, dict[Statement, int]] = {image: {} for image in self.turns}
        outdated: dict[int, dict[str, int]] = {}
        for image in self.turns:
            stale = self._place(image, placed[image])
            # A new row outdates the old one of its shape. The rest take a row that says nothing.
            outdated[image], shapes = {}, {one.shape for one in placed[image]}
            for one in stale:
                if one.shape not in shapes or outdated[image].setdefault(one.shape, one.row) != one.row:
                    blank = make_statement(image, "", "", "", "", read_clock())
                    write_statement(change, blank, -1, replaces=one.row)
        rows: dict[Statement, int] = {}
        new = [(image != one.image, one, image) for image in placed for one in reversed(placed[image])]
        for is_copy, one, image in sorted(new, key=lambda entry: entry[0]):
            row = write_statement(
                change,
                one.turn(self.turns[image])._replace(image=image),
                placed[image][one],
                replaces=outdated[image].get(one.shape, -1),
                origin=rows.get(one, one.row) if is_copy else -1,
            )
            rows.setdefault(one, row)
        return placed

    def _place(self, image: int, placed: dict[Statement, int]) -> list[Statement]:
        """Fill `placed` with the rows that an image lacks, and give those that it should not have."""
        layout = self.layouts.get(image)
        read_map = functools.cache(layout.read_map) if layout else None
        stored = {one.content: (one, region) for one, region in self._stored[image]}
        kept, taken = set(), set()
        for one in self.standing(image):
            if not one.name and one.image != image:
                continue
            row, held = stored.get(one.content, (None, -1))
            region = held
            if one.name and layout and read_map and (row is None or layout.is_new):
                region = self._regions.get((image, one.shape), -1)
                if region < 0:
                    # A box is no label of one of the many regions within it.
                    is_strict = layout.drawn or one.source == BOX
                    number = fit_shape(one.turn(self.turns[image]).shape, read_map(), drawn=is_strict)
                    region = layout.first + number - 1 if number else -1
            if one.name:  # of two labels that fit one region, the later gets it
                region = -1 if region in taken else region
                taken.add(region)
            if row is not None and region == held:
                kept.add(row)
            else:
                placed[one] = region
        return [one for one, _ in self._stored[image] if one not in kept]


def find_standing(statements: Iterable[Statement]) -> list[Statement]:
    """Keep the withdrawals, and the labels that no later statement overlaps. The latest comes first.

    A withdrawal is kept until a statement has exactly its shape, as an older label may yet be imported.
    """
    standing: list[Statement] = []
    shapes: set[str] = set()
    ranked = sorted(statements, key=lambda one: one[:2], reverse=True)
    for _, together in itertools.groupby(ranked, lambda one: one[:2]):
        later = list(shapes)
        for one in together:
            if one.shape not in shapes and not (one.name and any(is_same_place(one.shape, s) for s in later)):
                standing.append(one)
            shapes.add(one.shape)
    return standing


def is_same_place(shape: str, other: str) -> bool:
    if shape == other:
        return True
    first, second = _sample_shape(shape), _sample_shape(other)
    return (first & second).bit_count() >= MIN_OVERLAP * max((first | second).bit_count(), 1)


@functools.lru_cache(maxsize=2048)
def _sample_shape(shape: str) -> int:
    """A shape's pixels on the grid, as the bits of one number."""
    return int.from_bytes(np.packbits(resize_map(decode_map(shape), GRID) != 0).tobytes())


def fit_shape(shape: str, numbers: np.ndarray, *, drawn: bool) -> int:
    """Find the number of the region that a label's shape overlaps well enough, or 0.

    The segmenter may divide an edited photo differently, so an automatic region within the shape will do.
    """
    inside = resize_map(decode_map(shape), numbers.shape) != 0
    sizes = np.bincount(numbers.ravel())
    shared = np.bincount(numbers[inside], minlength=len(sizes))
    overlap = shared / np.maximum(sizes + inside.sum() - shared, 1)
    overlap[0] = 0
    return int(
        (overlap * ((overlap >= MIN_OVERLAP) | ((shared >= MIN_WITHIN * sizes) & (not drawn)))).argmax()
    )


def make_statement(image: int, shape: str, concept: str, name: str, source: str, said: int) -> Statement:
    return Statement(source != DRAWN, said, concept, name, source, int(time.time()), shape, image)


def read_clock() -> int:
    return time.time_ns() // 1000


def read_statements(tables: Tables, ids: Ids) -> list[Statement]:
    """Read rows of the labels table. One without a shape only retires another, and states nothing."""
    rows = tables.records("labels", ids)
    # Format 1 kept the order of statements only as that of its rows, and no shape for a withdrawal.
    old = [row for row in rows if not row["said"]]
    shapes = iter(tables.read("labels", "shape", [row["replaces"] for row in old if not row["name"]]))
    for row in old:
        row["said"] = int(tables.derive(_time_by_order)[row["id"]])
        row["shape"] = row["shape"] if row["name"] else next(shapes)
    fields = (*Statement._fields[1:-1], "id")
    return [
        Statement(row["confirmed"] or row["source"] != DRAWN, *map(row.__getitem__, fields)) for row in rows
    ]


def _time_by_order(tables: Tables) -> np.ndarray:
    seconds = np.maximum.accumulate(tables.column("labels", "time"))
    return seconds * SECOND + np.arange(len(seconds)) - np.searchsorted(seconds, seconds)


def write_statement(
    change: Change, statement: Statement, region: int, *, replaces: int = -1, origin: int = -1
) -> int:
    confirmed = statement.firm and statement.source == DRAWN
    links = {"region": region, "replaces": replaces, "origin": origin}
    return change.add_row("labels", **statement._asdict(), **links, confirmed=confirmed)
