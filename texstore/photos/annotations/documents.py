"""Read the text, JSON and YAML files that annotations come in."""

from __future__ import annotations

import json
import os
from typing import Any

from texstore.errors import InputError
from texstore.photos.names import escape
from texstore.photos.read import read_file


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
