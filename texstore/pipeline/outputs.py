"""Write the single files that commands make: a model, a report, a picture."""

from __future__ import annotations

import uuid
from pathlib import Path

from texstore.errors import PassingError, UsageError
from texstore.storage import Location, is_url


def check_output(file: Location) -> Path:
    """Find a wrong place before the work, not after it."""
    path = Path(file).expanduser()
    if is_url(file) or path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise UsageError(f"{file}: no file can be written there. Name a file on this machine.")
    return path


def write_output(file: Location, data: bytes) -> None:
    """Write a file whole or not at all."""
    path = check_output(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        raise PassingError(file, f"cannot write the file ({error.strerror}).") from error
    finally:
        draft.unlink(missing_ok=True)
