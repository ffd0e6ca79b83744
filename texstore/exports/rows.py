"""The images, regions and patches in the results, as batches of columns of a bounded size."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from texstore.errors import UsageError
from texstore.store.fields import IMAGE_FIELDS, Field, name_dimension, read_fields, row_fields
from texstore.store.live import Runs, list_live, list_tables
from texstore.store.snapshot import Snapshot

BATCH_BYTES = 2**24


class Table(NamedTuple):
    snapshot: Snapshot
    dimension: str  # also the name of the first field, the id
    fields: dict[str, Field]
    runs: Runs

    @property
    def batch_rows(self) -> int:
        width = sum(4 * field.width or 32 for field in self.fields.values())
        return max(1, min(len(self.runs), BATCH_BYTES // width // 8 * 8))

    def read_batches(self) -> Iterator[dict[str, np.ndarray]]:
        """Each is read while the caller writes the one before."""
        step = self.batch_rows

        def read(start: int) -> dict[str, np.ndarray]:
            return read_fields(self.snapshot, self.fields, self.runs.ids(slice(start, start + step)))

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(read, 0)
            for start in range(0, len(self.runs), step):
                batch, coming = coming.result(), pool.submit(read, start + step)
                yield batch

    def describe(self) -> dict[str, Any]:
        manifest = self.snapshot.manifest
        return {
            "version": manifest.version,
            "recipe": manifest.recipe,
            "sets": {name: entry["version"] for name, entry in manifest.sets.items() if name in self.fields},
            "model": manifest.predicted_by or "",
        }


def _read_of_image(image: Field, field: Field, snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    images, which = np.unique(image.read(snapshot, ids), return_inverse=True)
    return field.read(snapshot, images)[which]


def open_table(snapshot: Snapshot, name: str, sets: Sequence[str] | None) -> Table:
    """`sets` are the feature sets to keep, of those that the table has; None keeps all."""
    tables = list_tables(snapshot)
    if name not in tables:
        raise UsageError(f"There is no table {name!r}. Choose from: {', '.join(tables)}.")
    grid = tables[name]
    dimension, own = name_dimension(grid), row_fields(snapshot.manifest, grid)
    fields = {}
    if "image" in own:
        fields["image"] = own["image"]
        for place in ("root", "path"):
            read = functools.partial(_read_of_image, own["image"], IMAGE_FIELDS[place])
            fields[place] = IMAGE_FIELDS[place]._replace(read=read)
    unwanted = () if sets is None else snapshot.manifest.sets.keys() - set(sets)
    fields |= {key: field for key, field in own.items() if key not in unwanted}
    identity = Field("int64", f"the {dimension}'s id in the store", lambda _, ids: ids)
    return Table(snapshot, dimension, {dimension: identity} | fields, list_live(snapshot, grid))
