"""Which of a store's photos lie under a folder."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field

import numpy as np

from texstore.errors import NotFoundError
from texstore.sources.places import Place, resolve
from texstore.store.tables import Tables


@dataclass(frozen=True)
class Folders:
    """The folder of each row of the files table. There are far fewer to compare than there are paths."""

    numbers: dict[Place, int] = field(default_factory=dict)
    of_file: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    def extend(self, tables: Tables) -> Folders:
        """Take in the rows that were added since."""
        new = slice(len(self.of_file), tables.rows("files"))
        if new.start >= new.stop:
            return self
        numbers = dict(self.numbers)
        photos = zip(
            tables.column("files", "root")[new].tolist(), tables.column("files", "path")[new], strict=True
        )
        added = [numbers.setdefault((root, path.rpartition("/")[0]), len(numbers)) for root, path in photos]
        return Folders(numbers, np.concatenate([self.of_file, np.array(added, np.int32)]))

    def find_under(self, tables: Tables, under: str) -> np.ndarray:
        """Tell for each row whether it lies under a folder. The most literal reading that fits one wins."""
        roots = tables.manifest.roots
        for spell in (str, _fold):
            meant = resolve(roots, under, spell)
            for places in (meant.named + meant.relative, meant.inside + meant.around):
                starts: dict[int, tuple[str, ...]] = {}
                for root, path in places:
                    starts[root] = (*starts.get(root, ()), spell(path + "/") if path else "")
                inside = [spell(path + "/").startswith(starts.get(root, ())) for root, path in self.numbers]
                if any(inside):
                    return np.array(inside)[self.of_file[: tables.rows("files")]]
        raise NotFoundError(
            f"{under}: the store has no photo under this folder. Give its location, or its path under one "
            f"of the roots: {', '.join(root['name'] for root in roots)}."
        )


def _fold(path: str) -> str:
    """As macOS and Windows compare and write paths."""
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
