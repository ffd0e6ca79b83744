"""Find which images are forms of one photo, and carry labels to the new images and layouts."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from texstore.store.lookups import find_rows
from texstore.store.manifest import Part
from texstore.store.parts import read_rows
from texstore.store.snapshot import Snapshot
from texstore.store.tables import cut_ids

KeepShown = Callable[[np.ndarray], np.ndarray]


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
    histories, stored = Histories(change), base.rows("images")
    were_shown = dict(
        zip(changes.shown, base.are_shown(np.array(list(changes.shown), np.int64)).tolist(), strict=True)
    )
    entering = [image for image, now in changes.shown.items() if now and not were_shown[image]]
    entering += sorted(image for image in redrawn if image >= stored)
    leaving = [image for image, now in changes.shown.items() if were_shown[image] and not now]

    def keep_shown(images: np.ndarray) -> np.ndarray:
        """Keep the images that are in the results after this commit."""
        shown = np.isin(images, entering)
        shown[images < stored] |= base.are_shown(images[images < stored])
        return images[shown & ~np.isin(images, leaving)]

    decodings = _pair_decodings(base, changes.contents)
    looks = _read_looks(base, changes, itertools.chain(*decodings, *changes.successors))
    links = [(new, old, find_decoded_turn(looks[old], looks[new])) for new, old in decodings]
    # An image that the store had already came from elsewhere, as when a series of frames is renumbered.
    links += [
        (new, old, find_turn(looks[old], looks[new], elsewhere=new < stored))
        for new, old in changes.successors
    ]
    for image, earlier, turns in links:
        if turns is not None:
            histories.join(image, earlier, turns)
    # A labelled photo that is nowhere in the results may be there under another name, edited.
    may_be_lost = bool(leaving or base.rows("switches"))
    lost = _find_lost(base, histories, keep_shown) if may_be_lost else np.zeros(0, np.int64)
    just_lost = np.isin(histories.firsts[lost], histories.firsts[leaving])
    everything = map(keep_shown, cut_ids(range(max(stored, max(entering, default=0) + 1))))
    found = [
        *_find_forms(base, changes, lost[just_lost], everything),
        *_find_forms(base, changes, lost[~just_lost], [np.sort(np.array(entering, np.int64))]),
    ]
    for image, earlier, turns in found:
        histories.join(image, earlier, turns)

    met = np.array([*changes.shown, *entering, *(image for image, _, _ in found)], np.int64)
    linked = set(met[histories.are_linked(met)].tolist())
    # Most photos are new, and nothing was said of them but by their drawings.
    alone = {image for image in redrawn if image >= stored} - linked
    for image in sorted(image for image in alone if redrawn[image].drawn.labels):
        for label, region in _read_drawing(base, image, redrawn[image], read_clock()):
            write_statement(change, label, region)
    unplaced = _settle(change, histories, (linked | set(redrawn)) - alone, redrawn, keep_shown)
    if leaving and (replaced := np.intersect1d(leaving, _find_lost(base, histories, keep_shown)).tolist()):
        unplaced += int(np.isin(base.column("labels", "image")[active_labels(base)], replaced).sum())
    return unplaced


def _keep_fingerprints(change: Change, looks: Mapping[int, Look]) -> None:
    """An image gets one when it is new, when it is first read after format 1, and after it was pruned."""
    base, images = change.base, np.array(list(looks), np.int64)
    rows = find_rows(base, "fingerprints", "image", images[images < base.rows("images")])
    kept = base.pick("fingerprints", "image", rows)
    for image in np.setdiff1d(images, kept[base.image_states(kept)[0] >= 0]).tolist():
        change.add_row("fingerprints", image=image, cells=np.frombuffer(looks[image].fingerprint, np.uint8))


def _read_looks(base: Snapshot, changes: ImageChanges, images: Iterable[int]) -> dict[int, Look]:
    stored = sorted(set(images).difference(changes.looks))
    return (read_looks(base, stored) if stored else {}) | changes.looks


def _pair_decodings(base: Snapshot, contents: Mapping[Digest, int]) -> list[tuple[int, int]]:
    """Pair each image with any other that the same bytes gave, under an earlier decoder."""
    rows = find_rows(base, "files", "content", [content[0] for content in contents])
    hashes, images = (base.pick("files", name, rows).tolist() for name in ("content", "image"))
    pairs = {
        (contents.get(tuple(content), earlier), earlier)
        for content, earlier in zip(hashes, images, strict=True)
    }

    def is_one_photo(image: int) -> bool:
        """Different photos that a decoder crushed to one flat grey have shared an image."""
        if np.ptp(base.read("images", "glimpse", [image])) > 1:
            return True
        return (
            len(np.unique(base.pick("files", "content", find_rows(base, "files", "image", [image]))[:, 0]))
            == 1
        )

    return [(new, old) for new, old in sorted(pairs) if new != old >= 0 and is_one_photo(old)]


def _find_lost(base: Snapshot, histories: Histories, keep_shown: KeepShown) -> np.ndarray:
    """The images of the histories that have labels or withdrawals, but no image in the results."""
    images = histories.firsts.list_histories(base.column("labels", "image"))
    return images[~np.isin(histories.firsts[images], histories.firsts[keep_shown(images)])]


def _find_forms(
    base: Snapshot, changes: ImageChanges, sought: np.ndarray, blocks: Iterable[np.ndarray]
) -> Iterator[tuple[int, int, int]]:
    """Give each image in the ascending blocks that is a form of a sought one, that one, and the turns."""
    for among in filter(len, blocks) if len(sought) else ():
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
    change: Change,
    histories: Histories,
    images: set[int],
    redrawn: Mapping[int, Redrawn],
    keep_shown: KeepShown,
) -> int:
    """Add the new drawings to their histories, and settle those. Count the labels that fit no region."""
    base = change.base
    layouts = {
        image: Regions(new.first_region, new.annotated, functools.partial(_read_map, base, new), is_new=True)
        for image, new in redrawn.items()
        if image in images
    }
    unplaced: dict[int, int] = {}
    for history in histories.read(images, layouts) if images else ():
        for image in history.turns:
            if image in redrawn and redrawn[image].annotated:
                history.withdraw_drawing(image)
                for label, region in _read_drawing(base, image, redrawn[image], history.next_moment()):
                    history.add(label, region)
        for image, placed in history.settle(change).items():
            unplaced[image] = sum(region < 0 for label, region in placed.items() if label.name)
    return sum(unplaced[image] for image in keep_shown(np.array(list(unplaced), np.int64)).tolist())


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
