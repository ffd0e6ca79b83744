"""Erase the paths and thumbnails of forgotten photos, from every version at once.

This is the one case in which rows change. The newest version gets parts without them, and all other parts of
those tables are deleted. Earlier versions then read their rows from the newest's.
"""

from __future__ import annotations

import numpy as np

from texstore.store.commit import Change, commit
from texstore.store.files import current_files
from texstore.store.parts import blank_rows, read_attributes, write_part
from texstore.store.schema import TABLES
from texstore.store.snapshot import Snapshot

# An image's digest stays, since its labels find their photo again by that.
ERASED = {"files": ("path", "key", "reason"), "images": ("glimpse",), "fingerprints": ("cells",)}


def erase_photos(keys: np.ndarray, change: Change) -> None:
    """Erase the photos with these file keys, with their earlier names and forms.

    A photo that an ingest has met again keeps its new row, and an image that a copy shows its thumbnail.
    """
    base = change.base
    current, replaces = current_files(base), base.column("files", "replaces")
    erased = np.zeros(len(current), bool)
    rows = np.flatnonzero(np.isin(base.column("files", "key"), keys) & ~current)
    while len(rows):
        erased[rows] = True
        rows = replaces[rows]
        rows = rows[(rows >= 0) & ~erased[rows]]
    images = base.column("files", "image")
    _blank(change, "files", np.flatnonzero(erased))
    unused = np.setdiff1d(images[erased], np.r_[-1, images[current]])
    _blank(change, "images", unused)
    _blank(change, "fingerprints", np.flatnonzero(np.isin(base.column("fingerprints", "image"), unused)))
    change.manifest.revision += 1


def _blank(change: Change, table: str, ids: np.ndarray) -> None:
    base, schema = change.base, TABLES[table].columns
    for part in base.parts(table):
        rows = ids[(ids >= part.start) & (ids < part.stop)] - part.start
        if len(rows):
            columns = {name: base.read(table, name, slice(part.start, part.stop)).copy() for name in schema}
            for name in ERASED[table]:
                columns[name][rows] = blank_rows(schema[name], columns[name][rows].shape)
            change.replace_parts(table, [part], [write_part(base.storage, table, columns, start=part.start)])


def delete_traces(snapshot: Snapshot) -> Snapshot:
    """Delete the parts that may still hold what was erased, spare copies and killed writers' parts too.

    It needs no record of what that was, so any later prune finishes the work of one that was stopped.
    """
    storage = snapshot.storage
    if not snapshot.manifest.revision:
        return snapshot
    stored = {f"parts/{name.removesuffix('.zip')}" for name in storage.names("parts")}
    unlisted = stored.difference(snapshot.manifest.keys())
    traces = {key for key in unlisted if read_attributes(storage, key).get("table") in ERASED}
    if not traces:
        return snapshot

    def fence(change: Change) -> None:
        change.manifest.revision += 1  # a writer that was about to list one of them must start again

    snapshot, _ = commit(snapshot, "prune", fence)
    for key in traces.difference(snapshot.manifest.keys()):
        storage.delete(key)
        storage.delete(f"{key}.zip")
    return snapshot
