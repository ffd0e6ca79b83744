"""Read a function's options from its signature and its NumPy-style docstring.

That is the only place where an option is declared. The command line, the archive file's keys and the
reference page are all made from what is read here.
"""

import inspect
import os
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

_SCALARS = {"bool": bool, "int": int, "float": float, "str": str, "Location": str}


class Option(NamedTuple):
    name: str
    default: Any  # `inspect.Parameter.empty` if the option is required
    positional: bool
    types: tuple[type, ...]  # those of bool, int, float and str that its annotation allows
    is_list: bool
    is_path: bool
    kind: str  # the docstring's name for its type, such as "folder" or "{'sum', 'product'}"
    meaning: str


def read_sections(documented: object) -> dict[str, str]:
    """Split a docstring at its underlined headings. The text before the first has the key ""."""
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(documented) or "", flags=re.MULTILINE)]
    return {heading: text.strip() for heading, text in zip(parts[::2], parts[1::2], strict=True)}


def read_entries(section: str) -> list[tuple[str, str, str]]:
    """Give the names, the type and the meaning of each entry in a section such as Parameters."""
    entries = re.findall(r"^(\S.*?)(?: : (.*))?\n((?: +.*\n?)+)", section, re.MULTILINE)
    return [(names, kind, " ".join(textwrap.dedent(text).split())) for names, kind, text in entries]


def read_meanings(function: Callable[..., Any]) -> dict[str, tuple[str, str]]:
    """Give the type and the meaning that a function's docstring has for each parameter.

    An entry that ends with "Same as in `train`." takes those of that function of the same module.
    """
    meanings = {}
    for names, kind, meaning in read_entries(read_sections(function).get("Parameters", "")):
        other = re.search(r"Same as in `(\w+)`\.$", meaning)
        for name in names.split(", "):
            meanings[name] = kind, meaning
            if other:
                own_kind, own_meaning = read_meanings(function.__globals__[other[1]])[name]
                meanings[name] = own_kind, meaning[: other.start()] + own_meaning
    return meanings


def read_options(function: Callable[..., Any], shared: Mapping[str, tuple[str, str]] = {}) -> list[Option]:
    """List a function's parameters. Annotations are read as text: evaluating them would import NumPy."""
    documented = {**shared, **read_meanings(function)}
    options = []
    for name, parameter in inspect.signature(function).parameters.items():
        words = set(re.findall(r"\w+", str(parameter.annotation)))
        options.append(
            Option(
                name,
                parameter.default,
                parameter.kind is not parameter.KEYWORD_ONLY,
                tuple(dict.fromkeys(kind for word, kind in _SCALARS.items() if word in words)),
                bool(words & {"Sequence", "Iterable", "list"}),
                "Location" in words,
                *documented.get(name, ("", "")),
            )
        )
    return options


def as_list(given: Any) -> list[Any]:
    """Let one name or path stand for a list of one."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)
