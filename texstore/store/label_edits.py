"""What people do to labels: give, withdraw and rename them, and take a change back."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from texstore.errors import ConflictError, NotFoundError, UsageError
from texstore.names import fold_name, tidy_name
from texstore.regions.maps import encode_shapes
from texstore.store.commit import Change, commit
from texstore.store.label_history import (
    Histories,
    Statement,
    make_statement,
    read_statements,
    write_statement,
)
from texstore.store.labels import (
    BOX,
    DRAWN,
    UNKNOWN,
    Spellings,
    active_labels,
    as_concept,
    current_rows,
    format_time,
    name_labels,
)
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids

RENAME_BATCH = 4096  # labels that are renamed at once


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
