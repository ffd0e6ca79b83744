"""Write reference.md from the public docstrings. Run it after changing one: python docs/make_reference.py"""

import inspect
import re
from pathlib import Path

import texstore
from texstore import api
from texstore.options import read_entries, read_options, read_sections

HEAD = """# Reference

The public functions and classes, as their docstrings describe them. The commands take the same options, with
`--from-file` for `from_file`. `python docs/make_reference.py` writes this page.
Its examples run in order, after:

```python
import numpy as np

import texstore
from texstore import FeatureSet, Query, wlc, wsd
```"""
FIRST = ["ingest", "backfill", "train", "classify", "evaluate", "show", "export", "export_labels"]


def list_public():
    """Give each documented object by its name."""
    functions = [*FIRST, *(name for name in texstore.__all__ if hasattr(api, name) and name != "open")]
    public = {f"texstore.{name}": getattr(texstore, name) for name in [*functions, "open", "Store"]}
    public |= {f"Store.{name}": member for name, member in vars(texstore.Store).items() if name[0] != "_"}
    return public | {
        f"texstore.{name}": getattr(texstore, name) for name in ("Query", "FeatureSet", "wsd", "wlc")
    }


def tabulate(public, section):
    defaults = {one.name: one.default for one in read_options(public)}
    rows = ["| Parameter | Type | Default | Meaning |", "|---|---|---|---|"]
    for names, kind, meaning in read_entries(section):
        values = dict.fromkeys(defaults[name] for name in names.split(", "))
        default = ", ".join("Required" if one is inspect.Parameter.empty else f"`{one!r}`" for one in values)
        cells = [f"`{names}`", re.sub(r"(, )?optional$", "", kind), default, meaning]
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows)


def describe(name, public):
    yield f"{'###' if name.startswith('Store.') else '##'} `{name}`"
    for heading, text in read_sections(public).items():
        if heading == "Parameters":
            yield tabulate(public, text)
        elif heading == "Returns":
            for kind, named_kind, meaning in read_entries(text):
                yield f"Returns `{named_kind or kind}`. {meaning}"
        else:
            yield from (as_code(part) if part.startswith(">>>") else part for part in text.split("\n\n"))


def as_code(example):
    lines = [line[4:] if line.startswith((">>>", "...")) else f"# {line}" for line in example.splitlines()]
    return "\n".join(["```python", *lines, "```"])


def write_page():
    blocks = [block for name, public in list_public().items() for block in describe(name, public)]
    return "\n\n".join([HEAD, *blocks]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(write_page(), "utf-8")
