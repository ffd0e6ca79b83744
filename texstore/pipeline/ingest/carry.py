"""Find which images are forms of one photo, and carry labels to the new images and layouts."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from texstore.pipeline.ingest.jobs import Digest, Layout
from texstore.regions.maps import decode_map
from texstore.store.commit import Change
from texstore.store.label_history import (
    Histories,
    Regions,
    Statement,
    make_statement,
    read_clock,
    write_statement,
)
from texstore.store.labels import DRAWN, active_labels, follow_renames
from texstore.store.likeness import Look, find_candidates, find_decoded_turn, find_turn, read_looks
from texstore.store.manifest import Part
from texstore.store.parts import read_rows
from texstore.store.snapshot import Snapshot
from texstore.store.tables import find_hashes


class Redrawn(NamedTuple):
    """An image's new layout."""

    layout: int
    first_region: int
    maps: Part
    drawn: Layout
    annotated: bool


@dataclass
class ImageChanges:
    """What a commit of an ingest does to images."""

    shown: Mapping[int, bool] = field(default_factory=dict)  # whether each that it met is in the results
    looks: dict[int, Look] = field(default_factory=dict)  # of those that were decoded
    contents: dict[Digest, int] = field(default_factory=dict)  # the image that each decoded file gave
    successors: list[tuple[int, int]] = field(default_factory=list)  # an image, and the one its path had
    redrawn: dict[int, Redrawn] = field(default_factory=dict)


def carry_labels(change: Change, changes: ImageChanges) -> int:
    """Give how many labels lost their regions. They are kept, unplaced."""
    base, redrawn = change.base, changes.redrawn
    _keep_fingerprints(change, changes.looks)
    histories = Histories(change, sum(image >= base.rows("images") for image in redrawn))
    shown = np.r_[base.image_states()[1], np.ones(len(histories.firsts) - base.rows("images"), bool)]
    entering = [image for image, now in changes.shown.items() if now and not shown[image]]
    entering += range(base.rows("images"), len(shown))
    leaving = [image for image, now in changes.shown.items() if shown[image] and not now]
    shown[entering], shown[leaving] = True, False

    decodings = _pair_decodings(base, changes.contents)
    looks = _read_looks(base, changes, itertools.chain(*decodings, *changes.successors))
    links = [(new, old, find_decoded_turn(looks[old], looks[new])) for new, old in decodings]
    # An image that the store had already came from elsewhere, as when a series of frames is renumbered.
    links += [
        (new, old, find_turn(looks[old], looks[new], elsewhere=new < base.rows("images")))
        for new, old in changes.successors
    ]
    for image, earlier, turns in links:
        if turns is not None:
            histories.join(image, earlier, turns)
    # A labelled photo that is nowhere in the results may be there under another name, edited.
    lost = _find_lost(base, histories, shown)
    just_lost = np.isin(histories.firsts[lost], histories.firsts[leaving])
    found = [
        *_find_forms(base, changes, lost[just_lost], np.flatnonzero(shown)),
        *_find_forms(base, changes, lost[~just_lost], np.array(entering, np.int64)),
    ]
    for image, earlier, turns in found:
        histories.join(image, earlier, turns)

    met = np.array([*changes.shown, *entering, *(image for image, _, _ in found)], np.int64)
    linked = set(met[histories.are_linked(met)].tolist())
    # Most photos are new, and nothing was said of them but by their drawings.
    alone = {image for image in redrawn if image >= base.rows("images")} - linked
    for image in sorted(alone):
        for label, region in _read_drawing(base, image, redrawn[image], read_clock()):
            write_statement(change, label, region)
    unplaced = _settle(change, histories, (linked | set(redrawn)) - alone, redrawn, shown)
    if replaced := np.intersect1d(leaving, _find_lost(base, histories, shown)).tolist():
        unplaced += int(np.isin(base.column("labels", "image")[active_labels(base)], replaced).sum())
    return unplaced


def _keep_fingerprints(change: Change, looks: Mapping[int, Look]) -> None:
    """An image gets one when it is new, when it is first read after format 1, and after it was pruned."""
    base, images = change.base, np.array(list(looks), np.int64)
    kept = images[np.isin(images, base.column("fingerprints", "image"))]
    for image in np.setdiff1d(images, kept[base.image_states(kept)[0] >= 0]).tolist():
        change.add_row("fingerprints", image=image, cells=np.frombuffer(looks[image].fingerprint, np.uint8))


