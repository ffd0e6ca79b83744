"""List and read the files that annotations come in: masks, text, JSON and YAML."""

import json
import os
from collections.abc import Collection
from typing import Any

from texstore.errors import InputError, PassingError
from texstore.photos.names import PHOTO_SUFFIXES, escape, split_suffix
from texstore.sources import Found, locate, read_file, scan


def split_location(location: str) -> tuple[str, str]:
    """The folder of an absolute file name or URL, and the last name."""
    cut = max(location.rfind("/"), location.rfind(os.sep))
    return location[:cut] or "/", location[cut + 1 :]


def read_text(location: str) -> str:
    folder, name = split_location(location)
    try:
        text = read_file(folder, escape(name)).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(location, "the file is not UTF-8 text. Save it as UTF-8.")
    return text


def read_json(location: str) -> Any:
    try:
        return json.loads(read_text(location))
    except (ValueError, RecursionError) as error:
        raise InputError(location, f"the file is not valid JSON ({error}). Export it again.") from None


def read_yaml(location: str) -> Any:
    import yaml

    try:
        # This loader makes only strings, lists and mappings, so a class called "no" stays a name.
        return yaml.load(read_text(location), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(location, f"the file is not valid YAML ({' '.join(str(error).split())}).") from None


def list_files(folder: str, suffixes: Collection[str]) -> list[Found]:
    """List a folder whole. A part that is out of reach must not look as if its annotations were deleted."""
    files = []
    for item in scan(folder, suffixes=suffixes):
        if isinstance(item, Found):
            files.append(item)
        elif split_suffix(item.path)[1] in PHOTO_SUFFIXES:
            files.append(Found(item.path, 0, 0))  # reading it will fail, for its photo alone
        else:
            raise PassingError(locate(folder, item.path), item.reason)
    if not files:
        raise PassingError(folder, "the folder holds no masks or annotations. Is its drive mounted?")
    return files
