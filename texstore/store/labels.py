"""Read the labels table: which labels hold, on which regions, and how their concepts are spelt.

Every image of a photo's history has its own row for each label that holds. `label_history` keeps it so.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from texstore.errors import UsageError
from texstore.names import fold_name, tidy_name
from texstore.store.files import file_of_each_image
from texstore.store.snapshot import Snapshot
from texstore.store.tables import Tables

DRAWN = "drawing"  # the source of labels that come from a mask or an annotation
BOX = "box"  # that of labels given to a rectangle, which need no region
UNKNOWN = "unknown"


def current_rows(tables: Tables) -> np.ndarray:
    """Mark the rows that no later row has outdated."""
    current = np.ones(tables.rows("labels"), bool)
    replaced = tables.column("labels", "replaces")
    current[replaced[replaced >= 0]] = False
    return current


class ByImage:
    """A number for every image, held only for those where it is not 0. Index it like an array."""

    def __init__(self, images: np.ndarray, values: np.ndarray) -> None:
        self.images, self.values = images, values  # the images ascend
        self.changed: dict[int, int] = {}  # these outrank the arrays

    def __getitem__(self, images: Any) -> Any:
        ids = np.atleast_1d(np.asarray(images, np.int64))
        values = self._default(ids)
        if len(self.images):
            at = np.searchsorted(self.images, ids).clip(max=len(self.images) - 1)
            values = np.where(self.images[at] == ids, self.values[at], values)
        if self.changed:
            values = np.fromiter(
                map(self.changed.get, ids.tolist(), values.tolist(), strict=True), np.int64, len(ids)
            )
        return values if np.ndim(images) else int(values[0])

    def _default(self, images: np.ndarray) -> np.ndarray:
        return np.zeros_like(images)


class Firsts(ByImage):
    """The image that names each image's history. For most, that is the image itself."""

    def _default(self, images: np.ndarray) -> np.ndarray:
        return images

    def list_histories(self, images: np.ndarray) -> np.ndarray:
        """List, ascending, all the images of some images' histories."""
        firsts, joined = self[images], np.r_[self.images, np.array(list(self.changed), np.int64)]
        return np.union1d(firsts, joined[np.isin(self[joined], firsts)])


def find_histories(tables: Tables) -> tuple[Firsts, ByImage]:
    """Give every image's history, named by one of its images, and its quarter turns from that one."""
    joined, firsts, turns = (tables.column("histories", name) for name in ("image", "first", "turn"))
    # In format 1, only a copied label tells that one image was made from another.
    origins = tables.column("labels", "origin")
    copies = np.flatnonzero(origins >= 0)
    if len(copies := copies[tables.pick("labels", "said", copies) == 0]):
        images = tables.column("labels", "image")
        early = np.arange(max(images[copies].max(), images[origins[copies]].max()) + 1)
        np.minimum.at(early, images[copies], images[origins[copies]])
        while (early != early[early]).any():
            early = early[early]
        made = np.flatnonzero(early != np.arange(len(early)))
        joined, firsts, turns = np.r_[made, joined], np.r_[early[made], firsts], np.r_[0 * made, turns]
    joined, newest = np.unique(joined[::-1], return_index=True)
    return Firsts(joined, firsts[::-1][newest]), ByImage(joined, turns[::-1][newest])


def leading_images(snapshot: Snapshot) -> np.ndarray:
    """Mark each labelled history's images that are in the results or, if it has none, its newest."""
    firsts = snapshot.derive(find_histories)[0]
    images = firsts.list_histories(snapshot.column("labels", "image"))
    owners, shown = firsts[images], snapshot.are_shown(images)
    newest = len(images) - 1 - np.unique(owners[::-1], return_index=True)[1]
    leading = np.zeros(snapshot.rows("images"), bool)
    leading[images[shown]] = leading[images[newest[~np.isin(owners[newest], owners[shown])]]] = True
    return leading


def active_labels(snapshot: Snapshot) -> np.ndarray:
    """The ids of the labels that hold, oldest first. Those of a photo's other forms are not counted again."""
    ids = np.flatnonzero((snapshot.column("labels", "name") != "") & current_rows(snapshot))
    if len(ids) and snapshot.rows("switches"):  # or else every image is in the results
        ids = ids[snapshot.derive(leading_images)[snapshot.column("labels", "image")[ids]]]
    return ids


