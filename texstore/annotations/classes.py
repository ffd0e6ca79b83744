"""Class lists and label maps: the names of a mask's values or colours."""

import csv
import re
from typing import Any, NamedTuple

from texstore.annotations.files import read_json, read_text, read_yaml
from texstore.errors import InputError
from texstore.names import fold_name
from texstore.photos.names import split_suffix

MAX_CLASSES = 100_000
MAX_LINE = 1000

_VOID = frozenset(
    {"", "void", "background", "bg", "unlabeled", "unlabelled", "ignore", "ignored", "unknown", "undefined"}
)
_COLUMNS = {
    "name": ("name", "class name", "label name", "class", "label", "category", "names", "classes", "labels"),
    "value": ("value", "pixel value", "id", "class id", "label id", "index", "idx", "number"),
    "colour": ("colour", "color", "rgb", "hex", "color rgb"),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
}
_COLOUR = re.compile(
    r"#([0-9a-f]{6})\b|(?:rgb)?[(\[]?(?<![\w.-])(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})\b(?![,;\s]+\d)[)\]]?",
    re.IGNORECASE,
)
_NUMBER_FIRST = re.compile(r"(?P<value>-?\d+)(?:\.0)?[\s,;:=|.)]+(?P<name>.*[^\d\s].*)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)\s*[\t,;:=|]\s*(?P<value>-?\d+)")
_NUMBER_AFTER_SPACE = re.compile(r"(?P<name>.*\S) +(?P<value>\d+)")
_STRAY_NUMBER = re.compile(r"[,;:\t]\s*\d")  # what is left of a mistyped colour
_PADDING = " \t\xa0,;:=|"


class ClassList(NamedTuple):
    by_value: dict[int, str]
    by_colour: dict[int, str]  # by 0xRRGGBB


class _Row(NamedTuple):
    name: str
    value: int | None = None
    colour: int | None = None


def is_void(class_name: str) -> bool:
    """Whether a class, such as ``_background_``, marks no region."""
    return fold_name(class_name).strip("_-<>() ") in _VOID


def load_classes(location: str) -> ClassList:
    """Read names, one a line, with or without numbers and colours; or the same from JSON or YAML."""
    suffix = split_suffix(location)[1]
    if suffix in ("json", "yaml", "yml"):
        return take_classes((read_json if suffix == "json" else read_yaml)(location), location)
    return _index_rows(_parse_lines(read_text(location), location), location)


def take_classes(document: Any, location: str) -> ClassList:
    """Take a list of names, or a mapping between names and numbers or colours."""
    if isinstance(document, dict):
        keyed = {fold_name(key): value for key, value in document.items()}
        document = next((keyed[key] for key in ("names", "classes", "id2label") if key in keyed), document)
    if isinstance(document, list) and all(isinstance(name, str) for name in document):
        return _index_rows([_Row(name.strip()) for name in document], location)
    if isinstance(document, dict):
        rows = [_take_pair(key.strip(), value) for key, value in document.items()]
        if all(row.value is not None or row.colour is not None for row in rows):
            return _index_rows(rows, location)
    raise InputError(
        location, 'the file names no classes. Give a list of names, or pairs such as "1": "sky".'
    )


def _take_pair(key: str, value: object) -> _Row:
    if re.fullmatch(r"-?\d{1,18}", key) and isinstance(value, str):
        return _Row(value.strip(), int(key))
    if isinstance(value, list) and all(isinstance(channel, int | str) for channel in value):
        value = ",".join(map(str, value))
    return _parse_line(f"{key}:{value}"[:MAX_LINE]) if isinstance(value, int | str) else _Row(key)


def _parse_line(line: str) -> _Row:
    colour = None
    line = line.replace('"', "")
    if match := _COLOUR.search(line):
        channels = bytes.fromhex(match[1]) if match[1] else [int(part) for part in match.groups()[1:]]
        if max(channels) < 256:
            colour = int.from_bytes(bytes(channels))
            before, after = line[: match.start()], line[match.end() :]
            line = before if after.startswith(":") and before.endswith(":") else f"{before} {after}"  # CVAT
    line = line.strip(_PADDING)
    if match := _NUMBER_FIRST.fullmatch(line) or _NUMBER_LAST.fullmatch(line):
        return _Row(match["name"].strip(_PADDING), int(match["value"]), colour)
    return _Row(line, None, colour)


