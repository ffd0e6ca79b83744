"""Match the folders of a run to a store's roots."""

import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from texstore.backends import Location, absolute
from texstore.errors import InputError
from texstore.photos.names import PHOTO_SUFFIXES, escape, split_suffix
from texstore.sources import open_source
from texstore.sources.base import lineage

Roots = list[dict[str, str]]
Places = dict[str, bool]  # locations or paths, each with whether it is a folder

MOST_BRANCHES = 100


@dataclass
class Scope:
    """What a run asks for under one root. None of its places lies in another."""

    root: str  # its location
    places: Places = field(default_factory=dict)
    named: set[str] = field(default_factory=set)  # those that are arguments, not lines of a list

    def find_holder(self, path: str) -> str | None:
        """Give the place that a path is, or lies in."""
        return "" if "" in self.places else next(filter(self.places.__contains__, lineage(path)), None)


class RootFinder:
    """Tells which root a folder belongs to, in a time that does not grow with the number of roots."""

    def __init__(self, roots: Iterable[str]) -> None:
        self._real = {root: open_source(root).real() for root in roots}
        self._written = _Tree({root: root for root in self._real})
        self._followed = _Tree({real: root for root, real in reversed(self._real.items())})

    def find(self, folder: str) -> tuple[str, str] | None:
        """Give the outermost root that holds a folder, as it is written or by way of links, and its path."""
        if not self._real:
            return None
        inner, path = self._written.find(folder) or (folder, "")
        home = self._followed.find(self._real.get(inner) or open_source(inner).real())
        return home and (home[0], f"{home[1]}/{path}".strip("/"))


class _Tree:
    def __init__(self, roots: Mapping[str, str]) -> None:
        self._roots = roots
        self._found: dict[str, tuple[str, str] | None] = {}

    def find(self, location: str) -> tuple[str, str] | None:
        if location not in self._found:
            parent, name = open_source(location).split()
            if name and (home := self.find(parent)):
                self._found[location] = home[0], posixpath.join(home[1], name)
            else:
                self._found[location] = (self._roots[location], "") if location in self._roots else None
        return self._found[location]


def check_places(photos: Iterable[Location]) -> Places:
    """Tell folders from photos. What is not there counts as a photo if it is named like one."""
    places = {}
    for location in map(absolute, photos):
        source, named_like_photo = open_source(location), split_suffix(location)[1] in PHOTO_SUFFIXES
        places[location] = source.is_folder() or not named_like_photo
        if not named_like_photo and source.is_file():
            raise InputError(location, "this is neither a folder nor a kind of photo that texstore reads.")
    return places


def find_scopes(named: Places, listed: Places, roots: Roots) -> list[Scope]:
    """A place inside a known root belongs to it.

    Any other that is named is a new root, or for one photo its folder is. Those of a list share new roots.
    """
    locations = [*(root["location"] for root in roots), *(_split(*place)[0] for place in named.items())]
    homes, folders = RootFinder(locations), {_split(*place)[0] for place in listed.items()}
    if homeless := [folder for folder in folders if homes.find(folder) is None]:
        around_roots = {folder for location in locations for folder in _list_ancestors(location)}
        homes = RootFinder([*locations, *_choose_roots(sorted(map(_list_ancestors, homeless)), around_roots)])
    found = []
    for location, is_folder in (listed | named).items():
        folder, name = _split(location, is_folder)
        home = homes.find(folder)
        assert home is not None
        found.append((home[0], f"{home[1]}/{name}".strip("/"), is_folder, location in named))
    scopes: dict[str, Scope] = {}
    for root, path, is_folder, is_named in sorted(found):
        scope = scopes.setdefault(root, Scope(root))
        if scope.find_holder(path) is None:
            scope.places[path] = is_folder
            if is_named:
                scope.named.add(path)
    return list(scopes.values())


def _choose_roots(chains: list[list[str]], around_roots: set[str], depth: int = 0) -> Iterator[str]:
    """Choose the innermost folder around some, which are given sorted and each with all its ancestors.

    Its subfolders are taken instead if it is the top of a drive or would swallow a known root, unless that
    makes too many.
    """
    for folder, group in itertools.groupby(chains, lambda chain: chain[depth]):
        inside = list(group)
        is_listed = len(inside[0]) == depth + 1
        branches = 0 if is_listed else len({chain[depth + 1] for chain in inside})
        if branches == 1 or (1 < branches <= MOST_BRANCHES and (not depth or folder in around_roots)):
            yield from _choose_roots(inside, around_roots, depth + 1)
        else:
            yield folder


def _list_ancestors(location: str) -> list[str]:
    """List the folders from the top down to a location."""
    folder, name = open_source(location).split()
    return [*_list_ancestors(folder), location] if name else [location]


def _split(location: str, is_folder: bool) -> tuple[str, str]:
    return (location, "") if is_folder else open_source(location).split()


def add_roots(roots: Roots, locations: Iterable[str]) -> None:
    """Name each new root after its folder, with a number if that name is taken."""
    # Names become folders in exports, also on disks that ignore letter case.
    taken, known = {root["name"].casefold() for root in roots}, {root["location"] for root in roots}
    numbers: dict[str, int] = defaultdict(lambda: 1)
    for location in locations:
        if location not in known:
            name = stem = escape(os.path.basename(location.rstrip("/"))) or "root"
            while name.casefold() in taken:
                numbers[stem] += 1
                name = f"{stem}-{numbers[stem]}"
            taken.add(name.casefold())
            roots.append({"name": name, "location": location})