def _newest_labels(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    ids = active_labels(snapshot)[::-1]
    regions, newest = np.unique(snapshot.column("labels", "region")[ids], return_index=True)
    return regions, ids[newest]


def name_labels(tables: Tables, ids: np.ndarray) -> np.ndarray:
    """Give each label's concept, or its class name if no concept matches that."""
    concepts = tables.column("labels", "concept")[ids]
    return np.where(concepts != "", concepts, tables.column("labels", "name")[ids])


def region_labels(snapshot: Snapshot, regions: np.ndarray) -> np.ndarray:
    """Give the name of each region's label, or ""."""
    labelled, newest = snapshot.derive(_newest_labels)
    names = np.full(len(regions), "", object)
    found = np.isin(regions, labelled)
    names[found] = name_labels(snapshot, newest[np.searchsorted(labelled, regions[found])])
    return names


def unplaced_labels(snapshot: Snapshot) -> np.ndarray:
    """The labels that no region in the results carries, since their photo was changed, redrawn or deleted."""
    ids = active_labels(snapshot)
    layouts, placed = snapshot.image_states(snapshot.column("labels", "image")[ids])
    numbers = snapshot.column("labels", "region")[ids[placed]] - snapshot.start_rows(layouts[placed])
    placed[placed] = (numbers >= 0) & (numbers < snapshot.count_rows(layouts[placed]))
    ids = ids[~placed]
    return ids[~are_shown_boxes(snapshot, ids)]


def are_shown_boxes(snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    """Mark the labels that were given to a box in an image that is in the results."""
    boxes = snapshot.column("labels", "source")[ids] == BOX
    boxes[boxes] = snapshot.image_states(snapshot.column("labels", "image")[ids[boxes]])[1]
    return boxes


def find_last_files(snapshot: Snapshot) -> np.ndarray:
    """For every image, the row of its photo in the results, or else of the last photo that it had."""
    images = snapshot.column("files", "image")
    rows = np.flatnonzero(images >= 0)
    last = np.full(snapshot.rows("images"), -1)
    last[images[rows]] = rows
    showing = file_of_each_image(snapshot)
    return np.where(showing >= 0, showing, last)


def format_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def list_labels(snapshot: Snapshot, *, unplaced: bool = False) -> list[dict[str, Any]]:
    """The active labels, oldest first. `region` is None for one that no region in the results carries."""
    ids = unplaced_labels(snapshot) if unplaced else active_labels(snapshot)
    labels = snapshot.records("labels", ids, ("image", "region", "concept", "name", "source", "time"))
    files = find_last_files(snapshot)[snapshot.read("labels", "image", ids)]
    placed = snapshot.are_live_regions(snapshot.read("labels", "region", ids))
    for label, file, live in zip(
        labels, snapshot.records("files", files, ("root", "path")), placed, strict=True
    ):
        label |= {"label": label.pop("id"), "region": label["region"] if live else None}
        label |= {"time": format_time(label["time"]), "path": file["path"]}
        label["root"] = snapshot.manifest.roots[file["root"]]["name"]
    return labels


MAX_CONCEPT_LENGTH = 200


def follow_renames(tables: Tables, concept: str, name: str) -> tuple[str, str]:
    """Give the concept and class name of a drawing's label, after the renames that the store has seen."""
    for old, new in zip(tables.column("renames", "old"), tables.column("renames", "new"), strict=True):
        if fold_name(concept or name) == old:
            concept, name = as_concept(new), new if new == UNKNOWN else name
    return concept, name


def as_concept(name: str) -> str:
    """Give the concept to store for a name. "unknown" is stored as "", like a class that matches none."""
    return "" if name == UNKNOWN else name


class Spellings:
    """How a store spells its concepts. The labels in `leaving` are about to go, and are ignored."""

    def __init__(self, snapshot: Snapshot, leaving: Sequence[int] | np.ndarray = ()) -> None:
        concepts, manifest = snapshot.column("labels", "concept"), snapshot.manifest
        staying = np.setdiff1d(active_labels(snapshot), np.asarray(leaving, np.int64), assume_unique=True)
        known = [UNKNOWN, *dict.fromkeys(concepts[staying])]
        known += [concept["name"] for concept in (manifest.catalog or {}).get("concepts", ())]
        ever = set(concepts)
        for model in manifest.models.values():
            # A trained model took its spellings from labels, so it has no say in those.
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
