"""The label file: JSON Lines, a header and then one label or withdrawal a line (docs/labels.md)."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, ValidationError, model_validator

from texstore.errors import InputError
from texstore.regions.maps import decode_map, encode_shapes
from texstore.store.commit import Change
from texstore.store.label_history import SECOND, Histories, Statement, read_statements
from texstore.store.labels import DRAWN, find_last_files, format_time, leading_images
from texstore.store.likeness import Look, read_looks
from texstore.store.schema import NO_TIME
from texstore.store.snapshot import Snapshot

KIND = "texstore-labels"
VERSION = 2
HEADER = json.dumps({"format": KIND, "version": VERSION})
MAX_SIDE = 4096  # the largest working size
MAX_LINE = 2**26
BATCH = 1024

_Hash = Annotated[str, Field(pattern="^[0-9a-fA-F]{32}$")]
_Text = Annotated[str, Field(max_length=4096)]
_Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]


class Form(BaseModel, frozen=True):
    """One of the images that a photo has had."""

    file_hash: _Hash
    pixel_digest: _Hash
    turn: int = Field(ge=0, le=3)


class PhotoRecord(BaseModel, frozen=True):
    """What a file says of a photo, so that another store can find it."""

    root: _Text
    path: _Text
    size: int
    file_hash: _Hash
    pixel_digest: _Hash
    width: int = Field(gt=0, lt=2**31)
    height: int = Field(gt=0, lt=2**31)
    thumbnail: str = Field(alias="glimpse", pattern="^[0-9a-fA-F]{128}$")
    fingerprint: str = Field("", pattern="^([0-9a-fA-F]{2048})?$")
    taken: int | None = None
    forms: tuple[Form, ...] = ()

    @property
    def all_forms(self) -> tuple[Form, ...]:
        return (Form(file_hash=self.file_hash, pixel_digest=self.pixel_digest, turn=0), *self.forms)

    @property
    def look(self) -> Look:
        taken = NO_TIME if self.taken is None else self.taken
        thumbnail, fingerprint = bytes.fromhex(self.thumbnail), bytes.fromhex(self.fingerprint)
        return Look(self.width, self.height, thumbnail, fingerprint, taken)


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


class LabelRecord(BaseModel):
    """One line of a file."""

    concept: _Text
    name: _Text
    withdrawn: bool = False
    source: _Text
    time: AwareDatetime = Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
    delay: int | None = Field(None, gt=-(2**60), lt=2**60)
    confirmed: bool = False
    photo: PhotoRecord
    shape: Shape

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if not self.name and not self.withdrawn:
            raise ValueError("its name is empty, but it is no withdrawal")
        return self

    def to_statement(self, number: int) -> Statement:
        seconds = int(self.time.timestamp())
        # Version 1 has whole seconds. Within one, the store's own word stands, and then the later line.
        delay = min(number - SECOND, -1) if self.delay is None else self.delay
        names = ("", "") if self.withdrawn else (self.concept, self.name)
        firm, said = self.confirmed or self.source != DRAWN, max(seconds * SECOND + delay, 1)
        return Statement(firm, said, *names, self.source, seconds, self.shape.encode(), image=-1)


def is_label_file(path: Path) -> bool:
    with path.open("rb") as file:
        return KIND.encode() in file.read(200)


def format_labels(snapshot: Snapshot) -> Iterator[tuple[str, bool]]:
    """Yield a line for each label or withdrawal that holds, oldest first, and whether it is a label."""
    histories, leading = Histories(Change(snapshot)), snapshot.derive(leading_images)
    standing = sorted(
        (one.said, one.row, image)
        for history in histories.read(np.unique(snapshot.column("labels", "image")).tolist())
        for image in history.turns
        if leading[image]
        for one in history.standing(image)
    )
    for start in range(0, len(standing), BATCH):
        _, rows, images = zip(*standing[start : start + BATCH], strict=True)
        photos = _describe_photos(histories, set(images))
        for one, image in zip(read_statements(snapshot, rows), images, strict=True):
            inside = np.rot90(decode_map(one.shape) != 0, histories.turns[image] - histories.turns[one.image])
            shape = {"width": inside.shape[1], "height": inside.shape[0], "runs": _count_runs(inside.ravel())}
            line: dict[str, Any] = {"concept": one.concept, "name": one.name}
            line |= {} if one.name else {"withdrawn": True}
            line |= {
                "source": one.source,
                "time": format_time(one.time),
                "delay": one.said - one.time * SECOND,
            }
            line |= {"confirmed": True} if one.firm and one.source == DRAWN else {}
            line |= {"photo": photos[image], "shape": shape}
            yield json.dumps(line, separators=(",", ":")), bool(one.name)


def _describe_photos(histories: Histories, images: set[int]) -> dict[int, dict[str, Any]]:
    snapshot = histories.change.base
    ids = sorted({other for image in images for other in histories.images(image)})
    files = dict(zip(ids, snapshot.records("files", snapshot.derive(find_last_files)[ids]), strict=True))
    hashes = {
        image: {"file_hash": _format_hash(files[image]["content"]), "pixel_digest": _format_hash(digest)}
        for image, digest in zip(ids, snapshot.read("images", "digest", ids).tolist(), strict=True)
    }
    return {
        image: {
            "root": snapshot.manifest.roots[files[image]["root"]]["name"],
            "path": files[image]["path"],
            "size": files[image]["size"],
            **hashes[image],
            "width": look.width,
            "height": look.height,
            "glimpse": look.thumbnail.hex(),
            "fingerprint": look.fingerprint.hex(),
            "taken": None if look.taken == NO_TIME else look.taken,
            "forms": [
                hashes[other] | {"turn": int(histories.turns[other] - histories.turns[image]) % 4}
                for other in histories.images(image)
                if other != image
            ],
        }
        for image, look in read_looks(snapshot, sorted(images)).items()
    }


def _format_hash(words: list[int]) -> str:
    return "{:016x}{:016x}".format(*words)


def _count_runs(inside: np.ndarray) -> list[int]:
    """Give the lengths of the alternating runs outside and inside a shape, starting outside."""
    return np.diff(np.flatnonzero(np.diff(inside, prepend=False)), prepend=0, append=len(inside)).tolist()


def read_labels(path: str) -> list[tuple[PhotoRecord, Statement]]:
    """Read the whole file, so that a fault in any line is found before anything is imported."""
    entries = []
    photos: dict[PhotoRecord, PhotoRecord] = {}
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
                entries.append((photos.setdefault(line.photo, line.photo), line.to_statement(number)))
    except UnicodeDecodeError:
        raise InputError(path, "this is not UTF-8 text. Save it as UTF-8, or export it again.") from None
    if not has_header:
        _check_header(path, "")
    return entries


def _check_header(path: str, text: str) -> None:
    try:
        header = json.loads(text)
        version = header["version"] if header["format"] == KIND else None
    except ValueError, KeyError, TypeError, RecursionError:
        version = None
    if version is None:
        raise InputError(
            path,
            f"a label file starts with the line {HEADER}, and has one label on each further line. "
            "`texstore labels export` writes one; for annotations, use `texstore ingest --annotations`.",
        )
    if str(version) not in map(str, range(1, VERSION + 1)):
        raise InputError(
            path,
            f"it has version {version!r} of the format, and this texstore reads up to {VERSION}. "
            "Upgrade texstore.",
        )


def _parse_line(path: str, number: int, text: str) -> LabelRecord:
    try:
        return LabelRecord.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise InputError(
            path,
            f"line {number}{f', {where}' if where else ''}: {fault['msg']}. "
            "Nothing was imported. Correct or remove that line.",
        ) from None
