"""The folders and photos that a user names, one by one or in a list."""

import csv
import json
import os
import posixpath
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import url2pathname

from texstore.backends import Location, absolute, is_url
from texstore.errors import InputError, UsageError
from texstore.photos.names import escape, is_media
from texstore.sources import open_source, path_under, read_file

Place = tuple[int, str]  # a root's position, and a path under it ("" for the root itself)

STDIN = "-"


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


@dataclass
class PhotoList:
    """The lines of a list, and the folder that its relative paths may start from."""

    name: str = ""
    folder: str = ""
    lines: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, file: Location) -> PhotoList:
        if os.fspath(file) == STDIN:
            name, folder, data = "standard input", os.getcwd(), sys.stdin.buffer.read()
        elif is_url(name := absolute(file)):
            folder, path = open_source(name).split()
            data = read_file(folder, path)
        else:
            try:
                with open(name, "rb") as stream:  # perhaps a pipe, as from <(find …)
                    folder, data = os.path.dirname(name), stream.read()
            except OSError as error:
                raise InputError(name, f"cannot read the list ({error.strerror}).") from None
        # Windows writes UTF-16. Bytes that are not UTF-8 are kept, since a file's name may have them.
        encoding = json.detect_encoding(data)
        text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
        return cls(name, folder, re.split("\0" if text.endswith("\0") else r"\r\n?|[\n\0]", text))

    def find_places(self) -> tuple[dict[str, bool], list[str]]:
        """Give the locations, each with whether it is a folder, and a sentence on each line that has none."""
        places, faults = {}, []
        for number, line in enumerate(self.lines, 1):
            try:
                source = next((one for one in map(open_source, self._spell(line)) if one.exists()), None)
            except UsageError as error:
                raise InputError(self.name, f"line {number}: {error}") from None
            if source is None:
                if not re.fullmatch(r"[\s\"',;]*(#.*)?", line):
                    faults.append(f"line {number} names no file or folder: {escape(line[:300])}")
            elif (is_folder := source.is_folder()) or is_media(source.location):
                places[source.location] = is_folder
        if faults and not places:
            raise InputError(self.name, f"{faults[0]}. Give one photo or folder a line.")
        return places, faults

    def _spell(self, line: str) -> Iterator[str]:
        """Yield the locations that a line may mean, the most literal first."""
        for text in _unwrap(line):
            if text.startswith("file://"):
                text = url2pathname(urlsplit(text).path)
            if is_url(text):
                if re.fullmatch(r"\w+://[^\t]*[^\s,;\"']", text):
                    yield absolute(text)
            elif text.strip():
                portable = (unicodedata.normalize(form, text).replace("\\", "/") for form in ("NFC", "NFD"))
                for spelling in dict.fromkeys([text, *portable]):
                    path = os.fsdecode(spelling.encode(errors="surrogateescape"))  # whatever the locale
                    yield absolute(path)
                    if not os.path.isabs(path):
                        yield absolute(open_source(self.folder).join(escape(path)))


def _unwrap(line: str) -> Iterator[str]:
    """Yield a line, then that without spaces and quotes around it, then any cell of it that names a photo."""
    yield line
    yield line.strip().strip("\"'")
    for delimiter in "\t,;":
        if delimiter in line and len(line) < csv.field_size_limit():
            [cells] = csv.reader([" ".join(line.splitlines())], delimiter=delimiter, skipinitialspace=True)
            yield from filter(is_media, map(str.strip, cells))
