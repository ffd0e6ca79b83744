"""Open the masks and annotations of a run, and find each photo's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

import xxhash

from texstore.annotations.annotation import WHOLE_PHOTO, Content, Figure, Instance, Mask, Note, Sketch, pack
from texstore.annotations.classes import ClassList, load_classes
from texstore.annotations.match import Entry, Listing, combine, list_masks, match_entries, spell
from texstore.annotations.recognise import read_annotations
from texstore.backends import Location, absolute, is_url
from texstore.catalogs import Catalog, load_catalog
from texstore.errors import InputError, UsageError
from texstore.sources import Found, scan


def open_annotations(
    *,
    masks: Location | None = None,
    classes: Location | None = None,
    annotations: Location | None = None,
    folders: bool = False,
    catalog: Catalog | Location | None = None,
    exclude: Iterable[str] = (),
) -> Annotations:
    """List and check what people drew. A mask comes before an annotation, and that before a folder's name.

    Photos that match `exclude` do not compete for an annotation. A wrong file raises `InputError`, and one
    that is out of reach `PassingError`.
    """
    if classes is not None and masks is None and annotations is None:
        raise UsageError(
            "--classes names the values of masks or YOLO labels. Give --masks or --annotations too."
        )
    if catalog is not None and not isinstance(catalog, Catalog):
        catalog = load_catalog(catalog)
    names = None
    if classes is not None:
        if not is_url(classes) and not os.path.isfile(absolute(classes)):
            raise InputError(classes, "there is no such file. Give a class list, with one name a line.")
        names = load_classes(absolute(classes))
    listings = []
    concept_root = None
    if masks is not None:
        if os.path.isfile(absolute(masks)):
            raise InputError(masks, "this is a file. Give the folder of masks, or use --annotations.")
        listings.append(list_masks(absolute(masks), names))
    if annotations is not None:
        if (listing := read_annotations(absolute(annotations), names)) is not None:
            listings.append(listing)
        else:
            concept_root = spell(absolute(annotations))
    return Annotations(listings, catalog, folders=folders, concept_root=concept_root, exclude=exclude)


class Annotations:
    def __init__(
        self,
        listings: Sequence[Listing],
        catalog: Catalog | None,
        *,
        folders: bool,
        concept_root: str | None,
        exclude: Iterable[str],
    ) -> None:
        self.catalog = catalog
        self.skip = tuple(place for listing in listings for place in listing.skip)
        self._listings = listings
        self._masks = frozenset[str]().union(*(listing.masks for listing in listings))
        self._folders = folders
        self._concept_root = concept_root
        self._exclude = tuple(exclude)
        self._prefixes: dict[str, str] = {}
        self._matches: dict[str, dict[str, list[Entry]]] = {}
        # A catalog's name and colours change no drawing.
        self._seed = _hash(catalog and (catalog.concepts, catalog.classes, catalog.ignore))
        self._last_classes: tuple[ClassList | None, int] = (None, 0)

    def find(self, root: str, path: str) -> Note | None:
        """The note of a photo, given as `scan` found it.

        The first call for a root lists it: only the other photos' names show whether a match is in doubt.
        """
        content: Content
        if entries := self._match(root).get(path):
            source, content = entries[0].source, combine(entries)
        elif concept := self._find_concept_folder(root, path):
            whole = Instance(concept, (Figure("polygon", pack(WHOLE_PHOTO)),))
            source, content = concept, Sketch((whole,), relative=True)
        else:
            return None
        return Note(self._stamp(content), path, source, content, self.catalog)

    def is_mask(self, root: str, path: str) -> bool:
        """Whether a file that lies among the photos is the mask of one."""
        return bool(self._masks) and self._spell(root, path) in self._masks

    def _spell(self, root: str, path: str) -> str:
        if root not in self._prefixes:
            self._prefixes[root] = spell(root)
        return f"{self._prefixes[root]}/{path}"

    def _match(self, root: str) -> dict[str, list[Entry]]:
        if root not in self._matches:
            matches: dict[str, list[Entry]] = {}
            for listing in reversed(self._listings):
                found = scan(root, skip=self.skip, exclude=self._exclude)
                paths = (
                    one.path for one in found if isinstance(one, Found) and not self.is_mask(root, one.path)
                )
                matches |= match_entries(listing.entries, root, paths)
            self._matches[root] = matches
        return self._matches[root]

    def _find_concept_folder(self, root: str, path: str) -> str:
        if self._concept_root is not None:
            place = self._spell(root, path)
            if place.startswith(self._concept_root + "/"):
                path = place[len(self._concept_root) + 1 :]
            elif not self._folders:
                return ""
        elif not self._folders:
            return ""
        return path.partition("/")[0] if "/" in path else ""

    def _stamp(self, content: Content) -> int:
        """Leave out every name and location, so that moving a photo with its mask changes nothing."""
        essence: object = content
        if isinstance(content, Mask):
            if content.classes is not self._last_classes[0]:
                self._last_classes = (content.classes, _hash(content.classes) if content.classes else 0)
            essence = (content.version, self._last_classes[1])
        return _hash((self._seed, essence)) >> 1 or 1


def _hash(value: object) -> int:
    return xxhash.xxh3_64_intdigest(ascii(value).encode())
