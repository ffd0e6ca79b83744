"""A user's own files: the TOML that they write, secrets that only they can read, and their caches."""

import contextlib
import os
import secrets
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from texstore.errors import InputError, TexstoreError


def read_toml(file: Path, what: str, *, most_mib: int, advice: str) -> dict[str, Any]:
    """`what` names the kind of file, and `advice` says how to write one."""
    try:
        if file.stat().st_size > most_mib << 20:
            raise InputError(file, f"the {what} may have {most_mib} MiB at most. Is this another file?")
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(file, f"cannot read the {what} ({error.strerror}).") from error
    except UnicodeDecodeError:
        raise InputError(file, f"the {what} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(file, f"the {what} is not valid TOML: {error}. {advice}") from None


def find_state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "texstore"


def sweep_files(files: Iterable[Path], capacity: float) -> None:
    """Erase the files of a cache that were used longest ago, until the rest fit in so many bytes."""
    found = []
    for file in files:
        with contextlib.suppress(OSError):  # another process is sweeping too
            found.append((file.stat(), file))
    for status, file in sorted(found, key=lambda entry: entry[0].st_mtime_ns, reverse=True):
        capacity -= min(status.st_size, 512 * getattr(status, "st_blocks", status.st_size))  # holes are free
        if capacity < 0:
            with contextlib.suppress(OSError):
                file.unlink()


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
