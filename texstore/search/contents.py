"""List photos by what they contain."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from texstore.search.filters import Filters
from texstore.search.naming import find_concept, read_labelled
from texstore.search.results import Photo
from texstore.search.selection import Selector, mark_live_regions
from texstore.store.schema import NO_TIME
from texstore.store.snapshot import Snapshot

SLACK = 1e-5  # areas are float32, so those of a whole photo may add up to just under 1


class Ranking(NamedTuple):
    images: np.ndarray
    files: np.ndarray
    shares: dict[str, np.ndarray]


def rank_photos(selector: Selector, wanted: tuple[tuple[str, float], ...], filters: Filters) -> Ranking:
    """Find the photos in which the regions that pass cover enough of each concept: most first, then by id."""
    snapshot = selector.snapshot
    live = snapshot.live_layouts
    images = snapshot.column("layouts", "image")[live]
    keep, files = selector.select(filters._replace(concept=None))
    passes = files[images] >= 0
    if filters.concept is not None:
        wanted = (*wanted, (filters.concept, 0))
    shares = {}
    for concept, least in wanted:
        number = find_concept(snapshot, concept)
        share = _cover(snapshot, keep & (selector.concepts == number))[live]
        passes &= (share > 0) & (share >= least - SLACK)
        shares[snapshot.derive(read_labelled).names[number]] = share
    if not wanted and filters._replace(under=None, taken=None) != Filters():
        passes &= _cover(snapshot, keep)[live] > 0
    chosen = np.flatnonzero(passes)
    total = sum((share[chosen] for share in shares.values()), np.zeros(len(chosen)))
    chosen = chosen[np.lexsort([images[chosen], -total])]
    return Ranking(images[chosen], files[images[chosen]], {name: one[chosen] for name, one in shares.items()})


def _cover(snapshot: Snapshot, marked: np.ndarray) -> np.ndarray:
    """The share of each layout that the marked regions cover."""
    ids = np.flatnonzero(marked)
    area = snapshot.column("regions", "area")[ids]
    return np.bincount(snapshot.layouts_of_rows(ids), area, snapshot.rows("layouts")).clip(max=1)


def read_page(snapshot: Snapshot, ranking: Ranking, page: slice) -> list[Photo]:
    files = snapshot.records("files", ranking.files[page], ("root", "path", "taken"))
    images = snapshot.records("images", ranking.images[page], ("width", "height"))
    return [
        Photo(
            image["id"],
            snapshot.manifest.roots[file["root"]]["name"],
            file["path"],
            image["width"],
            image["height"],
            None if file["taken"] == NO_TIME else str(np.datetime64(file["taken"], "s")),
            {name: round(float(share[place]), 5) for name, share in ranking.shares.items()},
        )
        for place, (file, image) in enumerate(zip(files, images, strict=True), page.start)
    ]


def count_photos(selector: Selector) -> dict[str, int]:
    """How many photos contain each concept, commonest first. Concepts that none contains are left out."""
    snapshot = selector.snapshot
    names = snapshot.derive(read_labelled).names
    layouts = np.arange(snapshot.rows("layouts"))
    sizes = snapshot.count_rows(slice(0, len(layouts)), training=True)
    counts = np.zeros(len(names) + 1, np.int64)
    step = max(1, 2**20 // len(counts))
    for start in range(0, len(layouts), step):
        owners = np.repeat(layouts[:step][: len(layouts) - start], sizes[start : start + step])
        rows = slice(snapshot.first_rows()[start], snapshot.first_rows()[start] + len(owners))
        seen = np.zeros((step, len(counts)), bool)  # the last column takes the nameless and the removed
        seen[owners, np.where(snapshot.derive(mark_live_regions)[rows], selector.concepts[rows], -1)] = True
        counts += seen.sum(axis=0)
    return {names[at]: int(counts[at]) for at in np.argsort(-counts[:-1], kind="stable") if counts[at]}
