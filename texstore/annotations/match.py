"""Decide which photo each annotation is about.

Annotations name photos loosely: by a stem, by a path from some other folder, or by a path on another machine.
Each goes to the photo that it fits best. Where two fit equally well, nothing is guessed.
"""

import contextlib
import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from texstore.annotations.annotation import Content, Mask, Shapes, Unusable
from texstore.backends import is_url
from texstore.photos.names import PHOTO_SUFFIXES, RAW_SUFFIXES, escape, split_suffix, unescape
from texstore.sources import locate


class Entry(NamedTuple):
    """One photo's annotation, before that photo is known."""

    name: str  # the photo's path as the annotation has it: escaped, with or without a suffix
    source: str  # the file that it came from
    content: Content
    homes: tuple[str, ...] = ()  # folders that its format would have `name` start from, likeliest first
    group: str | None = None  # the entries of one group, from different files, add up
    strict: bool = False  # whether all of `name` must fit, as for a mask


# How well a name fits a photo, from worst to best.
_ENDS_WITH_PATH, _ENDS_THE_PATH, _FROM_ROOT, _AT_HOME = range(4)


def normalise_folder(location: str) -> str:
    """Give a folder's comparable form: links followed, escaped, with forward slashes."""
    return (
        location if is_url(location) else escape(os.path.realpath(location)).replace(os.sep, "/").rstrip("/")
    )


def clean_name(name: str) -> str:
    """A path as any tool on any system wrote it, without the steps that say nothing about the photo."""
    parts = escape(name.strip()).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def stem_of(path: str) -> str:
    stem, suffix = split_suffix(path)
    return stem if suffix in PHOTO_SUFFIXES else path


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", stem_of(stem_of(path))).casefold()  # converters make a.png.jpg


