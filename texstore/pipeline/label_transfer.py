"""Export and import label files, which carry labels from one store to another."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from texstore.backends import Location, absolute
from texstore.errors import InputError, UsageError
from texstore.exports.target import ExportReport, replacing, resolve_target
from texstore.names import fold_name
from texstore.reports import Problem, count_of, list_problems
from texstore.store.commit import Change, commit
from texstore.store.files import find_files
from texstore.store.label_file import HEADER, PhotoRecord, format_labels, is_label_file, read_labels
from texstore.store.label_history import Histories, History, Statement, is_same_place
from texstore.store.labels import DRAWN, Spellings
from texstore.store.likeness import find_candidates, find_turn, read_looks
from texstore.store.snapshot import Snapshot
from texstore.store.tables import find_hashes

Match = tuple[int, int]  # an image, and its quarter turns from the photo in the file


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
