"""Annotations that come as one file of outlines a photo: LabelMe's JSON and YOLO's text."""

import base64
import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from texstore.annotations.annotation import (
    MALFORMED,
    Content,
    Figure,
    Instance,
    Shapes,
    Unusable,
    describe_fault,
    make_box,
    pack,
    take_size,
)
from texstore.annotations.classes import ClassList
from texstore.annotations.match import Entry, clean_name, stem_of
from texstore.photos.names import escape, split_suffix

_LINE = re.compile(r"^[ \t]*\d[\d.]*([ \t,;]+-?[\d.][\d.eE+-]*){4}", re.MULTILINE)
_SAMPLE_LINES, _SAMPLE_POINTS = 200, 100  # that a data set's kind is judged from


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read_labelme(document: dict[str, Any], location: str, home: str, path: str, *, has_twin: bool) -> Entry:
    """Read the file at `path` in the folder `home`. `has_twin` if a photo of its name lies beside it."""
    content: Content
    try:
        size = take_size(document.get("imageWidth"), document.get("imageHeight"))
        content = Shapes(_take_instances(document["shapes"]), size)
    except MALFORMED as error:
        content = Unusable(f"{location} is not valid LabelMe: {describe_fault(error)}. Save it again.")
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


def is_yolo(text: str) -> bool:
    return _LINE.search(text, 0, 4096) is not None


def place_yolo(home: str, path: str, location: str, content: Content) -> Entry:
    """The photo of ``labels/train/1.txt`` is ``images/train/1.*``, or else lies beside the text file."""
    name = split_suffix(path)[0]
    before, found, after = f"{home}/{name}".rpartition("/labels/")
    if not found:
        return Entry(name, location, content, (home,))
    name = min(name, after, key=len)
    between = after.removesuffix(name)
    homes = (f"{before}/{kind}/{between}".rstrip("/") for kind in ("images", "labels"))
    return Entry(name, location, content, tuple(homes))


def holds_outlines(texts: Iterable[str], settings: object) -> bool | None:
    """Whether a data set's long lines are outlines, rather than boxes followed by key points.

    One line can be read both ways, so the set's YAML decides, or else its lines together. None means that
    neither shows it.
    """
    stated = settings if isinstance(settings, dict) else {}
    if "kpt_shape" in stated or stated.get("task") in ("pose", "detect"):
        return False
    if stated.get("task") in ("segment", "obb"):
        return True
    sample: list[list[float]] = []
    for text in texts:
        for _, line in _split_lines(text):
            with contextlib.suppress(ValueError):
                numbers = _read_numbers(line)[1:]
                if len(numbers) >= 6 and not _is_box_with_extras(numbers):
                    # Every line of a pose set has the same key points, give or take a track's id.
                    if sample and abs(len(numbers) - len(sample[0])) > 1:
                        return True
                    if len(sample) < _SAMPLE_LINES:
                        sample.append(numbers)
    return True if sum(map(_looks_like_outline, sample)) > len(sample) / 4 else None


def read_yolo(text: str, location: str, classes: ClassList, *, outlines: bool | None) -> Content:
    """Read one photo's lines. `outlines` is what `holds_outlines` says of its data set."""
    instances = []
    for number, line in _split_lines(text):
        try:
            instance = _take_line(line, classes, outlines)
        except ValueError as error:
            return Unusable(f"line {number} of {location} is not valid YOLO: {error}. Correct it.")
        if instance is None:
            return Unusable(
                f"line {number} of {location} may be an outline, or a box with key points or scores. "
                "Say which in the data set's YAML file, with `task: segment` or `task: detect`."
            )
        instances.append(instance)
    return Shapes(tuple(dict.fromkeys(instances)), relative=True)


def _split_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        if line := line.partition("#")[0].strip(" \t\xa0,;\x1a"):
            yield number, line


def _read_numbers(line: str) -> list[float]:
    # A comma among other separators is a decimal comma; alone, or before a space, it separates.
    words = line.replace(";", " ").replace(", ", " ").split()
    words = words[0].split(",") if len(words) == 1 else [word.replace(",", ".") for word in words]
    return [float(word) for word in words]


def _take_line(line: str, classes: ClassList, outlines: bool | None) -> Instance | None:
    """None if the line can be read in two ways."""
    value, *numbers = _read_numbers(line)
    if not value.is_integer() or int(value) not in classes.by_value:
        raise ValueError(f"the class list does not name {value:g}")
    if len(numbers) < 4:
        raise ValueError(f"{len(numbers)} coordinates make neither a box nor an outline")
    is_box = len(numbers) < 6 or outlines is False or (outlines is None and _is_box_with_extras(numbers))
    numbers = numbers[: 4 if is_box else len(numbers) // 2 * 2]  # an odd one out is a confidence
    if min(numbers) < -0.5 or max(numbers) > 1.5:
        raise ValueError(f"coordinates run from 0 to 1, not to {max(numbers, key=abs):g}")
    if is_box:
        x, y, width, height = numbers
        figure = make_box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif outlines:
        figure = Figure("polygon", pack(numbers))
    else:
        return None
    return Instance(classes.by_value[int(value)], (figure,))


def _starts_with_box(numbers: list[float]) -> bool:
    """Whether the first four numbers make a box that lies within the photo."""
    x, y, width, height = numbers[:4]
    return min(width, height) > 0 and max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.55


def _is_box_with_extras(numbers: list[float]) -> bool:
    """Whether whole numbers stand where no outline would have them: a track's id, or visibility flags."""
    extras = numbers[4:]
    is_tracked = len(extras) == 2 and extras[1] >= 1 and extras[1].is_integer()
    has_flags = len(extras) >= 3 and 2 in extras[2::3] and set(extras[2::3]) <= {0, 1, 2}
    return (is_tracked and _starts_with_box(numbers)) or has_flags


def _looks_like_outline(numbers: list[float]) -> bool:
    """Whether the line cannot start with a box, or its points make a shape that chance seldom would."""
    if not _starts_with_box(numbers):
        return True
    points = np.array(numbers[: len(numbers) // 2 * 2]).reshape(-1, 2)
    if len(points) == 4:  # a rotated box, whose diagonals halve each other
        return bool(np.abs(points[0] + points[2] - points[1] - points[3]).max() < 0.002)
    points = points[:: -(-len(points) // _SAMPLE_POINTS)]
    edges = np.roll(points, -1, axis=0) - points
    offsets = points[None] - points[:, None]
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-12  # edge j's ends lie either side of edge i
    return len(points) >= 6 and not (straddles & straddles.T).any()
