"""Turn workers' results into rows: files, images, layouts, and which images are in the results.

All of it is decided from the commit's base, so a photo that another writer has just recorded is
neither lost nor recorded twice.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from texstore.descriptors.sets import IMAGE
from texstore.photos.formats import DECODER
from texstore.pipeline.ingest.carry import ImageChanges, Redrawn, carry_labels
from texstore.pipeline.ingest.jobs import BatchResult, Digest, Outcome, find_reusable
from texstore.store.commit import Change
from texstore.store.files import find_files, keep_current, showing_files
from texstore.store.likeness import Look
from texstore.store.lookups import find_rows
from texstore.store.manifest import Part
from texstore.store.schema import NO_TIME, PATCH, State, features_table, file_key

Row = dict[str, Any]

NO_IMAGE: Row = {"content": (0, 0), "image": -1, "shows": False, "taken": NO_TIME, "stamp": 0, "drawing": 0}


@dataclass
class Tally:
    """What one commit adds to the report."""

    counts: Counter[str] = field(default_factory=Counter)
    problems: list[Outcome] = field(default_factory=list)
    unmatched: Counter[str] = field(default_factory=Counter)  # class names that no concept matches
    unplaced: int = 0  # labels that could not carry over
    scaled: int = 0
    stacks: list[Outcome] = field(default_factory=list)  # photos with pages that were not read


def record_batches(
    change: Change, results: Sequence[BatchResult], unseen: np.ndarray, moved_roots: frozenset[str]
) -> Tally:
    """`unseen` ascends. It has the rows that the scan did not meet: a new path with one's image is a move."""
    return _Recorder(change, results, unseen, moved_roots).record()


def record_gone(change: Change, gone: np.ndarray) -> int:
    """Take deleted photos out of the results, and give their number. Their data stays."""
    rows = change.base.records("files", keep_current(change.base, gone))
    for row in rows:
        state = State.MISSING if row["image"] >= 0 else State.FORGOTTEN
        change.add_row("files", **row | {"state": state, "shows": False, "reason": "", "replaces": row["id"]})
    carry_labels(change, ImageChanges(switch_images(change, rows, [], {})))
    return sum(row["image"] >= 0 for row in rows)


def switch_images(
    change: Change, outdated: Sequence[Row], added: Sequence[Row], layouts: dict[int, int]
) -> dict[int, bool]:
    """Show an image while any photo shows it, and tell which of the rows' stored images are shown then.

    `layouts` are the new ones of the images that get one.
    """
    base = change.base
    images = sorted({row["image"] for row in (*outdated, *added) if 0 <= row["image"] < base.rows("images")})
    if not images:
        return {}
    remaining = np.setdiff1d(showing_files(base, images), [row["id"] for row in outdated], assume_unique=True)
    wanted = np.isin(images, base.pick("files", "image", remaining))
    wanted |= np.isin(images, [row["image"] for row in added if row["shows"]])
    for image, show, layout, shown in zip(images, wanted, *base.image_states(images), strict=True):
        if show != shown or image in layouts:
            change.add_row(
                "switches", image=image, layout=layouts.get(image, layout), shown=show, version=change.version
            )
    return dict(zip(images, wanted.tolist(), strict=True))


