"""What ingest and backfill report, for programs (their fields) and for people (`summary`)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from texstore.reports import Problem, count_of, list_problems

if TYPE_CHECKING:
    from texstore.pipeline.ingest.record import Tally

COUNTS = ("added", "unchanged", "moved", "changed", "missing", "failed", "waiting")


@dataclass
class IngestReport:
    added: int = 0
    unchanged: int = 0
    moved: int = 0
    changed: int = 0
    missing: int = 0
    failed: int = 0
    waiting: int = 0
    reread: int = 0  # unchanged photos that an earlier texstore had decoded by other rules
    scaled: int = 0  # photos whose values were scaled from the range that they use
    unread_pages: dict[str, int] = field(default_factory=dict)  # by ROOT/PATH of each stack that was read
    unsupported: dict[str, int] = field(default_factory=dict)  # other pictures and videos, by suffix
    regions: int = 0  # new ones
    annotated: int | None = None  # photos that have a mask or annotation, if any were given
    unmatched_classes: dict[str, int] = field(default_factory=dict)  # regions, by name
    unplaced_labels: int = 0
    backfilled: int = 0  # stored images that got sets which they lacked
    backfilled_sets: list[str] = field(default_factory=list)
    lacking: dict[str, int] = field(default_factory=dict)  # images that lack each feature set
    problems: list[Problem] = field(default_factory=list)
    version: int = 0
    seconds: float = 0.0

    def add(self, tally: Tally, roots: Mapping[str, str]) -> None:
        for name, count in tally.counts.items():
            setattr(self, name, getattr(self, name) + count)
        self.unmatched_classes = dict((tally.unmatched + Counter(self.unmatched_classes)).most_common())
        self.scaled += tally.scaled
        self.unread_pages |= {f"{roots[one.root]}/{one.found.path}": one.unread_pages for one in tally.stacks}
        self.unplaced_labels += tally.unplaced
        self.problems += [
            Problem(roots[one.root], one.found.path, one.state.counted_as, one.reason)
            for one in tally.problems
        ]

    def summary(self) -> list[str]:
        counts = ", ".join(f"{getattr(self, name):,} {name}" for name in COUNTS if getattr(self, name))
        lines = [
            f"Photos: {counts or 'none found'}. "
            f"{count_of(self.regions, 'new region')} in {self.seconds:.1f} s."
        ]
        if self.backfilled:
            lines.append(
                f"Computed {', '.join(self.backfilled_sets)} for {count_of(self.backfilled, 'stored image')}."
            )
        if self.reread:
            lines.append(
                f"Read {count_of(self.reread, 'photo')} again, because this texstore decodes some files "
                "differently. That happens once, and labels are kept."
            )
        if self.scaled:
            lines.append(
                "Scaled to 8 bits from the range of values that each uses: "
                f"{count_of(self.scaled, 'photo')}. Their brightness cannot be compared, "
                "unless --range fixes the scale."
            )
        if self.unread_pages:
            lines.append(
                f"Not read: {count_of(sum(self.unread_pages.values()), 'further page')} of "
                f"{count_of(len(self.unread_pages), 'TIFF')}, such as {next(iter(self.unread_pages))}. "
                "A store takes one page of each, which --page and --bands choose."
            )
        if self.unsupported:
            kinds = ", ".join(f"{count:,} .{suffix}" for suffix, count in self.unsupported.items())
            lines.append(f"Passed over, as videos or formats that texstore does not read: {kinds}.")
        if self.annotated == 0:
            lines.append(
                "No photo has a mask or annotation there. They must have the photos' relative names."
            )
        elif self.annotated:
            lines.append(f"With a mask or annotation: {count_of(self.annotated, 'photo')}.")
        if self.unmatched_classes:
            names = ", ".join(f"{name} ({count:,})" for name, count in self.unmatched_classes.items())
            lines.append(f"Classes that match no concept of the catalog, with their regions: {names}.")
        if self.unplaced_labels:
            lines.append(
                f"{count_of(self.unplaced_labels, 'label')} could not carry over. "
                "They are kept; `texstore labels list --unplaced` shows them."
            )
        return lines + _describe_gaps(self.lacking) + list_problems(self.problems)


@dataclass
class BackfillReport:
    images: int = 0
    dropped: list[str] = field(default_factory=list)
    lacking: dict[str, int] = field(default_factory=dict)  # images that still lack each set
    problems: list[Problem] = field(default_factory=list)
    version: int = 0

    def summary(self) -> list[str]:
        lines = [f"Dropped {', '.join(self.dropped)}."] if self.dropped else []
        if self.images or not lines:
            lines.append(f"Computed features for {count_of(self.images, 'image')}.")
        return lines + _describe_gaps(self.lacking) + list_problems(self.problems)


def _describe_gaps(lacking: dict[str, int]) -> list[str]:
    sets = ", ".join(f"{name} ({count_of(count, 'image')})" for name, count in lacking.items())
    advice = "Run `texstore backfill` with the photos within reach, and any set of your own installed."
    return [f"Still lacking: {sets}. {advice}"] if lacking else []