def _read_looks(base: Snapshot, changes: ImageChanges, images: Iterable[int]) -> dict[int, Look]:
    stored = sorted(set(images).difference(changes.looks))
    return (read_looks(base, stored) if stored else {}) | changes.looks


def _pair_decodings(base: Snapshot, contents: Mapping[Digest, int]) -> list[tuple[int, int]]:
    """Pair each image with any other that the same bytes gave, under an earlier decoder."""
    hashes, images = base.column("files", "content"), base.column("files", "image")
    rows = find_hashes(hashes[:, 0], [content[0] for content in contents])
    pairs = {
        (contents.get(tuple(content), earlier), earlier)
        for content, earlier in zip(hashes[rows].tolist(), images[rows].tolist(), strict=True)
    }

    def is_one_photo(image: int) -> bool:
        """Different photos that a decoder crushed to one flat grey have shared an image."""
        flat = np.ptp(base.read("images", "glimpse", [image])) <= 1
        return not flat or len(np.unique(hashes[images == image, 0])) == 1

    return [(new, old) for new, old in sorted(pairs) if new != old >= 0 and is_one_photo(old)]


def _find_lost(base: Snapshot, histories: Histories, shown: np.ndarray) -> np.ndarray:
    """The images of the histories that have labels or withdrawals, but no image in the results."""
    lost = np.zeros(len(shown), bool)
    if not shown.all():
        lost[histories.firsts[base.column("labels", "image")]] = True
        lost[histories.firsts[shown]] = False
    return np.flatnonzero(lost[histories.firsts])


def _find_forms(
    base: Snapshot, changes: ImageChanges, sought: np.ndarray, among: np.ndarray
) -> Iterator[tuple[int, int, int]]:
    """Give each image among some that is a form of a sought one, with that one and the turns from it."""
    if not len(sought) or not len(among):
        return
    among = np.sort(among)
    stored, new = np.split(among, [np.searchsorted(among, base.rows("images"))])
    added = [np.frombuffer(changes.looks[image].thumbnail, np.uint8) for image in new.tolist()]
    thumbnails = np.vstack([base.read("images", "glimpse", stored), *added])
    for near in find_candidates(base.read("images", "glimpse", sought), thumbnails):
        pairs = np.column_stack([sought[near[:, 0]], among[near[:, 1]]])
        looks = _read_looks(base, changes, pairs.ravel().tolist())
        for earlier, image in pairs.tolist():
            if (turns := find_turn(looks[earlier], looks[image], elsewhere=True)) is not None:
                yield image, earlier, turns


def _settle(
    change: Change, histories: Histories, images: set[int], redrawn: Mapping[int, Redrawn], shown: np.ndarray
) -> int:
    """Add the new drawings to their histories, and settle those. Count the labels that fit no region."""
    base = change.base
    layouts = {
        image: Regions(new.first_region, new.annotated, functools.partial(_read_map, base, new), is_new=True)
        for image, new in redrawn.items()
        if image in images
    }
    unplaced = 0
    for history in histories.read(images, layouts) if images else ():
        for image in history.turns:
            if image in redrawn and redrawn[image].annotated:
                history.withdraw_drawing(image)
                for label, region in _read_drawing(base, image, redrawn[image], history.next_moment()):
                    history.add(label, region)
        for image, placed in history.settle(change).items():
            if shown[image]:
                unplaced += sum(region < 0 for label, region in placed.items() if label.name)
    return unplaced


def _read_drawing(base: Snapshot, image: int, new: Redrawn, said: int) -> Sequence[tuple[Statement, int]]:
    """Give the labels of an image's drawing, each with its region."""
    return [
        (
            make_statement(image, shape, *follow_renames(base, concept, name), DRAWN, said),
            new.first_region + number - 1,
        )
        for number, concept, name, shape in new.drawn.labels
    ]


def _read_map(base: Snapshot, new: Redrawn) -> np.ndarray:
    row = new.layout - new.maps.start
    return decode_map(read_rows(base.storage, new.maps, "regions", slice(row, row + 1))[0])
