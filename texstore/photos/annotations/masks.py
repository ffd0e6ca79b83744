"""List a folder of masks, and the other files that annotations come with."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from texstore.errors import InputError, PassingError
from texstore.photos.annotations.classes import ClassList
from texstore.photos.annotations.documents import split_location
from texstore.photos.annotations.match import Entry, spell, stem_of
from texstore.photos.annotations.note import Mask
from texstore.photos.names import PHOTO_SUFFIXES, split_suffix
from texstore.photos.read import locate
from texstore.photos.scan import Found, scan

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
VOC_CLASSES = ClassList(dict(enumerate(_VOC_NAMES.split(","))), {})


class Listing(NamedTuple):
    """What a reader found."""

    entries: list[Entry]
    skip: tuple[str, ...] = ()  # folders that hold masks and no photos
    masks: frozenset[str] = frozenset()  # masks that lie among photos, spelled by `spell`


def list_files(folder: str, suffixes: Collection[str]) -> list[Found]:
    """List a folder whole. A part that is out of reach must not look as if its annotations were deleted."""
    files = []
    for item in scan(folder, suffixes=suffixes):
        if isinstance(item, Found):
            files.append(item)
        elif split_suffix(item.path)[1] in PHOTO_SUFFIXES:
            files.append(Found(item.path, 0, 0))  # reading it will fail, for its photo alone
        else:
            raise PassingError(locate(folder, item.path), item.reason)
    if not files:
        raise PassingError(folder, "the folder holds no masks or annotations. Is its drive mounted?")
    return files


def list_masks(folder: str, classes: ClassList | None) -> Listing:
    files = list_files(folder, PHOTO_SUFFIXES)
    pngs = {
        found.path: split_suffix(found.path)[0] for found in files if split_suffix(found.path)[1] == "png"
    }
    names = {found.path for found in files} | {
        stem_of(found.path) for found in files if found.path not in pngs
    }
    beside = {path for path, name in pngs.items() if name in names}
    home = spell(folder)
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
