"""Read the TOML files that users write: catalogs and archive files."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from texstore.errors import InputError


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
