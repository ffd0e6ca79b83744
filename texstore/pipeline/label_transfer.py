"""Export and import label files, which carry labels from one store to another.

A file is JSON Lines: a header, and then one label or withdrawal a line. docs/labels.md describes the fields.
"""

import functools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, Field, ValidationError, model_validator

from texstore.backends import Location, absolute
from texstore.errors import InputError, UsageError
from texstore.exports.target import ExportReport, replacing, resolve_target
from texstore.names import fold_name
from texstore.regions.maps import decode_map, encode_shapes
from texstore.reports import Problem, count_of, list_problems
from texstore.store.commit import Change, commit
from texstore.store.files import find_files
from texstore.store.label_history import SECOND, Histories, History, Statement, is_same_place, read_statements
from texstore.store.labels import DRAWN, Spellings, find_last_files, format_time, leading_images
from texstore.store.likeness import Look, find_candidates, find_turn, read_looks
from texstore.store.schema import NO_TIME
from texstore.store.snapshot import Snapshot
from texstore.store.tables import find_hashes

KIND = "texstore-labels"
VERSION = 2
HEADER = json.dumps({"format": KIND, "version": VERSION})
MAX_SIDE = 4096  # the largest working size
MAX_LINE = 2**26
BATCH = 1024

_Hash = Annotated[str, Field(pattern="^[0-9a-fA-F]{32}$")]
_Text = Annotated[str, Field(max_length=4096)]
_Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]

Match = tuple[int, int]  # an image, and its quarter turns from the photo in the file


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


def export_label_file(snapshot: Snapshot, out: Location) -> ExportReport:
    path = resolve_target(out)
    report = ExportReport("labels", str(path), snapshot.version, unit="label")
    with replacing(path, "a label file of texstore", is_label_file) as draft:
        with draft.open("x", encoding="utf-8", newline="\n") as file:
            file.write(HEADER + "\n")
            for line, is_label in format_labels(snapshot):
                file.write(line + "\n")
                report.written += is_label
        if path.exists() and path.stat().st_size:
            _check_nothing_is_lost(snapshot, path)
    return report


def is_label_file(path: Path) -> bool:
    with path.open("rb") as file:
        return KIND.encode() in file.read(200)


def _check_nothing_is_lost(snapshot: Snapshot, path: Path) -> None:
    """An earlier export may be replaced only if importing it would bring no label."""
    try:
        trial = _import(read_labels(str(path)), Change(snapshot))
    except InputError as error:
        raise UsageError(
            f"{path}: it may hold labels but cannot be read, so it is kept. Give another --out. "
            f"The fault: {error.reason}"
        ) from None
    if lost := trial.placed + trial.unplaced + trial.unmatched:
        raise UsageError(
            f"{path}: it holds {count_of(lost, 'label')} of which the store has none and has withdrawn none, "
            "so it is kept. Run `texstore labels import` on it first, or give another --out."
        )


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


@dataclass
class ImportReport:
    placed: int = 0
    unplaced: int = 0  # added too, but no region in the results fits their shapes
    present: int = 0  # the store has them already
    outdated: int = 0  # a later label or withdrawal has taken their place
    unmatched: int = 0  # their photos are not in the store
    withdrawn: int = 0  # labels of the store that the file withdraws or corrects
    problems: list[Problem] = field(default_factory=list)  # the photos that are not in the store
    version: int = 0

    def summary(self) -> list[str]:
        lines = [
            f"Imported {count_of(self.placed + self.unplaced, 'label')}; {self.present:,} were here already, "
            f"and {self.outdated:,} are outdated by later ones."
        ]
        if self.withdrawn:
            lines.append(f"The file withdrew or corrected {count_of(self.withdrawn, 'earlier label')}.")
        if self.unplaced:
            lines.append(
                f"Fitting no region: {self.unplaced:,}. `texstore labels list --unplaced` shows them."
            )
        if self.unmatched:
            lines.append(
                f"Left out: {count_of(self.unmatched, 'label')} of {count_of(len(self.problems), 'photo')}. "
                "Ingest those photos, and import the file again."
            )
        return lines + list_problems(self.problems)


def import_label_file(file: Location, store: Location) -> ImportReport:
    snapshot = Snapshot.open(store)
    snapshot, report = commit(
        snapshot, "import labels", functools.partial(_import, read_labels(absolute(file)))
    )
    report.version = snapshot.version
    return report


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
    except (ValueError, KeyError, TypeError, RecursionError):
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


def _import(entries: Sequence[tuple[PhotoRecord, Statement]], change: Change) -> ImportReport:
    base, report, histories = change.base, ImportReport(), Histories(change)
    matches, reasons = _match_photos(histories, list(dict.fromkeys(photo for photo, _ in entries)))
    unmatched = Counter(photo for photo, one in entries if photo in reasons and one.name)
    report.unmatched = unmatched.total()
    report.problems = [Problem(photo.root, photo.path, "unmatched", reasons[photo]) for photo in unmatched]
    arriving: dict[int, list[Statement]] = defaultdict(list)
    spellings, shown = Spellings(base), base.image_states()[1]
    for photo, one in entries:
        if photo in matches:
            image, turns = matches[photo]
            arriving[image].append(
                one.turn(turns)._replace(image=image, concept=spellings.spell(one.concept))
            )
    for history in histories.read(arriving):
        _merge(change, history, [one for image in history.turns for one in arriving[image]], shown, report)
    return report


