"""Match the folders that a run was given to a store's named roots."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from texstore.errors import InputError, PassingError
from texstore.sources import Found, locate, scan
from texstore.sources.names import PHOTO_SUFFIXES, escape, split_suffix
from texstore.storage import Location, absolute, is_url
from texstore.store.files import current_files, file_key, path_under
from texstore.store.tables import Tables

Roots = list[dict[str, str]]


@dataclass
class Scope:
    """What one argument asks for: the folder or photo `under` a root."""

    root: str  # its location
    under: str
    is_photo: bool

    @property
    def location(self) -> str:
        return locate(self.root, self.under)

    def holds(self, path: str) -> bool:
        return not self.under or path == self.under or path.startswith(self.under + "/")


def find_scopes(photos: Iterable[Location], roots: Roots) -> list[Scope]:
    """A place inside a known root belongs to it. Any other is a new root, or for one photo its folder is."""
    places = dict.fromkeys(absolute(photo) for photo in photos)
    folders = {
        place: place.rpartition("/" if is_url(place) else os.sep)[0] or os.sep if _is_photo(place) else place
        for place in places
    }
    # Outermost first, so that nested arguments share a root.
    candidates = sorted(dict.fromkeys([*(root["location"] for root in roots), *folders.values()]), key=_depth)
    homes = {
        folder: next(root for root in candidates if path_under(root, folder) is not None)
        for folder in set(folders.values())
    }
    scopes = [
        Scope(homes[folder], path_under(homes[folder], place) or "", folder != place)
        for place, folder in folders.items()
    ]
    kept: dict[tuple[str, str], Scope] = {}
    wide: list[Scope] = []
    for scope in sorted(scopes, key=lambda scope: (scope.root, scope.under)):
        if not any(other.root == scope.root and other.holds(scope.under) for other in wide):
            kept[scope.root, scope.under] = scope
            wide += [] if scope.is_photo else [scope]
    return list(kept.values())


def _depth(location: str) -> int:
    return len(location if is_url(location) else os.path.realpath(location))


def _is_photo(place: str) -> bool:
    named_like_one = split_suffix(place)[1] in PHOTO_SUFFIXES
    if not is_url(place) and os.path.isfile(place) and not named_like_one:
        raise InputError(place, "this is neither a folder nor a kind of photo that texstore reads.")
    return named_like_one and (is_url(place) or not os.path.isdir(place))


def position_of(roots: Roots, location: str) -> int | None:
    return next((index for index, root in enumerate(roots) if root["location"] == location), None)


def add_root(roots: Roots, location: str) -> None:
    """Name a root after its folder, with a number if that name is taken."""
    if position_of(roots, location) is None:
        # Names become folders in exports, also on disks that ignore letter case.
        taken = {root["name"].casefold() for root in roots}
        stem = escape(os.path.basename(location.rstrip("/"))) or "root"
        names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(roots) + 2))
        roots.append(
            {"name": next(name for name in names if name.casefold() not in taken), "location": location}
        )


def find_moved_root(tables: Tables, roots: Roots, found: Sequence[Found]) -> int | None:
    """Find the root that a new folder is: one whose own place has no photos, and whose photos are here."""
    current = current_files(tables)
    sample = found[:: max(1, len(found) // 1000)]
    best, most = None, 0.0
    for index, root in enumerate(roots):
        rows = np.flatnonzero(current & (tables.column("files", "root") == index))
        sizes = {file_key(index, photo.path): photo.size for photo in sample}
        same = rows[np.isin(tables.column("files", "key")[rows], np.array(list(sizes), np.uint64))]
        matches = sum(
            sizes[row["key"]] == row["size"] for row in tables.records("files", same, ("key", "size"))
        )
        matches *= len(found) / max(len(sample), 1)
        if matches > most and 2 * matches >= min(len(found), len(rows)) and not has_photos(root["location"]):
            best, most = index, matches
    return best


def has_photos(location: str) -> bool:
    try:
        return any(isinstance(entry, Found) for entry in scan(location))
    except PassingError:
        return False