def _tails(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.partition("/")[2]


def match_entries(entries: Sequence[Entry], root: str, photos: Iterable[str]) -> dict[str, list[Entry]]:
    """Give each photo under a root its entries. One that is in doubt gets an entry with an `Unusable`."""
    candidates = _Candidates(root, photos, entries)
    fits = [(entry, *candidates.fit(entry)) for entry in entries]
    if any(level >= _FROM_ROOT for entry, level, _ in fits if entry.strict):
        # The masks mirror this root, so one whose photo is gone must not pass to a namesake elsewhere.
        fits = [fit for fit in fits if fit[1] >= _FROM_ROOT or not fit[0].strict]
    claims = [
        (max(ranks.values()), entry, ranks)
        for entry, level, paths in _drop_other_folders(fits, root)
        if (ranks := {path: _rank(entry, level, path) for path in paths})
    ]
    claims.sort(key=lambda claim: claim[0], reverse=True)
    taken: dict[str, tuple[tuple, list[Entry]]] = {}
    for _, entry, ranks in claims:
        free = {path: rank for path, rank in ranks.items() if path not in taken or taken[path][0] <= rank}
        best = max(free.values(), default=())
        rivals = [path for path, rank in free.items() if rank == best]
        if len(rivals) > 1:
            reason = (
                f"{entry.source} fits both {rivals[0]} and {rivals[1]}. Have it name its photo by the whole "
                "relative path and suffix, or ingest only that photo's folder."
            )
            entry = entry._replace(content=Unusable(reason))
        for path in rivals:
            taken.setdefault(path, (best, []))[1].append(entry)
    return {path: found for path, (_, found) in taken.items()}


def combine(entries: Sequence[Entry]) -> Content:
    """Add up what several files say about one photo, as COCO's things and stuff do."""
    first = entries[0]
    for entry in entries:
        if isinstance(entry.content, Unusable):
            return entry.content
    if len(entries) == 1:
        return first.content
    masks = [entry.content for entry in entries if isinstance(entry.content, Mask)]
    shape_lists = [entry.content for entry in entries if isinstance(entry.content, Shapes)]
    sizes = {shapes.size for shapes in shape_lists} - {None}
    if first.group is None or len({entry.group for entry in entries}) > 1 or len(sizes) > 1 or len(masks) > 1:
        return Unusable(f"both {first.source} and {entries[1].source} fit this photo. Give only one of them.")
    if masks:
        return masks[0]  # a panoptic mask holds the things and the stuff already
    instances = dict.fromkeys(instance for shapes in shape_lists for instance in shapes.instances)
    return Shapes(tuple(instances), next(iter(sizes), None))


def _rate_suffix(entry: Entry, path: str) -> int:
    """2 if the entry has the photo's suffix, 1 if it has just its stem, 0 if it has another suffix."""
    written = split_suffix(entry.name)[1]
    stem, suffix = split_suffix(path)
    return 2 if written == suffix else int(written not in PHOTO_SUFFIXES or written == split_suffix(stem)[1])


def _rank(entry: Entry, level: int, path: str) -> tuple:
    ours, theirs = stem_of(path), stem_of(entry.name)
    same_spelling = ours.endswith(theirs) or theirs.endswith(ours)
    depth = (entry.name if level == _ENDS_THE_PATH else path).count("/") if level < _FROM_ROOT else 0
    # Of a camera's RAW and JPEG pair, people draw on the JPEG.
    return level, depth, _rate_suffix(entry, path), same_spelling, split_suffix(path)[1] not in RAW_SUFFIXES


class _Candidates:
    """The photos under a root that share a stem with some entry."""

    def __init__(self, root: str, photos: Iterable[str], entries: Sequence[Entry]) -> None:
        self._spell = functools.cache(normalise_folder)
        self.prefix = normalise_folder(root) + "/"
        keys = {_key(entry.name) for entry in entries}
        stems = {key.rpartition("/")[2] for key in keys}
        self.by_path: dict[str, list[str]] = defaultdict(list)
        self.by_tail: dict[str, list[str]] = defaultdict(list)
        for path in photos:
            if (key := _key(path)).rpartition("/")[2] in stems:
                self.by_path[key].append(path)
                for tail in keys.intersection(_tails(_key(self.prefix + path))):
                    self.by_tail[tail].append(path)

    def fit(self, entry: Entry) -> tuple[int, list[str]]:
        for level, paths in self._try_levels(entry):
            if entry.strict:
                paths = [
                    path for path in paths if _rate_suffix(entry, path) and not self._is_itself(entry, path)
                ]
            if paths:
                return level, paths
        return _ENDS_WITH_PATH, []

    def _is_itself(self, entry: Entry, path: str) -> bool:
        """A PNG photo in the folder of masks is not its own mask."""
        return (
            isinstance(entry.content, Mask)
            and f"{self._spell(entry.content.folder)}/{entry.content.path}" == self.prefix + path
        )

    def _try_levels(self, entry: Entry) -> Iterator[tuple[int, list[str]]]:
        for home in entry.homes:
            if (place := f"{home}/{entry.name}").startswith(self.prefix):
                yield _AT_HOME, self.by_path.get(_key(place[len(self.prefix) :]), [])
        key = _key(entry.name)
        yield _FROM_ROOT, self.by_path.get(key, [])
        yield _ENDS_THE_PATH, self.by_tail.get(key, [])
        if not entry.strict:
            for tail in _tails(key):
                yield _ENDS_WITH_PATH, self.by_path.get(tail, [])


def _drop_other_folders(
    fits: list[tuple[Entry, int, list[str]]], root: str
) -> Iterator[tuple[Entry, int, list[str]]]:
    """An entry whose own photo lies elsewhere fits a namesake here only if this is a copy of that folder.

    Otherwise the labels of ``train/1.jpg`` would go to an unlabelled ``val/1.jpg``.
    """

    @functools.cache
    def list_folder(folder: str) -> dict[str, str]:
        with contextlib.suppress(OSError, ValueError):
            names = () if is_url(folder) else os.listdir(unescape(folder))
            return {_key(name): name for name in names if split_suffix(name)[1] in PHOTO_SUFFIXES}
        return {}

    def find_original(entry: Entry) -> tuple[str, str] | None:
        for home in entry.homes:
            folder, _, name = f"{home}/{entry.name}".rpartition("/")
            if found := list_folder(folder).get(_key(name)):
                return folder, found
        return None

    foreign = []
    copied = set()
    related = False
    for entry, level, paths in fits:
        related |= level == _AT_HOME
        can_compare = not entry.strict and not is_url(root)
        if paths and level != _AT_HOME and can_compare and (original := find_original(entry)):
            foreign.append((original, entry, level, paths))
            with contextlib.suppress(OSError):
                size = os.path.getsize(os.path.join(unescape(original[0]), original[1]))
                if any(os.path.getsize(locate(root, path)) == size for path in paths):
                    copied.add(original[0])
        else:
            yield entry, level, paths
    for (folder, name), entry, level, paths in foreign:
        if folder in copied:
            yield entry, level, paths
        elif not related and not copied:
            reason = (
                f"{entry.source} is about {folder}/{name}, which has this photo's name but is another file. "
                "If they show the same, copy the annotations next to this photo."
            )
            yield entry._replace(content=Unusable(reason)), level, paths


class Listing(NamedTuple):
    """The annotations in one file or folder, and the places that the scan for photos must leave out."""

    entries: list[Entry]
    skip: tuple[str, ...] = ()  # folders that hold masks and no photos
    masks: frozenset[str] = frozenset()  # masks that lie among photos, in the form of `normalise_folder`
