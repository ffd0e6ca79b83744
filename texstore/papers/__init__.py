"""The experiments of the two papers, beside their published figures."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from texstore.backends import Location
from texstore.errors import InputError


def find_data(data: Location, name: str, pattern: str, expected: str) -> Path:
    """The folder that has `pattern` in it: the one given, or its subfolder `name`."""
    for folder in (Path(data).expanduser() / name, Path(data).expanduser()):
        if any(folder.glob(pattern)):
            return folder
    raise InputError(data, f"neither this folder nor its subfolder {name} holds {expected}.")


@contextlib.contextmanager
def working_in(folder: Location | None) -> Iterator[Path]:
    """A folder that is given keeps its stores, so that a second run has nothing to ingest."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="texstore-") as scratch:
            yield Path(scratch)
    else:
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        yield Path(folder).expanduser()
