"""LabelMe's JSON files, one a photo."""

from __future__ import annotations

import base64
import posixpath
from collections import defaultdict
from typing import Any

from texstore.photos.annotations.match import Entry, clean_name, stem_of
from texstore.photos.annotations.note import (
    MALFORMED,
    Content,
    Figure,
    Instance,
    Problem,
    Sketch,
    describe_fault,
    make_box,
    pack,
    take_size,
)
from texstore.photos.names import escape, split_suffix


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read_labelme(document: dict[str, Any], location: str, home: str, path: str, *, has_twin: bool) -> Entry:
    """Read the file at `path` in the folder `home`. `has_twin` if a photo of its name lies beside it."""
    content: Content
    try:
        size = take_size(document.get("imageWidth"), document.get("imageHeight"))
        content = Sketch(_take_instances(document["shapes"]), size)
    except MALFORMED as error:
        content = Problem(f"{location} is not valid LabelMe: {describe_fault(error)}. Save it again.")
    folder, name = posixpath.split(split_suffix(path)[0])
    written = escape(str(document.get("imagePath") or "").strip()).replace("\\", "/")
    steps, photo = posixpath.split(written)
    # When people rename or copy a photo with its JSON file, the path inside goes stale.
    if not photo or (has_twin and stem_of(photo) != stem_of(name)):
        steps, photo = "", name
    if has_twin or not steps:
        return Entry(posixpath.join(folder, photo), location, content, (home,))
    scheme, mark, rest = home.rpartition("://")
    target = scheme + mark + posixpath.normpath(posixpath.join(rest, folder, steps))
    name = clean_name(written)
    return Entry(name, location, content, (f"{target}/{photo}".removesuffix(f"/{name}"),))


def _take_instances(shapes: list[dict[str, Any]]) -> tuple[Instance, ...]:
    groups: dict[tuple[str, int | str], list[Figure]] = defaultdict(list)
    for number, shape in enumerate(shapes):
        group = shape.get("group_id")
        if shape["label"] is None:
            raise ValueError(f"shape {number + 1} has no label")
        if shape["points"]:
            groups[str(shape["label"]), number if group is None else str(group)] += _take_figures(shape)
    return tuple(Instance(label, tuple(figures)) for (label, _), figures in groups.items())


def _take_figures(shape: dict[str, Any]) -> list[Figure]:
    points = [(float(x), float(y)) for x, y in shape["points"]]
    match str(shape.get("shape_type") or "polygon").strip().lower():
        case "rectangle" if len(points) == 2:
            return [make_box(*points[0], *points[1])]
        case "polygon" | "rectangle" | "oriented_rectangle" | "rotation":
            return [Figure("polygon", pack(points))]
        case "circle":
            return [Figure("circle", pack([points[0], points[1]]))]
        case "line" | "linestrip":
            return [Figure("line", pack(points))]
        case "point" | "points":
            return [Figure("line", pack(point)) for point in points]
        case "mask":
            return [Figure("bitmap", pack(points[0]), base64.b64decode(shape["mask"]))]
        case other:
            raise ValueError(f"the shape type {other!r} is unknown")
