"""The index as a store keeps it: objects whose roles in the manifest say what they are.

A role is ``index/SPACE/VERSION-ROWS/PIECE``. The store had that version and that many regions when the index
was built. A piece is the ``whitening``, the ``cells``, or the segment of the regions ``START-STOP``.
"""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from texstore.errors import DamagedError
from texstore.store.commit import read_object, write_object
from texstore.store.manifest import Manifest
from texstore.store.snapshot import Snapshot

PREFIX = "index/"

Run = tuple[int, int]
Arrays = dict[str, np.ndarray]


@dataclass
class Build:
    """One space's index, from one (re)build on. Its whitening and cells never change."""

    space: str
    version: int
    rows: int
    whitening: str | None  # the objects' keys
    cells: str | None
    segments: dict[Run, str]

    @property
    def basis(self) -> tuple[object, ...]:
        """Equal for two builds if their points and segments can be mixed."""
        return self.space, self.version, self.whitening, self.cells

    def roles(self) -> dict[str, str]:
        pieces = {"whitening": self.whitening, "cells": self.cells}
        pieces |= {f"{start}-{stop}": key for (start, stop), key in self.segments.items()}
        return {
            f"{PREFIX}{self.space}/{self.version}-{self.rows}/{piece}": key
            for piece, key in pieces.items()
            if key is not None
        }


def find_build(manifest: Manifest, space: str) -> Build | None:
    pattern = re.compile(rf"{PREFIX}{re.escape(space)}/(\d+)-(\d+)/(whitening|cells|(\d+)-(\d+))")
    build = None
    for role, key in manifest.objects.items():
        if match := pattern.fullmatch(role):
            build = build or Build(space, int(match[1]), int(match[2]), None, None, {})
            if match[4]:
                build.segments[int(match[4]), int(match[5])] = key
            else:
                setattr(build, match[3], key)
    return build


def write_arrays(snapshot: Snapshot, arrays: Mapping[str, np.ndarray]) -> str:
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return write_object(snapshot, file.getvalue(), ".npz")


def read_arrays(snapshot: Snapshot, key: str) -> Arrays:
    try:
        data = read_object(snapshot.storage, key)
    except DamagedError as error:
        raise DamagedError(
            f"{snapshot.storage.url}/{key}",
            "this piece of the search index is missing or damaged. Run `texstore index`.",
        ) from error
    with np.load(io.BytesIO(data), allow_pickle=False) as file:
        return dict(file)
