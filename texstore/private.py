"""Keep secrets between runs, in files that only their user can read."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from texstore.errors import TexstoreError


def find_state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "texstore"


def keep_secret(file: Path, prefix: str = "") -> str:
    """Read the secret in a file, after making both if need be."""
    if not file.exists():
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.touch(0o600)
    status = file.stat()
    if os.name == "posix" and (status.st_mode & 0o077 or status.st_uid != os.geteuid()):
        raise TexstoreError(
            f"{file}: other accounts have access to this secret. Delete the file, and a new one is made."
        )
    if not file.read_bytes().strip():
        # Two processes may both get here. Each adds a line, and both take the first.
        with file.open("a", encoding="utf-8") as stream:
            stream.write(f"{prefix}{secrets.token_hex(24)}\n")
    return file.read_bytes().strip().splitlines()[0].decode(errors="replace")
