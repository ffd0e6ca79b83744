"""Open a run's masks and annotations, tell their format from what they hold, and find each photo's."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import xxhash

from texstore.annotations.annotation import (
    WHOLE_PHOTO,
    Annotation,
    Content,
    Figure,
    Instance,
    Mask,
    Shapes,
    Unusable,
    pack,
)
from texstore.annotations.classes import ClassList, load_classes, take_classes
from texstore.annotations.coco import is_coco, read_coco
from texstore.annotations.files import list_files, read_json, read_text, read_yaml, split_location
from texstore.annotations.match import Entry, Listing, combine, match_entries, normalise_folder, stem_of
from texstore.annotations.outlines import (
    holds_outlines,
    is_labelme,
    is_yolo,
    place_yolo,
    read_labelme,
    read_yolo,
)
from texstore.backends import Location, absolute, is_url, open_storage
from texstore.catalogs import Catalog, load_catalog
from texstore.errors import InputError, PassingError, PathError, StoreError, UsageError
from texstore.photos.names import PHOTO_SUFFIXES, escape, split_suffix
from texstore.sources import Found, locate, scan

_YAML = ("yaml", "yml")
_DOCUMENTS = frozenset({"json", "txt", *_YAML})
_CLASS_FILES = ("labelmap.txt", "class_names.txt", "classes.txt", "obj.names", "classes.names", "labels.txt")
_PART_OF_A_SET = re.compile(r"labels|annotations|(train|val|valid|test)\d*|obj_\w+_data", re.IGNORECASE)
_FORMATS = "Give COCO or LabelMe JSON, a YOLO or Pascal VOC data set, or one folder per concept."
_LOSSLESS = ("png", "tif", "tiff", "bmp", "gif")
# The folders of pictures that are not photos in a Pascal VOC data set, as VOC, CVAT and LabelMe write it.
_VOC_FOLDERS = [
    f"Segmentation{kind}{form}"
    for kind in ("Class", "Object")
    for form in ("", "PNG", "Aug", "Visualization")
]
_VOC_NAMES = (
    "background,aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,motorbike,"
    "person,pottedplant,sheep,sofa,train,tvmonitor"
)
_VOC_CLASSES = ClassList(dict(enumerate(_VOC_NAMES.split(","))), {})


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
        listings.append(_list_masks(absolute(masks), names))
    if annotations is not None:
        if (listing := read_annotations(absolute(annotations), names)) is not None:
            listings.append(listing)
        else:
            concept_root = normalise_folder(absolute(annotations))
    return Annotations(listings, catalog, folders, concept_root, tuple(exclude))


@dataclass
class Annotations:
    """Everything that people drew for one run. `find` gives each photo its own."""

    listings: Sequence[Listing]
    catalog: Catalog | None
    folders: bool  # whether a photo's top folder names its concept
    concept_root: str | None  # a folder in which it does so in any case
    exclude: tuple[str, ...]

    def __post_init__(self) -> None:
        self.skip = tuple(place for listing in self.listings for place in listing.skip)
        self._masks = frozenset[str]().union(*(listing.masks for listing in self.listings))
        self._spell, self._matches = functools.cache(normalise_folder), functools.cache(self._match)
        catalog = self.catalog
        # A catalog's name and colours change no drawing.
        self._seed = _hash(catalog and (catalog.concepts, catalog.classes, catalog.ignore))
        self._last_classes: tuple[ClassList | None, int] = (None, 0)

    def find(self, root: str, path: str) -> Annotation | None:
        """Give the annotation of a photo that `scan` found, if it has one.

        The first call for a root lists it: only the other photos' names show whether a match is in doubt.
        """
        content: Content
        if entries := self._matches(root).get(path):
            source, content = entries[0].source, combine(entries)
        elif concept := self._find_concept_folder(root, path):
            whole = Instance(concept, (Figure("polygon", pack(WHOLE_PHOTO)),))
            source, content = concept, Shapes((whole,), relative=True)
        else:
            return None
        return Annotation(self._stamp(content), path, source, content, self.catalog)

    def is_mask(self, root: str, path: str) -> bool:
        """Whether a file that lies among the photos is the mask of one."""
        return bool(self._masks) and f"{self._spell(root)}/{path}" in self._masks

    def _match(self, root: str) -> dict[str, list[Entry]]:
        matches: dict[str, list[Entry]] = {}
        for listing in reversed(self.listings):
            found = scan(root, skip=self.skip, exclude=self.exclude)
            paths = (one.path for one in found if isinstance(one, Found) and not self.is_mask(root, one.path))
            matches |= match_entries(listing.entries, root, paths)
        return matches

    def _find_concept_folder(self, root: str, path: str) -> str:
        home = self.concept_root
        if home is not None and (place := f"{self._spell(root)}/{path}").startswith(f"{home}/"):
            path = place.removeprefix(f"{home}/")
        elif not self.folders:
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


def _list_masks(folder: str, classes: ClassList | None) -> Listing:
    """List a folder of masks, which may lie among their photos."""
    files = list_files(folder, PHOTO_SUFFIXES)
    pngs = {
        found.path: split_suffix(found.path)[0] for found in files if split_suffix(found.path)[1] == "png"
    }
    names = {found.path for found in files} | {
        stem_of(found.path) for found in files if found.path not in pngs
    }
    beside = {path for path, name in pngs.items() if name in names}
    home = normalise_folder(folder)
    homes = (home,) if beside else ()
    suffixes = ("png",) if beside else _LOSSLESS
    entries = [
        Entry(name, locate(folder, path), Mask(folder, path, (size, mtime), classes), homes, strict=True)
        for path, size, mtime, *_ in files
        for name, suffix in [split_suffix(path)]
        if suffix in suffixes
    ]
    if not entries:
        raise InputError(
            folder, f"the folder holds no masks, only files such as {files[0].path}. Save masks as PNG."
        )
    if beside:
        orphans = {path for path, name in pngs.items() if name != stem_of(name)}  # such as gone.jpg.png
        return Listing(entries, masks=frozenset(f"{home}/{path}" for path in beside | orphans))
    parent, name = split_location(folder)
    kin = [locate(parent, other) for other in _VOC_FOLDERS if other != name] if name in _VOC_FOLDERS else []
    return Listing(entries, (folder, *kin))


def read_annotations(location: str, classes: ClassList | None) -> Listing | None:
    """Read a file or a folder. None means that the folder holds just one folder per concept."""
    suffix = split_suffix(location)[1]
    if suffix not in _DOCUMENTS or os.path.isdir(location):
        if os.path.isfile(location):
            raise InputError(location, f"this is no annotation file that texstore knows. {_FORMATS}")
        return _read_folder(location, classes)
    folder, name = split_location(location)
    if suffix in _YAML:
        settings = read_yaml(location)
        classes = classes or take_classes(settings, location)
        stated = settings.get("path") if isinstance(settings, dict) else None
        if stated and not is_url(folder) and os.path.isdir(moved := os.path.join(folder, str(stated))):
            folder = os.path.abspath(moved)
        paths = [found.path for found in list_files(folder, ("txt",))]
        listing = _read_yolo(folder, paths, set(), classes, settings)
    elif suffix == "txt":
        listing = _read_yolo(folder, [escape(name)], set(), classes)
    else:
        siblings = os.listdir(folder) if os.path.isdir(folder) else []
        listing = _read_json(folder, [escape(name)], _name_photos(map(escape, siblings)), alone=True)
    if not listing.entries:
        raise InputError(location, f"the file annotates no photo in a format that texstore knows. {_FORMATS}")
    if (
        suffix not in _YAML
        and len(listing.entries) == 1
        and isinstance(only := listing.entries[0].content, Unusable)
    ):
        raise InputError(location, only.reason)
    return listing


def _name_photos(paths: Iterable[str]) -> set[str]:
    """What an annotation file beside one of these photos may be called, without its own suffix."""
    return {name for path in paths if stem_of(path) != path for name in (path, stem_of(path))}


def _read_folder(folder: str, classes: ClassList | None) -> Listing | None:
    paths = [found.path for found in list_files(folder, PHOTO_SUFFIXES | _DOCUMENTS | {"xml"})]
    by_suffix: dict[str, list[str]] = {}
    for path in paths:
        by_suffix.setdefault(split_suffix(path)[1], []).append(path)
    photos = _name_photos(paths)
    listing = _read_json(folder, by_suffix.get("json", []), photos)
    if listing.entries:
        return listing
    if split_location(folder)[1] == "SegmentationClass":
        return _read_voc(split_location(folder)[0], classes)
    if any(path.startswith("SegmentationClass/") for path in paths):
        return _read_voc(folder, classes)
    listing = _read_yolo(folder, by_suffix.get("txt", []), photos, classes)
    if listing.entries:
        return listing
    if classes and "png" in by_suffix:
        return _list_masks(folder, classes)
    inner = {path.partition("/")[0].lower() for path in photos if "/" in path}
    if inner and not inner & {"images", "jpegimages", "masks", "annotations"}:
        return None
    raise InputError(
        folder, f"the folder holds no annotations that texstore knows. {_FORMATS} For masks, use --masks."
    )


def _read_voc(folder: str, classes: ClassList | None) -> Listing:
    classes = classes or _find_classes(folder)[0] or _VOC_CLASSES
    return _list_masks(locate(folder, "SegmentationClass"), classes)


def _read_each(read: Callable[[str], Any], folder: str, paths: list[str]) -> Iterator[tuple[str, str, Any]]:
    """Yield each path with its location, and its content or the error that reading it raised."""

    def attempt(path: str) -> tuple[str, str, Any]:
        location = locate(folder, path)
        try:
            return path, location, read(location)
        except PathError as error:
            return path, location, error

    if not is_url(folder):
        yield from map(attempt, paths)
        return
    with ThreadPoolExecutor(16) as pool:
        for start in range(0, len(paths), 64):
            yield from pool.map(attempt, paths[start : start + 64])


def _read_json(folder: str, paths: list[str], photos: set[str], *, alone: bool = False) -> Listing:
    home = normalise_folder(folder)
    listing = Listing([])
    for path, location, document in _read_each(read_json, folder, paths):
        stem = split_suffix(path)[0]
        if isinstance(document, PathError):
            if alone or isinstance(document, PassingError) or stem not in photos:
                raise document
            listing.entries.append(Entry(stem, location, Unusable(str(document)), (home,)))
        elif is_labelme(document):
            listing.entries.append(read_labelme(document, location, home, path, has_twin=stem in photos))
        elif is_coco(document):
            more = read_coco(document, location)
            listing = Listing(
                listing.entries + more.entries, listing.skip + more.skip, listing.masks | more.masks
            )
    return listing


def _read_yolo(
    folder: str, paths: list[str], photos: set[str], classes: ClassList | None, settings: Any = None
) -> Listing:
    paths = [path for path in paths if path.rpartition("/")[2].lower() not in _CLASS_FILES]
    texts = list(_read_each(read_text, folder, paths))
    if not any(isinstance(text, str) and is_yolo(text) for _, _, text in texts):
        for _, _, text in texts:
            if isinstance(text, PathError) and (classes or len(texts) == 1) and not photos:
                raise text
        return Listing([])
    if classes is None:
        classes, settings = _find_classes(folder)
    elif settings is None:
        with contextlib.suppress(InputError):  # the names are given, but the YAML may state the task
            settings = _find_classes(folder)[1]
    if classes is None:
        raise InputError(
            folder, "these YOLO labels come with no class names. Give the data set's YAML file, or --classes."
        )
    home = normalise_folder(folder)
    outlines = holds_outlines((text for _, _, text in texts if isinstance(text, str)), settings)
    entries = []
    for path, location, text in texts:
        if isinstance(text, PassingError):
            raise text
        if isinstance(text, InputError):
            entries.append(place_yolo(home, path, location, Unusable(str(text))))
        elif is_yolo(text) or "/labels/" in f"{home}/{path}" or split_suffix(path)[0] in photos:
            content = read_yolo(text, location, classes, outlines=outlines)
            entries.append(place_yolo(home, path, location, content))
    return Listing(entries)


def _find_classes(folder: str) -> tuple[ClassList | None, Any]:
    """Look for a data set's class names in a folder, and above it within the set. Gives its YAML too."""
    while True:
        names = _list_names(folder)
        found = []
        for name in names:
            if split_suffix(name)[1] in _YAML:
                settings = read_yaml(location := locate(folder, escape(name)))
                if isinstance(settings, dict) and "names" in settings:
                    found.append((take_classes(settings, location), settings))
        if any(other != found[0][0] for other, _ in found):
            raise InputError(folder, "its YAML files name different classes. Give the one that you mean.")
        if found:
            return found[0]
        for name in names:
            if name.lower() in _CLASS_FILES:
                return load_classes(locate(folder, name)), None
        folder, name = split_location(folder)
        if folder == "s3:/" or not (_PART_OF_A_SET.fullmatch(name) or split_location(folder)[1] == "labels"):
            return None, None


def _list_names(folder: str) -> list[str]:
    with contextlib.suppress(StoreError, UsageError):
        return sorted(name for name in open_storage(folder).names("") if not name.startswith("."))
    return []