def _merge(
    change: Change, history: History, arriving: list[Statement], shown: np.ndarray, report: ImportReport
) -> None:
    """Add a file's statements to a history, and count what becomes of its labels."""
    images = {one.image for one in arriving}
    before = {image: [one for one in history.standing(image) if one.name] for image in images}
    labels = [one for one in map(history.add, arriving) if one.name]
    after = {image: set(history.standing(image)) for image in images}
    placed = history.settle(change)
    visible = [image for image in history.turns if shown[image]]
    counted = set()
    for label in labels:
        if label in counted or any(_is_repeated(label, old) for old in before[label.image]):
            report.present += 1
        elif label not in after[label.image]:
            report.outdated += 1
        elif any(placed[image].get(label, -1) >= 0 for image in visible):
            report.placed += 1
        else:
            report.unplaced += 1
        counted.add(label)
    gone = {old for image in images for old in before[image] if old not in after[image]}
    report.withdrawn += sum(not any(_is_repeated(label, old) for label in labels) for old in gone)


def _is_repeated(label: Statement, old: Statement) -> bool:
    """The same mask, ingested into two stores, gives the same label at two times."""
    return (
        (label.name, label.source, fold_name(label.concept)) == (old.name, old.source, fold_name(old.concept))
        and (label.time == old.time or label.source == DRAWN)
        and is_same_place(label.shape, old.shape)
    )


def _match_photos(
    histories: Histories, photos: list[PhotoRecord]
) -> tuple[dict[PhotoRecord, Match], dict[PhotoRecord, str]]:
    """Give each photo's image, or else the reason why it has none."""
    snapshot = histories.change.base
    found = _match_by_hash(histories, photos)
    rest = [photo for photo in photos if photo not in found]
    names = [root["name"] for root in snapshot.manifest.roots]
    rows = find_files(snapshot, [(root, photo.path) for photo in rest for root in range(len(names))])
    images = dict(zip(rows, snapshot.read("files", "image", list(rows.values())).tolist(), strict=True))
    looks = read_looks(snapshot, [image for image in images.values() if image >= 0])
    reasons = {}
    for photo in rest:
        namesakes = {
            name: images[at] for root, name in enumerate(names) if (at := (root, photo.path)) in rows
        }
        alike = {
            name: (image, turns)
            for name, image in namesakes.items()
            if image >= 0 and (turns := find_turn(photo.look, looks[image])) is not None
        }
        if photo.root in alike or len(set(alike.values())) == 1:
            found[photo] = alike.get(photo.root, next(iter(alike.values())))
        else:
            taken = any(image >= 0 for image in namesakes.values())
            reasons[photo] = "another picture has this path." if taken else "it is not in the store."
    for photo, matches in _match_by_look(snapshot, list(reasons)).items():
        if len({histories.firsts[image] for image, _ in matches}) == 1:
            found[photo] = matches[0]
            del reasons[photo]
        else:
            reasons[photo] = f"{len(matches)} photos look like it, and none of them is known to be it."
    return found, reasons


def _match_by_hash(histories: Histories, photos: list[PhotoRecord]) -> dict[PhotoRecord, Match]:
    """Find the photos of which the store has any form. Several forms of one photo become one history."""
    snapshot = histories.change.base
    forms = [form for photo in photos for form in photo.all_forms]
    by_digest = _look_up(snapshot.column("images", "digest"), (form.pixel_digest for form in forms))
    by_hash = _look_up(snapshot.column("files", "content"), (form.file_hash for form in forms))
    file_images = snapshot.column("files", "image")
    found: dict[PhotoRecord, Match] = {}
    for photo in photos:
        for form in photo.all_forms:
            image = by_digest.get(_parse_hash(form.pixel_digest), -1)
            if image < 0 and (row := by_hash.get(_parse_hash(form.file_hash))) is not None:
                image = int(file_images[row])
            if image >= 0:
                first, turns = found.setdefault(photo, (image, form.turn))
                histories.join(image, first, form.turn - turns)
    return found


def _look_up(hashes: np.ndarray, wanted: Iterable[str]) -> dict[tuple[int, ...], int]:
    """Give the last row of each wanted hash. Zeros stand for no hash."""
    rows = find_hashes(hashes[:, 0], [word for text in wanted if (word := _parse_hash(text)[0])])
    return dict(zip(map(tuple, hashes[rows].tolist()), rows.tolist(), strict=True))


def _parse_hash(text: str) -> tuple[int, int]:
    return divmod(int(text, 16), 2**64)


def _match_by_look(snapshot: Snapshot, photos: list[PhotoRecord]) -> dict[PhotoRecord, list[Match]]:
    """Find the images in the results that look like edited forms of some photos."""
    found: dict[PhotoRecord, list[Match]] = defaultdict(list)
    if photos:
        images = np.flatnonzero(snapshot.image_states()[1])
        sought = np.array([np.frombuffer(photo.look.thumbnail, np.uint8) for photo in photos])
        for near in find_candidates(sought, snapshot.read("images", "glimpse", images)):
            looks = read_looks(snapshot, np.unique(images[near[:, 1]]).tolist())
            for at, image in zip(near[:, 0].tolist(), images[near[:, 1]].tolist(), strict=True):
                if (turns := find_turn(photos[at].look, looks[image], elsewhere=True)) is not None:
                    found[photos[at]].append((image, turns))
    return found
