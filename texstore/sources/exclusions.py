"""What a scan passes over: hidden and system folders, and what matches the user's patterns."""

from __future__ import annotations

import fnmatch
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from texstore.sources.names import escape

# Thumbnails, recycle bins and snapshots of operating systems and network drives.
SYSTEM_FOLDERS = frozenset(
    {
        "@eadir",
        "@recycle",
        "@recently-snapshot",
        "#recycle",
        "#snapshot",
        "$recycle.bin",
        "recycler",
        "system volume information",
        "lost+found",
        "__macosx",
    }
)


def is_excluded(path: str, exclude: Iterable[str]) -> bool:
    """Whether a pattern matches a relative path or a folder above it, whatever the letter case.

    A pattern without a slash matches a name at any depth; one with a slash starts at the root.
    """
    excluded = compile_patterns(tuple(exclude))
    return excluded is not None and any(map(excluded, lineage(path)))


@functools.lru_cache(maxsize=16)
def compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], bool] | None:
    choices = []
    for written in patterns:
        pattern = unicodedata.normalize("NFC", escape(written)).replace("\\", "/").rstrip("/")
        depth = "(?:.*/)?" if "/" not in pattern or pattern.startswith("**/") else ""
        pattern = pattern.removeprefix("**/").removeprefix("./").lstrip("/")
        # Taken literally too, for folders such as "[2019] Rome".
        choices.append(rf"{depth}{re.escape(pattern)}\Z")
        if "/" in pattern:
            choices += [depth + fnmatch.translate(one) for one in {pattern, pattern.replace("/**/", "/")}]
        else:
            choices.append(rf"{depth}(?=[^/]*\Z){fnmatch.translate(pattern)}")
    if not choices:
        return None
    match = re.compile("|".join(choices), re.IGNORECASE | re.DOTALL).match
    return lambda path: match(unicodedata.normalize("NFC", path)) is not None


def lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS
