"""Change labels, so that they hold throughout a photo's history. `labels` reads the result.

A photo's *history* is the images that it has had, as it was retouched, resized or turned. A label is a
*statement* about a place in the photo, and so is a withdrawal. Of the statements about one place, the last
holds, on every image of the history. So labelling, ingest and import all do the same: they open a `History`,
add statements, images or layouts to it, and call `settle` to write the rows.
"""

from __future__ import annotations

import difflib
import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from texstore.descriptors.picture import resize_map
from texstore.errors import ConflictError, NotFoundError, UsageError
from texstore.names import fold_name, tidy_name
from texstore.regions.maps import decode_map, encode_shapes
from texstore.store.commit import Change, commit
from texstore.store.labels import (
    BOX,
    DRAWN,
    UNKNOWN,
    Spellings,
    active_labels,
    as_concept,
    current_rows,
    find_histories,
    format_time,
    name_labels,
)
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids, Tables

MIN_OVERLAP = 0.5  # intersection over union, for two shapes to be the same place
MIN_WITHIN = 0.8  # the share of a region that must lie in a shape, to count as a part of it
GRID = (256, 256)  # on which two statements' shapes are compared
SECOND = 10**6  # in the unit of `Statement.said`
BATCH = 256  # histories that are read at once
RENAME_BATCH = 4096  # labels that are renamed at once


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


class Edit(NamedTuple):
    """A change of labels: the version that it was made on, and the store with it done."""

    before: int
    after: Snapshot


def label_regions(snapshot: Snapshot, regions: Sequence[int], concept: str | None, source: str) -> Edit:
    """Give regions a concept, in the place of the labels that they had. None withdraws those."""

    def edit(change: Change) -> int:
        base = change.base
        base.layouts_of_regions(regions)
        earlier = _labels_of(base, regions)
        name = "" if concept is None else Spellings(base, earlier).check(concept)
        ids = np.unique(np.asarray(regions, np.int64) if name else base.read("labels", "region", earlier))
        layouts, given = base.layouts_of_rows(ids), {}
        for layout in np.unique(layouts):
            own = ids[layouts == layout]
            shapes = encode_shapes(base.region_map(layout), (own - base.first_rows()[layout] + 1).tolist())
            image = int(base.read("layouts", "image", [layout])[0])
            for region, shape in zip(own.tolist(), shapes, strict=True):
                given[make_statement(image, shape, as_concept(name), name, source, 0)] = region
        replace_labels(change, earlier, given, source)
        return base.version

    after, before = commit(snapshot, "label", edit)
    return Edit(before, after)


def label_boxes(snapshot: Snapshot, boxes: Sequence[tuple[int, Sequence[int]]], concept: str | None) -> Edit:
    """Give a concept to boxes, each an image with x, y, width and height. None withdraws their labels."""

    def edit(change: Change) -> int:
        base = change.base
        name = "" if concept is None else Spellings(base).check(concept)
        shapes = [(image, encode_shapes(draw_box(base, image, box), [1])[0]) for image, box in boxes]
        given = [make_statement(image, shape, as_concept(name), name, BOX, 0) for image, shape in shapes]
        replace_labels(change, [], dict.fromkeys(given), BOX)
        return base.version

    after, before = commit(snapshot, "label", edit)
    return Edit(before, after)


def draw_box(snapshot: Snapshot, image: int, box: Sequence[int]) -> np.ndarray:
    """Draw a box of the upright original as ones, at the size of the image's region map."""
    inside = np.zeros_like(snapshot.region_map(snapshot.layouts_of_images([image])[0]))
    (size,) = snapshot.records("images", [image], ("width", "height"))
    x, y, width, height = box
    if min(x, y, width - 1, height - 1, size["width"] - x - width, size["height"] - y - height) < 0:
        raise UsageError(
            f"The box {x},{y},{width},{height} does not lie within image {image}, which is "
            f"{size['width']}×{size['height']} upright."
        )
    extent = np.array(inside.shape[::-1])
    corners = np.array([[x, y], [x + width, y + height]]) * extent / (size["width"], size["height"])
    left, top = np.minimum(corners[0].round(), extent - 1).astype(int)
    right, bottom = corners[1].round().astype(int)
    inside[top : max(bottom, top + 1), left : max(right, left + 1)] = 1
    return inside


def withdraw_labels(snapshot: Snapshot, ids: Sequence[int], source: str) -> Snapshot:
    def edit(change: Change) -> None:
        if wrong := set(ids).difference(active_labels(change.base).tolist()):
            raise NotFoundError(f"There is no active label {min(wrong)}. `texstore labels list` shows them.")
        replace_labels(change, sorted(set(ids)), {}, source)

    return commit(snapshot, "label", edit)[0]


def undo_edit(
    snapshot: Snapshot, regions: Sequence[int] | None, before: int, after: int, source: str
) -> Edit:
    """Give regions the labels that they had in version `before`, if they still have those of `after`.

    With None for the regions, take back every change of labels between the two versions.
    """
    early, late = (Snapshot.open(snapshot.storage.url, version) for version in (before, after))
    changed = np.setxor1d(active_labels(early), active_labels(late))
    images = max(early, late, key=lambda one: one.version).read("labels", "image", changed)

    def read_places(one: Snapshot) -> dict[int | tuple[int, str], Statement]:
        """Read the labels concerned, by region or else by image and shape."""
        ids = active_labels(one)
        ids = (
            ids[np.isin(one.column("labels", "image")[ids], images)]
            if regions is None
            else _labels_of(one, regions)
        )
        labels = zip(one.read("labels", "region", ids).tolist(), read_statements(one, ids), strict=True)
        return {region if region >= 0 else (label.image, label.shape): label for region, label in labels}

    former, given = read_places(early), read_places(late)
    places = [
        place for place in former | given if _describe(former.get(place)) != _describe(given.get(place))
    ]

    def edit(change: Change) -> int:
        base = change.base
        if regions is not None:
            base.layouts_of_regions(regions)
        present = read_places(base)
        withdrawn: list[int] = []
        restored: dict[Statement, int | None] = {}
        for place in places if regions is None else dict.fromkeys(regions):
            old, now = former.get(place), present.get(place)
            if _describe(now) == _describe(old):
                continue
            if _describe(now) != _describe(given.get(place)):
                what = f"a box in image {place[0]}" if isinstance(place, tuple) else f"region {place}"
                since = (
                    f"was labelled {now.concept or now.name!r} since ({now.source}, {format_time(now.time)})"
                    if now
                    else "has had its label withdrawn since"
                )
                raise ConflictError(f"Nothing was undone: {what} {since}, and undoing would erase that.")
            withdrawn += [now.row] if now else []
            restored |= {old: None if isinstance(place, tuple) else place} if old else {}
        replace_labels(change, withdrawn, restored, source)
        if regions is None and restored:
            _undo_renames(change, early, late, restored)
        return base.version

    undone, version = commit(snapshot, "label", edit)
    return Edit(version, undone)


def _undo_renames(change: Change, early: Snapshot, late: Snapshot, restored: Iterable[Statement]) -> None:
    """Have later drawings use the former name again. Two concepts that were merged cannot be told apart."""
    spellings = {fold_name(one.concept or one.name): one.concept or one.name for one in restored}
    known = set(map(fold_name, set(name_labels(early, active_labels(early)))))
    for row in late.records("renames", np.arange(early.rows("renames"), late.rows("renames"))):
        if row["old"] in spellings and fold_name(row["new"]) not in known - {row["old"]}:
            change.add_row("renames", old=fold_name(row["new"]), new=spellings[row["old"]])


def rename_concept(snapshot: Snapshot, old: str, new: str) -> tuple[Snapshot, tuple[str, int]]:
    """Give a concept's labels another name. Also gives that name as it is spelt, and the number of labels."""

    def edit(change: Change) -> tuple[str, int]:
        base = change.base
        rows = np.flatnonzero(current_rows(base) & (base.column("labels", "name") != ""))
        names = name_labels(base, rows)
        known = sorted(set(names))
        rows = rows[
            np.isin(names, np.array([one for one in known if fold_name(one) == fold_name(old)], object))
        ]
        if not len(rows):
            close = difflib.get_close_matches(old, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "`texstore labels list` shows them."
            raise NotFoundError(f"No label has the concept {old!r}. {hint}")
        name = Spellings(base, rows).check(new)
        if fold_name(name) == fold_name(old) != UNKNOWN:
            name = tidy_name(new)
        rows = rows[name_labels(base, rows) != name]
        for start in range(0, len(rows), RENAME_BATCH):
            ids = rows[start : start + RENAME_BATCH]
            links = base.records("labels", ids, ("region", "origin"))
            for label, link in zip(read_statements(base, ids), links, strict=True):
                # It outranks the label that it was, but nothing that was said of its place after that.
                written = label.name if label.source == DRAWN and name != UNKNOWN else name
                renamed = label._replace(concept=as_concept(name), name=written, said=label.said + 1)
                write_statement(change, renamed, link["region"], replaces=label.row, origin=link["origin"])
        if len(rows):
            change.add_row("renames", old=fold_name(old), new=name)
        return name, int(np.isin(rows, active_labels(base)).sum())

    return commit(snapshot, "rename concept", edit)


def _describe(label: Statement | None) -> object:
    return label and (label.concept, label.name, label.source, label.time, label.shape)


def _labels_of(snapshot: Snapshot, regions: Sequence[int]) -> np.ndarray:
    ids = active_labels(snapshot)
    return ids[np.isin(snapshot.column("labels", "region")[ids], regions)]


def replace_labels(
    change: Change, withdrawn: Ids, given: Mapping[Statement, int | None], source: str
) -> None:
    """Withdraw some labels, then give others to their regions. These outrank all earlier statements."""
    by_image: dict[int, list[Statement]] = defaultdict(list)
    for old in read_statements(change.base, withdrawn):
        by_image[old.image].append(make_statement(old.image, old.shape, "", "", source, 0))
    for new in given:
        by_image[new.image].append(new)
    for history in Histories(change).read(by_image):
        said = history.next_moment()
        for image in history.turns:
            for one in by_image[image]:
                history.add(one._replace(firm=True, said=said + bool(one.name)), given.get(one))
        history.settle(change)


class Histories:
    """The histories of a store's images, while a change adds to them."""

    def __init__(self, change: Change, new_images: int = 0) -> None:
        self.change, base = change, change.base
        firsts, turns = base.derive(find_histories)
        self.firsts = np.r_[firsts, len(firsts) + np.arange(new_images)]
        self.turns = np.r_[turns, np.zeros(new_images, np.int8)]
        joined = np.flatnonzero(firsts != np.arange(len(firsts)))
        self._joined = joined[np.argsort(firsts[joined], kind="stable")]  # history after history
        self._joined_to = firsts[self._joined]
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
        self.turns[moving] = (self.turns[moving] - self.turns[image] + self.turns[earlier] + turns) % 4
        self.firsts[moving] = first
        for one in moving:
            self.change.add_row("histories", image=one, first=first, turn=self.turns[one])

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