class _Recorder:
    def __init__(
        self, change: Change, results: Sequence[BatchResult], unseen: np.ndarray, moved_roots: frozenset[str]
    ) -> None:
        self.change, self.results, self.moved_roots = change, results, moved_roots
        base = self.base = change.base
        outcomes = [outcome for result in results for outcome in result.outcomes]
        self.roots = {root["location"]: index for index, root in enumerate(base.manifest.roots)}
        places = find_files(base, [(self.roots[outcome.root], outcome.found.path) for outcome in outcomes])
        self.former = dict(zip(places, base.records("files", list(places.values())), strict=True))

        indexed = [outcome for outcome in outcomes if outcome.state == State.INDEXED]
        undecoded = [outcome.content[0] for outcome in indexed if outcome.seen is None]
        rows = find_reusable(base, find_rows(base, "files", "content", undecoded))
        self.known: dict[tuple[Digest, int], Row] = {}
        for row in base.records("files", rows, [*NO_IMAGE]):
            self.known[tuple(row["content"]), row["stamp"]] = self.known[tuple(row["content"]), 0] = row

        images = find_rows(base, "images", "digest", [one.seen.digest[0] for one in indexed if one.seen])
        digests = map(tuple, base.pick("images", "digest", images).tolist())
        self.images: dict[Any, int] = dict(zip(digests, images.tolist(), strict=True))
        layouts = base.image_states(images)[0]
        drawings = base.read("layouts", "drawing", layouts[layouts >= 0])
        self.drawings = dict(zip(images[layouts >= 0].tolist(), drawings.tolist(), strict=True))

        met = [*self.images.values(), *(row["image"] for row in self.known.values())]
        rows = find_rows(base, "files", "image", met if len(unseen) else [])
        unseen = keep_current(
            base, rows[unseen[np.searchsorted(unseen, rows).clip(max=len(unseen) - 1)] == rows]
        )
        self.unseen: dict[int, list[Row]] = defaultdict(list)
        for row in base.records("files", unseen):
            self.unseen[row["image"]].append(row)

        self.tally = Tally()
        self.changes = ImageChanges()
        self.outdated: list[Row] = []
        self.added: list[Row] = []  # those of stored images
        self.stored_images = base.rows("images")
        self.layout = base.rows("layouts")
        grids = {0, PATCH, *(entry["grid"] for entry in base.manifest.sets.values())}
        self.next_rows = {grid: base.next_row(grid) for grid in grids}

    def record(self) -> Tally:
        for result in self.results:
            maps = self._attach(result.parts)
            for outcome in result.outcomes:
                self._record_photo(outcome, maps)
        layouts = {image: new.layout for image, new in self.changes.redrawn.items()}
        self.changes.shown = switch_images(self.change, self.outdated, self.added, layouts)
        self.tally.unplaced = carry_labels(self.change, self.changes)
        for new in self.changes.redrawn.values():
            self.tally.counts["regions"] += new.drawn.regions
            self.tally.unmatched.update(name for _, concept, name, _ in new.drawn.labels if not concept)
        return self.tally

    def _attach(self, parts: dict[str, Part]) -> Part | None:
        starts = {"maps": self.layout, "regions": self.next_rows[0], "patches": self.next_rows[PATCH]}
        starts |= {
            features_table(name): self.next_rows[entry["grid"]]
            for name, entry in self.base.manifest.sets.items()
        }
        for table, part in parts.items():
            if table in starts:  # or else its set was dropped during the run
                self.change.add_part(table, part, starts[table])
        return parts["maps"]._replace(start=self.layout) if parts else None

    def _record_photo(self, outcome: Outcome, maps: Part | None) -> None:
        root, path = self.roots[outcome.root], outcome.found.path
        former = self.former.get((root, path))
        row = {
            **NO_IMAGE,
            **(former or {}),
            **outcome.found._asdict(),
            "root": root,
            "key": file_key(root, path),
        }
        row |= {"decoder": DECODER, "state": outcome.state, "reason": outcome.reason}
        image = self._find_image(outcome) if outcome.state == State.INDEXED else None
        verb = "changed" if former and former["image"] >= 0 and former["state"] != State.MISSING else "added"
        if image is None:
            if outcome.state == State.INDEXED:
                row |= {"state": State.WAITING, "reason": "its features were pruned during the run."}
            if outcome.state == State.FAILED:
                # Where only the annotation is at fault, the photo keeps the regions that it had.
                row |= {
                    "stamp": outcome.stamp,
                    "shows": row["shows"] and tuple(row["content"]) == outcome.content,
                }
            verb = row["state"].counted_as
            self.tally.problems.append(Outcome(outcome.root, outcome.found, 0, row["state"], row["reason"]))
        else:
            if former is None and self.unseen.get(image):
                former, verb = self._claim(image, path), "moved"
            if former and former["image"] not in (-1, image):
                self.changes.successors.append((image, former["image"]))
            if outcome.seen:
                self.changes.looks[image] = Look(*outcome.seen[1:], outcome.taken)
                self.changes.contents[outcome.content] = image
            same = former if former and former["image"] == image else NO_IMAGE
            source = (
                same | {"taken": outcome.taken}
                if outcome.seen
                else self.known[outcome.content, outcome.stamp]
            )
            row |= {"image": image, "shows": True, "content": outcome.content, "taken": source["taken"]}
            if not outcome.stamp:
                # A failed row's stamp is that of an annotation that never took effect.
                stamp = 0 if same.get("state") == State.FAILED else same["stamp"]
                row |= {"stamp": stamp, "drawing": same["drawing"]}
            else:
                row |= {"stamp": outcome.stamp, "drawing": outcome.drawing or source["drawing"]}
            if outcome.layout is not None:
                assert maps is not None
                self._add_layout(outcome, image, maps, former)
            if verb == "changed" and (tuple(same["content"]), same["drawing"]) == (
                outcome.content,
                row["drawing"],
            ):
                verb = "moved" if outcome.root in self.moved_roots else "unchanged"
        self.tally.counts[verb] += 1
        self.tally.scaled += outcome.scaled and image is not None
        if outcome.unread_pages and image is not None:
            self.tally.stacks.append(outcome)
        if former is None or {**row, "content": list(row["content"])} != former:
            self.outdated += [former] if former else []
            self.added += [row] if row["image"] < self.stored_images else []
            self.change.add_row("files", **row | {"replaces": former["id"] if former else -1})

    def _claim(self, image: int, path: str) -> Row:
        """Of an image's vanished copies, the one that moved is likelier to have kept its name."""
        rows, name = self.unseen[image], path.rpartition("/")[2]
        return rows.pop(
            next((at for at, row in enumerate(rows[:64]) if row["path"].rpartition("/")[2] == name), 0)
        )

    def _find_image(self, outcome: Outcome) -> int | None:
        """Give the photo's image, adding it if it is new. None if it was pruned since the job was sent."""
        seen = outcome.seen
        if seen is None:
            row = self.known.get((outcome.content, outcome.stamp))
            return None if row is None else row["image"]
        if outcome.layout is None:
            image = self.images.get(seen.digest)
            return image if image in self.drawings else None
        if seen.digest not in self.images:
            values = seen._asdict() | {"glimpse": np.frombuffer(seen.thumbnail, np.uint8)}
            self.images[seen.digest] = self.change.add_row(
                "images", **values, layout=self.layout, version=self.change.version
            )
        return self.images[seen.digest]

    def _add_layout(self, outcome: Outcome, image: int, maps: Part, former: Row | None) -> None:
        """Every extracted layout gets its rows. One that the image does not need is simply never shown."""
        layout, first_region = outcome.layout, self.next_rows[0]
        assert layout is not None and outcome.seen is not None
        self.change.add_row(
            "layouts",
            **layout._asdict(),
            image=image,
            first_region=first_region,
            first_patch=self.next_rows[PATCH],
            drawing=outcome.drawing,
        )
        had = former["drawing"] if former and former["image"] == image else 0
        if image not in self.drawings or outcome.drawing not in (0, had, self.drawings[image]):
            self.drawings[image] = outcome.drawing
            self.changes.redrawn[image] = Redrawn(
                self.layout, first_region, maps, layout, outcome.drawing != 0
            )
        self.layout += 1
        for grid in self.next_rows:
            if grid > 0:
                self.next_rows[grid] += (layout.height // grid) * (layout.width // grid)
            else:
                self.next_rows[grid] += 1 if grid == IMAGE else layout.regions + layout.training
