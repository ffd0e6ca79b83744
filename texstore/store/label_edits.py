"""What people do to labels: give them, withdraw them, rename a concept, and take a change back."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Sequence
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
from texstore.store.labels import DRAWN, UNKNOWN, active_labels, current_rows, format_time, name_labels
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Ids, Tables

MAX_CONCEPT_LENGTH = 200
BATCH = 4096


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
                given[make_statement(image, shape, _as_concept(name), name, source, 0)] = region
        _replace_labels(change, earlier, given, source)
        return base.version

    after, before = commit(snapshot, "label", edit)
    return Edit(before, after)


def withdraw_labels(snapshot: Snapshot, ids: Sequence[int], source: str) -> Snapshot:
    def edit(change: Change) -> None:
        if wrong := set(ids).difference(active_labels(change.base).tolist()):
            raise NotFoundError(f"There is no active label {min(wrong)}. `texstore labels list` shows them.")
        _replace_labels(change, sorted(set(ids)), {}, source)

    return commit(snapshot, "label", edit)[0]


def undo_edit(snapshot: Snapshot, regions: Sequence[int], before: int, after: int, source: str) -> Edit:
    """Give regions the labels that they had in version `before`, if they still have those of `after`."""
    url = snapshot.storage.url
    former, given = (_read_labels(Snapshot.open(url, version), regions) for version in (before, after))

    def edit(change: Change) -> int:
        base = change.base
        base.layouts_of_regions(regions)
        present = _read_labels(base, regions)
        withdrawn: list[int] = []
        restored: dict[Statement, int] = {}
        for region in dict.fromkeys(regions):
            old, now = former.get(region), present.get(region)
            if _describe(now) == _describe(old):
                continue
            if _describe(now) != _describe(given.get(region)):
                since = (
                    f"was labelled {now.concept or now.name!r} since ({now.source}, {format_time(now.time)})"
                    if now
                    else "has had its label withdrawn since"
                )
                raise ConflictError(
                    f"Nothing was undone: region {region} {since}, and undoing would erase that."
                )
            withdrawn += [now.row] if now else []
            restored |= {old: region} if old else {}
        _replace_labels(change, withdrawn, restored, source)
        return base.version

    undone, version = commit(snapshot, "label", edit)
    return Edit(version, undone)


def _describe(label: Statement | None) -> object:
    return label and (label.concept, label.name, label.source, label.time, label.shape)


def _labels_of(snapshot: Snapshot, regions: Sequence[int]) -> np.ndarray:
    ids = active_labels(snapshot)
    return ids[np.isin(snapshot.column("labels", "region")[ids], regions)]


def _read_labels(snapshot: Snapshot, regions: Sequence[int]) -> dict[int, Statement]:
    ids = _labels_of(snapshot, regions)
    return dict(
        zip(snapshot.read("labels", "region", ids).tolist(), read_statements(snapshot, ids), strict=True)
    )


def _replace_labels(change: Change, withdrawn: Ids, given: dict[Statement, int], source: str) -> None:
    """Withdraw some labels and then give others, each to its region, as a person's latest word."""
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
        for start in range(0, len(rows), BATCH):
            ids = rows[start : start + BATCH]
            links = base.records("labels", ids, ("region", "origin"))
            for label, link in zip(read_statements(base, ids), links, strict=True):
                # It outranks the label that it was, but nothing that was said of its place after that.
                written = label.name if label.source == DRAWN and name != UNKNOWN else name
                renamed = label._replace(concept=_as_concept(name), name=written, said=label.said + 1)
                write_statement(change, renamed, link["region"], replaces=label.row, origin=link["origin"])
        if len(rows):
            change.add_row("renames", old=fold_name(old), new=name)
        return name, int(np.isin(rows, active_labels(base)).sum())

    return commit(snapshot, "rename concept", edit)


def follow_renames(tables: Tables, concept: str, name: str) -> tuple[str, str]:
    """Give the concept and class name of a drawing's label, after the renames that the store has seen."""
    for old, new in zip(tables.column("renames", "old"), tables.column("renames", "new"), strict=True):
        if fold_name(concept or name) == old:
            concept, name = _as_concept(new), new if new == UNKNOWN else name
    return concept, name


def _as_concept(name: str) -> str:
    """The name "unknown" says that a region is none of the concepts, as a class that matches none does."""
    return "" if name == UNKNOWN else name


class Spellings:
    """How a store spells its concepts. The labels in `leaving` are about to go, and so have no say."""

    def __init__(self, snapshot: Snapshot, leaving: Sequence[int] | np.ndarray = ()) -> None:
        concepts, manifest = snapshot.column("labels", "concept"), snapshot.manifest
        staying = np.setdiff1d(active_labels(snapshot), np.asarray(leaving, np.int64), assume_unique=True)
        known = [UNKNOWN, *dict.fromkeys(concepts[staying])]
        known += [concept["name"] for concept in (manifest.catalog or {}).get("concepts", ())]
        ever = set(concepts)
        for model in manifest.models.values():
            # What a trained model has from labels is spelt as they are, for as long as there are any.
            known += [name for name in model["concepts"] if model["origin"] != "trained" or name not in ever]
        self._known = {fold_name(name): name for name in reversed(known)}

    def spell(self, concept: str) -> str:
        """Take a name for the known one that differs from it only in case, spacing or Unicode form."""
        return self._known.setdefault(fold_name(concept), tidy_name(concept))

    def check(self, concept: str) -> str:
        """Spell a name that a person has typed."""
        name = tidy_name(concept)
        if not name or len(name) > MAX_CONCEPT_LENGTH or not name.isprintable():
            raise UsageError(
                f"{name!r} cannot name a concept: use 1 to {MAX_CONCEPT_LENGTH} printable characters."
            )
        return self.spell(name)
