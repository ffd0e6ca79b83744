"""COCO files: polygons, both kinds of run lengths, boxes alone, and panoptic masks."""

import cmath
import contextlib
import math
import re
from collections import defaultdict
from typing import Any

from texstore.annotations.annotation import (
    MALFORMED,
    Content,
    Figure,
    Instance,
    Mask,
    Shapes,
    Size,
    Unusable,
    describe_fault,
    pack,
    take_size,
)
from texstore.annotations.classes import ClassList
from texstore.annotations.files import list_files, split_location
from texstore.annotations.match import Entry, Listing, clean_name, normalise_folder
from texstore.errors import InputError, PassingError
from texstore.photos.names import escape, split_suffix
from texstore.sources import Found, locate

_SPLIT = re.compile(r"(?<![a-z])(train|valid|val|test)(?![a-z])\d*")


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()


def read_coco(document: dict[str, Any], location: str) -> Listing:
    try:
        return _read(document, location)
    except MALFORMED as error:
        raise InputError(
            location, f"this is not valid COCO: {describe_fault(error)}. Export it again."
        ) from None


def _key(identifier: object) -> str:
    """Ids are keys, however large, and 7, 7.0 and "7" are the same one."""
    return str(identifier).strip().removesuffix(".0")


def _index(records: list[dict[str, Any]], field: str, what: str) -> dict[str, str]:
    index: dict[str, str] = {}
    for record in records:
        key, value = _key(record["id"]), record[field]
        if value is None:
            raise ValueError(f"the {what} {key} has no {field}")
        if index.setdefault(key, str(value)) != str(value):
            raise ValueError(f"the {what} id {key} is both {index[key]!r} and {value!r}")
    return index


def _read(document: dict[str, Any], location: str) -> Listing:
    names = _index(document["categories"], "name", "category")
    if names.get("183") == "other":
        names["183"] = "void"  # COCO-Stuff's mark for the pixels of things
    paths = _index(document["images"], "file_name", "image")
    sizes = {
        image["file_name"]: take_size(image.get("width"), image.get("height")) for image in document["images"]
    }
    records = defaultdict(list)
    for record in document["annotations"]:
        if (path := paths.get(_key(record["image_id"]))) is not None:
            records[path].append(record)
    if document["annotations"] and not records:
        raise ValueError("no annotation's image_id is among the images")

    panoptic = next((found[0] for found in records.values() if "segments_info" in found[0]), None)
    folder, pngs = _find_pngs(location, clean_name(panoptic["file_name"])) if panoptic else ("", {})
    split = _SPLIT.search(split_location(location)[1].lower())
    homes = _list_homes(location, split[0] if split else "")
    entries = []
    for path, size in sizes.items():
        content: Content
        try:
            if panoptic and records[path]:
                content = _take_segments(records[path][0], names, folder, pngs)
            else:
                content = _take_shapes(records[path], names, size)
        except MALFORMED as error:
            content = Unusable(
                f"its annotation in {location} is not valid: {describe_fault(error)}. Correct it."
            )
        entries.append(Entry(clean_name(path), location, content, homes, group=split[1] if split else ""))
    if not panoptic or folder != split_location(location)[0]:
        return Listing(entries, (folder,) if panoptic else ())
    used = (entry.content.path for entry in entries if isinstance(entry.content, Mask))
    return Listing(entries, masks=frozenset(f"{homes[-1]}/{path}" for path in used))


def _list_homes(location: str, split: str) -> tuple[str, ...]:
    """Where COCO, CVAT and Roboflow put the photos. The file's own folder comes last."""
    folder, name = split_location(location)
    here = normalise_folder(folder)
    bases = [here.rpartition("/")[0], here] if "annot" in here.rpartition("/")[2].lower() else [here]
    subset = split or escape(split_suffix(name)[0]).rpartition("_")[2]
    inner = (f"/images/{subset}", f"/{subset}", f"/{subset}/images", "/images", "")
    return tuple(base + rest for rest in inner for base in bases)


def _find_pngs(location: str, sample: str) -> tuple[str, dict[str, Found]]:
    parent, name = split_location(location)
    stem = escape(split_suffix(name)[0])
    for folder in (locate(parent, stem), locate(split_location(parent)[0], stem), parent):
        with contextlib.suppress(PassingError):
            pngs = {found.path: found for found in list_files(folder, ("png",))}
            if folder != parent or sample in pngs:
                return folder, pngs
    raise PassingError(location, f"its panoptic masks are missing. Put them in {locate(parent, stem)}.")


def _name_category(record: dict[str, Any], names: dict[str, str]) -> str:
    if (key := _key(record["category_id"])) not in names:
        raise ValueError(f"the category {key} is not among the categories")
    return names[key]


def _take_segments(
    record: dict[str, Any], names: dict[str, str], folder: str, pngs: dict[str, Found]
) -> Mask:
    path = clean_name(record["file_name"])
    by_id = {int(segment["id"]): _name_category(segment, names) for segment in record["segments_info"]}
    # An id is R + 256 G + 256² B.
    by_colour = {int.from_bytes(key.to_bytes(3, "little")): name for key, name in by_id.items()}
    version = pngs[path][1:3] if path in pngs else (0, 0)
    return Mask(folder, path, version, ClassList({0: "void"} | by_id, by_colour), instances=True)


def _take_shapes(records: list[dict[str, Any]], names: dict[str, str], size: Size | None) -> Shapes:
    instances = []
    for record in records:
        outline = record.get("segmentation")
        if isinstance(outline, dict):
            stated = take_size(outline["size"][1], outline["size"][0])
            if size not in (None, stated):
                raise ValueError(f"its run lengths are for a width and height of {stated}, not {size}")
            size, counts = stated, outline["counts"]
            packed = isinstance(counts, str)
            figures = [Figure("packed runs", counts.encode()) if packed else Figure("runs", pack(counts))]
        elif outline and any(outline):
            rings = outline if isinstance(outline[0], list) else [outline]
            figures = [Figure("polygon", pack(ring)) for ring in rings if ring]
        elif record.get("bbox"):
            figures = [_take_box(record)]
        else:
            continue  # a tag or key points, which have no area
        instances.append(Instance(_name_category(record, names), tuple(figures)))
    return Shapes(tuple(instances), size)


def _take_box(record: dict[str, Any]) -> Figure:
    x, y, width, height = map(float, record["bbox"])
    attributes = record.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else 0  # CVAT's, about the centre
    turn = cmath.rect(1, math.radians(float(degrees or 0)))
    corners = (
        complex(x + width / 2, y + height / 2) + turn * complex(across * width, down * height) / 2
        for across, down in ((-1, -1), (1, -1), (1, 1), (-1, 1))
    )
    return Figure("polygon", pack((corner.real, corner.imag) for corner in corners))
