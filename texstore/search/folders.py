"""Which of a store's photos lie under a folder."""

from __future__ import annotations

import os
import posixpath
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from texstore.errors import NotFoundError
from texstore.photos.names import escape
from texstore.storage import absolute, is_url
from texstore.store.files import path_under
from texstore.store.tables import Tables

Place = tuple[int, str]  # a root, and a folder under it ("" for the root itself)


@dataclass(frozen=True)
class Folders:
    """The folder of each row of the files table. There are far fewer to compare than there are paths."""

    numbers: dict[Place, int] = field(default_factory=dict)
    of_file: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def extend(self, tables: Tables) -> Folders:
        """Take in the rows that were added since."""
        new = slice(len(self.of_file), tables.rows("files"))
        if new.start >= new.stop:
            return self
        numbers = dict(self.numbers)
        photos = zip(
            tables.column("files", "root")[new].tolist(), tables.column("files", "path")[new], strict=True
        )
        added = [numbers.setdefault((root, path.rpartition("/")[0]), len(numbers)) for root, path in photos]
        return Folders(numbers, np.concatenate([self.of_file, np.array(added, np.int32)]))

    def find_under(self, tables: Tables, under: str) -> np.ndarray:
        """Tell for each row whether it lies under a folder. The most literal reading that fits one wins."""
        roots = tables.manifest.roots
        for spell in (str, _fold):
            for places in (_named_places(roots, under, spell), _real_places(roots, under)):
                starts: dict[int, tuple[str, ...]] = {}
                for root, path in places:
                    starts[root] = (*starts.get(root, ()), spell(path + "/") if path else "")
                inside = [spell(path + "/").startswith(starts.get(root, ())) for root, path in self.numbers]
                if any(inside):
                    return np.array(inside)[self.of_file[: tables.rows("files")]]
        raise NotFoundError(
            f"{under}: the store has no photo under this folder. Give its location, or its path under one "
            f"of the roots: {', '.join(root['name'] for root in roots)}."
        )


def _fold(path: str) -> str:
    """As macOS and Windows compare and write paths."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")


def _named_places(roots: list[dict[str, str]], under: str, spell: Callable[[str], str]) -> list[Place]:
    """Read the folder as a path under any root, and as a root's name followed by such a path."""
    if is_url(under) or os.path.isabs(under):
        return []
    path = posixpath.normpath(spell(escape(under)))
    if path == ".":
        return [] if under else [(number, "") for number in range(len(roots))]
    name, _, rest = path.partition("/")
    named = [(number, rest) for number, root in enumerate(roots) if spell(root["name"]) == name]
    return named + [(number, path) for number in range(len(roots))]


def _real_places(roots: list[dict[str, str]], under: str) -> list[Place]:
    """Read the folder as a location inside a root, or around some."""
    if "\0" in under:
        return []
    location = absolute(under)
    places = []
    for number, root in enumerate(roots):
        if (path := path_under(root["location"], location)) is not None:
            places.append((number, path))
        elif path_under(location, root["location"]) is not None:
            places.append((number, ""))
    return places
