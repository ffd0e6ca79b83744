"""What a folder or photo that a user names may mean among a store's roots."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from texstore.sources import path_under
from texstore.sources.names import escape
from texstore.storage import Location, absolute, is_url

Place = tuple[int, str]  # a root's position, and a path under it ("" for the root itself)


@dataclass
class Meanings:
    """The places that a name may stand for. Each caller has its own order of preference."""

    inside: list[Place] = field(default_factory=list)  # as a location in a root
    around: list[Place] = field(default_factory=list)  # as a location that holds whole roots
    named: list[Place] = field(default_factory=list)  # as ROOT/PATH, as results show it
    relative: list[Place] = field(default_factory=list)  # as a path under any root


def resolve(
    roots: Sequence[Mapping[str, str]], place: Location, spell: Callable[[str], str] = str
) -> Meanings:
    """Read a name in every way. `spell` is applied to paths and to roots' names before they are compared."""
    text, meanings = os.fspath(place), Meanings()
    if "\0" in text:
        return meanings
    location = absolute(text)
    for index, root in enumerate(roots):
        if (under := path_under(root["location"], location)) is not None:
            meanings.inside.append((index, under))
        elif path_under(location, root["location"]) is not None:
            meanings.around.append((index, ""))
    path = posixpath.normpath(spell(escape(text))) if text else ""
    if path != "." and not is_url(text) and not os.path.isabs(text):
        name, _, rest = path.partition("/")
        meanings.named = [(index, rest) for index, root in enumerate(roots) if spell(root["name"]) == name]
        meanings.relative = [(index, path) for index in range(len(roots))]
    return meanings
