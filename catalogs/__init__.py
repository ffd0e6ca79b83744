"""Catalogs: the concepts to learn, their colours, and the class names that map to them.

This package also holds the shipped catalogs and models, and the scripts that build those.
"""

import colorsys
import functools
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from texstore.errors import InputError
from texstore.names import fold_name, tidy_name
from texstore.settings import read_toml

FORMER_NAMES = {"sea": "water"}  # a concept of the first starter, and what the starters call it now

_EXAMPLE = 'Write each concept as [concepts.sea], then colour = "#1f6fb5" and classes = ["ocean"].'


@dataclass(frozen=True)
class Catalog:
    name: str
    concepts: tuple[str, ...]
    colours: dict[str, str] = field(default_factory=dict, hash=False)
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict, hash=False)  # by concept
    ignore: tuple[str, ...] = ()

    @functools.cached_property
    def _concept_by_class(self) -> dict[str, str]:
        return {
            fold_name(name): concept
            for concept in self.concepts
            for name in (concept, *self.classes.get(concept, ()))
        }

    @functools.cached_property
    def _ignored(self) -> frozenset[str]:
        return frozenset(map(fold_name, self.ignore))

    def concept_of(self, class_name: str) -> str | None:
        """The concept of a class, regardless of case and outer spaces. A concept's own name maps to it."""
        return self._concept_by_class.get(fold_name(class_name))

    def ignores(self, class_name: str) -> bool:
        """Whether a class is too near to a concept to serve as an example of none of them."""
        return fold_name(class_name) in self._ignored

    def to_dict(self) -> dict[str, Any]:
        """The catalog as JSON values. Concepts are a list, so that their order survives sorted keys."""
        concepts = [
            {"name": concept, "classes": list(self.classes.get(concept, ()))}
            | ({"colour": self.colours[concept]} if concept in self.colours else {})
            for concept in self.concepts
        ]
        return {"name": self.name, "concepts": concepts, "ignore": list(self.ignore)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], *, source: str = "catalog") -> Catalog:
        """Check and take the values of `to_dict` or of a catalog file."""
        try:
            return _build_catalog(values, Path(source).stem)
        except ValueError as error:
            raise InputError(source, str(error)) from None


def load_catalog(name_or_path: str | os.PathLike[str]) -> Catalog:
    """Read a TOML file, or a catalog that ships with texstore: ``everyday`` or ``holiday``."""
    source = os.fspath(name_or_path)
    file: Any = Path(source).expanduser()
    if not os.path.isfile(file):
        file = resources.files("texstore.catalogs") / f"{source.lower().removesuffix('.toml')}.toml"
        if os.path.basename(source) != source or not os.path.isfile(file):
            raise InputError(
                source, "there is no such catalog. Give a TOML file, or the name everyday or holiday."
            )
    return Catalog.from_dict(read_toml(file, "catalog", most_mib=10, advice=_EXAMPLE), source=source)


def colour_of(concept: str, catalog: Catalog | None = None) -> str:
    """A concept's ``#rrggbb``: the catalog's, or else one that depends on its name alone."""
    if catalog is not None and (colour := catalog.colours.get(catalog.concept_of(concept) or "")):
        return colour
    if fold_name(concept) in ("", "unknown"):
        return "#8c8c8c"
    code = zlib.crc32(fold_name(concept).encode(errors="replace"))
    channels = colorsys.hls_to_rgb(code % 360 / 360, 0.42 + (code >> 16) % 3 * 0.1, 0.68)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _build_catalog(values: Mapping[str, Any], default_name: str) -> Catalog:
    top = _take_keys(values, ("name", "concepts", "ignore"), "the catalog")
    entries = top.get("concepts")
    if isinstance(entries, dict):
        entries = [
            {"name": name, **(entry if isinstance(entry, dict) else {"classes": entry})}
            for name, entry in entries.items()
        ]
    if not entries or not isinstance(entries, list):
        raise ValueError(f"the catalog has no concepts. {_EXAMPLE}")
    colours: dict[str, str] = {}
    classes: dict[str, tuple[str, ...]] = {}
    owners: dict[str, str] = {}
    for written in entries:
        written = written if isinstance(written, dict) else {"name": written}
        entry = _take_keys(written, ("name", "colour", "classes"), f"the concept {written.get('name')!r}")
        concept = entry.get("name")
        if not isinstance(concept, str) or fold_name(concept) in ("", "unknown"):
            raise ValueError(f"{concept!r} cannot name a concept. {_EXAMPLE}")
        concept = tidy_name(concept)
        if concept in classes:
            raise ValueError(f"the concept {concept!r} is there twice. Merge the two.")
        classes[concept] = _take_names(entry.get("classes", []), f"the classes of {concept!r}")
        for name in (concept, *classes[concept]):
            if (owner := owners.setdefault(fold_name(name), concept)) != concept:
                raise ValueError(f"the class {name!r} belongs to both {owner!r} and {concept!r}. Keep one.")
        if "colour" in entry:
            colours[concept] = _take_colour(entry["colour"], concept)
    ignore = _take_names(top.get("ignore", []), "ignore")
    for name in ignore:
        if fold_name(name) in owners:
            raise ValueError(
                f"the class {name!r} is ignored but belongs to {owners[fold_name(name)]!r}. Keep one."
            )
    return Catalog(str(top.get("name", default_name)), tuple(classes), colours, classes, ignore)


def _take_keys(table: Mapping[str, Any], known: tuple[str, ...], what: str) -> dict[str, Any]:
    taken = {fold_name(key).replace("color", "colour"): value for key, value in table.items()}
    for key in taken:
        if key not in known:
            raise ValueError(f"{what} has the key {key!r}, which is none of {', '.join(known)}. {_EXAMPLE}")
    return taken


def _take_names(names: object, what: str) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError(f'{what} must be a list of names, such as ["tree", "grass"], not {names!r}.')
    return tuple(name.strip() for name in names)


def _take_colour(colour: object, concept: str) -> str:
    match = re.fullmatch("#?([0-9a-f]{6}|[0-9a-f]{3})", str(colour).strip().lower())
    if not match or not isinstance(colour, str):
        raise ValueError(f'the colour of {concept!r} is {colour!r}. Write it as "#rrggbb".')
    return "#" + (match[1] if len(match[1]) == 6 else "".join(2 * digit for digit in match[1]))
