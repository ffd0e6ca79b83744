"""The file that labels are exported to: JSON Lines, a header and then a label a line (docs/labels.md)."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, ValidationError, model_validator

from texstore.errors import InputError
from texstore.regions.runs import decode_map, encode_shapes
from texstore.store.label_list import find_last_files, format_time
from texstore.store.labels import active_labels
from texstore.store.snapshot import Snapshot

KIND = "texstore-labels"
VERSION = 1
HEADER = json.dumps({"format": KIND, "version": VERSION})
MAX_SIDE = 4096  # the largest working size
MAX_LINE = 2**26
BATCH = 1024

_Hash = Annotated[str, Field(pattern="^[0-9a-fA-F]{32}$")]
_Text = Annotated[str, Field(max_length=4096)]
_Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]


class Photo(BaseModel, frozen=True):
    root: _Text
    path: _Text
    size: int
    file_hash: _Hash
    pixel_digest: _Hash
    width: int = Field(gt=0, lt=2**31)
    height: int = Field(gt=0, lt=2**31)
    glimpse: str = Field(pattern="^[0-9a-fA-F]{128}$")


class Shape(BaseModel):
    width: _Side
    height: _Side
    runs: list[Annotated[int, Field(ge=0, le=MAX_SIDE**2)]]

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        if sum(self.runs) != self.width * self.height or not any(self.runs[1::2]):
            raise ValueError(f"its runs must add up to {self.width}×{self.height} pixels, with some inside")
        return self

    def encode(self) -> str:
        inside = np.repeat(np.arange(len(self.runs), dtype=np.uint8) % 2, self.runs)
        return encode_shapes(inside.reshape(self.height, self.width), [1])[0]


class _Line(BaseModel):
    concept: _Text
    name: _Text = Field(min_length=1)
    source: _Text
    time: AwareDatetime = Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
    photo: Photo
    shape: Shape


class Entry(NamedTuple):
    """A label as read: `values` are its columns of the labels table."""

    photo: Photo
    values: dict[str, Any]


def parse_hash(text: str) -> tuple[int, int]:
    return divmod(int(text, 16), 2**64)


def format_labels(snapshot: Snapshot) -> Iterator[str]:
    """Give a line for every active label, oldest first."""
    ids = active_labels(snapshot)
    for start in range(0, len(ids), BATCH):
        labels = snapshot.records("labels", ids[start : start + BATCH])
        images = [label["image"] for label in labels]
        files = snapshot.records("files", snapshot.derive(find_last_files)[images])
        for label, image, file in zip(labels, snapshot.records("images", images), files, strict=True):
            photo = {
                "root": snapshot.manifest.roots[file["root"]]["name"],
                "path": file["path"],
                "size": file["size"],
                "file_hash": "{:016x}{:016x}".format(*file["content"]),
                "pixel_digest": "{:016x}{:016x}".format(*image["digest"]),
                "width": image["width"],
                "height": image["height"],
                "glimpse": bytes(image["glimpse"]).hex(),
            }
            inside = decode_map(label["shape"]) != 0
            shape = {"width": inside.shape[1], "height": inside.shape[0], "runs": _count_runs(inside.ravel())}
            line = {name: label[name] for name in ("concept", "name", "source")}
            line |= {"time": format_time(label["time"]), "photo": photo, "shape": shape}
            yield json.dumps(line, separators=(",", ":"))


def _count_runs(inside: np.ndarray) -> list[int]:
    """The lengths of the runs outside and inside by turns, starting outside."""
    return np.diff(np.flatnonzero(np.diff(inside, prepend=False)), prepend=0, append=len(inside)).tolist()


def read_labels(path: str) -> list[Entry]:
    """Read the whole file, so that a fault in any line is found before anything is imported."""
    entries: list[Entry] = []
    photos: dict[Photo, Photo] = {}
    has_header = False
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                if not text.strip():
                    continue
                if not has_header or (len(text) < 200 and KIND in text):  # files may be joined end to end
                    _check_header(path, text)
                    has_header = True
                    continue
                line = _parse_line(path, number, text)
                values = line.model_dump(include={"concept", "name", "source"})
                values |= {"time": int(line.time.timestamp()), "shape": line.shape.encode()}
                entries.append(Entry(photos.setdefault(line.photo, line.photo), values))
    except UnicodeDecodeError:
        raise InputError(path, "this is not UTF-8 text. Save it as UTF-8, or export it again.") from None
    if not has_header:
        _check_header(path, "")
    return entries


def _check_header(path: str, text: str) -> None:
    try:
        header = json.loads(text)
        version = header["version"] if header["format"] == KIND else None
    except (ValueError, KeyError, TypeError, RecursionError):
        version = None
    if version is None:
        raise InputError(
            path,
            f"a label file starts with the line {HEADER}, and has one label on each further line. "
            "`texstore labels export` writes one; for annotations, use `texstore ingest --annotations`.",
        )
    if str(version) != str(VERSION):
        raise InputError(
            path,
            f"it has version {version!r} of the format, and this texstore reads {VERSION}. Upgrade texstore.",
        )


def _parse_line(path: str, number: int, text: str) -> _Line:
    try:
        return _Line.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise InputError(
            path,
            f"line {number}{f', {where}' if where else ''}: {fault['msg']}. "
            "Nothing was imported. Correct or remove that line.",
        ) from None
