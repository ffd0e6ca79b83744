"""YOLO's text files, one a photo: a class number and a box or an outline on each line."""

from __future__ import annotations

import re

from texstore.photos.annotations.classes import ClassList
from texstore.photos.annotations.match import Entry
from texstore.photos.annotations.note import Content, Figure, Instance, Problem, Sketch, make_box, pack
from texstore.photos.names import split_suffix

_LINE = re.compile(r"^[ \t]*\d[\d.]*([ \t,;]+-?[\d.][\d.eE+-]*){4}", re.MULTILINE)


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


def read_yolo(text: str, location: str, classes: ClassList, *, boxes_only: bool) -> Content:
    """`boxes_only` is for pose data, where key points follow each box."""
    instances = []
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].strip(" \t\xa0,;\x1a")
        if not line:
            continue
        try:
            instances.append(_take_line(line, classes, boxes_only))
        except ValueError as error:
            return Problem(f"line {number} of {location} is not valid YOLO: {error}. Correct it.")
    return Sketch(tuple(dict.fromkeys(instances)), relative=True)


def _take_line(line: str, classes: ClassList, boxes_only: bool) -> Instance:
    # A comma among other separators is a decimal comma; alone, or before a space, it separates.
    words = line.replace(";", " ").replace(", ", " ").split()
    words = words[0].split(",") if len(words) == 1 else [word.replace(",", ".") for word in words]
    value, *numbers = map(float, words)
    if not value.is_integer() or int(value) not in classes.by_value:
        raise ValueError(f"the class list does not name {words[0]}")
    if len(numbers) < 4:
        raise ValueError(f"{len(numbers)} coordinates make neither a box nor an outline")
    numbers = numbers[: 4 if boxes_only else len(numbers) // 2 * 2]  # an odd one out is a confidence
    if min(numbers) < -0.5 or max(numbers) > 1.5:
        raise ValueError(f"coordinates run from 0 to 1, not to {max(numbers, key=abs):g}")
    if len(numbers) == 4:
        x, y, width, height = numbers
        figure = make_box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        figure = Figure("polygon", pack(numbers))
    return Instance(classes.by_value[int(value)], (figure,))
