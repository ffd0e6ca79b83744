"""Import labels: find each one's image, and place it on the region that its shape overlaps."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from texstore.errors import UsageError
from texstore.pipeline.ingest.carry import is_edit
from texstore.reports import Problem, count_of, list_problems
from texstore.storage import Location, absolute
from texstore.store.commit import Change, commit
from texstore.store.files import find_files
from texstore.store.label_edits import spell_concept
from texstore.store.label_file import Entry, Photo, parse_hash, read_labels
from texstore.store.labels import DRAWN, active_labels, add_label, fit_shape
from texstore.store.snapshot import Snapshot

Label = dict[str, Any]


@dataclass
class ImportReport:
    placed: int = 0
    unplaced: int = 0  # added too, but no region in the results fits their shapes
    present: int = 0  # the store has them already
    outdated: int = 0  # a later label or withdrawal has taken their place
    unmatched: int = 0  # their photos are not in the store
    problems: list[Problem] = field(default_factory=list)  # those photos
    version: int = 0

    def summary(self) -> list[str]:
        lines = [
            f"Imported {count_of(self.placed + self.unplaced, 'label')}; {self.present:,} were here already, "
            f"and {self.outdated:,} are outdated by later ones."
        ]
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


def _import(entries: Sequence[Entry], change: Change) -> ImportReport:
    base, report = change.base, ImportReport()
    counts = Counter(entry.photo for entry in entries)
    images, reasons = _match_photos(base, list(counts))
    for photo, reason in reasons.items():
        report.unmatched += counts[photo]
        report.problems.append(Problem(photo.root, photo.path, "unmatched", reason))
    arriving: dict[int, list[Label]] = defaultdict(list)
    spelt = {name: name for name in base.column("labels", "concept")}
    for entry in entries:
        if entry.photo in images:
            concept = entry.values["concept"]
            if concept not in spelt:
                spelt[concept] = concept
                with contextlib.suppress(UsageError):  # a class from an annotation may have any name
                    spelt[concept] = spell_concept(base, concept)
            arriving[images[entry.photo]].append(entry.values | {"concept": spelt[concept]})
    own = np.flatnonzero(np.isin(base.column("labels", "image"), list(arriving)))
    earlier: dict[int, list[Label]] = defaultdict(list)
    for label, active in zip(base.records("labels", own), np.isin(own, active_labels(base)), strict=True):
        earlier[label["image"]].append(label | {"active": active})
    ids = sorted(arriving)
    for start in range(0, len(ids), 256):
        batch = ids[start : start + 256]
        layouts, shown = base.image_states(batch)
        maps = base.region_maps(layouts[layouts >= 0])
        for image, layout, is_shown in zip(batch, layouts, shown, strict=True):
            regions = [-1] * len(arriving[image])
            if layout >= 0:
                numbers, first = next(maps), int(base.first_rows()[layout])
                fits = (fit_shape(label["shape"], numbers) for label in arriving[image])
                regions = [first + number - 1 if number else -1 for number in fits]
            labels = [
                label | {"image": image, "region": region}
                for label, region in zip(arriving[image], regions, strict=True)
            ]
            _add_labels(change, labels, earlier[image], is_shown, report)
    return report


def _identify(label: Label) -> tuple[Any, ...]:
    return tuple(label[name] for name in ("concept", "name", "source", "time", "shape"))


def _add_labels(
    change: Change, labels: list[Label], earlier: list[Label], shown: bool, report: ImportReport
) -> None:
    """Add one image's labels. On each region the latest word stands, be it a label or a withdrawal."""
    known = {_identify(label): False for label in earlier}
    known |= {_identify(label): True for label in earlier if label["active"]}
    standing = {label["region"]: label for label in earlier if label["active"] and label["region"] >= 0}
    latest = {label["region"]: _rank(label) for label in sorted(earlier, key=_rank) if label["region"] >= 0}
    winners = []
    for label in reversed(sorted(labels, key=_rank)):  # noqa: C413 (of equals, the later line comes first)
        region, identity = label["region"], _identify(label)
        former = standing.get(region)
        # The same mask, ingested into both stores, gives the same label at two times.
        redrawn = label["source"] == DRAWN and former and _identify(former)[:3] == identity[:3]
        if known.get(identity) or redrawn:
            report.present += 1
        elif identity in known or (region in latest and latest[region] >= _rank(label)):
            report.outdated += 1
        else:
            known[identity] = True
            latest |= {region: _rank(label)} if region >= 0 else {}
            winners.append(label | {"replaces": former["id"] if former else -1})
    for label in reversed(winners):
        add_label(change, **label)
        if shown and label["region"] >= 0:
            report.placed += 1
        else:
            report.unplaced += 1


def _rank(label: Label) -> tuple[bool, int]:
    """A person's word outranks a drawing's, whose time is only that of the ingest that read it."""
    return label["source"] != DRAWN, label["time"]


def _match_photos(snapshot: Snapshot, photos: list[Photo]) -> tuple[dict[Photo, int], dict[Photo, str]]:
    """Give each photo's image, or else the reason why it has none."""
    by_digest = _look_up(snapshot.column("images", "digest"), (photo.pixel_digest for photo in photos))
    by_hash = _look_up(snapshot.column("files", "content"), (photo.file_hash for photo in photos))
    file_images = snapshot.column("files", "image")
    found = {}
    for photo in photos:
        image = by_digest.get(parse_hash(photo.pixel_digest), -1)
        if image < 0 and (row := by_hash.get(parse_hash(photo.file_hash))) is not None:
            image = int(file_images[row])
        if image >= 0:
            found[photo] = image
    rest = [photo for photo in photos if photo not in found]
    roots = range(len(snapshot.manifest.roots))
    rows = find_files(snapshot, [(root, photo.path) for photo in rest for root in roots])
    reasons = {}
    for photo in rest:
        namesakes = {
            root: int(file_images[rows[root, photo.path]]) for root in roots if (root, photo.path) in rows
        }
        alike = {
            snapshot.manifest.roots[root]["name"]: image
            for root, image in namesakes.items()
            if image >= 0
            and is_edit(snapshot, image, photo.width, photo.height, bytes.fromhex(photo.glimpse))
        }
        if photo.root in alike or len(set(alike.values())) == 1:
            found[photo] = alike.get(photo.root, next(iter(alike.values())))
        elif alike:
            reasons[photo] = f"the roots {', '.join(alike)} each have a like photo at this path."
        else:
            reasons[photo] = "another picture has this path." if namesakes else "it is not in the store."
    return found, reasons


def _look_up(hashes: np.ndarray, wanted: Iterable[str]) -> dict[tuple[int, ...], int]:
    """Give the last row of each wanted hash."""
    rows = np.flatnonzero(
        np.isin(hashes[:, 0], np.array([parse_hash(text)[0] for text in wanted], np.uint64))
    )
    return dict(zip(map(tuple, hashes[rows].tolist()), rows.tolist(), strict=True))