def _parse_lines(text: str, location: str) -> list[_Row]:
    written = text.rstrip(_PADDING + "\r\n\x1a").splitlines()
    if len(written) > MAX_CLASSES or any(len(line) > MAX_LINE for line in written):
        limits = f"{MAX_CLASSES:,} lines of {MAX_LINE:,} characters"
        raise InputError(location, f"a class list may have {limits} at most. Is this another file?")
    lines = {
        number: line.strip(_PADDING)
        for number, line in enumerate(written, 1)
        if not re.match(r"\s*#(?![0-9a-fA-F]{6}\b)", line)
    }
    if (
        table := _parse_table({number: written[number - 1] for number in lines if lines[number]}, location)
    ) is not None:
        return table
    rows = {number: _parse_line(line) for number, line in lines.items() if line}
    # "sky 1" and "sea 2" are numbered, but "class 1" and "class 2" are names.
    spaced = [_NUMBER_AFTER_SPACE.fullmatch(row.name) for row in rows.values() if row.value is None]
    if all(spaced) and len({match["name"] for match in spaced if match}) == len(rows) > 1:
        return [
            _Row(match["name"], int(match["value"]), row.colour)
            for match, row in zip(spaced, rows.values(), strict=True)
            if match
        ]
    keyed = [number for number, row in rows.items() if row.value is not None or row.colour is not None]
    if len(keyed) == len(rows) > 0 or 2 * len(keyed) >= max(4, len(rows)):
        # Each line says what it names, so titles, headings and blank lines shift nothing.
        last = rows[keyed[-1]]
        for number, row in rows.items():
            differs = (row.value is None, row.colour is None) != (last.value is None, last.colour is None)
            if number >= keyed[0] and (differs or _STRAY_NUMBER.search(row.name)):
                raise _make_line_error(location, number, lines[number])
        return [rows[number] for number in keyed]
    for number, line in lines.items():
        if not line:
            raise InputError(
                location,
                f"line {number} is blank, so it is unclear which values the later lines name. "
                "Remove it, or write void there.",
            )
    names = [line.strip('"').strip() for line in lines.values()]
    if names and fold_name(names[0]).replace("_", " ") in _COLUMNS["name"]:
        raise InputError(
            location,
            f"the first line, {names[0]!r}, may be a heading or the name of value 0. "
            "Remove it, or number the lines, as in: 0 void",
        )
    if [fold_name(name) for name in names[:2]] == ["__ignore__", "_background_"]:
        del names[0]  # LabelMe counts from -1
    return [_Row(name) for name in names]


def _parse_table(lines: dict[int, str], location: str) -> list[_Row] | None:
    """Read a spreadsheet's columns by their headings, in any order. None if there are no such headings."""
    numbers = list(lines)
    for position, number in enumerate(numbers[:10]):
        delimiter = max(",;\t|", key=lines[number].count)
        headings = [fold_name(cell).replace("_", " ") for cell in _split_cells(lines[number], delimiter)]
        found = {
            role: [headings.index(word) for word in words if word in headings]
            for role, words in _COLUMNS.items()
        }
        columns = {role: places[0] for role, places in found.items() if places}
        if "name" not in columns or len(columns) < 2:
            continue
        rows = []
        for later in numbers[position + 1 :]:
            cells = _split_cells(lines[later], delimiter)
            try:
                rows.append(_take_cells({role: cells[place].strip() for role, place in columns.items()}))
            except ValueError, LookupError:
                raise _make_line_error(location, later, lines[later]) from None
        return rows
    return None


def _split_cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _take_cells(cells: dict[str, str]) -> _Row:
    def take_whole(role: str) -> int:
        if not (number := float(cells[role].replace(",", "."))).is_integer():
            raise ValueError(number)
        return int(number)

    colour = None
    if "colour" in cells:
        if (colour := _parse_line(cells["colour"]).colour) is None:
            colour = int(cells["colour"], 16)
    elif "red" in cells:
        colour = int.from_bytes(bytes(map(take_whole, ("red", "green", "blue"))))
    if not cells["name"]:
        raise ValueError("no name")
    return _Row(cells["name"], take_whole("value") if "value" in cells else None, colour)


def _make_line_error(location: str, number: int, line: str) -> InputError:
    return InputError(
        location,
        f"line {number} ({line!r}) is not a name with a whole number or a colour, as the others are. "
        "Correct it, or remove it.",
    )


def _index_rows(rows: list[_Row], location: str) -> ClassList:
    if not rows:
        raise InputError(location, "the file names no classes. Write one a line, starting with value 0.")
    classes = ClassList({}, {})
    for position, (name, value, colour) in enumerate(rows):
        value = position if value is None else value
        if (other := classes.by_value.setdefault(value, name)) != name:
            raise InputError(location, f"the value {value} is both {other!r} and {name!r}. Keep one.")
        if colour is not None and (other := classes.by_colour.setdefault(colour, name)) != name:
            raise InputError(location, f"the colour #{colour:06x} is both {other!r} and {name!r}. Keep one.")
    return classes
